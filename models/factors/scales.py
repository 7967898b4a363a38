"""The two shrinkage processes of the components' scales, each with its conditionals, which change them in place.

A component's entries are its scale times standardised ones. The scales stay in logs, where they never underflow.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, method, njit
from npbayes.models.factors.definition import SLAB
from npbayes.models.mixture.loops.atoms import draw_log_gamma

NOISE, FIRST_SHAPE, LATER_SHAPE, CONCENTRATION = range(4)
PLACES = {
    "noise_scale": NOISE,
    "relative_noise": NOISE,
    "first_shape": FIRST_SHAPE,
    "later_shape": LATER_SHAPE,
    "concentration": CONCENTRATION,
}

_SHAPE, _SCALE, _SPIKE = SLAB["slab_shape"], SLAB["slab_scale"], SLAB["spike_variance"]


class Scales(NamedTuple):
    """`values` has the hyperparameters at their `PLACES`. Only the cumulative process has inactive components."""

    logs: Floats
    active: Bools
    log_slab_chances: Floats
    values: Floats

    @classmethod
    def at(cls, logs: Floats, log_slab_chances: Floats, values: dict[str, float]) -> "Scales":
        placed = np.ones(CONCENTRATION + 1)
        placed[[PLACES[name] for name in values]] = list(values.values())
        return cls(logs, np.ones(len(logs), bool), log_slab_chances, placed)


class Multiplicative(NamedTuple):
    """The multiplicative gamma process (Bhattacharya and Dunson 2011): scale_k⁻² = ∏_{l≤k} δ_l."""

    first_shape: univariate.Prior
    later_shape: univariate.Prior

    def update(self, rng: np.random.Generator, scales: Scales, squares: Floats, size: int) -> None:
        """Draw the scales given their entries. `squares` sums each component's `size` standardised ones, squared."""
        _draw_deltas(rng, scales, squares, size)
        _draw_shapes(rng, self, scales, len(squares))

    def propose(self, rng: np.random.Generator, scales: Scales) -> None:
        """Draw the shapes and the δ from a random place on, given only the earlier δ. This keeps the prior."""
        cut = int(rng.random() * len(scales.logs))
        _draw_shapes(rng, self, scales, cut)
        for k in range(cut, len(scales.logs)):
            scales.logs[k] = (scales.logs[k - 1] if k else 0.0) - draw_log_gamma(rng, _shape(scales, k)) / 2

    def log_prior(self, scales: Scales, k: int) -> float:
        """Return the log density of one log scale given the others, up to a constant."""
        total = 0.0
        for place in range(k, min(k + 2, len(scales.logs))):
            total += _shape(scales, place) * _log_delta(scales, place) - np.exp(_log_delta(scales, place))
        return total

    def swap(self, scales: Scales, first: int, second: int) -> float:
        """Exchange two scales, and return the log prior ratio. The first shape keeps its proportion to the first δ."""
        before, log_delta = _log_gammas(self, scales, first, second), _log_delta(scales, 0)
        exchange(scales, first, second)
        if self.first_shape.low < self.first_shape.high:
            scales.values[FIRST_SHAPE] *= math.exp(_log_delta(scales, 0) - log_delta)
        return _log_gammas(self, scales, first, second) - before


class Cumulative(NamedTuple):
    """The cumulative shrinkage process (Legramanti, Durante and Dunson 2020): k is active with chance ∏_{l≤k} ν_l."""

    concentration: univariate.Prior

    def update(self, rng: np.random.Generator, scales: Scales, squares: Floats, size: int) -> None:
        """Draw activity with the variances summed out, then those, the concentration without the sticks, and these."""
        _draw_activity(rng, scales, squares, size)
        trials = _draw_trials(rng, scales)
        scales.values[CONCENTRATION] = univariate.drawn(rng, self.concentration, trials, scales.values[CONCENTRATION])
        _draw_sticks(rng, scales, trials)

    def propose(self, rng: np.random.Generator, scales: Scales) -> None:
        """Draw one component's activity and scale from the prior."""
        k = int(rng.random() * len(scales.logs))
        scales.active[k] = -rng.standard_exponential() < scales.log_slab_chances[k]
        scales.logs[k] = math.log(_SCALE / rng.standard_gamma(_SHAPE) if scales.active[k] else _SPIKE) / 2

    def log_prior(self, scales: Scales, k: int) -> float:
        """As for `Multiplicative`, of an active component."""
        return float(-2 * _SHAPE * scales.logs[k] - _SCALE * np.exp(-2 * scales.logs[k]))

    def swap(self, scales: Scales, first: int, second: int) -> float:
        """Exchange two scales with their activity, and return the log prior ratio."""
        exchange(scales, first, second)
        one, other = scales.log_slab_chances[first], scales.log_slab_chances[second]
        log_odds = one - math.log(-math.expm1(one)) - other + math.log(-math.expm1(other))
        return float(
            0.0 if scales.active[first] == scales.active[second] else log_odds * (2 * scales.active[first] - 1)
        )


Shrinkage = Multiplicative | Cumulative
update: Callable[[Shrinkage, np.random.Generator, Scales, Floats, int], None] = method(Multiplicative.update)  # type: ignore[assignment]
propose: Callable[[Shrinkage, np.random.Generator, Scales], None] = method(Multiplicative.propose)  # type: ignore[assignment]
log_prior: Callable[[Shrinkage, Scales, int], float] = method(Multiplicative.log_prior)  # type: ignore[assignment]
swap: Callable[[Shrinkage, Scales, int, int], float] = method(Multiplicative.swap)  # type: ignore[assignment]


class _Deltas(NamedTuple):
    """Gamma variates of one shape."""

    number: int
    sum_of_logs: float

    def log_likelihood(self, value: float) -> float:
        return value * self.sum_of_logs - self.number * math.lgamma(value)


class _Trials(NamedTuple):
    """How many components passed each stick, and how many failed at it."""

    passed: Floats
    failed: Floats

    def log_likelihood(self, value: float) -> float:
        total = len(self.passed) * math.log(value)
        for k in range(len(self.passed)):
            total += math.lgamma(value + self.passed[k]) - math.lgamma(value + self.passed[k] + 1 + self.failed[k])
        return total


@jitable()
def _shape(scales: Scales, k: int) -> float:
    return float(scales.values[LATER_SHAPE if k else FIRST_SHAPE])


@jitable()
def _log_delta(scales: Scales, k: int) -> float:
    return float(2 * ((scales.logs[k - 1] if k else 0.0) - scales.logs[k]))


@jitable()
def exchange(scales: Scales, first: int, second: int) -> None:
    scales.logs[first], scales.logs[second] = scales.logs[second], scales.logs[first]
    scales.active[first], scales.active[second] = scales.active[second], scales.active[first]


@jitable()
def _log_gammas(process: Multiplicative, scales: Scales, first: int, second: int) -> float:
    """Return the log density of those log δ, and of the first shape's logarithm, that a swap can change."""
    total, shape = 0.0, scales.values[FIRST_SHAPE]
    if not first and process.first_shape.low < process.first_shape.high:
        total = univariate.log_density_of_logarithm(process.first_shape, shape)
        total -= math.lgamma(shape) if total > -math.inf else 0.0
    for k in range(first, min(second + 2, len(scales.logs))):
        total += _shape(scales, k) * _log_delta(scales, k) - np.exp(_log_delta(scales, k))
    return total


@njit()
def _draw_deltas(rng: np.random.Generator, scales: Scales, squares: Floats, size: int) -> None:
    """`ratio` is the new precision over the old."""
    later_squares, ratio, before = squares.copy(), 1.0, 0.0
    for k in range(len(squares) - 1, 0, -1):
        later_squares[k - 1] += later_squares[k]
    for k in range(len(squares)):
        delta, before = math.exp(2 * (before - scales.logs[k])), scales.logs[k]
        gamma = rng.standard_gamma(_shape(scales, k) + size / 2 * (len(squares) - k))
        ratio *= gamma / (delta + ratio * later_squares[k] / 2)
        scales.logs[k] -= math.log(ratio) / 2


@jitable()
def _draw_shapes(rng: np.random.Generator, process: Multiplicative, scales: Scales, num_seen: int) -> None:
    first = _Deltas(min(num_seen, 1), -2 * scales.logs[0] if num_seen else 0.0)
    later = _Deltas(max(num_seen - 1, 0), 2 * (scales.logs[0] - scales.logs[max(num_seen - 1, 0)]))
    scales.values[FIRST_SHAPE] = univariate.drawn(rng, process.first_shape, first, scales.values[FIRST_SHAPE])
    scales.values[LATER_SHAPE] = univariate.drawn(rng, process.later_shape, later, scales.values[LATER_SHAPE])


@njit()
def _draw_activity(rng: np.random.Generator, scales: Scales, squares: Floats, size: int) -> None:
    shape = _SHAPE + size / 2
    for k in range(len(squares)):
        half, log_chance = squares[k] * math.exp(2 * scales.logs[k]) / 2, scales.log_slab_chances[k]
        slab = log_chance + math.lgamma(shape) - math.lgamma(_SHAPE) + _SHAPE * math.log(_SCALE)
        slab -= shape * math.log(_SCALE + half)
        spike = math.log(-math.expm1(log_chance)) - size / 2 * math.log(_SPIKE) - half / _SPIKE
        scales.active[k] = rng.random() * (1 + math.exp(spike - slab)) < 1
        scales.logs[k] = math.log((_SCALE + half) / rng.standard_gamma(shape) if scales.active[k] else _SPIKE) / 2


@njit()
def _draw_trials(rng: np.random.Generator, scales: Scales) -> _Trials:
    """An inactive component fails at one stick, having passed those before. Given where, the sticks are Beta."""
    logs = scales.log_slab_chances
    passed, failed = np.zeros(len(logs)), np.zeros(len(logs))
    for k in range(len(logs)):
        share = 1.0 if scales.active[k] else -math.expm1(logs[k]) * rng.random()
        for stick in range(k + 1):
            if -math.expm1(logs[stick]) > share:
                failed[stick] += 1
                break
            passed[stick] += 1
    return _Trials(passed, failed)


@njit()
def _draw_sticks(rng: np.random.Generator, scales: Scales, trials: _Trials) -> None:
    total = 0.0
    for k in range(len(scales.logs)):
        log_odds = draw_log_gamma(rng, scales.values[CONCENTRATION] + trials.passed[k])
        log_odds -= draw_log_gamma(rng, 1 + trials.failed[k])
        total += min(min(log_odds, 0.0) - math.log1p(math.exp(-abs(log_odds))), -1e-30)
        scales.log_slab_chances[k] = total
