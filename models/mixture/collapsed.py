"""Collapsed Gibbs for the infinite process: weights and parameters are integrated out while rows move one by one."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.inference.protocol import Draws, Key, Sampler
from npbayes.models.mixture import collapsed_loop as loop
from npbayes.models.mixture.target import Target, is_by_cluster, scattered_start, slots_for
from npbayes.priors.components.whitening import Whitening

# Given a tied covariance, the rows are whitened again and the covariance is as good as known.
_STRUCTURES = {
    "full": loop.FULL,
    "diagonal": loop.DIAGONAL,
    "spherical": loop.SPHERICAL,
    "tied": loop.KNOWN,
    "known": loop.KNOWN,
}
SWEEP = [loop.SPLIT_OR_MERGE, loop.REASSIGN]
# In many dimensions each piece of a cluster fits its own rows so well that exact moves never join the pieces.
_SETTLING = [SWEEP * 3] * 4 + [[loop.MERGE_UPHILL] * 15 + [loop.REASSIGN]] * 8
_MOST_FIRST_CLUSTERS = 24
_ELEMENTS_AT_ONCE = 2**21
_QUICK_COMPILING = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}


class State(NamedTuple):
    """`root` is that of the tied precision, and is empty for other covariances."""

    labels: NDArray[np.int64]
    position: NDArray[Any]
    concentration_and_discount: NDArray[Any]
    root: NDArray[Any]


class CollapsedGibbs(Sampler):
    """`x` is the target's rows in float64, and `plan` lists the moves between two draws."""

    algorithm = "Collapsed Gibbs with split-merge moves"
    _compiled: Future[None] | None = None

    def __init__(self, target: Target, units: Whitening, x: NDArray[Any], plan: list[int], num_tracked: int) -> None:
        self._target, self._x, self._plan, self._num_tracked = target, x, np.array(plan, np.int64), num_tracked
        self._tied = units.structure == "tied"
        self._prior = loop.make_prior(
            _STRUCTURES[units.structure], units.mean_precision, units.degrees_of_freedom, *x.shape
        )

    def compile_ahead(self) -> None:
        """Compile what `complete` needs on another core, while Numba loads and the chains run."""
        num_slots, x64 = slots_for(1, self._target.x), bool(jax.enable_x64.value)
        position = self._target.hyperparameters.start(np.random.default_rng(0))
        blank = self.record(np.zeros(2, np.uint32), State(np.zeros(len(self._x), int), position, position, position))
        keys, labels, positions = (np.repeat(v[None], self._block_size(num_slots), 0) for v in blank.values())

        def run() -> None:
            with jax.enable_x64(x64):
                _draw_the_rest(keys, self._target, labels, positions, num_slots)

        pool = ThreadPoolExecutor(1)
        self._compiled = pool.submit(run)
        pool.shutdown(wait=False)

    def init(self, key: Key) -> State:
        """Start from a random number of clusters, and rather too many, then join those that belong together."""
        rng, most = np.random.default_rng(key), min(_MOST_FIRST_CLUSTERS, 1 + len(self._x) // 4)
        labels = scattered_start(rng, self._x, int(rng.integers(1 + most // 3, most + 1)))
        state = self.state_at(key, labels, self._target.hyperparameters.start(rng))
        for plan in _SETTLING:
            state = self._move(rng.integers(2**32, size=2, dtype=np.uint32), state, np.array(plan, np.int64))
        return state

    def state_at(self, key: Key, labels: NDArray[Any], position: NDArray[Any]) -> State:
        """Draw what the clusters share, given the partition."""
        num_slots = slots_for(int(labels.max()) + 1, self._target.x)
        drawn = _draw_shared(key, self._target, labels.astype(np.int32), position, num_slots, self._tied)
        return State(labels.astype(np.int64), *map(np.asarray, drawn))

    def step(self, key: Key, state: State) -> State:
        return self._move(key, state, self._plan)

    def _move(self, key: Key, state: State, plan: NDArray[np.int64]) -> State:
        x, labels = self._x @ state.root if self._tied else self._x, state.labels.copy()
        concentration, discount = state.concentration_and_discount.tolist()
        table, work, queue = loop.buffers(self._prior, *x.shape)
        loop.sweep(int(key[0]), self._prior, table, x, labels, concentration, discount, plan, work, queue)
        if self._tied or len(state.position):
            return self.state_at(key, labels, state.position)
        return state._replace(labels=labels)

    def record(self, key: Key, state: State) -> dict[str, Any]:
        labels = state.labels.astype(np.int16 if len(state.labels) <= 2**15 else np.int32)
        return {"key": key, "labels": labels, "position": state.position}

    def complete(self, draws: Draws) -> Draws:
        """Draw weights and parameters for every partition. Many at a time cost a tenth as much as one by one."""
        if self._compiled:
            self._compiled.result()
        shape = draws["key"].shape[:2]
        flat = [draws[name].reshape(-1, *draws[name].shape[2:]) for name in ("key", "labels")]
        flat.append(draws["position"].reshape(len(flat[0]), -1))
        most = int(flat[1].max()) + 1
        num_slots = slots_for(most, self._target.x)
        size, blocks = self._block_size(num_slots), []
        for start in range(0, len(flat[0]), size):
            places = np.minimum(np.arange(start, start + size), len(flat[0]) - 1)
            key, labels, position = (values[places] for values in flat)
            block = {
                k: np.asarray(v) for k, v in _draw_the_rest(key, self._target, labels, position, num_slots).items()
            }
            assignment = np.take_along_axis(block.pop("rank").astype(labels.dtype), labels[:, : self._num_tracked], 1)
            blocks.append(
                {k: v[:, :most] if is_by_cluster(k) else v for k, v in block.items()} | {"assignment": assignment}
            )
        joined = {name: np.concatenate([block[name] for block in blocks])[: len(flat[0])] for name in blocks[0]}
        return {name: values.reshape(*shape, *values.shape[1:]) for name, values in joined.items()}

    def _block_size(self, num_slots: int) -> int:
        return int(np.clip(_ELEMENTS_AT_ONCE // (num_slots * max(self._x.shape) * self._x.shape[1]), 1, 100))


@partial(jax.jit, static_argnames=("num_slots", "tied"))
def _draw_shared(
    key: Key, target: Target, labels: Array, position: Array, num_slots: int, tied: bool
) -> tuple[Array, Array, Array]:
    hyper_key, root_key = jax.random.split(key) if tied else (key, key)
    statistics = target.family.summarise(target.x, labels, num_slots)
    position = target.update_hyperparameters(hyper_key, position, statistics.count)
    root = target.family.draw(root_key, statistics)["root"][0] if tied else jnp.zeros(0)
    return position, jnp.array(target.law(position)), root


# On small data this takes longer to compile than to run, and LLVM's costlier passes gain it nothing.
@partial(jax.jit, static_argnames="num_slots", compiler_options=_QUICK_COMPILING)
def _draw_the_rest(keys: Array, target: Target, labels: Array, positions: Array, num_slots: int) -> dict[str, Array]:
    def complete(key: Array, labels: Array, position: Array) -> dict[str, Array]:
        weight_key, atom_key = jax.random.split(key)
        statistics = target.family.summarise(target.x, labels.astype(jnp.int32), num_slots)
        weights = target.law(position).draw_weights(weight_key, statistics.count)
        draw = target.describe(weights, target.family.draw(atom_key, statistics), statistics.count)
        return target.with_log_likelihood(draw) | target.hyperparameters.values(position)

    return jax.vmap(complete)(keys, labels, positions)
