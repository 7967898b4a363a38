"""Updates of the three concentrations: α of the documents, γ of the top level, and η of the words.

A concentration c that seats groups of n_j customers at t tables in all has the likelihood cᵗ·∏ Γ(c) / Γ(c + n_j).
Given q_j ~ Beta(c, n_j), that becomes cᵗ·exp(−c·Σ −log q_j). So two numbers sum up the corpus for each of them, under
any prior, and one compiled step serves all three.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to
from scipy.special import digamma

from npbayes.arrays import Floats, Ints
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_log_gamma_on_host, new_key

ALPHA, GAMMA, ETA = NAMES = ("concentration", "top_concentration", "word_concentration")
_NUM_IMPROVEMENTS = 5


class Evidence(NamedTuple):
    """The likelihood c^power·exp(−c·rate)."""

    power: float
    rate: float


def drawn_rate(rng: np.random.Generator, concentration: float, sizes: Floats | Ints) -> float:
    """Draw Σ −log q_j, in logs throughout, since q underflows at a small concentration."""
    sizes = sizes[sizes > 0]
    log_gammas = draw_log_gamma_on_host(rng, np.full(len(sizes), concentration))
    return float(np.logaddexp(0, np.log(rng.gamma(sizes)) - log_gammas).sum())


def expected_rate(concentration: float, sizes: Floats | Ints) -> float:
    return float((digamma(concentration + sizes) - digamma(concentration)).sum())


@dataclass(frozen=True)
class Concentrations:
    """Moves values, given by name, under the priors of those that are learned."""

    hyperparameters: Hyperparameters

    def near(self, guesses: dict[str, float]) -> dict[str, float]:
        """Return the fixed values, and the guesses if their priors allow them."""
        values = guesses | self.hyperparameters.fixed
        for name, prior in self.hyperparameters.priors.items():
            low, high = getattr(prior.support, "lower_bound", 0), getattr(prior.support, "upper_bound", np.inf)
            if not low < values[name] < high:
                values[name] = float(biject_to(prior.support)(0.0))
        return values

    def drawn(self, rng: np.random.Generator, name: str, value: float, evidence: Evidence) -> float:
        if name not in self.hyperparameters.priors:
            return value
        return float(_moved(new_key(rng), self._alone(name), float(value), *map(float, evidence)))

    def improved(self, name: str, value: float, evidence: Evidence) -> float:
        if name not in self.hyperparameters.priors:
            return value
        return float(_moved(None, self._alone(name), float(value), *map(float, evidence)))

    def _alone(self, name: str) -> Hyperparameters:
        return Hyperparameters({}, {"value": self.hyperparameters.priors[name]})


@jit
def _moved(key: Array | None, alone: Hyperparameters, value: Array, power: Array, rate: Array) -> Array:
    """Take an exact step, or go towards the mode if there is no key."""

    def log_likelihood(values: dict[str, Array]) -> Array:
        # Measured from the likelihood's mode, so that a million tables lose nothing to float32.
        mode = jnp.where(rate > 0, jnp.maximum(power, 1) / rate, 1.0)
        ratio = values["value"] / mode
        return power * jnp.log(ratio) - rate * mode * (ratio - 1)

    position = jnp.reshape(biject_to(alone.priors["value"].support).inv(value), 1) + jnp.zeros(1)
    if key is None:
        position = jax.lax.fori_loop(0, _NUM_IMPROVEMENTS, lambda _, at: alone.improve(at, log_likelihood), position)
    else:
        position = alone.update(key, position, log_likelihood)
    return alone.learned(position)["value"]
