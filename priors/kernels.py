"""The kernels of Gaussian processes, with default priors that follow the inputs' scale."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from npbayes.priors.checks import check_finite
from npbayes.priors.kernel_algebra import Kernel, Parameter, Points, Term

_MATERN_POLYNOMIALS = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1.0, 1.0, 1 / 3)}
_TREND_MEMORY = 16.0  # in standard deviations of an input, so about five times the span of evenly spread rows
_BEND = 1 / 3  # the size of each power in a trend, over that of the one before


def log_normal_around(median: ArrayLike, spread: float) -> dist.Distribution:
    centre = jnp.log(median) if isinstance(median, jax.core.Tracer) else np.log(median)
    return dist.LogNormal(centre, spread)


@dataclass(frozen=True, eq=False, kw_only=True)
class _OnColumns(Term):
    """A term that reads some of the inputs, each with a length scale of its own."""

    def resolved(self, x: Points, names: list[Hashable], scale: float, pinned: bool = False) -> Kernel:
        columns = tuple(range(len(names))) if self.columns is None else tuple(_place(c, names) for c in self.columns)
        shape = self.length_scale.batch_shape if hasattr(self.length_scale, "log_prob") else np.shape(self.length_scale)
        if shape not in ((), (len(columns),)):
            raise ValueError(f"length_scale has {shape[0]} values, and the kernel has {len(columns)} inputs")
        inputs = x[:, list(columns)]
        if self.length_scale is None and isinstance(x, np.ndarray) and (flat := np.ptp(inputs, axis=0) == 0).any():
            name = names[columns[flat.argmax()]]
            raise ValueError(f"column {name!r} of x is constant, so it sets no length scale; drop it or give one")
        amplitude = 1.0 if pinned else log_normal_around(scale, 1.0)
        defaults = self._defaults(inputs if len(columns) > 1 else inputs[:, 0], len(columns)) | {"amplitude": amplitude}
        return self.replaced(columns=columns, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    def _defaults(self, inputs: Points, num_inputs: int) -> dict[str, Parameter]:
        # Distances grow as the root of the number of inputs, and so should the length scales.
        spread = inputs.std(0) * num_inputs**0.5
        return {} if self.length_scale is not None else {"length_scale": log_normal_around(spread, 1.25)}

    def _each_input(self, a: Points, b: Points) -> Iterator[tuple[Points, Points, Array]]:
        """Yield both points' coordinates and the length scale. A loop is much faster than a short last axis."""
        lengths = jnp.broadcast_to(self.length_scale, len(self.columns))
        return ((a[..., column], b[..., column], lengths[place]) for place, column in enumerate(self.columns))

    def _squared_distance(self, a: Points, b: Points) -> Array:
        return jnp.asarray(sum(jnp.square(u - v) * length**-2 for u, v, length in self._each_input(a, b)))


def _place(column: Hashable, names: list[Hashable]) -> int:
    if isinstance(column, int) and 0 <= column < len(names):
        return column
    if column not in names:
        raise ValueError(f"the kernel's columns has {column!r}, and the inputs are {names}")
    return names.index(column)


@dataclass(frozen=True, eq=False, kw_only=True)
class SquaredExponential(_OnColumns):
    """Very smooth functions: amplitude²·exp(−r²/2), where r is the distance in length scales.

    Parameters
    ----------
    amplitude
        The function's standard deviation: a number, or a prior to learn it under. By default log-normal around the
        outcome's, and 1 in the later factors of a product.
    length_scale
        A number or a prior, in the inputs' units. Each input gets its own, and a list or a batched prior sets them one
        by one. By default log-normal around the input's standard deviation times the root of the number of inputs.
    columns
        The inputs to use, by name or by position. By default all.
    """

    label: ClassVar[str] = "squared_exponential"

    def between(self, a: Points, b: Points) -> Array:
        return jnp.square(self.amplitude) * jnp.exp(-self._squared_distance(a, b) / 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Matern(_OnColumns):
    """Rougher functions than `SquaredExponential` gives, and for most measurements more realistic ones.

    Parameters
    ----------
    smoothness
        0.5, 1.5 or 2.5, for functions with no, one or two derivatives.
    amplitude, length_scale, columns
        As for `SquaredExponential`.
    """

    label: ClassVar[str] = "matern"
    smoothness: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smoothness not in tuple(_MATERN_POLYNOMIALS):
            raise ValueError(f"smoothness must be 0.5, 1.5 or 2.5, not {self.smoothness!r}")

    def between(self, a: Points, b: Points) -> Array:
        return jnp.square(self.amplitude) * _matern(self.smoothness, self._squared_distance(a, b))


def _decay(coefficients: tuple[float, ...], r: Array) -> Array:
    return jnp.asarray(sum(c * r**power for power, c in enumerate(coefficients)) * jnp.exp(-r))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _matern(smoothness: float, squares: Array) -> Array:
    return _decay(_MATERN_POLYNOMIALS[smoothness], jnp.sqrt(2 * smoothness * squares))


@_matern.defjvp
def _matern_jvp(smoothness: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The chain rule would pass through the root's infinite slope where two points coincide."""
    r = jnp.sqrt(2 * smoothness * primals[0])
    if smoothness == 0.5:
        slope = -jnp.exp(-r) / (2 * jnp.where(r > 0, r, jnp.inf))
    else:
        slope = -smoothness / (2 * smoothness - 2) * _decay(_MATERN_POLYNOMIALS[smoothness - 1], r)
    return _decay(_MATERN_POLYNOMIALS[smoothness], r), slope * tangents[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Periodic(_OnColumns):
    """Functions that repeat: amplitude²·exp(−2·Σ sin²(π·(a − b)/period) / length_scale²).

    Parameters
    ----------
    period
        A number, or a narrow prior, in the inputs' units. The likelihood has many modes in it, so it has no default.
    length_scale
        It has no unit, and smaller values allow more detail within a period. By default LogNormal(0, 1).
    amplitude, columns
        As for `SquaredExponential`.
    """

    label: ClassVar[str] = "periodic"
    period: Any

    def __post_init__(self) -> None:
        if self.period is None:
            raise TypeError("period must be a number or a NumPyro distribution, not None")
        super().__post_init__()

    @property
    def _positive(self) -> tuple[str, ...]:
        return "amplitude", "length_scale", "period"

    def _defaults(self, inputs: Points, num_inputs: int) -> dict[str, Parameter]:
        return {"length_scale": dist.LogNormal(0.0, 1.0)}

    def between(self, a: Points, b: Points) -> Array:
        squares = sum(self._sine(u, v) ** 2 * length**-2 for u, v, length in self._each_input(a, b))
        return jnp.square(self.amplitude) * jnp.exp(-2 * squares)

    def _sine(self, a: Points, b: Points) -> Array:
        """Return the sine of a difference from each point's own sine and cosine, which are far fewer."""
        first, second = (np.pi * ((points / self.period) % 1) for points in (a, b))
        return jnp.sin(first) * jnp.cos(second) - jnp.cos(first) * jnp.sin(second)


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(_OnColumns):
    """Straight lines and planes: amplitude²·Σ (a − origin)·(b − origin) / length_scale².

    Parameters
    ----------
    origin
        Where the function is 0: a number, or one for each input. By default the inputs' mean.
    length_scale
        The distance over which it changes by about `amplitude`. By default it is fixed at each input's standard
        deviation times the root of the number of inputs.
    amplitude, columns
        As for `SquaredExponential`.
    """

    label: ClassVar[str] = "linear"
    origin: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.origin is not None:
            check_finite(origin=self.origin)
            object.__setattr__(
                self, "origin", np.array(self.origin) if isinstance(self.origin, list | tuple) else self.origin
            )

    def _defaults(self, inputs: Points, num_inputs: int) -> dict[str, Parameter]:
        if np.shape(self.origin) not in ((), (num_inputs,)):
            raise ValueError(f"origin has the shape {np.shape(self.origin)}, and the kernel has {num_inputs} inputs")
        return {"origin": inputs.mean(0), "length_scale": inputs.std(0) * num_inputs**0.5}

    def between(self, a: Points, b: Points) -> Array:
        origin = self.origin * np.ones(len(self.columns))
        inputs = enumerate(self._each_input(a, b))
        products = sum((u - origin[place]) * (v - origin[place]) * length**-2 for place, (u, v, length) in inputs)
        return jnp.square(self.amplitude) * products


@dataclass(frozen=True, eq=False, kw_only=True)
class Trend(Linear):
    """Lines and planes whose slope drifts, so that a forecast goes on as the data went, within a widening band.

    It is a `Matern` function of smoothness 1.5 and 16 times the `length_scale`, less its value at the `origin`. A
    square and a cube, with a third and a ninth of the `amplitude`, let growth keep accelerating. Adding it to a kernel
    leaves the names of the other parameters as they were.

    Parameters
    ----------
    amplitude, length_scale, origin, columns
        As for `Linear`.
    """

    label: ClassVar[str] = "trend"
    renames_others: ClassVar[bool] = False

    def between(self, a: Points, b: Points) -> Array:
        first, second = self._offsets(a), self._offsets(b)
        to_origin = sum(_semivariance(sum(map(jnp.square, each))) for each in (first, second))
        # Powers of a far outlier would swamp the matrix, so they level off.
        products = sum(
            jnp.tanh(u / _TREND_MEMORY) * jnp.tanh(v / _TREND_MEMORY) for u, v in zip(first, second, strict=True)
        )
        line = _TREND_MEMORY**2 * products
        bends = (_BEND * line) ** 2 * (1 + _BEND**2 * line)
        return jnp.square(self.amplitude) * (to_origin - _semivariance(self._squared_distance(a, b)) + bends)

    def _offsets(self, points: Points) -> list[Array]:
        origin, inputs = self.origin * np.ones(len(self.columns)), self._each_input(points, points)
        return [jnp.asarray((u - origin[place]) / length) for place, (u, _, length) in enumerate(inputs)]


def _semivariance(squares: ArrayLike) -> Array:
    """Return half the variance of a trend's change over a distance. Over a short one that is `squares` / 2."""
    scaled = 3 / _TREND_MEMORY**2
    is_apart = jnp.asarray(squares) > 0  # the root's slope is infinite at 0
    r = jnp.sqrt(scaled * jnp.where(is_apart, squares, 1.0))
    return jnp.where(is_apart, -(r + (1 + r) * jnp.expm1(-r)) / scaled, 0.0)
