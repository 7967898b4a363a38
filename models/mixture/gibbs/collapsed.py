"""Collapsed Gibbs (Neal 2000, algorithm 3): weights and parameters are integrated out while rows move one by one."""

from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Floats, Ints, Key, Numbers
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.runtime import Pool
from npbayes.models.mixture.draws import described, is_by_cluster, trimmed
from npbayes.models.mixture.gibbs import blocked
from npbayes.models.mixture.gibbs import collapsed_loop as loop
from npbayes.models.mixture.gibbs.split_merge import Partition
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.starts import scattered_start
from npbayes.models.mixture.target import Target, slots_for
from npbayes.priors.compiling import jit
from npbayes.priors.components.units import Units
from npbayes.priors.logspace import new_key

SWEEP = [loop.SPLIT_OR_MERGE, loop.REASSIGN]
# In many dimensions each piece of a cluster fits its own rows so well that exact moves never join the pieces.
_BURN_IN = [SWEEP * 3] * 4 + [[loop.MERGE_UPHILL] * 15 + [loop.REASSIGN]] * 8
_MAX_FIRST_CLUSTERS = 24
_ELEMENTS_AT_ONCE = 2**21


class State(NamedTuple):
    """`root` is that of the tied precision, and is empty for other covariances.

    With missing values, `filled` has the rows with a draw of them. The slots of the move that redraws them never
    shrink, since that move would not be exact if their number followed the partition.
    """

    labels: NDArray[np.int64]
    position: Floats
    concentration_and_discount: Floats
    root: Floats
    filled: Floats | None = None
    num_slots: int = 0


class CollapsedGibbs(MarkovKernel[State]):
    """`x` is the target's rows in float64, and `plan` lists the moves between two draws.

    The loop takes missing Gaussian values as drawn. A drawn value ties its row to a cluster, so after the loop a
    blocked move assigns the rows with those values integrated out, and draws those anew.
    """

    algorithm = "Collapsed Gibbs with split-merge moves"
    _compiled: Future[None] | None = None

    def __init__(self, target: Target, units: Units, x: Floats, plan: list[int], num_tracked: int) -> None:
        self._target, self._x, self._plan, self._num_tracked = target, x, np.array(plan, np.int64), num_tracked
        self._rows, self._has_missing = loop_rows(units, target.family, x), target.family.has_missing

    def compile_ahead(self) -> None:
        """Compile what makes the draws on another core, while Numba loads and the chains run."""
        num_slots = slots_for(1, self._target.x)
        position = self._target.hyperparameters.start(np.random.default_rng(0))
        blank = np.zeros(2, np.uint32), self._short(np.zeros(len(self._x))), position
        keys, labels, positions = (np.repeat(v[None], self._block_size(num_slots), 0) for v in blank)

        def run() -> None:
            _draw_the_rest(keys, self._at(self._x if self._has_missing else None), labels, positions, num_slots)

        pool = Pool(1)
        self._compiled = pool.submit(run)
        pool.shutdown(wait=False)

    def init(self, key: Key) -> State:
        """Start from a random number of clusters, and rather too many, then join those that belong together."""
        rng, num_rows = np.random.default_rng(key), len(self._x)
        limit = min(_MAX_FIRST_CLUSTERS, 1 + num_rows // 4, self._target.weights.max_clusters(num_rows))
        labels = scattered_start(rng, self._target.features(), int(rng.integers(1 + limit // 3, limit + 1)))
        state = self.state_at(key, labels, self._target.hyperparameters.start(rng))
        for plan in _BURN_IN:
            state = self._move(new_key(rng), state, np.array(plan, np.int64))
        return state

    def state_at(self, key: Key, labels: Ints, position: Floats, filled: Floats | None = None) -> State:
        """Draw what the clusters share, given the partition."""
        filled = self._x if self._has_missing and filled is None else filled
        num_slots = slots_for(int(labels.max()) + 1, self._target.x)
        drawn = _draw_shared(key, self._at(filled), labels.astype(np.int32), position, num_slots, self._rows.tied_root)
        position, numbers, root = map(np.asarray, drawn)
        return State(labels.astype(np.int64), position, numbers, root, filled)

    def step(self, key: Key, state: State) -> State:
        return self._move(key, state, self._plan)

    def _move(self, key: Key, state: State, plan: NDArray[np.int64]) -> State:
        x, labels = (
            self._rows.table(
                self._rows.x if state.filled is None else self._rows.with_cells_of(state.filled), state.root
            ),
            state.labels.copy(),
        )
        concentration, discount = state.concentration_and_discount.tolist()
        openings = self._target.weights.openings(concentration, discount, len(x))
        table, work, queue = loop.buffers(self._rows.family.prior, len(x))
        count = loop.sweep(
            int(key[0]), self._rows.family.prior, table, x, labels, openings, discount, plan, work, queue
        )
        if self._has_missing:
            num_slots = max(int(state.num_slots), 2 << max(count + 1, 15).bit_length())
            moved, filled = _refilled(key, self._at(state.filled), labels.astype(np.int32), state.position, num_slots)
            labels = np.unique(np.asarray(moved), return_inverse=True)[1]
            return self.state_at(key, labels, state.position, np.asarray(filled, float))._replace(num_slots=num_slots)
        if self._rows.tied_root or len(state.position):
            return self.state_at(key, labels, state.position)
        return state._replace(labels=labels)

    def record(self, key: Key, state: State) -> Record:
        labels = self._short(state.labels)
        if not self._has_missing:
            return {"key": key, "labels": labels, "position": state.position}
        num_slots = slots_for(int(labels.max()) + 1, self._target.x)
        draw = _draw_the_rest(key[None], self._at(state.filled), labels[None], state.position[None], num_slots)
        return trimmed({name: np.asarray(values)[0] for name, values in draw.items()}, labels, self._num_tracked)

    def complete(self, draws: Draws) -> Draws:
        """Draw weights and parameters for every partition. Many at a time cost a tenth as much as one by one."""
        if self._compiled:
            self._compiled.result()
        if self._has_missing:
            return draws
        shape = draws["key"].shape[:2]
        flat = [draws[name].reshape(-1, *draws[name].shape[2:]) for name in ("key", "labels")]
        flat.append(draws["position"].reshape(len(flat[0]), -1))
        width = int(flat[1].max()) + 1
        num_slots = slots_for(width, self._target.x)
        size, blocks = self._block_size(num_slots), []
        for start in range(0, len(flat[0]), size):
            places = np.minimum(np.arange(start, start + size), len(flat[0]) - 1)
            key, labels, position = (values[places] for values in flat)
            block = {
                k: np.asarray(v) for k, v in _draw_the_rest(key, self._target, labels, position, num_slots).items()
            }
            assignment = np.take_along_axis(block.pop("rank").astype(labels.dtype), labels[:, : self._num_tracked], 1)
            blocks.append(
                {k: v[:, :width] if is_by_cluster(k) else v for k, v in block.items()} | {"assignment": assignment}
            )
        joined = {name: np.concatenate([block[name] for block in blocks])[: len(flat[0])] for name in blocks[0]}
        return {name: values.reshape(*shape, *values.shape[1:]) for name, values in joined.items()}

    def _at(self, filled: Floats | None) -> Target:
        return self._target if filled is None else replace(self._target, x=cast(Array, filled))

    def _short(self, labels: Numbers) -> Ints:
        return labels.astype(np.int16 if len(labels) <= 2**15 else np.int32)

    def _block_size(self, num_slots: int) -> int:
        elements = num_slots * max(self._x.shape) * (self._x.shape[1] + len(self._rows.family.prior.kinds))
        return 1 if self._has_missing else int(np.clip(_ELEMENTS_AT_ONCE // elements, 1, 100))


def draw_shared(
    key: Key, target: Target, labels: Array, position: Array, num_slots: int, tied_root: str | None
) -> tuple[Array, Array, Array]:
    hyper_key, root_key = jax.random.split(key) if tied_root else (key, key)
    statistics = target.family.summarise(target.x, labels, num_slots)
    position = target.update_hyperparameters(hyper_key, position, statistics.count, statistics.count)
    root = target.family.draw(root_key, statistics)[tied_root][0] if tied_root else jnp.zeros(0)
    prior = target.partition_prior(position)
    return position, jnp.array([prior.concentration, prior.discount]), root


_draw_shared = jit(draw_shared, static_argnames=("num_slots", "tied_root"))


@partial(jit, static_argnames="num_slots")
def _refilled(key: Key, target: Target, labels: Array, position: Array, num_slots: int) -> tuple[Array, Array | None]:
    state = blocked.State(Partition(labels, target.family.summarise(target.x, labels, num_slots)), position)
    state = blocked.reassign_rows(jax.random.fold_in(jnp.flip(key), 1), target, state)
    return state.partition.labels, state.filled


@partial(jit, static_argnames="num_slots")
def _draw_the_rest(keys: Array, target: Target, labels: Array, positions: Array, num_slots: int) -> dict[str, Array]:
    def complete(key: Key, labels: Array, position: Array) -> dict[str, Array]:
        weight_key, atom_key = jax.random.split(key)
        statistics = target.family.summarise(target.x, labels.astype(jnp.int32), num_slots)
        weights = target.partition_prior(position).draw_weights(weight_key, statistics.count)
        draw = described(weights, target.family.draw(atom_key, statistics), statistics.count)
        return target.with_log_likelihood(draw) | target.hyperparameters.values(position)

    return jax.vmap(complete)(keys, labels, positions)
