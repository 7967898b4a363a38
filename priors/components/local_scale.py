"""An estimate of the covariance within clusters that needs no clustering."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

Floats = NDArray[np.float64]

_MOST_ROWS = 1000
_NEIGHBOUR_SHARE = 0.3
_NUM_ROUNDS = 4


def local_covariance(values: Floats) -> Floats:
    """Estimate it from the mean outer product of the differences between rows and their near neighbours.

    Neighbours tend to share a cluster, so this follows the clusters' own size and shape, where the total covariance
    follows the gaps between them. Each round finds the neighbours in the metric of the last, as Art, Gnanadesikan and
    Kettenring (1982) do. Every column must vary. The result changes with the units as a covariance does.
    """
    sd = values.std(0, ddof=1)
    rows = np.random.default_rng(0).permutation(len(values))[:_MOST_ROWS]
    x, floor = (values[rows] - values.mean(0)) / sd, (_resolution(values) / sd) ** 2 / 4
    local = np.diag(np.maximum(_column_spreads(x), floor))
    trust = len(x) / (len(x) + x.shape[1])  # few rows say little about many correlations
    for _ in range(_NUM_ROUNDS):
        pairs = _neighbours(solve_triangular(np.linalg.cholesky(local), x.T, lower=True).T)
        local = x.T @ (pairs.sum(1)[:, None] * x - pairs @ x) / 2
        variances = np.maximum(np.diag(local), floor)
        local = trust * (local + local.T) / 2 + np.diag(variances - trust * np.diag(local))
    # Choosing the nearest rows understates the spread, and in many dimensions too tight a prior isolates single rows.
    return np.asarray((2 - 1 / np.sqrt(x.shape[1])) * local * np.outer(sd, sd))


def _column_spreads(x: Floats) -> Floats:
    """Return the squared length of a short stretch of each sorted column. It is small if the column has clusters."""
    ordered, step = np.sort(x, 0), max(1, len(x) // 8)
    return np.asarray(np.median(ordered[step:] - ordered[:-step], 0) ** 2)


def _neighbours(x: Floats) -> Floats:
    """Return symmetric weights on near pairs. In many dimensions even the nearest are a cluster's width apart."""
    distances = cdist(x, x, "sqeuclidean")
    num_neighbours = max(1, round(_NEIGHBOUR_SHARE / np.sqrt(x.shape[1]) * (len(x) - 1)))
    reach = np.partition(distances, num_neighbours, axis=1)[:, num_neighbours]
    # The margin takes all tied neighbours, so that rounding error cannot choose among them.
    near = (distances <= reach[:, None] * (1 + 1e-9)) & ~np.eye(len(x), dtype=bool)
    near[reach > 25 * np.quantile(reach, 0.9)] = False  # outliers have no neighbours
    return np.asarray((near + 0.0 + near.T) / near.sum())


def _resolution(values: Floats) -> Floats:
    """Return the typical step between a column's distinct values: what rounding hides, no cluster can be tighter."""
    return np.array([np.quantile(np.diff(np.unique(column)), 0.5, method="lower") for column in values.T])
