"""Blocked Gibbs: weights and parameters are drawn, and then all rows move at once."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.protocol import MarkovKernel
from npbayes.models.mixture.draws import trimmed
from npbayes.models.mixture.gibbs.split_merge import Partition, split_or_merge
from npbayes.models.mixture.target import Pilot, Target, slots_for
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.partitions import Weights

NUM_SPLIT_MERGES = 2


class State(NamedTuple):
    """With gaps, `filled` has the rows with a draw in them. With groups, `log_top` has the top-level log weights."""

    partition: Partition
    position: Array
    filled: Array | None = None
    log_top: Any = None

    def seen_by(self, target: Target) -> Target:
        return target if self.filled is None else replace(target, x=self.filled)


def update_hyperparameters(key: Key, target: Target, state: State) -> State:
    return state._replace(position=target.update_hyperparameters(key, state.position, state.partition.statistics.count))


def split_and_merge(key: Key, target: Target, state: State) -> State:
    if len(target.x) == 1:
        return state
    law = target.law(state.position)

    def attempt(partition: Partition, key: Key) -> tuple[Partition, None]:
        return split_or_merge(key, target, law, partition), None

    return state._replace(partition=jax.lax.scan(attempt, state.partition, jax.random.split(key, NUM_SPLIT_MERGES))[0])


def swap_sticks(key: Key, target: Target, state: State) -> State:
    if target.truncation is None:
        return state
    order = target.law(state.position).draw_order(key, state.partition.statistics.count)
    return state._replace(partition=reordered(state.partition, order))


def reordered(partition: Partition, order: Array) -> Partition:
    labels, statistics = partition
    return Partition(jnp.argsort(order).astype(labels.dtype)[labels], jax.tree.map(lambda s: s[order], statistics))


def reassign_rows(key: Key, target: Target, state: State) -> State:
    """Draw the leading sticks and their atoms, then move every row that sits in one of them."""
    weight_key, row_key = jax.random.split(key)
    slots, log_weights = target.law(state.position).draw_open_slots(weight_key, state.partition.statistics.count)
    return move_among(row_key, target, state, slots, log_weights[slots, None])


def move_among(key: Key, target: Target, state: State, slots: Array, log_weights: Array) -> State:
    """Draw the atoms, move the rows of these slots with their gaps integrated out, and draw the gaps."""
    atom_key, row_key, gap_key = jax.random.split(key, 3)
    family, (labels, statistics) = target.family, state.partition
    num_slots, atoms = len(statistics.count), family.draw(atom_key, statistics)
    logits = log_weights + family.log_likelihood({name: values[slots] for name, values in atoms.items()}, target.x)
    drawn = slots[draw_categorical(row_key, logits, axis=0)].astype(labels.dtype)
    labels = jnp.where(jnp.zeros(num_slots, bool).at[slots].set(True)[labels], drawn, labels)
    x = family.augment(gap_key, atoms, labels, target.x)
    partition = Partition(labels, family.summarise(x, labels, num_slots))
    return state._replace(partition=partition, filled=x if family.has_missing else None)


SWEEP = (update_hyperparameters, split_and_merge, swap_sticks, reassign_rows)


@dataclass(frozen=True)
class BlockedGibbs(MarkovKernel):
    """For the infinite process, the slots double whenever the clusters come near to filling half of them."""

    target: Target
    pilot: Pilot
    sweeps_per_draw: int
    num_tracked: int
    moves: tuple[Any, ...] = SWEEP
    algorithm = "Blocked Gibbs with split-merge moves"

    def init(self, key: Key) -> State:
        labels, position = self.pilot(key)
        labels = np.minimum(labels, (self.target.truncation or len(labels)) - 1).astype(np.int32)
        if len(labels) < len(self.target.x):
            labels = np.asarray(_extended(self.target, labels, slots_for(int(labels.max()) + 1, self.target.x)))
        return self.state_at(labels, position)

    def state_at(self, labels: NDArray[np.int32], position: Any) -> State:
        num_slots = self.target.truncation or self._slots_for(int(labels.max()) + 1)
        filled = self.target.x if self.target.family.has_missing else None
        return State(_partition(self.target, labels, num_slots), position, filled)

    def step(self, key: Key, state: State) -> State:
        for turn in range(self.sweeps_per_draw):
            state = self._with_room(_sweep(key, turn, self.target, state, self.moves))
        return state

    def record(self, key: Key, state: State) -> dict[str, NDArray[Any]]:
        return trimmed(_describe(key, self.target, state), state.partition.labels, self.num_tracked)

    def _slots_for(self, num_clusters: int) -> int:
        """Keep the clusters within half the slots even after the splits, with sticks to spare for new ones."""
        return 2 * slots_for(num_clusters + max(NUM_SPLIT_MERGES + 1, num_clusters // 4), self.target.x)

    def _with_room(self, state: State) -> State:
        if self.target.truncation:
            return state
        counts = np.asarray(state.partition.statistics.count)
        if (missing := self._slots_for(int(np.count_nonzero(counts))) - len(counts)) <= 0:
            return state
        by_slot = state.partition.statistics, state.log_top
        statistics, log_top = jax.tree.map(lambda s: np.pad(s, [(0, missing)] + [(0, 0)] * (s.ndim - 1)), by_slot)
        return state._replace(partition=state.partition._replace(statistics=statistics), log_top=log_top)


@partial(jit, static_argnames="num_slots")
def _partition(target: Target, labels: Array, num_slots: int) -> Partition:
    return Partition(labels, target.family.summarise(target.x, labels, num_slots))


@partial(jit, static_argnames="num_slots")
def _extended(target: Target, labels: Array, num_slots: int) -> Array:
    """Give every row its likeliest cluster among those of the first rows."""
    statistics = target.family.summarise(target.x[: len(labels)], labels, num_slots)
    logits = jnp.log(statistics.count)[:, None] + target.family.log_predictive(statistics, target.x)
    return jnp.argmax(logits, 0).astype(labels.dtype)


@partial(jit, static_argnames="moves")
def _sweep(key: Key, turn: int, target: Target, state: State, moves: tuple[Any, ...]) -> State:
    for move, move_key in zip(moves, jax.random.split(jax.random.fold_in(key, turn), len(moves)), strict=True):
        state = move(move_key, state.seen_by(target), state)
    return state


@jit
def _describe(key: Key, target: Target, state: State) -> dict[str, Array]:
    weight_key, atom_key = jax.random.split(key)
    statistics = state.partition.statistics
    return described(atom_key, target, state, target.law(state.position).draw_weights(weight_key, statistics.count))


def described(atom_key: Array, target: Target, state: State, weights: Weights) -> dict[str, Array]:
    statistics = state.partition.statistics
    width = target.truncation or len(statistics.count) // 2
    draw = target.describe(weights, target.family.draw(atom_key, statistics), statistics.count, width)
    return target.with_log_likelihood(draw) | target.hyperparameters.values(state.position)
