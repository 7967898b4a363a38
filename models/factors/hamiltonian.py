"""Hamiltonian Monte Carlo (Neal 2011) for loadings and noise, with the long side of the table integrated out.

Weak components can trade variance with the noise. Given the scores, that trade moves by 1/√n a sweep, and so takes
about n sweeps. A trajectory crosses it in √n steps, each of which reads only the rows' cross-products.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.matrix.algebra import add_multiple, cholesky, dot, fill_with_normals, inverse

MAX_COLUMNS = 100
_MIN_ROWS_FOR_A_COLUMN = 3
_MAX_INFLATION = 1e5  # beyond it the energy would be lost in rounding
_MAX_STEPS = 200


class Marginal(NamedTuple):
    """Rows are normal, with the covariance Λᵀ·Λ + diag(ψ). A position is Λ over its `scales`, flat, and then log ψ.

    The standardised loadings are Student, or normal if `freedom` is 0. With one ψ for all columns, `shape` and `rate`
    are 0. Otherwise they are those of its inverse gamma prior.
    """

    products: Floats
    num_rows: int
    scales: Floats
    freedom: float
    shape: float
    rate: float


def num_steps(num_rows: int, num_columns: int) -> int:
    """Return those of a trajectory, or 0 where Gibbs does as well alone."""
    pays = num_rows >= _MIN_ROWS_FOR_A_COLUMN * num_columns and num_columns <= MAX_COLUMNS
    return min(2 + 3 * math.isqrt(num_rows) // 4, _MAX_STEPS) if pays else 0


def work(num_rows: int, num_columns: int, size: int) -> float:
    return num_steps(num_rows, num_columns) * (4e3 + size * (size + num_columns) ** 2 / 6)


def proposal(
    rng: np.random.Generator, marginal: Marginal, standard: Floats, log_variances: Floats, *, moves_noise: bool = True
) -> tuple[Floats, Floats, float]:
    """Return the end of a trajectory, and its log Metropolis ratio.

    The masses bound the curvature from the rows alone, so nothing needs adapting and the move is always exact.
    """
    products, num_rows, scales = marginal[:3]
    lengths = np.sqrt(np.diag(products)) + 1e-150
    correlations = products / lengths / lengths[:, None] + np.eye(len(products)) / _MAX_INFLATION**2
    inflations = np.diag(np.linalg.inv(correlations))
    if not 0 < inflations.min() <= inflations.max() < _MAX_INFLATION:
        return standard, log_variances, -np.inf
    masses = 1.5 + np.outer(scales**2, inflations * (num_rows / lengths) ** 2)
    for_noise = num_rows * len(products) / len(log_variances) / 2 + marginal.shape if moves_noise else np.inf
    reaches = np.append(masses, np.full(len(log_variances), for_noise)) ** -0.5
    position, step = np.append(standard, log_variances), rng.uniform(0.7, 2.0) * (len(reaches) + 16) ** -0.25
    log_ratio = _leapfrog(rng, marginal, position, step * reaches, num_steps(num_rows, len(products)))
    return position[: standard.size].reshape(standard.shape), position[standard.size :], log_ratio


@njit()
def _leapfrog(rng: np.random.Generator, marginal: Marginal, position: Floats, strides: Floats, count: int) -> float:
    momentum, force, log_ratio = np.zeros(len(position)), np.zeros(len(position)), 0.0
    fill_with_normals(rng, momentum)
    log_ratio += dot(momentum, momentum) / 2
    for step in range(count + 1):
        is_end = step == 0 or step == count
        height = log_density(marginal, position, force, is_end)
        log_ratio += (height if step else -height) if is_end else 0.0
        for j in range(len(position)):
            momentum[j] += (0.5 if is_end else 1.0) * strides[j] * force[j]
            position[j] += strides[j] * momentum[j] if step < count else 0.0
    return log_ratio - dot(momentum, momentum) / 2


@njit()
def log_density(marginal: Marginal, position: Floats, gradient: Floats, with_value: bool) -> float:
    """Set the `gradient`. By Woodbury's identity, only a matrix of the components' size is inverted."""
    products, num_rows, scales, freedom, shape, rate = marginal
    size, width = len(scales), len(products)
    first, is_shared = size * width, len(position) - size * width < width
    roots, white = np.zeros(width), np.zeros((size, width))
    for j in range(width):
        roots[j] = math.exp(-position[first + j * (not is_shared)] / 2)
    for k in range(size):
        for j in range(width):
            white[k, j] = scales[k] * position[k * width + j] * roots[j]
    slopes, by_column, total = _white_terms(products, num_rows, white, roots)
    for j in range(len(position) - first):
        gradient[first + j] = 0.0
    for j in range(width):
        place, precision = first + j * (not is_shared), roots[j] ** 2
        gradient[place] += (products[j, j] * precision - num_rows - by_column[j]) / 2 + rate * precision - shape
        total -= (products[j, j] / 2 + rate) * precision + (num_rows / 2 + shape) * position[place]
    for k in range(size):
        for j in range(width):
            own = position[k * width + j]
            pull = own * (freedom + 1) / (freedom + own * own) if freedom else own
            gradient[k * width + j] = scales[k] * roots[j] * slopes[k, j] - pull
    for j in range(first if with_value else 0):
        total -= ((freedom + 1) * math.log1p(position[j] ** 2 / freedom) if freedom else position[j] ** 2) / 2
    return total


@jitable()
def _white_terms(products: Floats, num_rows: int, white: Floats, roots: Floats) -> tuple[Floats, Floats, float]:
    """Return what the loadings, in units of the noise, add to the log-likelihood.

    First come its slopes in them and, by column, twice its slopes in the logarithms of the `roots`' squares.
    """
    gram, total, by_column = white @ white.T, 0.0, np.zeros(len(roots))
    for k in range(len(gram)):
        gram[k, k] += 1
    inverse_root = inverse(cholesky(gram, len(gram)))
    solved = (inverse_root.T @ inverse_root) @ white
    pulled = _by_column(_by_column(solved.copy(), roots) @ products, roots)
    slopes = (pulled @ white.T) @ solved
    for k in range(len(gram)):
        total += num_rows * math.log(inverse_root[k, k]) + dot(pulled[k], white[k]) / 2
        add_multiple(slopes[k], float(num_rows), solved[k])
        for j in range(len(roots)):
            slopes[k, j] = pulled[k, j] - slopes[k, j]
            by_column[j] += white[k, j] * (pulled[k, j] + slopes[k, j])
    return slopes, by_column, total


@jitable()
def _by_column(matrix: Floats, factors: Floats) -> Floats:
    for k in range(len(matrix)):
        for j in range(len(factors)):
            matrix[k, j] *= factors[j]
    return matrix
