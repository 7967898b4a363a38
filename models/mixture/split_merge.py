"""An exact split-merge move that handles many rows at once.

Rows are allocated to the two sides in batches that grow by half, each given all earlier ones. Like allocation row by
row, that learns the split as it goes, so the move is still accepted among thousands of rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.models.mixture.target import Target
from npbayes.priors.components.family import Statistics
from npbayes.priors.partitions import InfiniteSticks, TruncatedSticks

_NUM_CANDIDATES = 16


class Partition(NamedTuple):
    labels: Array
    statistics: Statistics


class _Allocation(NamedTuple):
    done: Array
    sides: Statistics
    on_second: Array
    log_proposal: Array


def split_or_merge(key: Array, target: Target, law: InfiniteSticks | TruncatedSticks, current: Partition) -> Partition:
    """Split the cluster of two anchor rows into a random empty slot, or merge the second's into the first's."""
    family, (labels, statistics) = target.family, current
    uniform_key, allocation_key = jax.random.split(key)
    uniforms = jax.random.uniform(uniform_key, (_NUM_CANDIDATES + 5,))
    i, j = _anchors(uniforms[3:], target.x)
    splitting, empty = labels[i] == labels[j], statistics.count == 0
    num_free = empty.sum() + ~splitting  # in the merged state
    free_slot = jnp.argmax(jnp.cumsum(empty) > _below(uniforms[0], empty.sum()))
    slots = jnp.stack([labels[i], jnp.where(splitting, free_slot, labels[j])])
    members = (labels == labels[i]) | (labels == labels[j])

    offset = _below(uniforms[1], len(labels))
    allocation = _allocate(allocation_key, target, members, (i, j), offset, splitting, labels == slots[1])
    joined = family.merge(*(jax.tree.map(lambda side, k=k: side[k : k + 1], allocation.sides) for k in range(2)))
    split = jax.tree.map(lambda all_, sides: all_.at[slots].set(sides), statistics, allocation.sides)
    merged = jax.tree.map(lambda all_, one: all_.at[slots[1]].set(0).at[slots[0]].set(one[0]), statistics, joined)

    # Subtracting slot by slot cancels the untouched clusters exactly, which a difference of two large sums would not.
    both = jax.tree.map(lambda *pair: jnp.stack(pair), split, merged)
    terms = jax.vmap(lambda state: law.log_terms(state.count) + family.log_marginal_terms(state))(both)
    log_split = jnp.sum(terms[0] - terms[1]) - allocation.log_proposal + jnp.log(num_free)
    accepted = (num_free > 0) & (jnp.log(uniforms[2]) < jnp.where(splitting, log_split, -log_split))

    moved = jnp.where(members, jnp.where(splitting & allocation.on_second, slots[1], slots[0]), labels)
    proposed = Partition(moved.astype(labels.dtype), jax.tree.map(lambda pair: pair[jnp.where(splitting, 0, 1)], both))
    return Partition(*jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposed, current))


def _below(uniform: Array, limit: Array | int) -> Array:
    return jnp.minimum(uniform * limit, limit - 1).astype(jnp.int32)


def _anchors(uniforms: Array, x: Array) -> tuple[Array, Array]:
    """Pick a row, and the nearest of 1, 4 or 16 others. The partition plays no part, so this needs no correction."""
    i = _below(uniforms[0], len(x))
    candidates = (i + 1 + _below(uniforms[2:], len(x) - 1)) % len(x)
    allowed = jnp.arange(_NUM_CANDIDATES) < 4 ** _below(uniforms[1], 3)
    return i, candidates[jnp.argmin(jnp.where(allowed, jnp.square(x[candidates] - x[i]).sum(-1), jnp.inf))]


def _allocate(
    key: Array, target: Target, members: Array, anchors: tuple[Array, Array], offset: Array, draw: Array, given: Array
) -> _Allocation:
    """Send each member to a side, at random if `draw` and otherwise as `given`, and total the log probability."""
    family, x, num_rows = target.family, target.x, len(target.x)
    width = min(num_rows, int(np.clip(num_rows // 32, 64, 4096)))
    pair = jnp.stack(anchors)
    waiting = members.at[pair].set(False)
    queue = (jnp.flatnonzero(jnp.roll(waiting, -offset), size=num_rows + width) + offset) % num_rows
    length = waiting.sum()

    def allocate_batch(state: _Allocation) -> _Allocation:
        size = jnp.minimum(jnp.clip(state.done // 2, 1, width), length - state.done)
        rows, real = jax.lax.dynamic_slice_in_dim(queue, state.done, width), jnp.arange(width) < size
        log_odds = jax.nn.log_softmax(
            jnp.log(state.sides.count)[:, None] + family.log_predictive(state.sides, x[rows]), 0
        )
        drawn = jnp.log(jax.random.uniform(jax.random.fold_in(key, state.done), (width,))) < log_odds[1]
        second = jnp.where(draw, drawn, given[rows])
        batch = family.summarise_weighted(x[rows], jnp.stack([real & ~second, real & second]).astype(x.dtype))
        return _Allocation(
            state.done + size,
            family.merge(state.sides, batch),
            state.on_second.at[jnp.where(real, rows, num_rows)].set(second, mode="drop"),
            state.log_proposal + jnp.sum(jnp.where(second, log_odds[1], log_odds[0]), where=real),
        )

    sides = family.summarise_weighted(x[pair], jnp.eye(2))
    start = _Allocation(jnp.zeros_like(length), sides, jnp.zeros(num_rows, bool).at[pair[1]].set(True), jnp.zeros(()))
    return jax.lax.while_loop(lambda state: state.done < length, allocate_batch, start)
