"""Clusters as statistics on the host: picking, padding, and what merging two of them would gain."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist
from scipy.special import betaln

from npbayes.arrays import Floats
from npbayes.models.mixture.rows.passes import Labels, merge
from npbayes.priors.compiling import jit
from npbayes.priors.components.additive import Totals
from npbayes.priors.components.family import Family, Statistics, map_statistics
from npbayes.priors.components.normal import Moments
from npbayes.priors.components.normal_matrix import TiedNormal
from npbayes.priors.components.product import Joined, ProductFamily

_GROUPS_AT_ONCE = 16
_ROWS_AT_ONCE = 2048
_NUM_NEIGHBOURS = 3

T = TypeVar("T")


def picked(statistics: Statistics, which: Any) -> Statistics:
    return map_statistics(lambda values: np.asarray(values)[which], statistics)


def joined(parts: Sequence[Statistics]) -> Statistics:
    return map_statistics(lambda *values: np.concatenate(values), *parts)


def padded(tree: T, size: int) -> T:
    longer: T = jax.tree.map(lambda a: np.pad(a, [(0, size - len(a))] + [(0, 0)] * (a.ndim - 1)), tree)
    return longer


def width_for(num_clusters: int) -> int:
    """Return 8, 16, 24, 32, 48, 64, 96 and so on: few sizes to compile, with little padding."""
    step = max(8, 1 << max((num_clusters - 1).bit_length() - 2, 0))
    return -(-num_clusters // step) * step


def summarise(family: Family, x: Floats, members: Labels) -> Statistics:
    """Return the statistics of some rows as one cluster. Many rows are stood for by the first few thousand."""
    weights = (np.arange(_ROWS_AT_ONCE) < len(members)) * max(len(members) / _ROWS_AT_ONCE, 1.0)
    rows = x[np.resize(members, _ROWS_AT_ONCE)].astype(float)
    return map_statistics(np.asarray, _summarise(family, rows, weights[None]))


def merge_gains(family: Family, statistics: Statistics, pairs: Labels) -> Floats:
    """Return about what the log joint would gain from merging each pair, if no row were shared between the two."""
    both = picked(statistics, pairs)
    if _shares_parameters(family):
        apart = _evidence(family, both)
    else:
        needed, places = np.unique(pairs, return_inverse=True)
        apart = _evidence(family, picked(statistics, needed[:, None]))[places.reshape(-1, 2)].sum(1)
    return np.asarray(_evidence(family, both, merging=True) - apart - betaln(*np.maximum(both.count.T, 1)))


def nearest(statistics: Statistics, others: Statistics, most: int = _NUM_NEIGHBOURS) -> Labels:
    """Return for each cluster the places of the nearest `others`."""
    return np.argsort(cdist(_centres(statistics), _centres(others)), 1, kind="stable")[:, :most]


def best_partners(family: Family, statistics: Statistics) -> tuple[Labels, Floats]:
    """Pair each cluster with the near one that it would gain most by merging with. A lone cluster gets itself."""
    near = nearest(statistics, statistics, _NUM_NEIGHBOURS + 1)
    gains = np.full((len(near), len(near)), -np.inf)
    if found := {(min(own, k), max(own, k)) for own, others in enumerate(near) for k in others if k != own}:
        pairs = np.array(sorted(found))
        gains[*pairs.T] = gains[*pairs.T[::-1]] = merge_gains(family, statistics, pairs)
    return gains.argmax(1), gains.max(1)


def merged(family: Family, statistics: Statistics, partners: Labels, gains: Floats) -> Statistics | None:
    """Merge disjoint pairs that each gain, the best first. Return None if there are none."""
    free, parts = np.ones(len(partners), bool), []
    for own in np.argsort(-gains)[: np.count_nonzero(gains > 0)]:
        if free[own] and free[partners[own]]:
            free[[own, partners[own]]] = False
            parts.append(merge(family, picked(statistics, [own]), picked(statistics, [partners[own]])))
    return joined([picked(statistics, free), *parts]) if parts else None


def agglomerated(family: Family, statistics: Statistics, most: int) -> Statistics:
    """Merge while that gains, and then the pairs that lose least until there are at most `most` clusters."""
    while True:
        partners, gains = best_partners(family, statistics)
        if len(gains) > most and gains.max() <= 0:
            gains[gains.argmax()] = 1
        if (fewer := merged(family, statistics, partners, gains)) is None:
            return statistics
        statistics = fewer


def _centres(statistics: Statistics) -> Floats:
    if isinstance(statistics, Joined):
        return np.hstack([_centres(part) for part in statistics.parts])
    if isinstance(statistics, Moments):
        return np.asarray(statistics.mean)
    assert isinstance(statistics, Totals)
    means = statistics.totals.reshape(len(statistics.count), -1) / np.maximum(statistics.count, 1e-30)[:, None]
    return np.asarray(np.sign(means) * np.sqrt(np.abs(means)))


@jit
def _summarise(family: Family, x: Array, weights: Array) -> Statistics:
    return family.summarise_weighted(x, weights)


def _shares_parameters(family: Family) -> bool:
    return (
        any(map(_shares_parameters, family.parts))
        if isinstance(family, ProductFamily)
        else isinstance(family, TiedNormal)
    )


def _evidence(family: Family, groups: Statistics, *, merging: bool = False) -> Floats:
    """Return the log marginal likelihood of each group of one or two clusters, which `merging` first makes one."""
    found = []
    for start in range(0, len(groups.count), _GROUPS_AT_ONCE):
        some = picked(groups, np.minimum(start + np.arange(_GROUPS_AT_ONCE), len(groups.count) - 1))
        if merging:
            some = picked(merge(family, *(picked(some, np.s_[:, k]) for k in range(2))), np.s_[:, None])
        found.append(_log_marginals(family, some))
    return np.concatenate(found)[: len(groups.count)]


@jit
def _log_marginals(family: Family, groups: Statistics) -> Array:
    return jnp.asarray(jax.lax.map(lambda group: family.log_marginal_terms(group).sum(), groups))
