"""The declaration of a model whose likelihood sums out everything but one or two hyperparameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Floats, Key, Tensor
from npbayes.inference import normal, univariate
from npbayes.inference.declaration import Declaration, Problem
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.inference.kernels import Draws, IndependentDraws, MarkovKernel, Record
from npbayes.inference.loops import method, njit
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import ENGINES, NUTS, Gibbs, Schedule
from npbayes.inference.result import Fit, Run
from npbayes.inference.serialization import encode
from npbayes.inference.univariate import Prior
from npbayes.priors.compiling import jit

_QUADRATURE_POINTS = 15
_MIN_GAIN = 1e-3
_FIRST_SWEEPS = 50


class Likelihood(Protocol):
    """A named tuple of arrays, with the same function for JAX and for Numba."""

    @property
    def log_probability(self) -> Callable[..., Array]:
        """Takes the hyperparameters by name."""

    def log_probability_at(self, values: Floats) -> float:
        """Take them in order of name."""


_log_probability_at = method(Likelihood.log_probability_at)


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
        gibbs=lambda _, options, schedule: SliceGibbs.of(target, options.sweeps_per_draw or slice_steps, algorithm),
        nuts=_nuts,
        svi=lambda _, options: _full_rank_normal(target),
        result=lambda _, draws, run: result(draws, run),
        # The checkpoints of an earlier sampler hold other states.
        identity=lambda problem: (encode(model), data, *["in turn"] * isinstance(problem.engine, Gibbs)),
        choose_method=lambda: ("gibbs", "it is exact, and needs no tuning"),
        lengths=lengths,
        options=("gibbs.collapsed",),
        in_64_bits=ENGINES,  # a log-likelihood may be in the millions, where float32 cannot tell close values apart
        check=check,
    )


@dataclass(frozen=True)
class SliceGibbs(MarkovKernel[Floats]):
    """A state is the hyperparameters' values, the fixed ones too, in order of name."""

    likelihood: Likelihood
    priors: dict[str, Prior]
    sweeps_per_draw: int
    algorithm: str

    @classmethod
    def of(cls, target: Target, sweeps_per_draw: int = 1, algorithm: str = "") -> Self:
        given = target.hyperparameters.fixed | target.hyperparameters.priors
        priors = {name: univariate.prior_of(given[name]) for name in sorted(given)}
        return cls(target.likelihood, priors, sweeps_per_draw, algorithm)

    def init(self, key: Key) -> Floats:
        """Return values near the posterior, which can be far narrower than the prior."""
        rng = np.random.default_rng(key)
        return self._swept(
            rng, np.array([univariate.start(rng, prior) for prior in self.priors.values()]), _FIRST_SWEEPS
        )

    def step(self, key: Key, state: Floats) -> Floats:
        return self._swept(np.random.default_rng(key), state, self.sweeps_per_draw)

    def record(self, key: Key, state: Floats) -> Record:
        values = dict(zip(self.priors, state, strict=True))
        return values | {"total_log_likelihood": self.likelihood.log_probability_at(state)}

    def work(self, draws: Draws) -> float:
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.likelihood))
        return 1e5 + 50.0 * self.sweeps_per_draw * len(self.priors) * size

    def _swept(self, rng: np.random.Generator, values: Floats, num_sweeps: int) -> Floats:
        priors, values = tuple(self.priors.values()), values.copy()
        compiles = all(isinstance(prior, tuple) for prior in priors)
        (_compiled_sweeps if compiles else _sweeps)(rng, self.likelihood, priors, values, num_sweeps)
        return values


class _Conditional(NamedTuple):
    """The likelihood of one of the `values`, which it overwrites."""

    likelihood: Likelihood
    values: Floats
    which: int

    def log_likelihood(self, value: float) -> float:
        self.values[self.which] = value
        return _log_probability_at(self.likelihood, self.values)


def _sweeps(
    rng: np.random.Generator, likelihood: Likelihood, priors: tuple[Prior, ...], values: Floats, num_sweeps: int
) -> None:
    for _ in range(num_sweeps):
        for which in range(len(values)):
            values[which] = univariate.drawn(rng, priors[which], _Conditional(likelihood, values, which), values[which])


_compiled_sweeps = njit()(_sweeps)


def _start(target: Target, key: Key) -> Values:
    kernel = SliceGibbs.of(target)
    values = dict(zip(kernel.priors, kernel.init(key), strict=True))
    return {name: jnp.asarray(values[name]) for name in target.hyperparameters.priors}


def _nuts(problem: Problem[object, Target], options: NUTS, schedule: Schedule) -> NUTSKernel:
    target = problem.data
    model, describe = Partial(Target.model, target), Partial(Target.describe, target)
    return NUTSKernel("NUTS", model, describe, partial(_start, target), options, schedule.num_warmup)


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

    def start(key: Key) -> normal.Normal:
        return normal.Normal(np.asarray(_position_of(target.hyperparameters, _start(target, key))), 1e-3 * np.eye(size))

    return normal.FullRankNormal(
        lambda search: (start(search.key), quadrature),
        lambda positions, _: normal.Assessment(*jax.device_get(_log_densities(target, positions))),
        sampler,
        _MIN_GAIN,
        max_steps=1000,
    )


_position_of = jit(Hyperparameters.position_of)


@jit
def _describe(target: Target, key: Key, position: Tensor) -> Values:
    return target.describe(key, target.hyperparameters.values(jnp.asarray(position)))


@jit
def _log_densities(target: Target, positions: Floats) -> tuple[Array, Array]:
    def log_density(position: Array) -> Array:
        values = target.hyperparameters.values(position)
        return target.hyperparameters.log_prior(position) + target.log_likelihood(values)

    return jax.vmap(jax.value_and_grad(log_density))(positions)
