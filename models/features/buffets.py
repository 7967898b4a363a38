"""The prior on which rows hold which features, in no order: the whole process, or its first T sticks.

The sticks' logarithms have the density α^T·(the last stick)^α. A move that changes a feature's rows also offers it new
odds, from `offered_odds`. `log_prior_gain` is the prior over the density of those offers, so it is all that the
acceptance ratio needs.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.features.algebra import num_held
from npbayes.models.features.target import Factors, Target


@jitable()
def log_history(count: float, num_rows: float) -> float:
    """Return the buffet's rate of one pattern of `count` takers, over the concentration."""
    count = max(count, 1.0)
    rest = max(num_rows - count, 0.0) + 1
    return math.lgamma(count) + math.lgamma(rest) - math.lgamma(count + rest)


@njit()
def draw_history(rng: np.random.Generator, target: Target) -> Floats:
    """Draw the coefficients of one feature that some row holds."""
    coefficients, first, level = np.zeros(len(target.cells)), 0, rng.random() * target.harmonic - 1
    while level > 0 and first + 1 < len(coefficients):
        first += 1
        level -= 1 / (first + 1)
    # Once row i has tried it, later ones take it as if independently, with a Beta(1, i) probability.
    popularity = -math.expm1(-rng.standard_exponential() / (first + 1))
    for i in range(first, len(coefficients)):
        if i == first or rng.random() < popularity:
            coefficients[i] = rng.standard_normal() if target.weighted else 1.0
    return coefficients


@njit()
def offered_odds(rng: np.random.Generator, target: Target, concentration: float, count: float) -> float:
    """Draw a feature's log odds given its count, or an empty stick's from about where the last stick lies."""
    if not count:
        return _log_odds(-_reach(target, concentration) * rng.standard_exponential())
    count = max(count, 1.0)
    return math.log(rng.standard_gamma(count) / rng.standard_gamma(max(len(target.cells) - count, 0.0) + 1))


@njit()
def log_prior_gain(
    target: Target, concentration: float, logits: Floats, k: int, count: float, new_count: float, new_logit: float
) -> float:
    """Return the gain from giving feature k, which may be an empty one, another count and other odds."""
    gain = _log_weight(target, concentration, new_count, new_logit)
    if not target.truncation:
        return gain - _log_weight(target, concentration, count, 0.0)
    least = math.inf
    for other in range(len(logits)):
        least = least if other == k else min(least, logits[other])
    last_stick = _log_chance(min(least, new_logit)) - _log_chance(min(least, logits[k]))
    return gain - _log_weight(target, concentration, count, logits[k]) + concentration * last_stick


@jitable()
def updated(
    rng: np.random.Generator, target: Target, prior: univariate.Prior, left: Floats, logits: Floats, before: float
) -> tuple[Floats, float]:
    """Draw the log odds and α. A truncation's α is drawn twice: given the sticks, and with the empty ones moving."""
    logits, factors = _with_new_odds(rng, target, before, left, logits)
    before = univariate.drawn(rng, prior, factors, before)
    if not target.truncation:
        return logits, before
    after = univariate.drawn(rng, prior, MovingSticks(logits, len(left), left.shape[1], before), before)
    for k in range(len(left), len(logits)):
        logits[k] = _log_odds(_log_chance(logits[k]) * before / after)
    return logits, after


class MovingSticks(NamedTuple):
    """The likelihood of α when each empty stick's logarithm times α stays what it was `before`."""

    logits: Floats
    num_used: int
    num_rows: int
    before: float

    def log_likelihood(self, value: float) -> float:
        total, least = self.num_used * math.log(value), 0.0
        for k in range(len(self.logits)):
            log_chance = _log_chance(self.logits[k])
            if k >= self.num_used:
                log_chance *= self.before / value
                total += self.num_rows * (log_chance - _log_odds(log_chance))
            least = min(least, log_chance)
        return total + value * least


@njit()
def shuffled(rng: np.random.Generator, size: int) -> Ints:
    order = np.zeros(size, np.int64)
    for k in range(size):
        place = int(rng.random() * (k + 1))
        order[k] = order[place]
        order[place] = k
    return order


@njit()
def _with_new_odds(
    rng: np.random.Generator, target: Target, concentration: float, left: Floats, old: Floats
) -> tuple[Floats, Factors]:
    """Offer each stick new odds, which the whole process always takes. Return α's likelihood given them too."""
    logits, least = old.copy(), math.inf
    for k in shuffled(rng, len(logits)):
        count = float(num_held(left[k])) if k < len(left) else 0.0
        offer = offered_odds(rng, target, concentration, count)
        if -rng.standard_exponential() <= log_prior_gain(target, concentration, logits, k, count, count, offer):
            logits[k] = offer
        least = min(least, logits[k])
    return logits, Factors(float(len(logits)), -_log_chance(least) if target.truncation else target.harmonic, 0.0)


@jitable()
def _log_weight(target: Target, concentration: float, count: float, logit: float) -> float:
    num_rows = float(len(target.cells))
    if count:
        return log_history(count, num_rows) + (0.0 if target.truncation else math.log(concentration))
    reach = _reach(target, concentration)
    return num_rows * _log_chance(-logit) - _log_chance(logit) / reach + math.log(reach) if target.truncation else 0.0


@jitable()
def _reach(target: Target, concentration: float) -> float:
    """Return the mean of −log π in the offers to empty sticks."""
    return math.log(len(target.cells) + 1.0) + target.truncation / concentration


@jitable()
def _log_chance(logit: float) -> float:
    return min(logit, 0.0) - math.log1p(math.exp(-abs(logit)))


@jitable()
def _log_odds(log_chance: float) -> float:
    return log_chance - math.log(-math.expm1(log_chance))
