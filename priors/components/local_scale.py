"""An estimate of the covariance within clusters that needs no clustering."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

_MOST_ROWS = 1000
_NEIGHBOUR_SHARE = 0.3


def local_covariance(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return half the mean outer product of the differences between rows and their near neighbours.

    Neighbours tend to share a cluster, so this follows the clusters' own size and shape, where the total covariance
    follows the gaps between them. Every column must vary. The result changes with the units as a covariance does.
    """
    sd = values.std(0, ddof=1)
    rows = np.random.default_rng(0).permutation(len(values))[:_MOST_ROWS]
    x = (values[rows] - values.mean(0)) / sd
    distances = cdist(x, x, "sqeuclidean")
    num_neighbours = max(1, round(_NEIGHBOUR_SHARE * (len(x) - 1)))
    reach = np.partition(distances, num_neighbours, axis=1)[:, num_neighbours]
    # The margin takes all tied neighbours, so that rounding error cannot choose among them.
    near = (distances <= reach[:, None] * (1 + 1e-9)) & ~np.eye(len(x), dtype=bool)
    near[reach > 25 * np.quantile(reach, 0.9)] = False  # outliers have no neighbours
    pairs = (near + 0.0 + near.T) / near.sum()
    local = x.T @ (pairs.sum(1)[:, None] * x - pairs @ x) / 2

    trust = len(x) / (len(x) + x.shape[1])  # few rows say little about many correlations
    variances = np.maximum(np.diag(local), (_resolution(values) / sd) ** 2 / 4)
    local = trust * local + np.diag(variances - trust * np.diag(local))
    return np.asarray((local + local.T) / 2 * np.outer(sd, sd))


def _resolution(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the typical step between a column's distinct values: what rounding hides, no cluster can be tighter."""
    return np.array([np.quantile(np.diff(np.unique(column)), 0.5, method="lower") for column in values.T])
