"""Tables of log densities over the joint values of discrete sites, and their exact sums."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.discrete.compact import call_compactly
from npbayes.inference.discrete.plan import Dim, Plan
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.terms import BoundModel, Values, log_terms, run
from npbayes.priors.logspace import draw_categorical

Axis = str | Dim


class Table(NamedTuple):
    """An array with named axes: a site's name for the joint values of its cell, or a dim."""

    axes: tuple[Axis, ...]
    array: Array

    def arranged(self, axes: Sequence[Axis]) -> Array:
        """Return the array with its axes in the given order, and length 1 on those that it lacks."""
        ordered = self.array.transpose([self.axes.index(axis) for axis in axes if axis in self.axes])
        return jnp.expand_dims(ordered, [i for i, axis in enumerate(axes) if axis not in self.axes])

    def reduced(self, reduction: Callable[..., Array], axes: Collection[Axis]) -> "Table":
        """Return the table with some axes reduced away."""
        positions = tuple(i for i, axis in enumerate(self.axes) if axis in axes)
        return Table(tuple(axis for axis in self.axes if axis not in axes), reduction(self.array, positions))


def combinations(site: Site) -> Array:
    """Return every joint value of one cell of a site, with shape (combination, *cell_shape)."""
    digits = np.indices((len(site.support),) * prod(site.cell_shape))
    return jnp.asarray(site.support.start + digits.reshape(len(digits), -1).T.reshape(-1, *site.cell_shape), int)


def lowest_value(site: Site) -> Array:
    """Return a stand-in for a discrete site, for runs of the model whose kept results do not read it."""
    return jnp.full(site.shape, site.support.start, int)


def checked_terms(model: BoundModel, sites: Mapping[str, Site], values: Values) -> dict[str, Array]:
    """Return the model's terms, having checked that they are those that `sites` describes."""
    if missing := [name for name, site in sites.items() if site.kind != "observed" and name not in values]:
        raise ValueError(f"no value was given for the latent sites {missing}")
    terms = log_terms(run(model, values))
    for name in {**sites, **terms}:
        if name not in sites or name not in terms or terms[name].shape != sites[name].term_shape:
            raise ValueError(f"site {name!r} is not as it was when the model was inspected; inspect it again")
    return terms


def tabulate(model: BoundModel, sites: Mapping[str, Site], plan: Plan, values: Values) -> dict[str, Table]:
    """Return a table for each term that reads the planned sites. The model runs once for each set of sites read."""
    values = {**values, **{name: lowest_value(sites[name]) for name in plan.order}}
    scopes = {term: tuple(name for name in sites[term].reads if name in plan.dims) for term in plan.term_dims}
    tables = {}
    for scope in dict.fromkeys(scopes.values()):
        kept_axes = {term: dims.keys() for term, dims in plan.term_dims.items() if scopes[term] == scope}
        for term, array in _tabulate_scope(model, sites, scope, kept_axes, values).items():
            tables[term] = Table((*scope, *plan.term_dims[term].values()), array)
    return tables


def _tabulate_scope(
    model: BoundModel,
    sites: Mapping[str, Site],
    scope: tuple[str, ...],
    kept_axes: Mapping[str, Collection[int]],
    values: Values,
) -> dict[str, Array]:
    def terms_at(*tried: Array) -> dict[str, Array]:
        terms = checked_terms(model, sites, {**values, **dict(zip(scope, tried, strict=True))})
        terms = {name: regrouped(terms[name], sites[name], [sites[source] for source in scope]) for name in kept_axes}
        return {
            name: terms[name].sum(tuple(axis for axis in range(terms[name].ndim) if axis not in kept))
            for name, kept in kept_axes.items()
        }

    # Mapping leaves every site its own shape, so the user's code need not broadcast over an extra axis.
    def try_all(*cells: Array) -> dict[str, Array]:
        if len(cells) < len(scope):
            return jax.vmap(partial(try_all, *cells))(combinations(sites[scope[len(cells)]]))
        return dict(call_compactly(terms_at, cells, [sites[name].shape for name in scope]))

    return try_all()


def regrouped(term: Array, reader: Site, sources: Sequence[Site]) -> Array:
    """Add up the elements of a term that read the same element of a discrete site through an index."""
    groups = {
        reader.reads[source.name][axis]: (owners, source.shape[axis])
        for source in sources
        for (name, axis), owners in reader.owners.items()
        if name == source.name and (axis in source.parallel_axes or (source.is_chain and name not in reader.lagged))
    }
    for axis, (owners, size) in groups.items():
        assert axis is not None
        term = jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(term, axis, 0), np.array(owners), size), 0, axis)
    return term


def by_cell(term: Array, reader: Site, site: Site) -> Array:
    """Return a term summed into the shape of a discrete site, which is a chain or has independent elements."""
    followed = [reader.lagged.get(site.name) if site.is_chain and not i else None for i in range(len(site.shape))]
    followed = [reader.reads[site.name][i] if axis is None else axis for i, axis in enumerate(followed)]
    axes = [axis for axis, size in zip(followed, site.shape, strict=True) if size > 1 and axis is not None]
    term = jnp.moveaxis(regrouped(term, reader, [site]), axes, range(len(axes)))
    return term.sum(tuple(range(len(axes), term.ndim))).reshape(site.shape)


def plus(first: Array, second: Array) -> Array:
    """Add log densities. A value ruled out by one stays so, even where it makes the other NaN."""
    return jnp.where(jnp.isneginf(first) | jnp.isneginf(second), -jnp.inf, first + second)


def add(tables: Sequence[Table]) -> Table:
    axes = tuple(dict.fromkeys(axis for table in tables for axis in table.axes))
    return Table(axes, reduce(plus, [table.arranged(axes) for table in tables]))


def eliminate(
    tables: Iterable[Table], plan: Plan, keep: Collection[Dim] = ()
) -> tuple[dict[str, Table], dict[str, Table]]:
    """Sum out the planned sites.

    Returns
    -------
    totals
        The log sum of each connected group of sites, along the dims in `keep`, under the name of its last site.
    joints
        The table from which each site was summed, which is its distribution given the sites summed after it.
    """
    pending, totals, joints = list(tables), {}, {}
    for name in plan.order:
        joints[name] = add([table for table in pending if name in table.axes])
        pending = [table for table in pending if name not in table.axes]
        summed = joints[name].reduced(_log_sum_exp, [name])
        neighbours = [axis for axis in summed.axes if isinstance(axis, str)]
        finished = set(plan.dims[name]).difference(keep, *(plan.dims[other] for other in neighbours))
        summed = summed.reduced(jnp.sum, finished)
        if neighbours:
            pending.append(summed)
        else:
            totals[name] = summed
    return totals, joints


def _log_sum_exp(array: Array, axes: tuple[int, ...]) -> Array:
    """Sum in logs. A slice with nothing possible gives −inf and a zero gradient, where the usual one is NaN."""
    possible = ~jnp.isneginf(array).all(axes, keepdims=True)
    total = jax.nn.logsumexp(jnp.where(possible, array, 0.0), axes, keepdims=True)
    return jnp.where(possible, total, -jnp.inf).squeeze(axes)


def draw_possible(key: Key, logits: Array) -> Array:
    """Draw indices along the first axis. Rounding in a cumulative sum never selects one whose logit is −inf."""
    drawn = draw_categorical(key, logits, axis=0)
    possible = jnp.take_along_axis(logits, drawn[None], 0)[0] > -jnp.inf
    return jnp.where(possible, drawn, logits.argmax(0))
