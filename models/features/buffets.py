"""The priors on which rows hold which features, for features that sit in slots in no order.

A move that changes a slot's rows also offers it a new probability, from `proposed`. `log_weight` is the prior over the
density of those offers, so it is all that the acceptance ratio needs.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, digamma, gammaln

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.priors.features import log_odds
from npbayes.priors.logspace import draw_log_gamma


def log_histories(counts: Array, num_rows: int) -> Array:
    """Return the buffet's rate of one pattern of takers with each count, over the concentration. None gives 0."""
    return jnp.where(counts > 0, betaln(jnp.maximum(counts, 1), jnp.maximum(num_rows - counts, 0) + 1), 0.0)


def harmonic(num_rows: int) -> Array:
    return digamma(num_rows + 1.0) - digamma(1.0)


@dataclass(frozen=True)
class Infinite:
    """The whole process. Only the features in use have slots, and an empty slot's probability means nothing."""

    num_rows: int

    def proposed(self, key: Key, counts: Array, concentration: Array) -> Array:
        """Draw the log odds of each feature given its count."""
        counts = jnp.maximum(counts, 1)
        return jnp.subtract(*draw_log_gamma(key, jnp.stack([counts, self.num_rows - counts + 1])))

    def log_weight(self, counts: Array, logits: Array, concentration: Array) -> Array:
        used = jnp.sum(counts > 0)
        histories = log_histories(counts, self.num_rows).sum()
        return used * jnp.log(concentration) + histories + gammaln(len(counts) - used + 1.0)

    def updated(
        self, key: Key, priors: Hyperparameters, position: Array, counts: Array, logits: Array
    ) -> tuple[Array, Array]:
        """Draw the concentration and the log odds."""
        keys = jax.random.split(key)
        position = self.with_concentration(keys[0], priors, position, jnp.sum(counts > 0))
        return position, self.proposed(keys[1], counts, jnp.ones(()))

    def with_concentration(self, key: Key | None, priors: Hyperparameters, position: Array, used: Array) -> Array:
        return priors.move_one(
            key, position, "concentration", lambda c: used * jnp.log(c) - c * harmonic(self.num_rows)
        )


@dataclass(frozen=True)
class Truncated:
    """The first sticks, one for each slot. Their logarithms have the density α^T·(the last stick)^α, in any order."""

    num_rows: int

    def proposed(self, key: Key, counts: Array, concentration: Array) -> Array:
        used_key, empty_key = jax.random.split(key)
        empty = log_odds(-self._reach(counts, concentration) * jax.random.exponential(empty_key, counts.shape))
        return jnp.where(counts > 0, Infinite(self.num_rows).proposed(used_key, counts, concentration), empty)

    def log_weight(self, counts: Array, logits: Array, concentration: Array) -> Array:
        logs, reach = jax.nn.log_sigmoid(logits), self._reach(counts, concentration)
        empty = self.num_rows * jax.nn.log_sigmoid(-logits) - logs / reach + jnp.log(reach)
        return jnp.where(counts > 0, log_histories(counts, self.num_rows), empty).sum() + concentration * logs.min()

    def updated(
        self, key: Key, priors: Hyperparameters, position: Array, counts: Array, logits: Array
    ) -> tuple[Array, Array]:
        """Offer each slot a new probability. Then draw α twice: given the sticks, and with the empty ones moving."""
        keys, concentration = jax.random.split(key, 4), priors.values(position)["concentration"]
        offers = self.proposed(keys[0], counts, concentration)
        log_uniforms = jnp.log(jax.random.uniform(keys[1], counts.shape))

        def offer(k: Array, old: Array) -> Array:
            new = old.at[k].set(offers[k])
            gain = self.log_weight(counts, new, concentration) - self.log_weight(counts, old, concentration)
            return jnp.where(log_uniforms[k] < gain, new, old)

        logits = jax.lax.fori_loop(0, len(counts), offer, logits)
        logs, empty = jax.nn.log_sigmoid(logits), counts == 0
        position = priors.move_one(
            keys[2], position, "concentration", lambda c: len(logs) * jnp.log(c) + c * logs.min()
        )
        before = priors.values(position)["concentration"]

        def log_likelihood(c: Array) -> Array:
            moved = jnp.where(empty, logs * before / c, logs)
            unheld = self.num_rows * jax.nn.log1mexp(-moved).sum(where=empty)
            return jnp.sum(~empty) * jnp.log(c) + c * moved.min() + unheld

        position = priors.move_one(keys[3], position, "concentration", log_likelihood)
        return position, jnp.where(empty, log_odds(logs * before / priors.values(position)["concentration"]), logits)

    def _reach(self, counts: Array, concentration: Array) -> Array:
        """Return the mean of −log π in the offers to empty slots, which is about that of the last stick."""
        return jnp.log(self.num_rows + 1.0) + len(counts) / concentration


Buffet = Infinite | Truncated
