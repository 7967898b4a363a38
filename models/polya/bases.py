"""A base's distribution function, density and quantiles in 64 bits: SciPy's for the usual ones, or else JAX's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import scipy

from npbayes.arrays import Floats
from npbayes.priors.compiling import jit
from npbayes.priors.polya import quantile_of, under_base
from npbayes.priors.supports import ends_of

_TWINS: dict[type, Callable[[Any], Any]] = {
    dist.Normal: lambda own: scipy.stats.norm(float(own.loc), float(own.scale)),
    dist.Logistic: lambda own: scipy.stats.logistic(float(own.loc), float(own.scale)),
    dist.Cauchy: lambda own: scipy.stats.cauchy(float(own.loc), float(own.scale)),
    dist.Laplace: lambda own: scipy.stats.laplace(float(own.loc), float(own.scale)),
    dist.Gamma: lambda own: scipy.stats.gamma(float(own.concentration), scale=1 / float(own.rate)),
    dist.Beta: lambda own: scipy.stats.beta(float(own.concentration1), float(own.concentration0)),
    dist.LogNormal: lambda own: scipy.stats.lognorm(float(own.scale), scale=np.exp(float(own.loc))),
    dist.Uniform: lambda own: scipy.stats.uniform(float(own.low), float(own.high) - float(own.low)),
}
_TRUNCATED = (dist.LeftTruncatedDistribution, dist.RightTruncatedDistribution, dist.TwoSidedTruncatedDistribution)
_RESOLUTION = np.finfo(float).eps
_under_base, _quantile_of = jit(under_base), jit(quantile_of)


def locate(base: dist.Distribution, values: Floats) -> tuple[Floats, Floats]:
    """Return the base's distribution function and log density, even while a model is traced."""
    values = np.array(values, float)
    if twin := _twin_of(base):
        return twin.locate(values)
    with jax.enable_x64(True), jax.core.eval_context():
        level, log_base = _under_base(base, values)
    return np.asarray(level), np.asarray(log_base)


def quantiles(base: dist.Distribution, levels: Floats) -> Floats:
    levels = np.array(levels, float)
    if twin := _twin_of(base):
        return twin.quantiles(levels)
    with jax.enable_x64(True):
        return np.asarray(_quantile_of(base, levels))


class _Twin(NamedTuple):
    """A distribution of SciPy's, cut off at two ends. An upper tail is measured from above, to keep its digits."""

    whole: Any
    low: float
    high: float

    def locate(self, values: Floats) -> tuple[Floats, Floats]:
        inside, (first, last) = values.clip(self.low, self.high), self._tail([self.low, self.high])
        log_densities = self.whole.logpdf(inside) - np.log(abs(last - first))
        levels = (self._tail(inside) - first) / (last - first)
        return levels.clip(0, 1), np.where(values == inside, log_densities, -np.inf)

    def quantiles(self, levels: Floats) -> Floats:
        levels, (first, last) = levels.clip(_RESOLUTION, 1 - _RESOLUTION), self._tail([self.low, self.high])
        inverse = self.whole.isf if self._is_upper else self.whole.ppf
        return np.asarray(inverse((1 - levels) * first + levels * last).clip(self.low, self.high))

    @property
    def _is_upper(self) -> bool:
        return bool(self.low > self.whole.median())

    def _tail(self, values: Floats | list[float]) -> Floats:
        return np.asarray(self.whole.sf(values) if self._is_upper else self.whole.cdf(values))


def _twin_of(base: dist.Distribution) -> _Twin | None:
    own: Any = base.base_dist if type(base) in _TRUNCATED else base  # type: ignore[attr-defined]
    return _Twin(_TWINS[type(own)](own), *map(float, ends_of(base))) if type(own) in _TWINS else None
