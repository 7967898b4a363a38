"""What stick-breaking weights imply for a partition: its probability, and the weights given the cluster sizes.

Clusters sit in a fixed number of slots, and `counts` holds each slot's rows. The infinite and the truncated process
are different models whenever the truncation is too small, so each has its own class with the same methods.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, digamma, gammaln

from npbayes.arrays import Key
from npbayes.priors.logspace import draw_log_dirichlet, draw_log_gamma, log_multichoose, running_sum
from npbayes.priors.sticks import break_parameters, log_weights_from_breaks


class Weights(NamedTuple):
    """Log weights of the occupied slots (−inf elsewhere), of all other atoms together, and of what is cut off.

    `extras` are further arrays of the draw, by name.
    """

    log_occupied: Array
    log_rest: Array
    left_out: Array
    extras: dict[str, Array] | None = None


class InfiniteSticks(NamedTuple):
    """The Pitman-Yor process. Every placing of the clusters in the slots is equally likely."""

    concentration: Array
    discount: Array

    def log_terms(self, counts: Array) -> Array:
        """Return terms that sum to the log probability of an assignment, up to a constant in the partition."""
        sizes = gammaln(jnp.maximum(counts, 1) - self.discount) - gammaln(1 - self.discount)
        rank = jnp.arange(len(counts))
        placing = jnp.where(rank < jnp.sum(counts > 0), jnp.log(len(counts) - rank), 0.0)
        return sizes + self._log_openings(counts) - placing

    def log_likelihood(self, counts: Array) -> Array:
        """Return the log probability of the partition, up to a constant in concentration and discount."""
        sizes = log_multichoose(1 - self.discount, jnp.maximum(counts - 1, 0))
        return jnp.sum(sizes + self._log_openings(counts)) - log_multichoose(self.concentration + 1, counts.sum() - 1)

    def draw_weights(self, key: Key, counts: Array) -> Weights:
        occupied = counts > 0
        rest = self.concentration + occupied.sum() * self.discount
        drawn = draw_log_dirichlet(key, jnp.append(jnp.where(occupied, counts - self.discount, 0.0), rest))
        return Weights(jnp.where(occupied, drawn[:-1], -jnp.inf), drawn[-1], jnp.zeros(()))

    def chances(self, counts: Array) -> Array:
        """Return how likely another row is to take each slot, up to a factor."""
        num_clusters = jnp.sum(counts > 0)
        opening = jnp.where(num_clusters > 0, self.concentration + num_clusters * self.discount, 1.0)
        return jnp.where(counts > 0, counts - self.discount, opening / jnp.maximum(len(counts) - num_clusters, 1))

    def draw_all_weights(self, key: Key, counts: Array) -> Array:
        """Draw log weights for all slots. The empty ones break sticks from the rest, until the last takes it all."""
        occupied, rest = counts > 0, self.concentration + jnp.sum(counts > 0) * self.discount
        shapes = jnp.stack(break_parameters(rest, self.discount, len(counts)))
        shapes = jnp.concatenate([jnp.maximum(counts - self.discount, 1e-3), rest[None], shapes.ravel()])
        own, log_rest, breaks = jnp.split(draw_log_gamma(key, shapes), [len(counts), len(counts) + 1])
        log_taken, log_left = jax.nn.log_softmax(breaks.reshape(2, -1), axis=0)
        log_taken = jnp.where(jnp.arange(1, len(counts) + 1) < jnp.sum(~occupied), log_taken, 0.0)
        fresh = log_rest + log_weights_from_breaks(log_taken, log_left)[jnp.maximum(jnp.cumsum(~occupied) - 1, 0)]
        return jax.nn.log_softmax(jnp.where(occupied, own, fresh))

    def draw_open_slots(self, key: Key, counts: Array) -> tuple[Array, Array]:
        """Draw the slots of the first len(counts) / 2 sticks, and all log weights. At most half may be occupied.

        The sticks are the atoms in size-biased order, which is the order in which exponential clocks ring. Which
        sticks come first does not depend on the rows, so moving rows among them alone is an exact Gibbs step.
        """
        weight_key, break_key, clock_key = jax.random.split(key, 3)
        occupied = counts > 0
        weights = self.draw_weights(weight_key, counts)
        rest = self.concentration + occupied.sum() * self.discount
        log_taken, log_left = _draw_breaks(break_key, *break_parameters(rest, self.discount, len(counts)))
        log_unbroken = weights.log_rest + log_weights_from_breaks(jnp.zeros_like(log_left), log_left)[:-1]
        log_waits = jnp.log(jax.random.exponential(clock_key, (2, len(counts))))
        fresh = jnp.maximum(jnp.cumsum(~occupied) - 1, 0)  # each empty slot takes the next stick broken from the rest
        fresh_clocks = jax.lax.cumlogsumexp(log_waits[1] - log_unbroken)[fresh]
        slots = jnp.argsort(jnp.where(occupied, log_waits[0] - weights.log_occupied, fresh_clocks))[: len(counts) // 2]
        return slots, jnp.where(occupied, weights.log_occupied, (log_unbroken + log_taken)[fresh])

    def _log_openings(self, counts: Array) -> Array:
        rank = jnp.arange(len(counts))
        opens = (rank > 0) & (rank < jnp.sum(counts > 0))
        return jnp.log(jnp.where(opens, self.concentration + rank * self.discount, 1.0))


class TruncatedSticks(NamedTuple):
    """The process cut to one stick for each slot, in order, with the last taking the rest."""

    concentration: Array
    discount: Array

    def log_terms(self, counts: Array) -> Array:
        """Return terms that sum to the log probability of an assignment."""
        prior = break_parameters(*self, len(counts) - 1)
        return jnp.append(betaln(*self._breaks(counts)) - betaln(*prior), 0.0)

    def log_likelihood(self, counts: Array) -> Array:
        """Return the log probability of the counts: that of an assignment, up to a constant in the hyperparameters."""
        a, b = break_parameters(*self, len(counts) - 1)
        here, later = counts[:-1], _rows_from(counts)[1:]
        terms = log_multichoose(jnp.stack([a, b, a + b]), jnp.stack([here, later, here + later]))
        return jnp.sum(terms[0] + terms[1] - terms[2])

    def draw_weights(self, key: Key, counts: Array) -> Weights:
        return self.split_weights(self.draw_all_weights(key, counts), counts)

    def draw_all_weights(self, key: Key, counts: Array) -> Array:
        return log_weights_from_breaks(*_draw_breaks(key, *self._breaks(counts)))

    def chances(self, counts: Array) -> Array:
        """Return how likely another row is to take each slot."""
        a, b = break_parameters(*self, len(counts))
        a, b = a + counts, b + counts.sum() - running_sum(counts)
        log_left, is_last = jnp.log(b / (a + b)), jnp.arange(len(counts)) == len(counts) - 1
        return jnp.exp(running_sum(log_left) - log_left) * jnp.where(is_last, 1.0, a / (a + b))

    def split_weights(self, log_weights: Array, counts: Array) -> Weights:
        """Set the empty slots' weights apart. The last stick would on average pass `left_out` on to later ones."""
        passed_on = self.concentration + len(counts) * self.discount
        left_out = jnp.exp(log_weights[-1]) * passed_on / (passed_on + 1 - self.discount)
        log_rest = jax.nn.logsumexp(jnp.where(counts > 0, -jnp.inf, log_weights))
        return Weights(jnp.where(counts > 0, log_weights, -jnp.inf), log_rest, left_out)

    def draw_open_slots(self, key: Key, counts: Array) -> tuple[Array, Array]:
        """Return every slot, with a draw of its log weight."""
        return jnp.arange(len(counts)), self.draw_all_weights(key, counts)

    def draw_order(self, key: Key, counts: Array) -> Array:
        """Return which old slot each slot takes over, after Metropolis swaps of neighbouring sticks."""
        slots = jnp.arange(len(counts))

        def swap_neighbours(order: Array, turn: tuple[Array, Array]) -> tuple[Array, None]:
            # A swap changes only its own two terms, so disjoint pairs are judged at once.
            parity, log_uniform = turn
            partner = jnp.clip(((slots + parity) ^ 1) - parity, 0, len(counts) - 1)
            change = self.log_terms(counts[order[partner]]) - self.log_terms(counts[order])
            accepted = log_uniform[jnp.minimum(slots, partner)] < change + change[partner]
            return jnp.where(accepted, order[partner], order), None

        turns = jnp.arange(4) % 2, jnp.log(jax.random.uniform(key, (4, len(counts))))
        return jax.lax.scan(swap_neighbours, slots, turns)[0]

    def expected_log_weights(self, counts: Array) -> Array:
        a, b = self._breaks(counts)
        return log_weights_from_breaks(digamma(a) - digamma(a + b), digamma(b) - digamma(a + b))

    def typical_breaks(self, counts: Array) -> Array:
        """Return the value of `stick_breaking`'s latent site at the sticks' posterior means."""
        a, b = self._breaks(counts)
        return jnp.log(jnp.log1p(a / b))

    def _breaks(self, counts: Array) -> tuple[Array, Array]:
        a, b = break_parameters(*self, len(counts) - 1)
        return a + counts[:-1], b + _rows_from(counts)[1:]


def _rows_from(counts: Array) -> Array:
    return jax.lax.cumsum(counts, reverse=True)


def _draw_breaks(key: Key, a: Array, b: Array) -> tuple[Array, Array]:
    log_taken, log_left = jax.nn.log_softmax(draw_log_gamma(key, jnp.maximum(jnp.stack([a, b]), 1e-30)), axis=0)
    return log_taken, log_left
