"""The features given the rows' coefficients, and the loops over vectors that compile much faster than NumPy's forms."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import njit
from npbayes.models.matrix.algebra import add_multiple, dot

_RESOLUTION = 4 * float(np.finfo(float).eps)


class Features(NamedTuple):
    """The features' normal conditional: each column has this mean, and the covariance `root`·`root`ᵀ."""

    mean: Floats
    root: Floats


@njit()
def features_given(gram: Floats, pulls: Floats, noise: float, feature_scale: float) -> Features:
    """`gram` is the coefficients' cross-products, and `pulls` their products with the data."""
    size = len(gram)
    lower, inverse, root = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    for k in range(size):  # a row of Cholesky's factor, and of its inverse
        for j in range(k):
            lower[k, j] = (gram[k, j] - dot(lower[k], lower[j])) / lower[j, j]
        # The floor, at the resolution of the diagonal, keeps equal features from breaking the root.
        ridge = max((noise / feature_scale) ** 2, _RESOLUTION * gram[k, k])
        lower[k, k] = math.sqrt(max(gram[k, k] - dot(lower[k], lower[k]), 0.0) + ridge)
        inverse[k, k] = 1 / lower[k, k]
        for j in range(k):
            add_multiple(inverse[k], -lower[k, j] / lower[k, k], inverse[j])
        for j in range(k + 1):
            root[j, k] = noise * inverse[k, j]
    return Features(inverse.T @ (inverse @ pulls), root)


@njit()
def draw_from(rng: np.random.Generator, features: Features) -> Floats:
    drawn = np.zeros(features.mean.shape)
    for k in range(len(drawn)):
        for j in range(features.mean.shape[1]):
            drawn[k, j] = rng.standard_normal()
    drawn = features.root @ drawn
    for k in range(len(drawn)):
        add_multiple(drawn[k], 1.0, features.mean[k])
    return drawn


@njit()
def log_evidence(features: Features, squared_errors: float, noise: float, feature_scale: float) -> float:
    """Return the log-likelihood's terms with the features integrated out, given the errors at their mean."""
    total = -(squared_errors / noise**2 + sum_of_squares(features.mean) / feature_scale**2) / 2
    for k in range(len(features.root)):
        total += features.mean.shape[1] * math.log(features.root[k, k] / feature_scale)
    return total


@njit()
def residuals_of(x: Floats, left: Floats, right: Floats) -> Floats:
    residuals = left.T @ right
    for i in range(len(x)):
        for j in range(x.shape[1]):
            residuals[i, j] = x[i, j] - residuals[i, j]
    return residuals


@njit()
def products(first: Floats, second: Floats, factor: float) -> Floats:
    """Return `factor` times the product of each row of one with each of the other."""
    found = first @ second.T
    for k in range(len(found)):
        for i in range(found.shape[1]):
            found[k, i] *= factor
    return found


@njit()
def weighted_sum(coefficients: Floats, rows: Floats, factor: float) -> Floats:
    total = np.zeros(rows.shape[1])
    for i in range(len(rows)):
        if coefficients[i]:
            add_multiple(total, factor * coefficients[i], rows[i])
    return total


@njit()
def sum_of_squares(rows: Floats) -> float:
    total = 0.0
    for i in range(len(rows)):
        total += dot(rows[i], rows[i])
    return total


@njit()
def num_held(coefficients: Floats) -> int:
    count = 0
    for i in range(len(coefficients)):
        count += coefficients[i] != 0
    return count


@njit()
def with_row(rows: Floats, k: int, row: Floats) -> Floats:
    """Return a copy with this as row k, which may be a new last one."""
    changed = np.zeros((max(len(rows), k + 1), len(row)))
    for i in range(len(changed)):
        add_multiple(changed[i], 1.0, row if i == k else rows[i])
    return changed


@njit()
def without_row(rows: Floats, k: int) -> Floats:
    """Return a copy in which the last row has taken the place of row k."""
    rest = np.zeros((len(rows) - 1, rows.shape[1]))
    for i in range(len(rest)):
        add_multiple(rest[i], 1.0, rows[len(rest) if i == k else i])
    return rest
