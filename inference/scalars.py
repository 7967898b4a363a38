"""The declaration of a model whose likelihood sums out everything but one or two hyperparameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Floats, Key, Tensor
from npbayes.inference import normal
from npbayes.inference.declaration import Declaration, Problem
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.inference.kernels import Draws, IndependentDraws, MarkovKernel, Record
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import ENGINES, NUTS, Gibbs, Schedule
from npbayes.inference.result import Fit, Run
from npbayes.inference.serialization import encode
from npbayes.priors.compiling import jit

_QUADRATURE_POINTS = 15
_MIN_GAIN = 1e-3


class Likelihood(Protocol):
    """A pytree that takes the hyperparameters by name."""

    @property
    def log_probability(self) -> Callable[..., Array]: ...


class Target(NamedTuple):
    likelihood: Likelihood
    hyperparameters: Hyperparameters

    def model(self, name: str = "data") -> Values:
        """The NumPyro definition, given data."""
        values = self.hyperparameters.sample()
        numpyro.factor(name, self.log_likelihood(values))
        return values

    def log_likelihood(self, values: Values) -> Array:
        return jnp.asarray(self.likelihood.log_probability(**values))

    def describe(self, key: Key, values: Values) -> Values:
        return values | {"total_log_likelihood": self.log_likelihood(values)}

    def start(self, key: Key) -> Floats:
        """Return a position near the posterior, which can be far narrower than the prior."""
        position = self.hyperparameters.start(np.random.default_rng(key)).astype(float)
        return np.asarray(_slice_steps(key, self, position, 50))


def declare(
    model: object,
    data: Tensor,
    target: Target,
    *,
    algorithm: str,
    slice_steps: int,
    lengths: Mapping[str, tuple[int, int]],
    result: Callable[[Draws, Run], Fit],
) -> Declaration:
    """Gibbs is slice sampling, which is called `algorithm` and takes `slice_steps` between draws."""

    def check(problem: Problem) -> None:
        if not (isinstance(problem.engine, Gibbs) or target.hyperparameters.priors):
            fixed = " and ".join(target.hyperparameters.fixed)
            raise ValueError(f"with the {fixed} fixed, {problem.engine.name} has nothing to learn; use method='gibbs'")

    return Declaration(
        model=model,
        data=target,
        gibbs=lambda _, options, schedule: SliceGibbs(target, options.sweeps_per_draw or slice_steps, algorithm),
        nuts=_nuts,
        svi=lambda _, options: _full_rank_normal(target),
        result=lambda _, draws, run: result(draws, run),
        identity=lambda _: (encode(model), data),
        choose_method=lambda: ("gibbs", "it is exact, and needs no tuning"),
        lengths=lengths,
        options=("gibbs.collapsed",),
        in_64_bits=ENGINES,  # a log-likelihood may be in the millions, where float32 cannot tell close values apart
        check=check,
    )


@dataclass(frozen=True)
class SliceGibbs(MarkovKernel[Tensor]):
    target: Target
    sweeps_per_draw: int
    algorithm: str

    def init(self, key: Key) -> Tensor:
        return self.target.start(key)

    def step(self, key: Key, state: Tensor) -> Tensor:
        return _slice_steps(key, self.target, state, self.sweeps_per_draw)

    def record(self, key: Key, state: Tensor) -> Record:
        return _describe(self.target, key, state)


def _nuts(problem: Problem[object, Target], options: NUTS, schedule: Schedule) -> NUTSKernel:
    target = problem.data

    def start(key: Key) -> Values:
        return target.hyperparameters.learned(jnp.asarray(target.start(key)))

    model, describe = Partial(Target.model, target), Partial(Target.describe, target)
    return NUTSKernel("NUTS", model, describe, start, options, schedule.num_warmup)


def _full_rank_normal(target: Target) -> normal.FullRankNormal:
    """In two dimensions, Gauss-Hermite quadrature is cheap and all but exact."""
    size = len(target.hyperparameters.priors)
    nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    grid = np.indices([_QUADRATURE_POINTS] * size).reshape(size, -1).T
    quadrature = normal.Quadrature(nodes[grid], (weights / weights.sum())[grid].prod(1))

    def sampler(found: normal.Normal) -> MarkovKernel:
        def sample(key: Key) -> Floats:
            return found.mean + found.root @ np.random.default_rng(key).normal(size=size)

        return IndependentDraws(normal.ALGORITHM, sample, partial(_describe, target))

    return normal.FullRankNormal(
        lambda search: (normal.Normal(target.start(search.key), 1e-3 * np.eye(size)), quadrature),
        lambda positions, _: normal.Assessment(*jax.device_get(_log_densities(target, positions))),
        sampler,
        _MIN_GAIN,
        max_steps=1000,
    )


@jit
def _slice_steps(key: Key, target: Target, position: Tensor, num_steps: int) -> Array:
    def step(turn: Array, position: Array) -> Array:
        return target.hyperparameters.update(jax.random.fold_in(key, turn), position, target.log_likelihood)

    return jnp.asarray(jax.lax.fori_loop(0, num_steps, step, position))


@jit
def _describe(target: Target, key: Key, position: Tensor) -> Values:
    return target.describe(key, target.hyperparameters.values(jnp.asarray(position)))


@jit
def _log_densities(target: Target, positions: Floats) -> tuple[Array, Array]:
    def log_density(position: Array) -> Array:
        values = target.hyperparameters.values(position)
        return target.hyperparameters.log_prior(position) + target.log_likelihood(values)

    return jax.vmap(jax.value_and_grad(log_density))(positions)
