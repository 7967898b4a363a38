"""A mixture written by a user, seen as each row's log-likelihood in each component."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer.util import constrain_fn, potential_energy

from npbayes.inference.discrete.tables import regrouped
from npbayes.inference.discrete.terms import Message, Trace, Values, log_terms, run, without_events
from npbayes.inference.generic.layout import Piece
from npbayes.inference.generic.target import Target
from npbayes.inference.generic.vectors import FlatSites
from npbayes.priors.markov import HiddenMarkovModel


class Components:
    """The components of one piece, over one `flat` vector of all the model's unconstrained values.

    Attributes
    ----------
    names, slots
        The sites of the components' parameters, and their places in that vector, as (component, parameter).
    is_weight, is_read, is_local, is_scale
        Which places set the weights; are otherwise read by the likelihood; belong to one row; and are bounded values,
        such as the scale of a hierarchy, that only priors read.
    """

    def __init__(self, target: Target, piece: Piece, example: Values) -> None:
        self._target, self.piece, self._sites = target, piece, target.full.structure.sites
        self.flat = FlatSites({name: example[name].shape for name in target.continuous})
        places = self.flat.split(np.arange(self.flat.size))
        scored = [site for site in self._sites.values() if site.kind == "observed"]
        weights = target.layout.weight_sites().union([piece.name], *(self._sites[name].inputs for name in piece.labels))
        read = {name for site in scored for name in site.inputs} - weights
        self._axes = {
            name: axes[0]
            for name, axes in piece.axes.items()
            if name in places and name in read and example[name].shape[axes[0] :][:1] == (piece.size,)
        }
        self._scored = [site for site in scored if self._axes.keys() & set(site.inputs)]
        slots = [np.moveaxis(places[name], axis, 0).reshape(piece.size, -1) for name, axis in self._axes.items()]
        self.names = list(self._axes)
        self.slots = np.hstack([np.zeros((piece.size, 0), int), *slots])
        self.is_weight, self.is_read = self.flat.marking(weights), self.flat.marking(read)
        self.is_local = self.flat.marking(target.layout.row_axes().keys() - piece.axes.keys())
        self.is_scale = self.flat.marking(_bounded_sites(target) - read - weights)

    def log_density(self, vector: Array, discrete: Values) -> Array:
        """Return the model's whole log density, with its discrete sites summed out if they can be."""
        full = self._target.full
        model = full.summed if self._target.is_summable else handlers.condition(full.model, dict(discrete))
        return -jnp.asarray(potential_energy(model, (), {}, self.flat.split(vector)))

    def table(self, vector: Array, discrete: Values) -> tuple[Array, Array, Array]:
        """Return the log-likelihoods as (component, row), which rows are data, and the rest of the log density."""
        point, model = self.flat.split(vector), handlers.condition(self._target.full.model, dict(discrete))
        values = constrain_fn(model, (), {}, point)
        trace, left_out = run(model, values), {*discrete, *(site.name for site in self._scored)}
        rest = [term for name, term in log_terms(trace).items() if name not in left_out]
        for name in point:
            rest.append(biject_to(trace[name]["fn"].support).log_abs_det_jacobian(point[name], values[name]))

        def in_component(component: Array) -> tuple[Array, Array]:
            given = {name: jnp.full(self._sites[name].shape, component) for name in self.piece.labels}
            for name, axis in () if given else self._axes.items():  # a mixture of equal components is that component
                given[name] = jnp.broadcast_to(jnp.take(values[name], component[None], axis), values[name].shape)
            return self._rows(run(self._target.full.model, {**discrete, **values, **given}))

        components = jnp.arange(self.piece.size)
        if self.piece.labels:
            table, is_data = jax.vmap(in_component)(components)
        else:  # each run holds all components, so one at a time keeps the memory to that of the model
            table, is_data = jax.lax.map(jax.checkpoint(in_component), components)
        return table, is_data[0], sum((term.sum() for term in rest), jnp.zeros(()))

    def _rows(self, trace: Trace) -> tuple[Array, Array]:
        """Sites with as many rows, and the same labels, are taken to be columns of one table."""
        terms, columns = log_terms(trace), dict[Hashable, list[tuple[Array, Array]]]()
        for site in self._scored:
            term, mask = _steps(trace[site.name], terms[site.name]), self._target.layout.unmasked(site.name)
            labels = [name for name in self.piece.labels if name in site.reads]
            rows = [axis for name in labels for axis in site.reads[name] if axis is not None]
            sources = [self._sites[name] for name in labels]
            counts = regrouped(jnp.broadcast_to(mask, term.shape).astype(float), site, sources)
            term = regrouped(term, site, sources)
            others = tuple(axis for axis in range(term.ndim) if axis not in (rows or [0]))
            column = term.sum(others).ravel(), counts.any(others).ravel()
            columns.setdefault((*labels, column[0].size), []).append(column)
        tables = [[jnp.stack(part) for part in zip(*each, strict=True)] for each in columns.values()]
        return jnp.concatenate([t.sum(0) for t, _ in tables]), jnp.concatenate([mask.any(0) for _, mask in tables])


def _steps(site: Message, term: Array) -> Array:
    """Return a site's term, opened into its steps if it is a sequence whose states all emit alike."""
    distribution = without_events(site["fn"])
    if isinstance(distribution, HiddenMarkovModel) and jnp.shape(site["value"]) == distribution.event_shape:
        return distribution.log_emissions(jnp.asarray(site["value"]))[:, 0]
    return term


def _bounded_sites(target: Target) -> set[str]:
    names: set[str] = set()

    def visit(values: Values) -> None:
        trace = run(target.full.model, values)
        for name in target.continuous:
            if isinstance(without_events(trace[name]["fn"]).support, constraints.greater_than | constraints.interval):
                names.add(name)

    jax.eval_shape(visit, target.abstract_inputs())
    return names
