"""Rising factorials, for both JAX and Numba."""

from types import ModuleType
from typing import TypeVar

from jax import Array

from npbayes.inference.loops import jitable

Real = TypeVar("Real", float, Array)


@jitable()
def log_gain(xp: ModuleType, a: Real, n: Real) -> Real:
    """Return log(a·(a + 1)···(a + n − 1) / aⁿ) to 1e-8, by Stirling's series after four steps up. `xp` has the logs.

    A difference of log-gammas is several times slower, and is all rounding error at a large a.
    """
    b, steps = a + 4, (1 + n / a) * (1 + n / (a + 1)) * (1 + n / (a + 2)) * (1 + n / (a + 3))
    stirling = (b + n - 0.5) * xp.log1p(n / b) - n + _remainder(b + n) - _remainder(b)
    gain: Real = stirling + n * xp.log1p(4 / a) - xp.log(steps)
    return gain


@jitable()
def _remainder(x: Real) -> Real:
    inverse = 1 / (x * x)
    return (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / x
