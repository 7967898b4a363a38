"""The blocked sampler's conditionals in JAX, for rows of which it sees only sufficient statistics and batches."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.arrays import Key
from npbayes.models.mixture.draws import described
from npbayes.models.mixture.rows.scorers import CLOSED, Clusters
from npbayes.models.mixture.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics, map_statistics
from npbayes.priors.partitions import TruncatedSticks


@jit
def allocate_batch(
    family: Family, sides: Statistics, learned: Statistics, x: Array, num_rows: int, uniforms: Array,
    splitting: Array, given: Array,
) -> tuple[Statistics, Array, Array]:  # fmt: skip
    """Send the first rows to the `sides`: at random for a split, and for a merge to the second if `given`.

    Return `learned` with them added, which went to the second, and the log probability of that.
    """
    x, real = x.astype(float), jnp.arange(len(x)) < num_rows
    log_chances = jax.nn.log_softmax(jnp.log(sides.count)[:, None] + family.log_predictive(sides, x), 0)
    second = jnp.where(splitting, jnp.log(uniforms) < log_chances[1], given)
    batch = family.summarise_weighted(x, jnp.stack([real & ~second, real & second]).astype(x.dtype))
    return family.merge(learned, batch), second, jnp.sum(jnp.where(second, log_chances[1], log_chances[0]), where=real)


@jit
def split_odds(
    target: Target, position: Array, statistics: Statistics, slots: Array, sides: Statistics
) -> tuple[Statistics, Array]:
    """Stack all slots' statistics with the `sides` in two `slots`, and with them together in the first.

    Also return the split's log Metropolis ratio, but for the allocation's probability.
    """
    joined = target.family.merge(*(jax.tree.map(lambda side, k=k: side[k : k + 1], sides) for k in range(2)))

    def stacked(all_: Array, two: Array, one: Array) -> Array:
        return jnp.stack([all_.at[slots].set(two), all_.at[slots[1]].set(0).at[slots[0]].set(one[0])])

    both = map_statistics(stacked, statistics, sides, joined)
    terms = (
        jax.vmap(target.family.log_marginal_terms)(both),
        jax.vmap(target.partition_prior(position).log_terms)(both.count),
    )
    # Subtracting slot by slot cancels the untouched clusters exactly, which a difference of two large sums would not.
    return both, sum(jnp.sum(own[0] - own[1]) for own in terms) + jnp.log(jnp.sum(both.count[1] == 0))


@partial(jit, static_argnames="width")
def draw_sticks(
    key: Key, target: Target, statistics: Statistics, position: Array, width: int
) -> tuple[Array, Array, Statistics, Array, Clusters]:
    """Return the position, each slot's new place, the statistics there, and the `width` open slots with their draws."""
    hyper_key, order_key, weight_key, atom_key = jax.random.split(key, 4)
    position = target.update_hyperparameters(hyper_key, position, statistics.count)
    prior, order = target.partition_prior(position), jnp.arange(len(statistics.count))
    if isinstance(prior, TruncatedSticks):
        order = prior.draw_order(order_key, statistics.count)
    statistics = map_statistics(lambda values: values[order], statistics)
    leading, log_weights = prior.draw_open_slots(weight_key, statistics.count)
    slots = leading[jnp.argsort(-log_weights[leading])[:width]]
    atoms = {name: values[slots] for name, values in target.family.draw(atom_key, statistics).items()}
    clusters = Clusters(jnp.maximum(log_weights[slots], CLOSED), atoms)
    return position, jnp.argsort(order).astype(jnp.int16), statistics, slots, clusters


@jit
def draw_parameters(key: Key, target: Target, statistics: Statistics, position: Array) -> dict[str, Array]:
    """Return a draw for the record: the hyperparameters, and weights and atoms given the partition."""
    weight_key, atom_key = jax.random.split(key)
    weights, atoms = (
        target.partition_prior(position).draw_weights(weight_key, statistics.count),
        target.family.draw(atom_key, statistics),
    )
    width = target.truncation or len(statistics.count) // 2
    return described(weights, atoms, statistics.count, width) | target.hyperparameters.values(position)
