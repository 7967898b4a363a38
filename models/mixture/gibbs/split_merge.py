"""An exact split-merge move that handles many rows at once.

Rows are allocated to the two sides in batches that grow by half, each given all earlier ones. Like allocation row by
row, that learns the split as it goes, so the move is still accepted among thousands of rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.models.mixture.target import Target
from npbayes.priors.components.family import Statistics

_NUM_CANDIDATES = 16


class Partition(NamedTuple):
    labels: Array
    statistics: Statistics


class _Allocation(NamedTuple):
    done: Array
    sides: Statistics
    on_second: Array
    log_proposal: Array


class Proposal(NamedTuple):
    """`both` stacks the statistics of the split state and of the merged one, in which the second slot is empty.

    `log_split` is the log of the split's marginal likelihood over the merge's and over its chance of being proposed.
    """

    splitting: Array
    slots: Array
    labels: Array
    both: Statistics
    log_split: Array
    num_free: Array

    def judged(self, key: Key, log_prior_odds: Array, current: Partition) -> tuple[Partition, Array]:
        """Return the next partition, and whether it is this one."""
        log_split = self.log_split + log_prior_odds
        log_ratio = jnp.where(self.splitting, log_split, -log_split)
        accepted = (self.num_free > 0) & (jnp.log(jax.random.uniform(key)) < log_ratio)
        statistics = jax.tree.map(lambda pair: pair[jnp.where(self.splitting, 0, 1)], self.both)
        chosen = jax.tree.map(
            lambda new, old: jnp.where(accepted, new, old), Partition(self.labels, statistics), current
        )
        return chosen, accepted


def split_or_merge(key: Key, target: Target, law: Any, current: Partition) -> Partition:
    proposal_key, judging_key = jax.random.split(key)
    proposal = propose(proposal_key, target, current)
    terms = jax.vmap(law.log_terms)(proposal.both.count)
    return proposal.judged(judging_key, jnp.sum(terms[0] - terms[1]) + jnp.log(proposal.num_free), current)[0]


def propose(key: Key, target: Target, current: Partition) -> Proposal:
    """Split the cluster of two anchor rows into a random empty slot, or merge the second's into the first's."""
    family, (labels, statistics) = target.family, current
    uniform_key, allocation_key = jax.random.split(key)
    uniforms = jax.random.uniform(uniform_key, (_NUM_CANDIDATES + 4,))
    i, j = _anchors(uniforms[2:], target)
    splitting, empty = labels[i] == labels[j], statistics.count == 0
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
    terms = jax.vmap(family.log_marginal_terms)(both)
    log_split = jnp.sum(terms[0] - terms[1]) - allocation.log_proposal
    moved = jnp.where(members, jnp.where(splitting & allocation.on_second, slots[1], slots[0]), labels)
    return Proposal(splitting, slots, moved.astype(labels.dtype), both, log_split, empty.sum() + ~splitting)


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


def _allocate(
    key: Key, target: Target, members: Array, anchors: tuple[Array, Array], offset: Array, draw: Array, given: Array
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
