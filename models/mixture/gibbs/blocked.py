"""Blocked Gibbs (Ishwaran and James 2001), for any weights: sticks and atoms are drawn, and all rows move at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.mixture.draws import described, trimmed
from npbayes.models.mixture.gibbs.split_merge import Partition, split_or_merge
from npbayes.models.mixture.slots import padded
from npbayes.models.mixture.target import Pilot, Target, slots_for
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_categorical
from npbayes.priors.partitions import TruncatedSticks

NUM_SPLIT_MERGES = 2


class State(NamedTuple):
    """With missing values, `filled` has the rows with a draw of them.

    With groups, `log_top` has the top level's log weights and, within a sweep, `tables` has its customers.
    """

    partition: Partition
    position: Array
    filled: Array | None = None
    log_top: Array | None = None
    tables: Array | None = None

    @property
    def customers(self) -> Array:
        return self.partition.statistics.count if self.tables is None else self.tables

    def sizes(self, target: Target) -> Array:
        return target.weights.label_sizes(self.partition.labels, self.partition.statistics.count)


Move = Callable[[Key, Target, State], State]


def split_and_merge(key: Key, target: Target, state: State) -> State:
    if len(target.x) == 1 or not _can_split(target):
        return state

    def attempt(state: State, key: Key) -> tuple[State, None]:
        partition, log_top = split_or_merge(key, target, state.position, state.partition, state.log_top)
        return state._replace(partition=partition, log_top=log_top), None

    return jax.lax.scan(attempt, state, jax.random.split(key, NUM_SPLIT_MERGES))[0]


def redraw_all(key: Key, target: Target, state: State) -> State:
    """The sticks are integrated out of the second and third steps, and drawn anew in the last."""
    table_key, hyper_key, order_key, top_key, group_key, row_key = jax.random.split(key, 6)
    state = draw_tables(table_key, target, state)
    state = update_hyperparameters(hyper_key, target, state)
    state = swap_sticks(order_key, target, state)
    return _move_rows((top_key, row_key, group_key), target, state)


SWEEP: tuple[Move, ...] = (split_and_merge, redraw_all)


def draw_tables(key: Key, target: Target, state: State) -> State:
    if state.log_top is None:
        return state
    values = target.hyperparameters.values(state.position)
    return state._replace(tables=target.weights.draw_customers(key, values, state.sizes(target), state.log_top))


def update_hyperparameters(key: Key, target: Target, state: State) -> State:
    position = target.update_hyperparameters(key, state.position, state.sizes(target), state.customers)
    return state._replace(position=position)


def swap_sticks(key: Key, target: Target, state: State) -> State:
    """Only a truncated process's sticks have an order."""
    if not isinstance(prior := target.partition_prior(state.position), TruncatedSticks):
        return state
    order, labels = prior.draw_order(key, state.customers), state.partition.labels
    statistics, tables = jax.tree.map(lambda values: values[order], (state.partition.statistics, state.tables))
    return state._replace(
        partition=Partition(jnp.argsort(order).astype(labels.dtype)[labels], statistics), tables=tables
    )


def reassign_rows(key: Key, target: Target, state: State) -> State:
    return _move_rows(tuple(jax.random.split(key, 3)), target, state)


def _move_rows(keys: tuple[Array, ...], target: Target, state: State) -> State:
    """Draw the leading sticks and the atoms, move those sticks' rows with missing values integrated out, fill these."""
    (top_key, row_key, group_key), family, (labels, statistics) = keys, target.family, state.partition
    atom_key, row_key, missing_key = jax.random.split(row_key, 3)
    slots, log_top = target.partition_prior(state.position).draw_open_slots(top_key, state.customers)
    values = target.hyperparameters.values(state.position)
    local = target.weights.draw_local(group_key, values, state.sizes(target)[slots], log_top[slots])
    num_slots, atoms = len(statistics.count), family.draw(atom_key, statistics)
    log_densities = family.log_likelihood({name: own[slots] for name, own in atoms.items()}, target.x)
    drawn = slots[draw_categorical(row_key, target.weights.by_row(local) + log_densities, axis=0)].astype(labels.dtype)
    labels = jnp.where(jnp.zeros(num_slots, bool).at[slots].set(True)[labels], drawn, labels)
    x = family.augment(missing_key, atoms, labels, target.x)
    partition = Partition(labels, family.summarise(x, labels, num_slots))
    return State(
        partition, state.position, x if family.has_missing else None, None if state.log_top is None else log_top
    )


def draw_parameters(key: Key, target: Target, state: State) -> dict[str, Array]:
    """Return a draw for the record: the hyperparameters, and weights and atoms given the partition."""
    table_key, top_key, group_key, atom_key = jax.random.split(key, 4)
    statistics, values = state.partition.statistics, target.hyperparameters.values(state.position)
    top = target.partition_prior(state.position).draw_weights(top_key, draw_tables(table_key, target, state).customers)
    weights = target.weights.with_groups(group_key, values, state.sizes(target), top)
    width = target.truncation or len(statistics.count) // 2
    return described(weights, target.family.draw(atom_key, statistics), statistics.count, width) | values


@dataclass(frozen=True)
class BlockedGibbs(MarkovKernel[State]):
    """For the infinite process, the slots double whenever the clusters come near to filling half of them."""

    target: Target
    pilot: Pilot
    sweeps_per_draw: int
    num_tracked: int
    moves: tuple[Move, ...] = SWEEP

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        parts = ["table counts"] * (self.target.weights.groups is not None)
        return "Blocked Gibbs with " + " and ".join(parts + ["split-merge moves"] * _can_split(self.target))

    def init(self, key: Key) -> State:
        labels, position = self.pilot(key)
        labels = np.minimum(labels, (self.target.truncation or len(labels)) - 1).astype(np.int32)
        if len(labels) < len(self.target.x):
            labels = np.asarray(_extended(self.target, labels, slots_for(int(labels.max()) + 1, self.target.x)))
        return self.state_at(labels, position)

    def state_at(self, labels: Ints, position: Floats) -> State:
        target = self.target
        partition = _partition(target, labels, target.truncation or self._slots_for(int(labels.max()) + 1))
        counts = np.asarray(partition.statistics.count)
        log_top = None if target.weights.groups is None else np.log(np.maximum(counts, 1) / (counts.sum() + 1))
        filled = target.x if target.family.has_missing else None
        return State(partition, jax.device_put(position), filled, jax.device_put(log_top))

    def step(self, key: Key, state: State) -> State:
        for turn in range(self.sweeps_per_draw):
            state = self._with_room(_sweep(key, turn, self.target, state, self.moves))
        return state

    def record(self, key: Key, state: State) -> Record:
        return trimmed(_record(key, self.target, state), state.partition.labels, self.num_tracked)

    def _slots_for(self, num_clusters: int) -> int:
        """Keep the clusters within half the slots even after the splits, with sticks to spare for new ones."""
        return 2 * slots_for(num_clusters + max(NUM_SPLIT_MERGES + 1, num_clusters // 4), self.target.x)

    def _with_room(self, state: State) -> State:
        if self.target.truncation:
            return state
        counts = np.asarray(state.partition.statistics.count)
        if (num_slots := self._slots_for(int(np.count_nonzero(counts)))) <= len(counts):
            return state
        statistics, log_top = padded((state.partition.statistics, state.log_top), num_slots)
        return state._replace(partition=state.partition._replace(statistics=statistics), log_top=log_top)


def _can_split(target: Target) -> bool:
    """Dividing a weight of the top level is exact only for the infinite process."""
    return target.weights.groups is None or target.truncation is None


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
def _sweep(key: Key, turn: int, target: Target, state: State, moves: tuple[Move, ...]) -> State:
    for move, move_key in zip(moves, jax.random.split(jax.random.fold_in(key, turn), len(moves)), strict=True):
        state = move(move_key, target if state.filled is None else replace(target, x=state.filled), state)
    return state


@jit
def _record(key: Key, target: Target, state: State) -> dict[str, Array]:
    return target.with_log_likelihood(draw_parameters(key, target, state))
