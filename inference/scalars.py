"""The three engines for a model whose likelihood sums out everything but one or two hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule, refuse_guide_and_batches
from npbayes.inference.protocol import Foothold, MarkovKernel, Problem
from npbayes.priors.compiling import jit

_QUADRATURE_POINTS = 15
_SETTLED_GAIN = 1e-3


@dataclass(frozen=True)
class ScalarProblem(Problem):
    """A subclass gives the `_target`, its Gibbs sampler, and the result."""

    model: Any

    needs_64_bits = True  # a log-likelihood may be in the millions, where float32 cannot tell close values apart

    def choose_method(self) -> tuple[str, str]:
        return "gibbs", "it is exact, and needs no tuning"

    def prepare(self, engine: Engine) -> Self:
        if not (isinstance(engine, Gibbs) or self.model.hyperparameters.priors):
            fixed = " and ".join(self.model.hyperparameters.fixed)
            raise ValueError(f"with the {fixed} fixed, {engine.name} has nothing to learn; use method='gibbs'")
        refuse_guide_and_batches(engine, self.model)
        return self

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        return ScalarNUTS(self._target, options, schedule.num_warmup)

    def svi(self, options: SVI) -> "NormalAscent":
        return NormalAscent(self._target)

    @property
    def _target(self) -> "Target":
        raise NotImplementedError


class Target(NamedTuple):
    """`likelihood` is a pytree whose ``log_probability`` takes the hyperparameters by name."""

    likelihood: Any
    hyperparameters: Hyperparameters

    def log_likelihood(self, values: Values) -> Array:
        return jnp.asarray(self.likelihood.log_probability(**values))

    def describe(self, values: Values) -> Values:
        return values | {"total_log_likelihood": self.log_likelihood(values)}

    def start(self, key: Key) -> NDArray[np.float64]:
        """Return a position near the posterior, which can be far narrower than the prior."""
        position = self.hyperparameters.start(np.random.default_rng(key)).astype(float)
        return np.asarray(_slice_steps(key, self, position, 50))


@jit
def _slice_steps(key: Key, target: Target, position: Array, num_steps: int) -> Any:
    def step(turn: Array, position: Array) -> Array:
        return target.hyperparameters.update(jax.random.fold_in(key, turn), position, target.log_likelihood)

    return jax.lax.fori_loop(0, num_steps, step, position)


@jit
def _describe(target: Target, position: Array) -> Values:
    return target.describe(target.hyperparameters.values(position))


@dataclass(frozen=True)
class SliceGibbs(MarkovKernel):
    target: Target
    sweeps_per_draw: int
    algorithm: str

    def init(self, key: Key) -> Any:
        return self.target.start(key)

    def step(self, key: Key, state: Any) -> Any:
        return _slice_steps(key, self.target, state, self.sweeps_per_draw)

    def record(self, key: Key, state: Any) -> Any:
        return _describe(self.target, state)


def _model(target: Target) -> None:
    numpyro.factor("data", target.log_likelihood(target.hyperparameters.sample()))


def _describe_sites(target: Target, key: Key, sites: Values) -> Values:
    return target.describe(target.hyperparameters.fixed | sites)


class ScalarNUTS(MarkovKernel):
    algorithm = "NUTS"

    def __init__(self, target: Target, options: NUTS, num_warmup: int) -> None:
        self._target = target
        self._kernel = NUTSKernel(Partial(_model, target), Partial(_describe_sites, target), options, num_warmup)

    def init(self, key: Key) -> Any:
        return self._kernel.init(key, self._target.hyperparameters.learned(jnp.asarray(self._target.start(key))))

    def step(self, key: Key, state: Any) -> Any:
        return self._kernel.step(key, state)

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

    def sampler(self, state: Normal, schedule: Schedule) -> MarkovKernel:
        return _NormalDraws(self.target, state)


def _expectations(target: Target, normal: Normal) -> Any:
    return jax.device_get(_integrals(target, normal))


@jit
def _integrals(target: Target, normal: Normal) -> Any:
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
class _NormalDraws(MarkovKernel):
    target: Target
    normal: Normal
    algorithm = "Natural-gradient variational inference with a full-rank normal"

    def init(self, key: Key) -> Any:
        return self.normal.mean + self.normal.root @ np.random.default_rng(key).normal(size=len(self.normal.mean))

    def step(self, key: Key, state: Any) -> Any:
        return self.init(key)

    def record(self, key: Key, state: Any) -> Any:
        return _describe(self.target, state)
