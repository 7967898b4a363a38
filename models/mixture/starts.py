"""Rough partitions of points by their distances, from which chains and proposals start."""

from collections.abc import Callable

import numpy as np
from scipy.special import entr, gammaln

from npbayes.arrays import Floats, Ints

_ROUNDS = 4
_ROWS_AT_ONCE = 8192
_MIN_COLUMNS_TO_HIDE_A_CUT = 5
_FLAT_KURTOSIS = 2.3  # a Gaussian's is 3, and a uniform's 1.8


def k_means(x: Floats, labels: Ints, everything: Floats) -> Ints:
    """Improve the labels of `x` a few times, and then label `everything` by the nearest mean."""
    for _ in range(_ROUNDS):
        labels = _nearest(x, _means(x, labels))
    return _nearest(everything, _means(x, labels))


def longest_axis_sides(x: Floats) -> Ints:
    x = x - x.mean(0)
    return np.asarray(x @ np.linalg.eigh(x.T @ x)[1][:, -1] > 0, int)


def across_longest_axis(x: Floats) -> Ints:
    centred = x - x.mean(0)
    return k_means(centred, longest_axis_sides(x), centred)


def across_least_normal_axis(x: Floats) -> Ints:
    """A full covariance fits any length, so only a flat or skewed direction shows that two clusters lie along it."""
    x = x - x.mean(0)
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    z = x @ axes / np.sqrt(np.maximum(variances, 1e-5 * variances[-1]) + 1e-30)
    weighted = z * np.square(z).sum(1, keepdims=True)
    flattest, skewed = np.linalg.eigh(weighted.T @ z)[1][:, 0], weighted.mean(0)
    sides = z @ np.column_stack([np.eye(len(axes), dtype=z.dtype)[:, -2:], flattest, skewed]) > 0
    for _ in range(2 * _ROUNDS):
        shares = np.clip(sides.mean(0, dtype=z.dtype), 1e-6, 1 - 1e-6)
        offsets = z.T @ sides / (len(z) * shares * (1 - shares))  # between the two sides' means
        squares = np.square(offsets).sum(0)
        sides = z @ offsets > (0.5 - shares) * squares
    unexplained = np.maximum(1 - shares * (1 - shares) * squares, 1e-6)
    gains = -np.log(unexplained) / 2 - entr(shares) - entr(1 - shares)
    return np.asarray(sides[:, np.where(sides.any(0) & ~sides.all(0), gains, -np.inf).argmax()], int)


def with_hidden_cuts(x: Floats, labels: Ints, log_odds: Callable[[Ints, Ints, int], float]) -> Ints:
    """Cut clusters across their least normal axes, for as long as `log_odds` of (whole, split, cluster) favours that.

    Among many columns, no split that grows from two rows finds the one direction in which long clusters lie apart.
    """
    queue = list(range(labels.max() + 1)) if x.shape[1] >= _MIN_COLUMNS_TO_HIDE_A_CUT else []
    while queue:
        members, split = np.flatnonzero(labels == (cluster := queue.pop())), labels.copy()
        if len(members) > 4 * x.shape[1] and np.ptp(sides := across_least_normal_axis(x[members])):
            split[members[sides == 1]] = new = labels.max() + 1
            seating = gammaln(np.bincount(sides)).sum() - gammaln(len(sides))
            if log_odds(labels, split, cluster) + seating > 0:
                labels, queue = split, [*queue, cluster, new]
    return labels


def along_a_flat_axis(x: Floats, size: int) -> Ints:
    """Cut into `size` slices of equal weight if some principal axis is nearly as flat as a uniform, or else not."""
    x = x - x.mean(0, dtype=float)
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    along = (x @ axes)[:, variances > 1e-6 * variances[-1]]
    kurtoses = np.mean(along**4, 0) / np.mean(along**2, 0) ** 2
    if len(x) < 50 * size or not kurtoses.min(initial=np.inf) < _FLAT_KURTOSIS:
        return np.zeros(len(x), int)
    return np.asarray(along[:, kurtoses.argmin()].argsort().argsort() * size // len(x))


def _means(x: Floats, labels: Ints) -> Floats:
    members = (labels == np.unique(labels)[:, None]).astype(x.dtype)
    return np.asarray(members @ x / members.sum(1, keepdims=True))


def _nearest(x: Floats, centres: Floats) -> Ints:
    halved, parts = np.square(centres).sum(1) / 2, np.split(x, range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE))
    return np.concatenate([(part @ centres.T - halved).argmax(1) for part in parts])


def scattered_start(rng: np.random.Generator, x: Floats, num_clusters: int) -> Ints:
    """Label rows by the nearest of several far-apart rows (k-means++), numbering the labels 0, 1, 2 and so on."""
    labels = np.zeros(len(x), np.int32)
    nearest = _squared_distances(x, x[rng.integers(len(x))])
    for label in range(1, num_clusters):
        if not nearest.any():
            break
        distances = _squared_distances(x, x[rng.choice(len(x), p=nearest / nearest.sum())])
        labels[distances < nearest] = label
        nearest = np.minimum(nearest, distances)
    return labels


def _squared_distances(x: Floats, row: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", offsets := x - row, offsets), float)


def neighbours(rng: np.random.Generator, x: Floats) -> Ints:
    """Pick a row, and the nearest of 1, 4 or 16 others. The partition plays no part, so this needs no correction."""
    first = rng.integers(len(x))
    others = (first + rng.integers(1, max(len(x), 2), 4 ** rng.integers(3))) % len(x)
    return np.array([first, others[np.square(x[others] - x[first]).sum(1).argmin()]])
