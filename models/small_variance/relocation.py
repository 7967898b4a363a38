"""A way out of DP-means' local minima, in which two centres share one cloud of rows while one centre covers two."""

import numpy as np

from npbayes.arrays import Floats
from npbayes.models.small_variance.descent import Descent, Search, squared_lengths
from npbayes.models.small_variance.dp_means import Clusters, DPMeans, assign

_MAX_ROWS_TO_SPLIT = 1000
_MAX_MOVES = 20


def relocated(search: Search, algorithm: DPMeans) -> Descent[Clusters]:
    """Descend, and then move one centre after another for as long as that lowers the objective and adds no cluster.

    Plain splits are left out on purpose. With many rows, halving even a round cloud gains more than the penalty.
    """
    best, rng = search.best(algorithm), np.random.default_rng(search.seed)
    for _ in range(_MAX_MOVES):
        if (centres := _proposal(rng, algorithm.rows.values, best.state)) is None:
            break
        labels, _ = assign(rng, algorithm.rows, centres, algorithm.penalty)
        trial = search.descend(algorithm, rng, Clusters.of(algorithm.rows.values, labels))
        if trial.history[-1] >= best.history[-1] * (1 - search.tolerance) or len(trial.state.sizes) > len(centres):
            break
        best = trial._replace(history=best.history + [value for value in trial.history if value < best.history[-1]])
    return best


def _proposal(rng: np.random.Generator, values: Floats, state: Clusters) -> Floats | None:
    """Join the cheapest pair of clusters and split the most rewarding other one, if that looks worth a trial."""
    if len(state.sizes) < 3:
        return None
    costs = state.joining_costs()
    pair = np.array(np.unravel_index(costs.argmin(), costs.shape))
    members = np.split(np.argsort(state.labels.astype(np.int16), kind="stable"), state.sizes.cumsum()[:-1].astype(int))
    others = np.delete(np.arange(len(costs)), pair)
    splits = {k: _split(values[rng.permutation(members[k])[:_MAX_ROWS_TO_SPLIT]]) for k in others}
    chosen = max(splits, key=lambda k: splits[k][0] * state.sizes[k])
    gain, halves = splits[chosen]
    if 2 * gain * state.sizes[chosen] <= costs.min():  # a join costs less once the neighbours adjust
        return None
    joined = np.average(state.centres[pair], 0, state.sizes[pair])
    return np.vstack([state.centres[others[others != chosen]], joined, halves])


def _split(values: Floats) -> tuple[float, Floats]:
    """Cut rows across their longest axis. Return what that gains for each row, and the two halves' means."""
    offsets = values - values.mean(0)
    axis = offsets[squared_lengths(offsets).argmax()]
    for _ in range(10):
        axis = offsets.T @ (offsets @ (axis / (np.abs(axis).max() or 1)))
    if not 0 < (share := np.mean(side := offsets @ (axis / (np.abs(axis).max() or 1)) > 0)) < 1:
        return 0.0, values[:0]
    halves = np.array([values[side].mean(0), values[~side].mean(0)])
    return float(share * (1 - share) * squared_lengths(halves[0] - halves[1])), halves
