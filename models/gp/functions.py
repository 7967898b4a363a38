"""The posterior over functions, draw by draw, and the mixtures of normals that it gives at a point.

A Python loop runs over the draws, since a batch of factorisations can hang the CPU's thread pool.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, ndtr, ndtri

from npbayes.arrays import Floats, Ints, Key, Tensor
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.groups import pooled
from npbayes.inference.intervals import blocks, spread_evenly
from npbayes.models.gp.target import NODE_WEIGHTS, NODES, Target
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import new_key

_PREDICTION_COST = 1e10
_MIN_DRAWS, _MAX_DRAWS = 50, 500
_NUM_CHECKED_DRAWS = 20
_BISECTIONS = 24
_WIDEST_FOR_HERMITE = 1.5
_LOGISTIC_GRID = np.arange(-24.0, 24.5, 0.75)


class Mixture(NamedTuple):
    """Equal mixtures of normals, with the components along the first axis."""

    means: Floats
    scales: Floats

    def log_density(self, values: Floats) -> Floats:
        each = -(((values - self.means) / self.scales) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * self.scales)
        return np.asarray(logsumexp(each, 0) - np.log(len(each)))

    def quantile(self, probability: float) -> Floats:
        own = self.means + self.scales * ndtri(probability)
        low, high = own.min(0), own.max(0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = ndtr((middle - self.means) / self.scales).mean(0) < probability
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return np.asarray((low + high) / 2)

    def chance(self) -> Floats:
        """Return the mean of the logistic function, by quadrature over whichever of it and the normal is narrower."""
        found = sum(w * expit(self.means + self.scales * node) for node, w in zip(NODES, NODE_WEIGHTS, strict=True))
        found, wide = np.asarray(found), self.scales > _WIDEST_FOR_HERMITE
        means, scales, density = self.means[wide], self.scales[wide], expit(_LOGISTIC_GRID) * expit(-_LOGISTIC_GRID)
        terms = (w * ndtr((means + node) / scales) for node, w in zip(_LOGISTIC_GRID, density, strict=True))
        found[wide] = sum(terms) / density.sum()
        return np.asarray(found.mean(0))


@partial(jit, static_argnums=0)
def _apply(function: Callable[..., Array], target: Target, draw: dict[str, Array], *args: Tensor) -> Array:
    return function(target.at(draw), draw.get("weights"), *args)


def _moments(target: Target, weights: Array | None, x: Array) -> Array:
    mean, variance = target.conditional(weights).moments(x)
    return jnp.stack([mean, jnp.sqrt(variance + 1e-300)])


def _path(target: Target, weights: Array | None, x: Array, key: Key) -> Array:
    return target.conditional(weights).draw(key, x)


def _path_at_rows(target: Target, weights: Array | None, key: Key) -> Array:
    return target.conditional(weights).draw(key, target.x, within_basis=target.centres is not None)


@dataclass(frozen=True)
class Functions:
    """A target with flattened draws of its learned hyperparameters, and of a classifier's weights."""

    target: Target
    draws: dict[str, Floats]
    num_draws: int

    @classmethod
    def of(cls, target: Target, draws: Mapping[str, Floats]) -> "Functions":
        kept = {name: pooled(draws[name]) for name in (*target.process.priors, "weights") if name in draws}
        return cls(target, kept, len(pooled(next(iter(draws.values())))))

    def noise_scales(self, draws: Ints) -> Floats:
        scales = self.draws.get("noise_scale", np.asarray(self.target.process.noise_scale))
        return np.asarray(np.broadcast_to(scales, self.num_draws)[draws, None])

    def _marginals(self, x: Floats, noisy: bool, max_draws: int) -> Iterator[tuple[slice, Mixture]]:
        """Yield the distribution of the function, or of a `noisy` outcome, at one block of points after another."""
        affordable = _MAX_DRAWS if "weights" in self.draws else _PREDICTION_COST / self.target.cost
        draws = self._spread(min(max_draws, int(np.clip(affordable, _MIN_DRAWS, _MAX_DRAWS))))
        for block in blocks(len(x), max(len(draws), self.target.width)):
            means, scales = self._each(_moments, draws, x[block]).swapaxes(0, 1)
            yield block, Mixture(means, np.hypot(scales, self.noise_scales(draws)) if noisy else scales)

    def summarised(
        self,
        x: Floats,
        summary: Callable[[slice, Mixture], ArrayLike],
        *,
        noisy: bool = False,
        max_draws: int = _MAX_DRAWS,
    ) -> Floats:
        """Join along their last axis the summaries of each block's marginals."""
        return np.concatenate([summary(*part) for part in self._marginals(x, noisy, max_draws)], -1)

    def paths(self, rng: np.random.Generator, draws: Ints, x: Floats | None = None) -> Floats:
        """Draw a function for each of the `draws`, at `x` or at the fitted rows."""
        keys = new_key(rng, len(draws))
        return self._each(_path_at_rows, draws, keys=keys) if x is None else self._each(_path, draws, x, keys=keys)

    def outcomes(self, rng: np.random.Generator, draws: Ints, f: Floats) -> Floats:
        if self.target.process.classifies:
            return np.asarray(rng.random(f.shape) < expit(f), float)
        return np.asarray(rng.normal(f, self.noise_scales(draws)))

    def pointwise(self) -> Floats:
        return self._each(Target.pointwise, np.arange(self.num_draws))

    def left_out_share(self) -> float:
        """Return the share of the function's posterior variance, over the rows, that lies outside the basis."""
        left_out, total = self._each(Target.variances, self._spread(_NUM_CHECKED_DRAWS)).T
        return float(np.mean(left_out / total))

    def _spread(self, max_draws: int) -> Ints:
        return spread_evenly(self.num_draws, max_draws if self.draws else 1)

    @one_blas_thread()
    def _each(self, function: Callable[..., Array], draws: Ints, *args: Floats, keys: Ints | None = None) -> Floats:
        with jax.enable_x64(True):
            target, args = jax.device_put((self.target, args))
            found = []
            for turn, draw in enumerate(draws):
                values, key = {name: v[draw] for name, v in self.draws.items()}, () if keys is None else (keys[turn],)
                found.append(np.asarray(_apply(function, target, values, *args, *key)))
        return np.array(found)
