"""The log-likelihood of each row, for leave-one-out cross-validation."""

from collections.abc import Collection, Mapping, Sequence

from jax import Array

from npbayes.inference.discrete.marginal import latent_values, require_all_data
from npbayes.inference.discrete.plan import CannotSumOut, Plan, make_plan
from npbayes.inference.discrete.sites import Site
from npbayes.inference.discrete.structure import ModelStructure
from npbayes.inference.discrete.tables import Table, add, checked_terms, eliminate, tabulate
from npbayes.inference.discrete.terms import BoundModel, Model, Values, bind

Parts = Mapping[str, list[int]]
"""The sites whose terms make up some rows' log-likelihood, each with the axes of its term that are those rows."""


def summed_per_row(structure: ModelStructure) -> dict[str, tuple[str, ...]]:
    """Return, for each observed site, the discrete sites that `pointwise_log_likelihood` sums out of its rows.

    The log-likelihood is conditional on the drawn values of all other latent sites.
    """
    plans = {name: _row_plan(structure.sites, parts) for name, parts in _parts(structure, {}).items()}
    return {name: tuple(sorted(plan.order)) for name, plan in plans.items()}


def pointwise_log_likelihood(
    model: Model,
    structure: ModelStructure,
    values: Values,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    factors: Mapping[str, str] | None = None,
) -> dict[str, Array]:
    """Return the log-likelihood of each row of each observed site, given one draw.

    A row is one element of the site's batch shape. Discrete variables that belong to that row alone are summed out
    given everything but the row. They then follow their prior, unless another site also informs them: with two
    observed sites x and y, the result for y is log p(y_i | x_i), as leaving out y_i alone requires.

    Parameters
    ----------
    model, structure, args, kwargs
        The original model, its description and its arguments. Wrap a model that subsamples in `without_subsampling`.
    values
        One draw of all latent sites, discrete ones included, and any fitted `numpyro.param`.
    factors
        For each factor that is part of the likelihood, the site to whose rows it adds, which may be itself. The first
        axes of the factor must be those rows.

    Returns
    -------
    dict
        An array of each observed site's batch shape. Other factors are left out.
    """
    require_all_data(structure)
    bound, values, sites = bind(model, args, kwargs), latent_values(structure, values), structure.sites
    return {
        name: _total(bound, sites, parts, _row_plan(sites, parts), values, sites[name].batch_shape)
        for name, parts in _parts(structure, factors or {}).items()
    }


def summed_by_row(sites: Mapping[str, Site], names: Sequence[str], allowed: Collection[str]) -> tuple[str, ...]:
    """Return the discrete sites among those `allowed` that can be summed out of the first axis of some terms."""
    own = [name for name in _own_sites(sites, _first_axes(sites, names)) if name in allowed]
    try:
        return make_plan(sites, own).order
    except CannotSumOut:
        return ()


def row_log_likelihood(
    model: BoundModel, sites: Mapping[str, Site], values: Values, names: Sequence[str], summed: Sequence[str]
) -> Array | float:
    """Return the joint log density of some sites at each position of their first axis, with others `summed` out."""
    parts, shape = _first_axes(sites, names), sites[names[0]].term_shape[:1] if names else ()
    return _total(model, sites, parts, make_plan(sites, summed), values, shape) if names else 0.0


def _first_axes(sites: Mapping[str, Site], names: Sequence[str]) -> Parts:
    return {name: [0] if sites[name].term_shape[0] > 1 else [] for name in names}


def _total(
    model: BoundModel, sites: Mapping[str, Site], parts: Parts, plan: Plan, values: Values, shape: tuple[int, ...]
) -> Array:
    summed = {part: axes for part, axes in parts.items() if part in plan.term_dims}
    terms = checked_terms(model, sites, values) if len(summed) < len(parts) else {}
    rows = [_by_row(terms[part], axes, shape) for part, axes in parts.items() if part not in summed]
    rows += [_summed_rows(model, sites, summed, plan, values).reshape(shape)] if summed else []
    return sum(rows[1:], rows[0])


def _parts(structure: ModelStructure, factors: Mapping[str, str]) -> dict[str, Parts]:
    sites = structure.sites
    owners = {name: name for name in structure.names("observed") if not sites[name].is_factor} | dict(factors)
    parts: dict[str, dict[str, list[int]]] = {}
    for name, owner in owners.items():
        parts.setdefault(owner, {})[name] = _row_axes(sites[name])[: len(_row_axes(sites[owner]))]
    return dict(parts)


def _by_row(term: Array, axes: list[int], shape: tuple[int, ...]) -> Array:
    return term.sum(tuple(axis for axis in range(term.ndim) if axis not in axes)).reshape(shape)


def _summed_rows(model: BoundModel, sites: Mapping[str, Site], parts: Parts, plan: Plan, values: Values) -> Array:
    tables, first = tabulate(model, sites, plan, values), next(iter(parts))
    rows = [plan.term_dims[first][axis] for axis in parts[first]]

    def log_sum(terms: Mapping[str, Table]) -> Array:
        totals, _ = eliminate(terms.values(), plan, keep=rows)
        return add(list(totals.values())).arranged(rows)

    return log_sum(tables) - log_sum({term: table for term, table in tables.items() if term not in parts})


def _row_plan(sites: Mapping[str, Site], parts: Parts) -> Plan:
    try:
        return make_plan(sites, _own_sites(sites, parts))
    except CannotSumOut:
        return make_plan(sites, ())


def _row_axes(observed: Site) -> list[int]:
    return [axis for axis, size in enumerate(observed.batch_shape) if size > 1]


def _own_sites(sites: Mapping[str, Site], parts: Parts) -> list[str]:
    """Find the discrete sites with separate elements for each row that the row reads, directly or through others."""
    own: list[str] = []
    frontier: list[tuple[Site, Sequence[int | None]]] = [(sites[name], axes) for name, axes in parts.items()]
    while frontier:
        reader, row_axes = frontier.pop()
        for name in reader.reads:
            axes = [axis for row in row_axes for axis in sites[name].parallel_axes if reader.follows(name, axis) == row]
            if name not in own and not sites[name].is_chain and len(axes) == len(row_axes):
                own.append(name)
                readers = [site for site in sites.values() if name in site.reads]
                frontier += [(site, [site.reads[name][axis] for axis in axes]) for site in readers]
    return own
