"""Slice sampling (Neal 2003) and optimisation of one hyperparameter without XLA, in Python or inside a Numba loop.

Both work on its position: the logarithm of a positive number, or the logit of one in an interval.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import numpyro.distributions as dist
from jax import Array

from npbayes.inference.hyperparameters import Hyperparameter
from npbayes.inference.loops import jitable, method
from npbayes.priors.compiling import jit

_WIDTH = 6.0
_MAX_TRIES = 40
_FARTHEST = 200.0


class Likelihood(Protocol):
    def log_likelihood(self, value: float) -> float: ...


class ClosedForm(NamedTuple):
    """The usual priors, as special cases of one log density. A fixed number is both `low` and `high`.

    constant + power·log x + upper_power·log(high − x) − rate·x − scale / x − square·x² − spread·(log x − centre)²
    """

    low: float = 0.0
    high: float = math.inf
    constant: float = 0.0
    power: float = 0.0
    upper_power: float = 0.0
    rate: float = 0.0
    scale: float = 0.0
    square: float = 0.0
    spread: float = 0.0
    centre: float = 0.0

    def log_prior(self, value: float) -> float:
        log_value = math.log(value)
        total = self.constant + self.power * log_value - self.spread * (log_value - self.centre) ** 2
        total -= self.rate * value + self.scale / value + self.square * value * value
        return total + self.upper_power * math.log(self.high - value) if self.upper_power else total


@dataclass(frozen=True)
class Evaluated:
    """Any other prior, which JAX evaluates. A sweep that has one runs in Python."""

    low: float
    high: float
    distribution: dist.Distribution

    def log_prior(self, value: float) -> float:
        return float(_log_prob(self.distribution, value))


Prior = ClosedForm | Evaluated
_log_prior: Callable[[Prior, float], float] = method(ClosedForm.log_prior)  # type: ignore[assignment]
_log_likelihood = method(Likelihood.log_likelihood)


def prior_of(given: Hyperparameter) -> Prior:
    if not isinstance(given, dist.Distribution):
        return ClosedForm(float(given), float(given))
    kind, own = type(given), partial(_number, given)
    if kind in (dist.Gamma, dist.Chi2, dist.Exponential):
        shape, rate = 1.0 if kind is dist.Exponential else own("concentration"), own("rate")
        return ClosedForm(constant=shape * math.log(rate) - math.lgamma(shape), power=shape - 1, rate=rate)
    if kind is dist.InverseGamma:
        shape, scale = own("concentration"), own("rate")
        return ClosedForm(constant=shape * math.log(scale) - math.lgamma(shape), power=-shape - 1, scale=scale)
    if kind is dist.LogNormal:
        constant = -math.log(own("scale") * math.sqrt(2 * math.pi))
        return ClosedForm(constant=constant, power=-1.0, spread=0.5 / own("scale") ** 2, centre=own("loc"))
    if kind is dist.HalfNormal:
        return ClosedForm(constant=-math.log(own("scale") * math.sqrt(math.pi / 2)), square=0.5 / own("scale") ** 2)
    if kind is dist.Beta:
        a, b = own("concentration1"), own("concentration0")
        return ClosedForm(0.0, 1.0, math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b), a - 1, b - 1)
    if kind is dist.Uniform:
        return ClosedForm(own("low"), own("high"), -math.log(own("high") - own("low")))
    if kind is dist.LogUniform:
        return ClosedForm(own("low"), own("high"), -math.log(math.log(own("high") / own("low"))), -1.0)
    low, high = getattr(given.support, "lower_bound", 0.0), getattr(given.support, "upper_bound", math.inf)
    return Evaluated(float(low), float(high), given)


@jitable()
def value_at(prior: Prior, position: float) -> float:
    if prior.high == math.inf:
        return prior.low + math.exp(position)
    return prior.low + (prior.high - prior.low) / (1 + math.exp(-position))


@jitable()
def position_of(prior: Prior, value: float) -> float:
    return math.log(value - prior.low) - (0.0 if prior.high == math.inf else math.log(prior.high - value))


@jitable()
def log_density(prior: Prior, value: float) -> float:
    """Return the log prior density of a value's position, which is 0 for a fixed number."""
    if prior.low == prior.high:
        return 0.0
    share_above = 1.0 if prior.high == math.inf else (prior.high - value) / (prior.high - prior.low)
    return _log_prior(prior, value) + math.log(value - prior.low) + math.log(share_above)


@jitable()
def log_density_of_logarithm(prior: Prior, value: float) -> float:
    """Return the prior's, for a move that multiplies the value."""
    return _log_prior(prior, value) + math.log(value) if prior.low < value < prior.high else -math.inf


@jitable()
def drawn(rng: np.random.Generator, prior: Prior, likelihood: Likelihood, value: float) -> float:
    """Shrink an interval around the position. Staying put after the last try keeps the step reversible."""
    if prior.low == prior.high:
        return value
    position = position_of(prior, value)
    height = log_density(prior, value) + _log_likelihood(likelihood, value) - rng.standard_exponential()
    lower = position - _WIDTH * rng.random()
    upper = lower + _WIDTH
    for _ in range(_MAX_TRIES):
        point = lower + rng.random() * (upper - lower)
        if height <= _log_posterior(prior, likelihood, point) < math.inf:
            return value_at(prior, point)
        lower, upper = (point, upper) if point < position else (lower, point)
    return value


def start(rng: np.random.Generator, prior: Prior) -> float:
    return prior.low if prior.low == prior.high else value_at(prior, rng.uniform(-1, 1))


def mode_near(prior: Prior, likelihood: Likelihood, value: float) -> float:
    """Return the best point of ever finer grids, of which the first reaches 2 to either side of the position."""
    if prior.low == prior.high:
        return value
    best = position_of(prior, value)
    for width in 2 / 8.0 ** np.arange(4):
        points = best + width * np.linspace(-1, 1, 17)
        heights = np.array([_log_posterior(prior, likelihood, point) for point in points.tolist()])
        best = (
            points[np.argmax(np.where(np.isfinite(heights), heights, -np.inf))] if np.isfinite(heights).any() else best
        )
    return value_at(prior, best)


@jitable()
def _log_posterior(prior: Prior, likelihood: Likelihood, position: float) -> float:
    value = value_at(prior, position) if abs(position) < _FARTHEST else prior.low
    if not prior.low < value < prior.high:
        return -math.inf
    return log_density(prior, value) + _log_likelihood(likelihood, value)


def _number(distribution: dist.Distribution, name: str) -> float:
    return float(np.ravel(getattr(distribution, name))[0])


@jit
def _log_prob(distribution: dist.Distribution, value: float) -> Array:
    return distribution.log_prob(value)  # type: ignore[return-value]
