"""A row's coefficient on a feature that it holds: 1, or a standard normal weight. Arrays are (feature, row).

A coefficient c adds `pull`·c − `square`·c²/2 to its row's log-likelihood.
"""

import math

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.features.algebra import weighted_sum
from npbayes.models.matrix.algebra import add_multiple, dot

_REFINEMENTS = 3
_CERTAIN_LOG_ODDS = 40.0


@jitable()
def slab(weighted: bool, pull: float, square: float) -> tuple[float, float, float]:
    """Return the log Bayes factor for holding the feature, and the coefficient's mean and variance if it is held."""
    if not weighted:
        return pull - square / 2, 1.0, 0.0
    variance = 1 / (1 + square)
    return (pull * pull * variance + math.log(variance)) / 2, pull * variance, variance


@jitable()
def chance_at(log_odds: float) -> float:
    """Round what is all but certain. That saves the exponential, and keeps slow subnormal numbers out of products."""
    if abs(log_odds) > _CERTAIN_LOG_ODDS:
        return 1.0 if log_odds > 0 else 0.0
    return 1 / (1 + math.exp(-log_odds))


@jitable()
def softplus(x: float) -> float:
    return max(x, 0.0) + (math.log1p(math.exp(-abs(x))) if abs(x) < _CERTAIN_LOG_ODDS else 0.0)


@njit()
def pull_on(k: int, left: Floats, pulls: Floats, gram: Floats) -> Floats:
    """Return feature k's pulls given the others. `gram` is the features' products over the variance."""
    own = np.zeros(left.shape[1])
    add_multiple(own, 1.0, pulls[k])
    for other in range(len(left)):
        if other != k:
            add_multiple(own, -gram[k, other], left[other])
    return own


@njit()
def drawn(rng: np.random.Generator, weighted: bool, pulls: Floats, square: float, log_odds: float) -> Floats:
    coefficients = np.zeros(len(pulls))
    for i in range(len(pulls)):
        gain, mean, variance = slab(weighted, pulls[i], square)
        if rng.random() < chance_at(log_odds + gain):
            coefficients[i] = mean + math.sqrt(variance) * rng.standard_normal() if weighted else mean
    return coefficients


@njit()
def log_density(weighted: bool, pulls: Floats, square: float, log_odds: float, coefficients: Floats) -> float:
    """Return the log density of what `drawn` gave, with each weight's relative to its prior."""
    total = 0.0
    for i in range(len(pulls)):
        total -= softplus(log_odds + slab(weighted, pulls[i], square)[0])
        if coefficients[i]:
            total += log_odds + coefficients[i] * (pulls[i] - square * coefficients[i] / 2)
    return total


@njit()
def expected(weighted: bool, pulls: Floats, square: float, log_odds: float) -> tuple[Floats, Floats, float, float]:
    """Return each row's chance of holding it and its mean coefficient, and the expected count and sum of squares."""
    chances, means, count, squares = np.zeros(len(pulls)), np.zeros(len(pulls)), 0.0, 0.0
    for i in range(len(pulls)):
        gain, mean, variance = slab(weighted, pulls[i], square)
        chances[i] = chance_at(log_odds + gain)
        means[i] = chances[i] * mean
        count, squares = count + chances[i], squares + chances[i] * (mean * mean + variance)
    return chances, means, count, squares


@njit()
def guessed(
    rng: np.random.Generator, weighted: bool, residuals: Floats, noise: float, feature_scale: float
) -> tuple[Floats, float, float]:
    """Guess a feature from one row's residual, refine it on all rows, and return its pulls, square and log odds."""
    num_rows, pulls, log_odds = len(residuals), np.zeros(len(residuals)), -1.0
    feature: Floats = np.zeros(residuals.shape[1])
    add_multiple(feature, 0.5, residuals[_row_by_length(rng, residuals)])
    for turn in range(_REFINEMENTS + 1):
        square = dot(feature, feature) / noise**2
        for i in range(num_rows):
            pulls[i] = dot(residuals[i], feature) / noise**2
        if turn < _REFINEMENTS:
            _, means, count, squares = expected(weighted, pulls, square, log_odds)
            feature = weighted_sum(means, residuals, 1 / (squares + (noise / feature_scale) ** 2))
            log_odds = math.log((count + 0.5) / (num_rows - count + 0.5))
    return pulls, square, log_odds


@jitable()
def _row_by_length(rng: np.random.Generator, rows: Floats) -> int:
    """Draw a row in proportion to its squared length."""
    below = np.zeros(len(rows) + 1)
    for i in range(len(rows)):
        below[i + 1] = below[i] + dot(rows[i], rows[i])
    chosen, level = 0, rng.random() * below[-1]
    while below[chosen + 1] < level:
        chosen += 1
    return chosen
