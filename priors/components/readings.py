"""How a column's values arise from a latent Gaussian: by a change of scale, rounding, limits and point masses.

The methods take NumPy arrays, or JAX's inside a NumPyro model.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from npbayes.arrays import Bools, Floats

_LOG_IMPOSSIBLE = -700.0  # finite, so that it cancels from a conditional density
_LOG_CHANCE_OF_A_FURTHER_STEP = float(np.log(1e-4))
_LINEAR_BEYOND = 20.0


def namespace(*arrays: object) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


class Bounds(NamedTuple):
    """Cells in latent units. The ends are equal for an exact value, and NaN for a missing one."""

    lower: Floats
    upper: Floats
    log_jacobian: Floats

    @property
    def is_exact(self) -> Bools:
        return np.asarray(self.lower == self.upper)

    @property
    def is_interval(self) -> Bools:
        return np.asarray(self.lower < self.upper)

    @property
    def points(self) -> Floats:
        """Each cell's middle, or its one finite end."""
        if self.lower is self.upper:
            return self.lower
        lower, upper = (np.where(np.isinf(own), other, own) for own, other in (self[:2], self[1::-1]))
        return np.asarray(lower + (upper - lower) / 2)


@dataclass(frozen=True)
class Reading:
    """One column. With nothing set it is a plain Gaussian.

    Attributes
    ----------
    step, origin, is_coarse
        Values are origin + k·step. If that is coarse, each stands for an interval. Otherwise only draws are rounded.
    floor, ceiling
        Limits, at which every latent value beyond them is recorded.
    lowest, highest
        No value passes these. The few draws that would are reflected.
    knees
        Between these two distances from `lowest` the scale is logarithmic, and outside them it is linear. So every
        number has a density, and every cluster a finite mean.
    spikes
        Point masses, which have chances of their own in each cluster.
    levels
        The labels of an ordered categorical, whose values are its positions.
    is_censored
        The column holds lower bounds, and another holds the upper ones.
    """

    step: float | None = None
    origin: float | None = None
    is_coarse: bool | None = None
    floor: float | None = None
    ceiling: float | None = None
    lowest: float | None = None
    highest: float | None = None
    knees: tuple[float, float] | None = None
    spikes: tuple[float, ...] | None = None
    levels: tuple[Hashable, ...] | None = None
    is_censored: bool | None = None

    @property
    def has_intervals(self) -> bool:
        return bool(self.is_coarse or self.is_censored) or (self.floor, self.ceiling) != (None, None)

    @property
    def is_plain(self) -> bool:
        """Whether its likelihood is the Gaussian's."""
        return not (self.has_intervals or self.knees or self.spikes)

    @property
    def half_step(self) -> float:
        return (self.step or 0.0) / 2 if self.is_coarse else 0.0

    def latent(self, x: Any) -> Any:
        if not self.knees:
            return x
        return _stretched((x - self.lowest) / self.knees[1], self.knees[1] / self.knees[0])

    def value(self, z: Any) -> Any:
        """Undo `latent`."""
        if not self.knees:
            return z
        return self.lowest + self.knees[1] * _stretched(z, self.knees[0] / self.knees[1])

    def spike_codes(self, x: Any) -> Any:
        """Return 1 for the first point mass, 2 for the next and so on, 0 for any other value, and NaN for none."""
        return 0 * x + sum(code * (abs(x - at) <= self.half_step) for code, at in enumerate(self.spikes or (), 1))

    def bounds(self, x: Any, upper: Any = None) -> Bounds:
        """Return the latent values that would be recorded as `x`. A point mass says nothing of them."""
        xp, half = namespace(x), self.half_step
        if self.is_censored:
            is_missing = xp.isnan(x) & xp.isnan(upper)
            x, upper = xp.where(xp.isnan(x), -np.inf, x), xp.where(xp.isnan(upper), np.inf, upper)
            low, high = xp.where(is_missing, np.nan, x), xp.where(is_missing, np.nan, upper)
        else:
            x = xp.where(self.spike_codes(x) > 0, np.nan, x) if self.spikes else x
            x = self.rounded(x) if self.is_coarse else x
            low, high = x - half, x + half
        beyond = xp.zeros(x.shape)
        if self.floor is not None:
            is_there, beyond = low <= self.floor, xp.fmax(self.floor - x, beyond)
            low, high = xp.where(is_there, -np.inf, low), xp.where(is_there, self.floor + half, high)
        if self.ceiling is not None:
            is_there, beyond = high >= self.ceiling, xp.fmax(x - self.ceiling, beyond)
            low, high = xp.where(is_there, self.ceiling - half, low), xp.where(is_there, np.inf, high)
        # A scale may go further than the fitted rows showed, but a limit on a measurement cannot be passed.
        gain = xp.round(beyond / self.step) * _LOG_CHANCE_OF_A_FURTHER_STEP if half else (beyond > 0) * _LOG_IMPOSSIBLE
        if self.knees:
            gain += xp.where(low == high, self._log_slope(xp.where(low == high, low, 0.0)), 0.0)
        return Bounds(self.latent(low), self.latent(high), gain)

    def rounded(self, x: Any) -> Any:
        if not self.step:
            return x
        xp = namespace(x)
        x = self.origin + self.step * xp.round((x - self.origin) / self.step)
        digits = 9 - int(np.floor(np.log10(self.step)))  # so that three steps of 0.1 are 0.3
        return np.round(x, digits) + 0.0 if xp is np and self.step % 1 and 0 < digits < 16 else x

    def clipped(self, x: Any) -> Any:
        low, high = (
            self.lowest if self.floor is None else self.floor,
            self.highest if self.ceiling is None else self.ceiling,
        )
        return namespace(x).clip(x, -np.inf if low is None else low, np.inf if high is None else high)

    def quantile(self, z: Any) -> Any:
        """Return the value at a latent quantile."""
        return self.clipped(self.rounded(self.value(z)) if self.is_coarse else self.value(z))

    def recorded(self, z: Any) -> Any:
        """Return latent draws as values that the column can hold."""
        x = self.value(z)
        if self.highest is not None and self.ceiling is None:
            x = self.highest - abs(self.highest - x)
        if self.lowest is None or self.floor is not None:
            return self.clipped(self.rounded(x))
        x = self.rounded(self.lowest + abs(x - self.lowest))
        return self.clipped(self.rounded(x + (x <= self.lowest) * (self.step or 0.0)))

    def expansion(self, mean: Floats, sd: Floats, order: int = 0, spacing: float | None = None) -> Floats:
        """Return a value's variance, then its Hermite coefficients from the mean on, given its latent normal."""
        z = np.arange(-5.5, 5.51, spacing or (0.025 if self.is_coarse else 0.25))
        weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
        basis = np.polynomial.hermite_e.hermevander(z, order) / np.sqrt(np.cumprod([1, *range(1, order + 1)]))
        found, at_once = np.empty((len(mean), order + 2)), 2**16 // len(z)
        for block in (slice(start, start + at_once) for start in range(0, len(mean), at_once)):
            values = self.quantile(mean[block, None] + sd[block, None] * z)
            found[block, 1] = values @ weights
            values -= found[block, 1:2]
            found[block, 0], found[block, 2:] = values**2 @ weights, values @ (weights * basis.T[1:]).T
        return found.T

    def _log_slope(self, x: Any) -> Any:
        assert self.knees
        xp, t, z = namespace(x), (x - self.lowest) / self.knees[1], self.latent(x)
        return xp.logaddexp(t, -t) - xp.logaddexp(z, -z) - np.log(self.knees[0])


def _stretched(t: Any, ratio: float) -> Any:
    """Return asinh(ratio·sinh t) without overflow."""
    xp, edge = namespace(t), _LINEAR_BEYOND + max(-np.log(ratio), 0)
    inside = xp.clip(t, -edge, edge)
    return xp.arcsinh(ratio * xp.sinh(inside)) + (t - inside)


def bounds_of(readings: Sequence[Reading], values: Any) -> Bounds:
    """`values` end with a column for each reading and then the censored ones' upper bounds. Jacobians are by row."""
    if all(reading.is_plain for reading in readings):
        return Bounds(values, values, np.zeros(values.shape[:-1]))
    uppers, xp = iter(range(len(readings), values.shape[-1])), namespace(values)
    columns = [
        reading.bounds(values[..., j], values[..., next(uppers)] if reading.is_censored else None)
        for j, reading in enumerate(readings)
    ]
    lower, upper, gains = (xp.stack(each, -1) for each in zip(*columns, strict=True))
    return Bounds(lower, upper, gains.sum(-1))


def recorded(readings: Sequence[Reading], latent: Any) -> Any:
    """Return latent rows as `bounds_of` takes them. A censored value is both of its bounds."""
    columns = [reading.recorded(latent[..., j]) for j, reading in enumerate(readings)]
    uppers = [column for column, reading in zip(columns, readings, strict=True) if reading.is_censored]
    return namespace(latent).stack(columns + uppers, -1)
