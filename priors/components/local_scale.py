"""An estimate of the covariance within clusters that needs no clustering."""

import numpy as np
import scipy
from scipy.linalg import solve_triangular

from npbayes.arrays import Floats

_MAX_ROWS = 1000
_NEIGHBOUR_SHARE = 0.3
_MIN_NEIGHBOURS = 6
_JUMP = 2.5
_NUM_ROUNDS = 4


def local_covariance(values: Floats) -> Floats:
    """Estimate it from the mean outer product of the differences between rows and their near neighbours.

    Neighbours tend to share a cluster, so this follows the clusters' own size and shape, where the total covariance
    follows the distances between them. Each round finds the neighbours in the metric of the last, as Art, Gnanadesikan
    and Kettenring (1982) do. Every column must vary. The result changes with the units as a covariance does.
    """
    sd, rng = values.std(0, ddof=1), np.random.default_rng(0)
    rows = values[rng.permutation(len(values))[:_MAX_ROWS]]
    # Undo rounding, or rows that share a value would pass for tight clusters.
    x = (rows - values.mean(0) + resolutions(values) * rng.uniform(-0.5, 0.5, rows.shape)) / sd
    local = np.diag(_column_spreads(x))
    trust = len(x) / (len(x) + x.shape[1])  # few rows say little about many correlations
    for _ in range(_NUM_ROUNDS):
        pairs = _neighbours(solve_triangular(np.linalg.cholesky(local), x.T, lower=True).T)
        local = x.T @ (pairs.sum(1)[:, None] * x - pairs @ x) / 2
        local = trust * (local + local.T) / 2 + (1 - trust) * np.diag(np.diag(local))
    # Choosing the nearest rows understates the spread, and in many dimensions too tight a prior isolates single rows.
    return np.asarray((2 - 1 / np.sqrt(x.shape[1])) * local * np.outer(sd, sd))


def completed_sample(values: Floats) -> Floats:
    """Return complete rows to set a prior from: a sample, in which missing values come from the nearest row."""
    if not np.isnan(values).any():
        return values
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values).all(1)))
    rows = values[np.unique([*shuffled[:_MAX_ROWS], *np.nanargmin(values, 0), *np.nanargmax(values, 0)])]
    seen, sd = ~np.isnan(rows), np.nanstd(rows, 0)
    x = np.nan_to_num((rows - np.nanmean(rows, 0)) / np.where(sd > 0, sd, 1))
    # A column that one of two rows lacks counts as much as it would between unrelated rows.
    distances = x**2 @ seen.T + seen @ x.T**2 - 2 * x @ x.T + 2 * (len(sd) - (seen * 1.0) @ seen.T)
    distances += np.random.default_rng(0).uniform(0, 1e-6, distances.shape)
    for column, has in zip(rows.T, seen.T, strict=True):
        column[~has] = column[has][distances[np.ix_(~has, has)].argmin(1)]
    return np.asarray(rows)


def min_scales(values: Floats) -> Floats:
    """Return for each column the smallest prior scale at which rows gain nothing from a cluster on one rounded value.

    Such a cluster's variance is the scale over its size, and its density should not pass 1 / the rounding step.
    """
    max_ties = np.array([np.unique(column, return_counts=True)[1].max() for column in _seen(values)])
    return np.asarray(max_ties * resolutions(values) ** 2 / (2 * np.pi))


def _column_spreads(x: Floats) -> Floats:
    """Return the squared length of a short stretch of each sorted column. It is small if the column has clusters."""
    ordered, step = np.sort(x, 0), max(1, len(x) // 8)
    return np.asarray(np.median(ordered[step:] - ordered[:-step], 0) ** 2)


def _neighbours(x: Floats) -> Floats:
    """Return symmetric weights on the pairs of near rows."""
    distances = scipy.spatial.distance.cdist(x, x, "sqeuclidean")
    ordered = np.sort(distances)
    reach = ordered[:, _num_neighbours(ordered, x.shape[1])]
    near = (distances <= reach[:, None]) & ~np.eye(len(x), dtype=bool)
    near[reach > 25 * np.quantile(reach, 0.9)] = False  # outliers have no neighbours
    return np.asarray((near + 0.0 + near.T) / near.sum())


def _num_neighbours(ordered: Floats, dimension: int) -> int:
    """Take a share of the rows, but stop where the distances jump because the neighbours come from other clusters."""
    # In many dimensions even the nearest rows are a cluster's width apart, so fewer are needed.
    limit = max(1, round(_NEIGHBOUR_SHARE / np.sqrt(dimension) * (len(ordered) - 1)))
    counts = np.arange(min(_MIN_NEIGHBOURS, limit), limit + 1)
    density = np.median(ordered[:, counts], 0) / counts ** (2 / dimension)  # flat where the density is even
    return int(counts[density <= _JUMP * density.min()][-1])


def resolutions(values: Floats) -> Floats:
    """Return the typical step between a column's distinct values."""
    return np.array([np.quantile(np.diff(np.unique(column)), 0.5, method="lower") for column in _seen(values)])


def _seen(values: Floats) -> list[Floats]:
    return [column[~np.isnan(column)] for column in values.T]
