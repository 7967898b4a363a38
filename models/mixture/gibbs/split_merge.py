"""The blocked sampler's exact split-merge move: sequential allocation (Dahl 2003), with many rows at once.

Rows are allocated to the two sides in growing batches, each given all earlier ones. Like allocation row by row, that
learns the split as it goes, so the move is still accepted among thousands of rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.protocol import Split
from npbayes.priors.components.family import Family, Statistics

_NUM_CANDIDATES = 16


class Partition(NamedTuple):
    labels: Array
    statistics: Statistics


class Allocation(NamedTuple):
    """The statistics of two sides, which rows went to the second, and the log probability that they would."""

    sides: Statistics
    on_second: Array
    log_proposal: Array


def split_or_merge(
    key: Key, target: Target, position: Array, current: Partition, log_top: Array | None
) -> tuple[Partition, Array | None]:
    """Split the cluster of two anchor rows into a random empty slot, or merge the second's into the first's."""
    family, (labels, statistics) = target.family, current
    proposal_key, share_key, judging_key = jax.random.split(key, 3)
    uniform_key, allocation_key = jax.random.split(proposal_key)
    uniforms = jax.random.uniform(uniform_key, (_NUM_CANDIDATES + 4,))
    i, j = _anchors(uniforms[2:], target)
    splitting, empty = labels[i] == labels[j], statistics.count == 0
    free_slot = jnp.argmax(jnp.cumsum(empty) > _below(uniforms[0], empty.sum()))
    slots = jnp.stack([labels[i], jnp.where(splitting, free_slot, labels[j])])
    members, offset = (labels == labels[i]) | (labels == labels[j]), _below(uniforms[1], len(labels))
    sides, on_second, log_proposal = _allocate(
        allocation_key, target, members, (i, j), offset, splitting, labels == slots[1]
    )

    both = split_and_merged(family, statistics, slots, sides)
    split = Split(splitting, slots, both.count, jnp.stack([members & ~on_second, on_second]))
    log_odds, new_top = split_odds(share_key, target, position, both, split, log_top)
    log_ratio = jnp.where(splitting, 1, -1) * (log_odds - log_proposal)
    accepted = (empty.any() | ~splitting) & (jnp.log(jax.random.uniform(judging_key)) < log_ratio)

    moved = jnp.where(members, jnp.where(splitting & on_second, slots[1], slots[0]), labels).astype(labels.dtype)
    proposed = Partition(moved, jax.tree.map(lambda pair: pair[jnp.where(splitting, 0, 1)], both))
    current, log_top = jax.tree.map(
        lambda new, old: jnp.where(accepted, new, old), (proposed, new_top), (current, log_top)
    )
    return current, log_top


def split_and_merged(family: Family, statistics: Statistics, slots: Array, sides: Statistics) -> Statistics:
    """Stack all slots' statistics with the `sides` in two `slots`, and with them together in the first."""
    joined = family.merge(*(jax.tree.map(lambda side, k=k: side[k : k + 1], sides) for k in range(2)))

    def stacked(all_: Array, two: Array, one: Array) -> Array:
        return jnp.stack([all_.at[slots].set(two), all_.at[slots[1]].set(0).at[slots[0]].set(one[0])])

    both: Statistics = jax.tree.map(stacked, statistics, sides, joined)
    return both


def split_odds(
    key: Key, target: Target, position: Array, both: Statistics, split: Split, log_top: Array | None
) -> tuple[Array, Array | None]:
    """Return the split's log Metropolis ratio but for the allocation's probability, and `log_top` if it is accepted."""
    # Subtracting slot by slot cancels the untouched clusters exactly, which a difference of two large sums would not.
    terms, values = jax.vmap(target.family.log_marginal_terms)(both), target.hyperparameters.values(position)
    log_prior_odds, log_top = target.weights.split_odds(key, values, target.truncation is not None, split, log_top)
    return jnp.sum(terms[0] - terms[1]) + log_prior_odds, log_top


def allocate_batch(
    family: Family, sides: Statistics, x: Array, real: Array, uniforms: Array, splitting: Array, given: Array
) -> Allocation:
    """Send the `real` rows to the `sides`: at random for a split, and for a merge to the second if `given`."""
    log_chances = jax.nn.log_softmax(jnp.log(sides.count)[:, None] + family.log_predictive(sides, x), 0)
    second = jnp.where(splitting, jnp.log(uniforms) < log_chances[1], given)
    batch = family.summarise_weighted(x, jnp.stack([real & ~second, real & second]).astype(x.dtype))
    return Allocation(batch, second, jnp.sum(jnp.where(second, log_chances[1], log_chances[0]), where=real))


def _allocate(
    key: Key,
    target: Target,
    members: Array,
    anchors: tuple[Array, Array],
    offset: Array,
    splitting: Array,
    given: Array,
) -> Allocation:
    """Allocate all `members`, in batches that grow by half."""
    family, x, num_rows = target.family, target.x, len(target.x)
    width = min(num_rows, int(np.clip(num_rows // 32, 64, 4096)))
    pair = jnp.stack(anchors)
    waiting = members.at[pair].set(False)
    queue = (jnp.flatnonzero(jnp.roll(waiting, -offset), size=num_rows + width) + offset) % num_rows
    length = waiting.sum()

    def add_batch(state: tuple[Array, Allocation]) -> tuple[Array, Allocation]:
        done, so_far = state
        size = jnp.minimum(jnp.clip(done // 2, 1, width), length - done)
        rows, real = jax.lax.dynamic_slice_in_dim(queue, done, width), jnp.arange(width) < size
        uniforms = jax.random.uniform(jax.random.fold_in(key, done), (width,))
        batch = allocate_batch(family, so_far.sides, x[rows], real, uniforms, splitting, given[rows])
        return done + size, Allocation(
            family.merge(so_far.sides, batch.sides),
            so_far.on_second.at[jnp.where(real, rows, num_rows)].set(batch.on_second, mode="drop"),
            so_far.log_proposal + batch.log_proposal,
        )

    sides = family.summarise_weighted(x[pair], jnp.eye(2))
    start = Allocation(sides, jnp.zeros(num_rows, bool).at[pair[1]].set(True), jnp.zeros(()))
    return jax.lax.while_loop(lambda state: state[0] < length, add_batch, (jnp.zeros_like(length), start))[1]


def _below(uniform: Array, limit: Array | int) -> Array:
    return jnp.minimum(uniform * limit, limit - 1).astype(jnp.int32)


def _anchors(uniforms: Array, target: Target) -> tuple[Array, Array]:
    """Pick a row, and the nearest of 1, 4 or 16 others. The partition plays no part, so this needs no correction."""
    x, features = target.x, target.family.features
    i = _below(uniforms[0], len(x))
    candidates = (i + 1 + _below(uniforms[2:], len(x) - 1)) % len(x)
    allowed = jnp.arange(_NUM_CANDIDATES) < 4 ** _below(uniforms[1], 3)
    return i, candidates[
        jnp.argmin(jnp.where(allowed, jnp.square(features(x[candidates]) - features(x[i, None])).sum(-1), jnp.inf))
    ]
