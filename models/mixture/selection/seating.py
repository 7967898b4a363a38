"""Rows joining many particles' partitions one after another, with weights and parameters integrated out."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.arrays import Key
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.protocol import PartitionPrior
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Statistics
from npbayes.priors.finite import RandomCount
from npbayes.priors.logspace import draw_categorical


class Seated(NamedTuple):
    """The first `row` rows have `labels`. A particle's weight is the density that it gave the rows just seated."""

    row: Array
    labels: Array
    log_weights: Array
    statistics: Statistics
    chances: Array


@partial(jit, static_argnames="num_slots")
def seat_rows(
    key: Key, target: Target, labels: Array, positions: Array, span: Array, min_size: float, num_slots: int
) -> tuple[Array, Array, Array]:
    """Seat the rows in `span`, or until the particles' effective size is below `min_size`.

    Rows with no seat yet have the label −1. Returns the first three fields of `Seated`, which are right only if no
    particle has filled all the slots.
    """
    statistics = jax.vmap(lambda own: target.family.summarise(target.x, own, num_slots))(labels)
    chances = jax.vmap(lambda position, counts: _chances(target.partition_prior(position), counts))(
        positions, statistics.count
    )

    def seat_next(state: Seated) -> Seated:
        keys = jax.random.split(jax.random.fold_in(key, state.row), len(labels))
        seat = jax.vmap(partial(_seat, target, target.x[state.row, None]))
        label, log_density, statistics, chances = seat(keys, positions, state.statistics, state.chances)
        seats = state.labels.at[:, state.row].set(label)
        return Seated(state.row + 1, seats, state.log_weights + log_density, statistics, chances)

    def goes_on(state: Seated) -> Array:
        return (state.row < span[1]) & (jnp.square(jax.nn.softmax(state.log_weights)).sum() * min_size <= 1)

    start = Seated(span[0], labels, jnp.zeros(len(labels)), statistics, chances)
    return jax.lax.while_loop(goes_on, seat_next, start)[:3]


def _seat(
    target: Target, x: Array, key: Key, position: Array, statistics: Statistics, chances: Array
) -> tuple[Array, Array, Statistics, Array]:
    """Draw one row's cluster. Return it, the row's predictive density, and the new statistics and chances."""
    family, prior, counts = target.family, target.partition_prior(position), statistics.count
    num_rows, num_clusters, slots = counts.sum(), jnp.sum(counts > 0), jnp.arange(len(counts))
    joining = chances / jnp.where(num_rows > 0, _openings(prior, 0) + num_rows, 1)
    opening = joining * jnp.where(num_rows > 0, _openings(prior, num_clusters), 1)
    odds = jnp.where(counts > 0, (counts - prior.discount) * joining.sum(), (slots == num_clusters) * opening.sum())
    logits = jnp.log(odds) + family.log_predictive(statistics, x)[:, 0]
    label = draw_categorical(key, logits)
    alone = family.summarise_weighted(x, (slots == label).astype(float)[:, None])
    chances = jnp.where(label == num_clusters, opening, joining)
    return label, jax.nn.logsumexp(logits), family.merge(statistics, alone), chances / chances.sum()


# With K components the restaurant has concentration K·γ and discount −γ, so a prior on K is a mixture of restaurants.
def _chances(prior: PartitionPrior, counts: Array) -> Array:
    """Return each restaurant's probability, given the partition."""
    return jax.nn.softmax(prior.log_odds_of_count(counts)) if isinstance(prior, RandomCount) else jnp.ones(1)


def _openings(prior: PartitionPrior, num_clusters: Array | int) -> Array:
    """Return a new cluster's odds in each restaurant."""
    if isinstance(prior, RandomCount):
        return prior.concentration * jnp.maximum(jnp.arange(1, len(prior.log_prior) + 1) - num_clusters, 0)
    return jnp.reshape(prior.concentration + prior.discount * num_clusters, 1)
