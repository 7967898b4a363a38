"""Scalar hyperparameters, each a fixed number or learned under a NumPyro distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray
from numpyro.distributions import Distribution, biject_to

from npbayes.arrays import Floats, Key, Tensor
from npbayes.inference.slice import slice_step
from npbayes.priors.compiling import pytree
from npbayes.priors.logspace import new_key
from npbayes.priors.sticks import check_pitman_yor

Hyperparameter = float | Distribution
Values = dict[str, Array]

_FARTHEST_POSITION = 80.0


def checked_pitman_yor(concentration: object, discount: object) -> dict[str, Hyperparameter]:
    """Return both by name. Refuse what would allow a pair outside 0 ≤ discount < 1 and concentration > −discount."""
    given = {
        "concentration": checked_hyperparameter("concentration", concentration, 0),
        "discount": checked_hyperparameter("discount", discount, 0, 1),
    }
    # A learned discount can come as close to 0 as it likes, but never reaches it.
    extremes = {"concentration": 1.0, "discount": np.finfo(float).tiny} | Hyperparameters.of(**given).fixed
    check_pitman_yor(extremes["concentration"], extremes["discount"])
    return given


def checked_hyperparameter(name: str, value: object, lowest: float, highest: float = np.inf) -> Hyperparameter:
    """Return a number as a float. Refuse a prior that is not for one real number between the bounds."""
    if not isinstance(value, Distribution):
        number = np.asarray(value)[()] if hasattr(value, "shape") else value
        if isinstance(number, bool) or not isinstance(number, Real):
            raise TypeError(f"{name} must be a number or a NumPyro distribution, not {value!r}")
        return float(number)
    if value.shape() or value.is_discrete:
        raise ValueError(f"the prior on {name} must be a continuous distribution of one number")
    low, high = getattr(value.support, "lower_bound", -np.inf), getattr(value.support, "upper_bound", np.inf)
    if low < lowest or high > highest:
        raise ValueError(f"the prior on {name} must lie between {lowest} and {highest}, not between {low} and {high}")
    return value


def log_uniform(low: float, high: float) -> dist.LogUniform:
    """Return ``dist.LogUniform(low, high)``, whose own constructor has XLA compile its two logarithms."""
    prior = object.__new__(dist.LogUniform)
    vars(prior).update(low=low, high=high, _support=dist.constraints.interval(low, high))
    dist.TransformedDistribution.__init__(
        prior, dist.Uniform(math.log(low), math.log(high)), dist.transforms.ExpTransform()
    )
    return prior


def beta(concentration1: float, concentration0: float) -> dist.Beta:
    """Return ``dist.Beta(concentration1, concentration0)``, whose own constructor has XLA compile their stacking."""
    prior, both = object.__new__(dist.Beta), np.array([concentration1, concentration0], float)
    vars(prior).update(concentration1=concentration1, concentration0=concentration0)
    Distribution.__init__(prior)
    vars(prior).update(_dirichlet=dist.Dirichlet(both))
    return prior


def _drawn(rng: np.random.Generator, prior: Distribution, count: int) -> Tensor:
    """NumPy draws from the usual priors, and so nothing is compiled."""
    usual: dict[type, Callable[[Any], Floats]] = {
        dist.Gamma: lambda own: rng.standard_gamma(float(own.concentration), count) / float(own.rate),
        dist.Beta: lambda own: rng.beta(float(own.concentration1), float(own.concentration0), count),
        dist.LogNormal: lambda own: rng.lognormal(float(own.loc), float(own.scale), count),
        dist.Uniform: lambda own: rng.uniform(float(own.low), float(own.high), count),
    }
    if type(prior) in usual:
        return usual[type(prior)](prior)
    return jnp.asarray(prior.sample(jnp.asarray(new_key(rng)), (count,)))


@pytree
@dataclass(frozen=True)
class Hyperparameters:
    """A model's hyperparameters. A `position` holds the learned ones, unconstrained and in order of name."""

    fixed: dict[str, Any]
    priors: dict[str, Distribution]

    @classmethod
    def of(cls, **given: Hyperparameter) -> "Hyperparameters":
        priors = {name: value for name, value in given.items() if isinstance(value, Distribution)}
        return cls({name: value for name, value in given.items() if name not in priors}, priors)

    def start(self, rng: np.random.Generator) -> Floats:
        return rng.uniform(-1, 1, len(self.priors)).astype(jnp.result_type(float))

    def position_of(self, values: Values) -> Array:
        return jnp.array(
            [biject_to(prior.support).inv(values[name]) for name, prior in sorted(self.priors.items())], float
        )

    def position_near(self, **values: float) -> Floats:
        """Return a position to start from. A value that is not given, or that its prior rules out, is put at 0."""
        found = np.asarray(
            self.position_of({name: jnp.asarray(values.get(name, np.nan), float) for name in self.priors})
        )
        return np.where(np.abs(found) < _FARTHEST_POSITION, found, 0).astype(found.dtype)

    def sample(self) -> dict[str, Any]:
        return self.fixed | {name: numpyro.sample(name, prior) for name, prior in sorted(self.priors.items())}

    def prior_draws(self, seed: int, count: int) -> dict[str, NDArray[np.float64]]:
        rng = np.random.default_rng(seed)
        drawn = self.fixed | {name: _drawn(rng, prior, count) for name, prior in sorted(self.priors.items())}
        return {name: np.full(count, value, float) for name, value in drawn.items()}

    def learned(self, position: Tensor) -> Values:
        priors = sorted(self.priors.items())
        return {name: biject_to(prior.support)(position[i]) for i, (name, prior) in enumerate(priors)}

    def values(self, position: Tensor) -> Values:
        return self.fixed | self.learned(position)

    def log_prior(self, position: Tensor) -> Array:
        total = jnp.zeros(())
        for i, (name, value) in enumerate(self.learned(position).items()):
            prior = self.priors[name]
            total += prior.log_prob(value) + biject_to(prior.support).log_abs_det_jacobian(position[i], value)
        return total

    def update(self, key: Key, position: Array, log_likelihood: Callable[[Values], Array]) -> Array:
        """Take exact steps on their posterior. One step moves a pair by little, so more of them get more steps."""
        if not self.priors:
            return position

        def step(start: Array, key: Key) -> tuple[Array, None]:
            return slice_step(key, lambda at: self.log_prior(at) + log_likelihood(self.values(at)), start), None

        return jax.lax.scan(step, position, jax.random.split(key, len(self.priors) ** 2))[0]

    def improve(self, position: Array, log_likelihood: Callable[[Values], Array]) -> Array:
        """Move towards their posterior mode, never downhill, by the best of several steps along each axis."""
        if not self.priors:
            return position
        lengths = np.array([-1, -0.3, -0.1, -0.03, 0.03, 0.1, 0.3, 1])
        steps = np.concatenate([np.zeros((1, len(position))), np.kron(np.eye(len(position)), lengths[:, None])])
        points = position + steps.astype(position.dtype)
        heights = jax.vmap(lambda point: self.log_prior(point) + log_likelihood(self.values(point)))(points)
        return points[jnp.argmax(jnp.where(jnp.isfinite(heights), heights, -jnp.inf))]

    def improve_one(self, position: Array, name: str, log_likelihood: Callable[[Array], Array]) -> Array:
        """Move one of them, if it is learned, to its posterior mode."""
        if name not in self.priors:
            return position
        place, alone = sorted(self.priors).index(name), Hyperparameters({}, {name: self.priors[name]})

        def height(point: Array) -> Array:
            return alone.log_prior(point) + log_likelihood(alone.learned(point)[name])

        return jnp.asarray(position).at[place].set(_mode_near(height, position[place, None])[0])


def _mode_near(height: Callable[[Array], Array], start: Array) -> Array:
    """Return the best point of ever finer grids."""

    def refine(best: Array, width: Array) -> tuple[Array, None]:
        points = best + width * jnp.linspace(-1, 1, 17)[:, None]
        heights = jax.vmap(height)(points)
        return points[jnp.argmax(jnp.where(jnp.isfinite(heights), heights, -jnp.inf))], None

    return jax.lax.scan(refine, start, 2 / 8.0 ** jnp.arange(4))[0]
