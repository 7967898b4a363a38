"""A row's coefficient on a feature that it holds: 1, or a standard normal weight. Arrays are (feature, row).

A coefficient c adds `pull`·c − `square`·c²/2 to its row's log-likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

from npbayes.arrays import Key

_REFINEMENTS = 3


class Slab(NamedTuple):
    """The log Bayes factor for holding the feature, and the coefficient's mean and variance if it is held."""

    gain: Array
    mean: Array | float
    variance: Array | float


@dataclass(frozen=True)
class Coefficients:
    weighted: bool

    def slab(self, pull: Array, square: Array) -> Slab:
        if not self.weighted:
            return Slab(pull - square / 2, 1.0, 0.0)
        return Slab((pull**2 / (1 + square) - jnp.log1p(square)) / 2, pull / (1 + square), 1 / (1 + square))

    def randomness(self, key: Key, shape: tuple[int, ...]) -> tuple[Array, Array]:
        logistic_key, normal_key = jax.random.split(key)
        normals = (
            jax.random.normal(normal_key, shape) if self.weighted else jnp.zeros((shape[0], *[1] * (len(shape) - 1)))
        )
        return jax.random.logistic(logistic_key, shape), normals

    def drawn(self, slab: Slab, log_odds: Array, logistic: Array, normal: Array) -> Array:
        return jnp.where(logistic < log_odds + slab.gain, slab.mean + jnp.sqrt(slab.variance) * normal, 0.0)

    def offered(self, key: Key, residuals: Array, noise: Array, feature_scale: Array) -> tuple[Array, Array, Array]:
        """Guess a feature from one row's residual, refine it on all rows, and return its pulls, square and log odds."""
        lengths = jnp.sum(residuals**2, 1)
        feature = residuals[jax.random.choice(key, len(lengths), p=lengths / lengths.sum())] / 2

        def assess(feature: Array) -> tuple[Array, Array]:
            return residuals @ feature / noise**2, feature @ feature / noise**2

        def refine(_: int, guess: tuple[Array, Array]) -> tuple[Array, Array]:
            slab = self.slab(*assess(guess[0]))
            chances = jax.nn.sigmoid(guess[1] + slab.gain)
            total = jnp.sum(chances * (slab.mean**2 + slab.variance)) + (noise / feature_scale) ** 2
            return (chances * slab.mean) @ residuals / total, logit((chances.sum() + 0.5) / (len(chances) + 1))

        feature, log_odds = jax.lax.fori_loop(0, _REFINEMENTS, refine, (feature, -jnp.ones(())))
        return *assess(feature), log_odds


def pull_on(k: Array, left: Array, pulls: Array, gram: Array) -> tuple[Array, Array]:
    """Return feature k's pull and square given the others. `gram` is the features' products over the variance."""
    return pulls[k] - gram[k].at[k].set(0) @ left, gram[k, k]
