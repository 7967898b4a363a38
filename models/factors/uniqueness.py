"""A Metropolis move between a column's noise and one of its loadings, with the scores integrated out.

A column that has little to do with the others is either noise, or the only one to load on some factor: a Heywood case.
The rows cannot tell which, and the priors leave a valley between the two that no small step crosses.
"""

import math

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.factors.hamiltonian import Marginal
from npbayes.models.matrix.algebra import cholesky, dot, inverse

_MAX_COLUMNS_IN_A_STEP = 16


@njit()
def trade(rng: np.random.Generator, marginal: Marginal, standard: Floats, precisions: Floats) -> None:
    """Offer some columns each factor in turn. The loading's square and the noise's variance keep their sum."""
    _, _, scales, freedom, shape, rate = marginal
    first = int(rng.random() * len(precisions))
    for turn in range(min(len(precisions), _MAX_COLUMNS_IN_A_STEP)):
        j, own = (first + turn) % len(precisions), np.zeros(len(scales))
        for k in range(len(own)):
            own[k] = scales[k] * standard[k, j]
        given = _scores_without(marginal, standard, precisions, j)
        height = _log_likelihood(marginal, given, j, own, 1 / precisions[j])
        for k in range(len(own)):
            old, total = own[k], own[k] ** 2 + 1 / precisions[j]
            if rng.random() < 0.5:  # one of the two comes from its prior, and the other takes the rest
                spread = math.sqrt(freedom / 2 / rng.standard_gamma(freedom / 2)) if freedom else 1.0
                new = scales[k] * spread * rng.standard_normal()
                variance = total - new**2
            else:
                variance = rate / rng.standard_gamma(shape)
                new = math.copysign(math.sqrt(max(total - variance, 0.0)), rng.random() - 0.5)
            if not 0 < variance < total:
                continue
            own[k] = new
            offered = _log_likelihood(marginal, given, j, own, variance)
            log_ratio = offered + _log_weight(marginal, k, new, variance)
            if -rng.standard_exponential() < log_ratio - height - _log_weight(marginal, k, old, 1 / precisions[j]):
                standard[k, j], precisions[j], height = new / scales[k], 1 / variance, offered
            else:
                own[k] = old


@jitable()
def _log_weight(marginal: Marginal, k: int, loading: float, variance: float) -> float:
    """Return the pair's prior density over that of proposing it."""
    _, _, scales, freedom, shape, rate = marginal
    square = (loading / scales[k]) ** 2
    of_loading = -math.log(scales[k]) - (square + math.log(2 * math.pi)) / 2
    if freedom:
        of_loading = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(scales[k])
        of_loading -= ((freedom + 1) * math.log1p(square / freedom) + math.log(freedom * math.pi)) / 2
    of_noise = shape * math.log(rate / variance) - math.lgamma(shape) - math.log(variance) - rate / variance
    first, second = -of_noise, math.log(abs(loading)) - of_loading
    return -max(first, second) - math.log1p(math.exp(-abs(first - second)))


@jitable()
def _scores_without(marginal: Marginal, standard: Floats, precisions: Floats, j: int) -> tuple[Floats, Floats, Floats]:
    """Given all columns but j, return the scores' covariance, and their means' products with themselves and with j."""
    loadings, weighted = standard.copy(), standard.copy()
    for k in range(len(standard)):
        for column in range(len(precisions)):
            loadings[k, column] *= marginal.scales[k]
            weighted[k, column] = loadings[k, column] * precisions[column] * (column != j)
    precision = weighted @ loadings.T
    for k in range(len(precision)):
        precision[k, k] += 1
    inverse_root = inverse(cholesky(precision, len(precision)))
    covariance = inverse_root.T @ inverse_root
    slopes = covariance @ weighted
    with_columns = slopes @ marginal.products
    return covariance, with_columns @ slopes.T, with_columns[:, j].copy()


@jitable()
def _log_likelihood(
    marginal: Marginal, given: tuple[Floats, Floats, Floats], j: int, loadings: Floats, variance: float
) -> float:
    covariance, products, with_column = given
    errors = marginal.products[j, j]
    for k in range(len(loadings)):
        variance += loadings[k] * dot(covariance[k], loadings)
        errors += loadings[k] * (dot(products[k], loadings) - 2 * with_column[k])
    return float(-(marginal.num_rows * math.log(variance) + errors / variance) / 2)
