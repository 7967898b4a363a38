"""A model with its finite discrete sites summed out, and exact draws that put them back."""

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from npbayes.arrays import Key
from npbayes.inference.discrete import paths
from npbayes.inference.discrete.plan import CannotSumOut, Plan, make_plan
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.structure import ModelStructure
from npbayes.inference.discrete.tables import Table, combinations, draw_possible, eliminate, lowest_value, tabulate
from npbayes.inference.discrete.terms import Message, Model, Values, bind

SUMMED_SITE = "_summed_out"
"""The name of the factor that stands for every term that read a discrete site."""


class DiscreteDraw(NamedTuple):
    """Values of the discrete sites. They mean nothing unless `valid`: the density was NaN, or zero for all of them."""

    values: dict[str, Array]
    valid: Array


def sum_out(model: Model, structure: ModelStructure) -> Model:
    """Return a NumPyro model whose density is that of `model` summed over its finite discrete sites.

    It takes the same arguments and has the same continuous latent sites, so NUTS, `Trace_ELBO` and any guide work on
    it. Observed and deterministic sites that read a discrete site are left out, so predict with the original model.
    A `numpyro.handlers.scale` within the model tempers a term inside the sum; a subsampled plate scales the sum.

    Raises
    ------
    ValueError
        If the sum cannot be shown to be exact, or is too large.
    """
    plan = _full_plan(structure)
    if not (summed := {*plan.order, *plan.chains}):
        return model
    sites = structure.sites
    stale = [name for name, reads in structure.deterministic.items() if summed.intersection(reads)]

    def summed_model(*args: object, **kwargs: object) -> None:
        bound = bind(model, args, kwargs)
        stand_ins = {name: lowest_value(sites[name]) for name in sorted(summed)}
        with _Withhold(sites, [*(name for name, site in sites.items() if site.reads), *stale]):
            trace = handlers.trace(handlers.substitute(bound, data=stand_ins)).get_trace()
        values = latent_values(structure, {name: site["value"] for name, site in trace.items()})
        totals, _ = eliminate(tabulate(bound, sites, plan, stand_ins | values).values(), plan)
        scaled = [prod(sites[name].subsampled.values()) * total.array for name, total in totals.items()]
        for site in (sites[name] for name in plan.chains):
            steps = paths.log_steps(paths.potentials(bound, sites, site, stand_ins | values))
            scaled.append(prod(site.subsampled.values()) * steps.sum())
        numpyro.factor(SUMMED_SITE, sum(scaled))

    return summed_model


def draw_discrete(
    key: Key,
    model: Model,
    structure: ModelStructure,
    values: Values,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> DiscreteDraw:
    """Draw all finite discrete sites from their exact joint distribution given the continuous sites and the data.

    Parameters
    ----------
    key
        A random key.
    model, structure, args, kwargs
        The original model, its description and its arguments. Wrap a model that subsamples in `without_subsampling`.
    values
        One draw of the continuous latent sites, in their own supports, and any fitted `numpyro.param`.
    """
    require_all_data(structure)
    plan = _full_plan(structure)
    bound, sites = bind(model, args, kwargs), structure.sites
    inputs = latent_values(structure, values) | {
        name: lowest_value(sites[name]) for name in (*plan.order, *plan.chains)
    }
    totals, joints = eliminate(tabulate(bound, sites, plan, inputs).values(), plan)
    drawn: dict[str, Table] = {}
    for step, name in enumerate(reversed(plan.order)):
        logits = _given(joints[name], drawn).arranged((name, *plan.dims[name]))
        drawn[name] = Table(plan.dims[name], draw_possible(jax.random.fold_in(key, step), logits))
    valid = jnp.isfinite(jnp.array([total.array for total in totals.values()])).all()
    found = {name: _decode(sites[name], index.array) for name, index in drawn.items()}
    for step, name in enumerate(plan.chains, len(plan.order)):
        table = paths.potentials(bound, sites, sites[name], inputs)
        found[name], is_valid = paths.draw(jax.random.fold_in(key, step), sites[name], table)
        valid &= is_valid
    return DiscreteDraw(found, valid)


def latent_values(structure: ModelStructure, values: Values) -> dict[str, Array]:
    """Drop values of deterministic and observed sites, which would replace what the model computes."""
    computed = {*structure.deterministic, *structure.names("observed")}
    return {name: value for name, value in values.items() if name not in computed}


def require_all_data(structure: ModelStructure) -> None:
    """Refuse a model that would give results for a random subsample of the rows."""
    if subsampled := [name for name, site in structure.sites.items() if site.subsampled]:
        raise ValueError(f"site {subsampled[0]!r} is subsampled; inspect and pass `without_subsampling(model)`")


def _full_plan(structure: ModelStructure) -> Plan:
    # SVI needs of a model just what the sum needs.
    if reason := structure.refusals["svi"]:
        raise CannotSumOut(reason)
    return make_plan(structure.sites, structure.names("finite discrete"))


class _Withhold(Messenger):
    """Keep sites that were computed from stand-ins away from enclosing handlers."""

    def __init__(self, sites: Mapping[str, Site], names: Collection[str]) -> None:
        super().__init__()
        self.continuous = {name for name in names if name in sites and sites[name].kind == "continuous"}
        self.hidden = set(names) - self.continuous

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["name"] in self.continuous:
            msg["fn"] = msg["fn"].mask(False)  # It still needs a value, but its density is inside the sum.
        elif msg["type"] in ("sample", "deterministic") and msg["name"] in self.hidden:
            msg["stop"] = True


def _given(joint: Table, drawn: Mapping[str, Table]) -> Table:
    """Pick from a table the entries at the values already drawn."""
    for name, index in drawn.items():
        if name in joint.axes:
            picked = jnp.take_along_axis(joint.array, index.arranged(joint.axes), joint.axes.index(name))
            joint = Table(joint.axes, picked).reduced(jnp.squeeze, [name])
    return joint


def _decode(site: Site, index: Array) -> Array:
    """Turn the index of each cell's combination into the site's value."""
    others = [axis for axis in range(len(site.shape)) if axis not in site.parallel_axes]
    cells = combinations(site).reshape(-1, *(site.shape[axis] for axis in others))[index]
    return jnp.moveaxis(cells, range(len(site.shape)), [*site.parallel_axes, *others])
