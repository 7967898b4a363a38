"""Dirichlet weights on K components, where K is fixed or has a prior, and the partitions that follow.

Given K, this is the Pitman-Yor process with concentration K·γ and discount −γ. With K summed out, a partition of n rows
into t clusters has probability V(t)·∏ Γ(γ + n_k) / Γ(γ), where V(t) = Σ_K p(K)·K! / (K − t)!·Γ(K·γ) / Γ(K·γ + n)
(Miller and Harrison 2018). So the samplers of the infinite process serve, with no reversible jump.
"""

from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln
from numpy.typing import NDArray
from scipy import special

from npbayes.arrays import Key
from npbayes.priors.compiling import pytree
from npbayes.priors.logspace import draw_categorical, log_multichoose
from npbayes.priors.partitions import InfiniteSticks, Weights


@pytree
@dataclass(frozen=True)
class RandomCount:
    """It has the methods of `InfiniteSticks`. `log_prior` is that of K = 1, 2, and so on."""

    concentration: Array
    log_prior: Array

    @property
    def discount(self) -> Array:
        return -self.concentration

    def log_terms(self, counts: Array) -> Array:
        rank = jnp.arange(len(counts))
        placing = jnp.where(rank < jnp.sum(counts > 0), jnp.log(len(counts) - rank), 0.0)
        return self._log_partition(counts) - placing

    def log_likelihood(self, counts: Array) -> Array:
        return log_multichoose(self.concentration, counts).sum() + jax.nn.logsumexp(self.log_odds_of_count(counts))

    def draw_weights(self, key: Key, counts: Array) -> Weights:
        count_key, key = jax.random.split(key)
        count, sticks = self._draw_count(count_key, counts)
        return self.with_count(sticks.draw_weights(key, counts), count)

    def draw_open_slots(self, key: Key, counts: Array) -> tuple[Array, Array]:
        count_key, key = jax.random.split(key)
        return self._draw_count(count_key, counts)[1].draw_open_slots(key, counts)

    def with_count(self, weights: Weights, count: Array) -> Weights:
        """Record K. At the largest K allowed, one component's share counts as left out."""
        return weights._replace(left_out=(count == len(self.log_prior)) / count, extras={"num_components": count})

    def _log_partition(self, counts: Array) -> Array:
        sizes = gammaln(self.concentration + counts) - gammaln(self.concentration)
        return sizes.at[0].add(jax.nn.logsumexp(self.log_odds_of_count(counts)))

    def log_odds_of_count(self, counts: Array) -> Array:
        """Return the terms of V times n!."""
        sizes, used = jnp.arange(1.0, len(self.log_prior) + 1), jnp.sum(counts > 0)
        choices = gammaln(sizes + 1) - gammaln(jnp.maximum(sizes - used, 0) + 1)
        odds = self.log_prior + choices - log_multichoose(sizes * self.concentration, counts.sum())
        return jnp.where(sizes >= used, odds, -jnp.inf)

    def _draw_count(self, key: Key, counts: Array) -> tuple[Array, InfiniteSticks]:
        count = 1 + draw_categorical(key, self.log_odds_of_count(counts))
        return count, InfiniteSticks(count * self.concentration, self.discount)


class OpenSlots(RandomCount):
    """The variational form, for expected counts: the slots with any rows are the components in use, in one order."""

    def log_terms(self, counts: Array) -> Array:
        return self._log_partition(counts).at[0].add(-gammaln(jnp.sum(counts > 0) + 1) - gammaln(counts.sum() + 1))

    def expected_log_weights(self, counts: Array) -> Array:
        """Return them up to a constant."""
        return digamma(self.concentration + counts)


@lru_cache(8)
def openings(concentration: float, prior: bytes, num_rows: int) -> NDArray[np.float64]:
    """Return γ·V(t + 1) / V(t) for every t. `prior` is the log prior in float64, as bytes for the cache."""
    log_prior = np.frombuffer(prior)
    sizes = 1 + np.flatnonzero(np.isfinite(log_prior))
    used = np.arange(min(num_rows, sizes[-1]) + 1)[:, None]
    log_factorials = special.gammaln(np.arange(1, sizes[-1] + 2))
    odds = log_prior[sizes - 1] + special.betaln(sizes * concentration, num_rows) + log_factorials[sizes]
    chances = special.softmax(np.where(sizes >= used, odds - log_factorials[np.abs(sizes - used)], -np.inf), 1)
    # The ratio is the mean number of empty components, given t.
    return np.pad(concentration * np.sum(chances * (sizes - used), 1), (0, num_rows + 1 - len(used)))
