"""The order in which discrete sites can be summed out exactly, or the reason that there is none.

This is variable elimination on a plated factor graph (Obermeyer et al. 2019). The plates, called dims here, are the
axes proved independent, not those that the user declared.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod

from npbayes.inference.discrete.sites import Site

MAX_COMBINATIONS = 2**12
"""The most joint values that several discrete variables may have and still be summed out together."""

MAX_TABLE_SIZE = 2**28
"""The most numbers in one table: joint values times the elements that they are tried on."""

Dim = tuple[str, int]
"""An independent axis shared by some sites, named after one site and axis that has it."""


class CannotSumOut(ValueError):
    """Discrete sites have no exact sum of a practical size."""


@dataclass(frozen=True)
class Plan:
    """How to sum out some discrete sites.

    Attributes
    ----------
    order
        The sites, first to be summed out first.
    dims
        For each of them, the dim of each of its parallel axes.
    term_dims
        For each site whose term reads them, the dim of each axis of the term that has one.
    chains
        The Markov chains, which share no term with another of the sites, and are not among the above.
    """

    order: tuple[str, ...]
    dims: Mapping[str, tuple[Dim, ...]]
    term_dims: Mapping[str, Mapping[int, Dim]]
    chains: tuple[str, ...] = ()


def make_plan(sites: Mapping[str, Site], summed: Collection[str]) -> Plan:
    """Plan the sum over the sites in `summed`, with all others held fixed, or raise `CannotSumOut`."""
    chains = tuple(
        name
        for name in summed
        if sites[name].is_chain and all(r.reads.keys() & {*summed} == {name} for r in sites[name].readers(sites))
    )
    for site in (sites[name] for name in chains):
        if (size := len(site.support) ** 2 * prod(site.shape)) > MAX_TABLE_SIZE:
            raise CannotSumOut(f"summing out {site.name!r} needs {size:,} numbers, over {MAX_TABLE_SIZE:,}")
    summed = [name for name in summed if name not in chains]
    scopes = {name: scope for name, site in sites.items() if (scope := [s for s in site.reads if s in summed])}
    meetings = {name: _meetings(sites, name, scope) for name, scope in scopes.items()}
    dim_of = _identify([group for by_axis in meetings.values() for group in by_axis.values()])
    dims = {name: tuple(dim_of[name, axis] for axis in sites[name].parallel_axes) for name in summed}
    term_dims = {name: {axis: dim_of[group[0]] for axis, group in meetings[name].items()} for name in scopes}
    for name, scope in scopes.items():
        is_nested = any(len({sites[name].owners.get(dim) for dim in met}) > 1 for met in meetings[name].values())
        if is_nested or len(set(term_dims[name].values())) < len(term_dims[name]):
            raise _crossed(scope)
        _check_size([sites[source] for source in scope], prod(sites[name].term_shape))
    return Plan(_order(sites, dims, [set(scope) for scope in scopes.values()]), dims, term_dims, chains)


def _meetings(sites: Mapping[str, Site], term: str, scope: list[str]) -> dict[int, list[Dim]]:
    """Return, for each axis of a term, the parallel axes of discrete sites that it follows."""
    meetings: dict[int, list[Dim]] = {}
    for name in scope:
        for axis, term_axis in enumerate(sites[term].reads[name]):
            if term_axis is not None and axis in sites[name].parallel_axes:
                meetings.setdefault(term_axis, []).append((name, axis))
    return dict(sorted(meetings.items()))


def _identify(groups: list[list[Dim]]) -> dict[Dim, Dim]:
    """Give one name to all the axes that meet, directly or through others."""
    classes: list[set[Dim]] = []
    for group in groups:
        merged = set(group).union(*(axes for axes in classes if not axes.isdisjoint(group)))
        classes = [*(axes for axes in classes if axes.isdisjoint(group)), merged]
    return {axis: min(axes) for axes in classes for axis in axes}


def _order(sites: Mapping[str, Site], dims: Mapping[str, tuple[Dim, ...]], scopes: list[set[str]]) -> tuple[str, ...]:
    order: list[str] = []
    while remaining := [name for name in dims if name not in order]:
        cliques = {name: {name}.union(*(scope for scope in scopes if name in scope)) for name in remaining}
        # Summing out a site ties together all elements of a neighbour along any dim that the site lacks.
        ready = [name for name in remaining if all(set(dims[other]) <= set(dims[name]) for other in cliques[name])]
        if not ready:
            raise _crossed(remaining)
        best = min(ready, key=lambda name: prod(sites[other].num_combinations for other in cliques[name]))
        num_cells = prod(sites[best].shape[axis] for axis in sites[best].parallel_axes)
        _check_size([sites[name] for name in remaining if name in cliques[best]], num_cells)
        scopes = [*(scope for scope in scopes if best not in scope), cliques[best] - {best}]
        order.append(best)
    return tuple(order)


def _check_size(together: list[Site], num_elements: int) -> None:
    combinations = prod(site.num_combinations for site in together)
    names = " and ".join(repr(site.name) for site in together)
    if combinations > MAX_COMBINATIONS and sum(prod(site.cell_shape) for site in together) > 1:
        raise CannotSumOut(
            f"summing out {names} needs more joint values than the limit of {MAX_COMBINATIONS:,}: "
            + "; ".join(map(_describe_cell, together))
        )
    if combinations * num_elements > MAX_TABLE_SIZE:
        raise CannotSumOut(
            f"summing out {names} needs a table of {combinations * num_elements:,} numbers, "
            f"over the limit of {MAX_TABLE_SIZE:,}"
        )


def _describe_cell(site: Site) -> str:
    coupled = [
        f"plate {plate!r}" if plate else f"axis {axis}"
        for axis, plate in enumerate(site.plates)
        if axis not in site.independent_axes
    ]
    if not coupled:
        return f"{site.name!r} has {len(site.support):,} values"
    count = f"{len(site.support)}^{prod(site.cell_shape)}"
    return f"the model may couple the elements of {site.name!r} along {' and '.join(coupled)}, which gives {count}"


def _crossed(names: Collection[str]) -> CannotSumOut:
    return CannotSumOut(
        f"the discrete sites {', '.join(map(repr, names))} cannot be summed out, "
        "because they meet along crossed axes, which ties all their elements together"
    )
