"""The three engines on the species model's two parameters.

The log-likelihood of a long text is in the millions, where float32 cannot tell close parameters apart. So every call
runs in 64 bits, and hands back NumPy arrays.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, Schedule
from npbayes.inference.protocol import Foothold, Key, Sampler
from npbayes.models.species.laws import Spectrum
from npbayes.priors.compiling import quick_jit

F = TypeVar("F", bound=Callable[..., Any])

_SLICE_STEPS = 3  # the parameters are correlated, so one update moves little
_QUADRATURE_POINTS = 15
_SETTLED_GAIN = 1e-3


def _in_64_bits(function: F) -> F:
    @wraps(function)
    def wrapped(*args: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(function(*args))

    return cast(F, wrapped)


class Target(NamedTuple):
    spectrum: Spectrum
    hyperparameters: Hyperparameters

    def log_likelihood(self, values: Values) -> Array:
        return self.spectrum.log_probability(**values)

    def describe(self, values: Values) -> Values:
        return values | {"total_log_likelihood": self.log_likelihood(values)}

    def start(self, key: Key) -> NDArray[np.float64]:
        """Return a position near the posterior, which can be far narrower than the prior."""
        position = self.hyperparameters.start(np.random.default_rng(key)).astype(float)
        return np.asarray(_slice_steps(key, self, position, 50))


@_in_64_bits
@quick_jit
def _slice_steps(key: Key, target: Target, position: Array, num_steps: int) -> Any:
    def step(turn: Array, position: Array) -> Array:
        return target.hyperparameters.update(jax.random.fold_in(key, turn), position, target.log_likelihood)

    return jax.lax.fori_loop(0, num_steps, step, position)


@_in_64_bits
@jax.jit
def _describe(target: Target, position: Array) -> Values:
    return target.describe(target.hyperparameters.values(position))


@dataclass(frozen=True)
class SliceGibbs(Sampler):
    target: Target
    sweeps_per_draw: int | None
    algorithm = "Slice sampling of the concentration and the discount"

    def init(self, key: Key) -> Any:
        return self.target.start(key)

    def step(self, key: Key, state: Any) -> Any:
        return _slice_steps(key, self.target, state, self.sweeps_per_draw or _SLICE_STEPS)

    def record(self, key: Key, state: Any) -> Any:
        return _describe(self.target, state)


def _model(target: Target) -> None:
    numpyro.factor("counts", target.log_likelihood(target.hyperparameters.sample()))


def _describe_sites(target: Target, key: Key, sites: Values) -> Values:
    return target.describe(target.hyperparameters.fixed | sites)


class SpeciesNUTS(Sampler):
    algorithm = "NUTS"

    def __init__(self, target: Target, options: NUTS, num_warmup: int) -> None:
        self._target = target
        self._kernel = NUTSKernel(Partial(_model, target), Partial(_describe_sites, target), options, num_warmup)

    @_in_64_bits
    def init(self, key: Key) -> Any:
        return self._kernel.init(key, self._target.hyperparameters.learned(jnp.asarray(self._target.start(key))))

    @_in_64_bits
    def step(self, key: Key, state: Any) -> Any:
        return self._kernel.step(key, state)

    @_in_64_bits
    def record(self, key: Key, state: Any) -> Any:
        return self._kernel.record(key, state)


class Normal(NamedTuple):
    """A law for the position: ``mean + root @ noise``."""

    mean: NDArray[np.float64]
    root: NDArray[np.float64]


@dataclass(frozen=True)
class NormalAscent:
    """Natural-gradient steps on a full-rank normal. In two dimensions quadrature gives the bound without noise."""

    target: Target
    most_steps = 1000

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        start = self.target.start(key)
        best, rate = Normal(start, 1e-3 * np.eye(len(start))), 0.5
        bound, gradient, curvature = _expectations(self.target, best)
        for step in range(1, most_steps + 1):
            precision = (1 - rate) * np.linalg.inv(best.root @ best.root.T) - rate * curvature
            if np.linalg.eigvalsh(precision)[0] > 0:
                covariance = np.linalg.inv(precision)
                trial = Normal(best.mean + rate * covariance @ gradient, np.linalg.cholesky(covariance))
                found = _expectations(self.target, trial)
                if abs(found[0] - bound) < rate * _SETTLED_GAIN and step > 1:
                    return
                if found[0] > bound:
                    best, (bound, gradient, curvature), rate = trial, found, min(4 * rate, 1.0)
            rate /= 2
            yield Foothold(best, float(bound), step)

    def sampler(self, state: Normal, schedule: Schedule) -> Sampler:
        return _NormalDraws(self.target, state)


@_in_64_bits
@jax.jit
def _expectations(target: Target, normal: Normal) -> Any:
    """Return the bound, and the expected gradient and Hessian of the log density. Stein's lemma gives the last."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    grid = np.indices([_QUADRATURE_POINTS] * len(normal.mean)).reshape(len(normal.mean), -1).T
    noise, shares = nodes[grid], (weights / weights.sum())[grid].prod(1)

    def log_density(position: Array) -> Array:
        return target.hyperparameters.log_prior(position) + target.log_likelihood(
            target.hyperparameters.values(position)
        )

    heights, gradients = jax.vmap(jax.value_and_grad(log_density))(normal.mean + noise @ normal.root.T)
    entropy = jnp.log(jnp.sqrt(2 * np.pi * np.e) * jnp.diag(normal.root)).sum()
    hessian = jnp.linalg.solve(normal.root.T, (noise.T * shares) @ gradients)
    return shares @ heights + entropy, shares @ gradients, (hessian + hessian.T) / 2


@dataclass(frozen=True)
class _NormalDraws(Sampler):
    target: Target
    normal: Normal
    algorithm = "Natural-gradient variational inference with a full-rank normal"

    def init(self, key: Key) -> Any:
        return self.normal.mean + self.normal.root @ np.random.default_rng(key).normal(size=len(self.normal.mean))

    def step(self, key: Key, state: Any) -> Any:
        return self.init(key)

    def record(self, key: Key, state: Any) -> Any:
        return _describe(self.target, state)
