"""What merging two clusters would gain, from their sufficient statistics alone."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from scipy.special import betaln

from npbayes.arrays import Floats, Ints
from npbayes.models.mixture.rows.passes import merge
from npbayes.models.mixture.slots import joined, picked
from npbayes.models.mixture.variational.mean_field import disjoint_merges
from npbayes.priors.compiling import jit
from npbayes.priors.components.additive import Totals
from npbayes.priors.components.family import Family, Statistics
from npbayes.priors.components.normal import Moments
from npbayes.priors.components.normal_matrix import TiedNormal
from npbayes.priors.components.product import Joined, ProductFamily
from npbayes.priors.components.student import Weighted

_GROUPS_AT_ONCE = 16
_NUM_NEIGHBOURS = 3
_MAX_LOSS_IN_THE_TREE = 0.5  # for each row. Pieces of one cluster lose far less


def merge_gains(family: Family, statistics: Statistics, pairs: Ints) -> Floats:
    """Return about what the log joint would gain from merging each pair, if no row were shared between the two."""
    both = picked(statistics, pairs)
    if _shares_parameters(family):
        apart = _evidence(family, both)
    else:
        needed, places = np.unique(pairs, return_inverse=True)
        apart = _evidence(family, picked(statistics, needed[:, None]))[places.reshape(-1, 2)].sum(1)
    return np.asarray(_evidence(family, both, merging=True) - apart - betaln(*np.maximum(both.count.T, 1)))


def nearest(statistics: Statistics, others: Statistics, count: int = _NUM_NEIGHBOURS) -> Ints:
    """Return for each cluster the places of the nearest `others`."""
    return np.argsort(scipy.spatial.distance.cdist(_centres(statistics), _centres(others)), 1, kind="stable")[:, :count]


def best_partners(family: Family, statistics: Statistics) -> tuple[Ints, Floats]:
    """Pair each cluster with the near one that it would gain most by merging with. A lone cluster gets itself."""
    near = nearest(statistics, statistics, _NUM_NEIGHBOURS + 1)
    gains = np.full((len(near), len(near)), -np.inf)
    if found := {(min(own, k), max(own, k)) for own, others in enumerate(near) for k in others if k != own}:
        pairs = np.array(sorted(found))
        gains[*pairs.T] = gains[*pairs.T[::-1]] = merge_gains(family, statistics, pairs)
    return gains.argmax(1), gains.max(1)


def merged(family: Family, statistics: Statistics, partners: Ints, gains: Floats) -> Statistics | None:
    """Merge disjoint pairs that each gain, the best first. Return None if there are none."""
    if not (pairs := list(disjoint_merges(partners, gains))):
        return None
    parts = [merge(family, picked(statistics, [own]), picked(statistics, [partner])) for own, partner in pairs]
    return joined([picked(statistics, np.delete(np.arange(len(partners)), np.ravel(pairs))), *parts])


def coarsened(family: Family, statistics: Statistics) -> Statistics | None:
    """Merge as many pairs as there are, if the clusters share a covariance.

    That covariance shrinks to suit the pieces of tiled clusters, and then no single merge gains.
    """
    if len(statistics.count) < 3 or not _shares_parameters(family):
        return None
    partners, gains = best_partners(family, statistics)
    return merged(family, statistics, partners, 1 + gains - gains.min())


def agglomerated(family: Family, statistics: Statistics, max_clusters: int) -> Statistics:
    """Merge while that gains, and then the pairs that lose least until there are at most `max_clusters` clusters."""
    while True:
        partners, gains = best_partners(family, statistics)
        if len(gains) > max_clusters and gains.max() <= 0:
            gains[gains.argmax()] = 1
        if (fewer := merged(family, statistics, partners, gains)) is None:
            return _best_cut(family, statistics)
        statistics = fewer


def _best_cut(family: Family, statistics: Statistics) -> Statistics:
    """Go on merging at a loss, and return the best partition in that tree (Heller and Ghahramani 2005).

    Many rows of one cluster can be tiled by pieces of which no two gain by merging, though all of them together do.
    """
    cuts = [picked(statistics, [k]) for k in range(len(statistics.count))]  # the best partition within each root
    regrets = [0.0] * len(cuts)  # what a root loses against that
    while len(cuts) > 1:
        partners, gains = best_partners(family, statistics)
        rates = gains / (statistics.count + statistics.count[partners])
        if not rates[own := int(rates.argmax())] > -_MAX_LOSS_IN_THE_TREE:
            break
        pair = [own, int(partners[own])]
        others = [k for k in range(len(cuts)) if k not in pair]
        root = merge(family, *(picked(statistics, [k]) for k in pair))
        regret = max(sum(regrets[k] for k in pair) - gains[own], 0.0)
        cut = joined([cuts[k] for k in pair]) if regret else root
        cuts, regrets = [*(cuts[k] for k in others), cut], [*(regrets[k] for k in others), regret]
        statistics = joined([picked(statistics, np.array(others, int)), root])
    return joined(cuts)


def _centres(statistics: Statistics) -> Floats:
    if isinstance(statistics, Joined):
        return np.hstack([_centres(part) for part in statistics.parts])
    if isinstance(statistics, Moments | Weighted):
        return np.asarray(statistics.mean)
    assert isinstance(statistics, Totals)
    means = statistics.totals.reshape(len(statistics.count), -1) / np.maximum(statistics.count, 1e-30)[:, None]
    return np.asarray(np.sign(means) * np.sqrt(np.abs(means)))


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
