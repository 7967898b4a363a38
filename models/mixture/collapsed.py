"""Collapsed Gibbs for the infinite process: weights and parameters are integrated out while rows move one by one."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.inference.protocol import Key
from npbayes.models.mixture import collapsed_loop as loop
from npbayes.models.mixture.target import Target, scattered_start, slots_for, trimmed
from npbayes.priors.components.whitening import Whitening

# Given a tied covariance, the rows are whitened again and the covariance is as good as known.
_STRUCTURES = {
    "full": loop.FULL,
    "diagonal": loop.DIAGONAL,
    "spherical": loop.SPHERICAL,
    "tied": loop.KNOWN,
    "known": loop.KNOWN,
}
REASSIGN, SPLIT_OR_MERGE = 0, 1


class State(NamedTuple):
    labels: NDArray[np.int64]
    position: Array
    draw: dict[str, Array]


class CollapsedGibbs:
    """`x` is the target's rows in float64, and `plan` lists the moves between two draws."""

    algorithm = "Collapsed Gibbs with split-merge moves"

    def __init__(self, target: Target, units: Whitening, x: NDArray[Any], plan: list[int], num_tracked: int) -> None:
        self._target, self._x, self._plan, self._num_tracked = target, x, np.array(plan, np.int64), num_tracked
        self._tied = units.structure == "tied"
        self._prior = loop.make_prior(
            _STRUCTURES[units.structure], units.mean_precision, units.degrees_of_freedom, *x.shape
        )

    def init(self, key: Key) -> State:
        rng = np.random.default_rng(key)
        labels = scattered_start(rng, self._x, int(rng.integers(1, 11))).astype(np.int64)
        return self.given_partition(key, labels, self._target.hyperparameters.start(rng))

    def step(self, key: Key, state: State) -> State:
        return self.given_partition(key, self._move_rows(int(key[0]), state), state.position)

    def record(self, key: Key, state: State) -> dict[str, NDArray[Any]]:
        return trimmed(state.draw, state.labels, self._num_tracked)

    def given_partition(self, key: Key, labels: NDArray[np.int64], position: Array) -> State:
        num_slots = slots_for(int(labels.max()) + 1, self._target.x)
        return State(labels, *_draw_the_rest(key, self._target, labels.astype(np.int32), position, num_slots))

    def _move_rows(self, seed: int, state: State) -> NDArray[np.int64]:
        x = self._x @ np.asarray(state.draw["atom_root"])[0] if self._tied else self._x
        concentration, discount = float(state.draw["concentration"]), float(state.draw["discount"])
        labels = state.labels.copy()
        table, work, queue = loop.buffers(self._prior, *x.shape)
        loop.sweep(seed, self._prior, table, x, labels, concentration, discount, self._plan, work, queue)
        return labels


@partial(jax.jit, static_argnames="num_slots")
def _draw_the_rest(
    key: Key, target: Target, labels: Array, position: Array, num_slots: int
) -> tuple[Array, dict[str, Array]]:
    hyper_key, weight_key, atom_key = jax.random.split(key, 3)
    statistics = target.family.summarise(target.x, labels, num_slots)
    position = target.update_hyperparameters(hyper_key, position, statistics.count)
    weights = target.law(position).draw_weights(weight_key, statistics.count)
    draw = target.describe(weights, target.family.draw(atom_key, statistics), statistics.count)
    return position, target.with_log_likelihood(draw) | target.hyperparameters.values(position)
