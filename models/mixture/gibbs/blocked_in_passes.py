"""Blocked Gibbs on many rows. Each process keeps its rows' labels, and all keep the same statistics."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.models.mixture.draws import trimmed
from npbayes.models.mixture.gibbs.split_merge_in_passes import split_or_merge
from npbayes.models.mixture.gibbs.state import Data, State
from npbayes.models.mixture.rows import clusters, passes
from npbayes.models.mixture.rows.anchors import about_anchors, choose_anchors
from npbayes.models.mixture.rows.passes import STAYING, Labels
from npbayes.models.mixture.rows.scorers import CLOSED, Clusters
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.variational.search_in_passes import LargeAscent
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Statistics
from npbayes.priors.logspace import new_key

_SPARE_COLUMNS = 3
_MIN_SLOTS = 64


def reassign_rows(rng: np.random.Generator, data: Data, state: State) -> State:
    """Draw the hyperparameters, the weights and the atoms, then move every row among the heaviest leading sticks.

    Which sticks those are does not depend on the rows, so this is an exact Gibbs step. Other clusters stay as they are.
    """
    drawn = _draw_parameters(new_key(rng), data.target, state.statistics, state.position, int(state.width))
    position, order, slots, current = jax.tree.map(np.array, drawn)
    statistics, columns = clusters.picked(state.statistics, order), np.full(len(order), STAYING, np.int16)
    columns[slots] = np.arange(len(slots))
    new_slots = np.argsort(order).astype(np.int16)
    moved, found, log_likelihood = passes.draw(
        new_key(rng), data.rows, current, statistics.count[slots] > 0, columns[new_slots][state.labels]
    )
    labels, staying = slots.astype(np.int16)[moved], moved == STAYING
    labels[staying] = new_slots[state.labels[staying]]
    for values, new in zip(jax.tree.leaves(statistics), jax.tree.leaves(found), strict=True):
        values[slots] = new
    return State(labels, statistics, position, state.width, log_likelihood)


SWEEP = (split_or_merge, reassign_rows)


@dataclass(frozen=True)
class LargeGibbs(MarkovKernel):
    """Each chain starts from a variational search of its own."""

    data: Data
    ascent: LargeAscent
    moves: tuple[Any, ...]
    algorithm = "Blocked Gibbs in passes over blocks of rows, with split-merge moves"

    @cached_property
    def anchors(self) -> Labels:
        order = np.random.default_rng(0).permutation(len(self.data.values))
        return np.sort(order[choose_anchors(self.init(np.zeros(2, np.uint32)).labels[order], self.data.process_group)])

    def init(self, key: Key) -> State:
        point = self.ascent.summit(key)
        current, occupied = self.ascent.clusters(point)
        everywhere = np.zeros(len(self.data.values), np.int16)
        labels, statistics, log_likelihood = passes.draw(key, self.data.rows, current, occupied, everywhere)
        statistics = clusters.picked(statistics, occupied)
        return self._with_room(State(labels, statistics, point.position, 0, log_likelihood))

    def step(self, key: Key, state: State) -> State:
        rng = np.random.default_rng(key)
        for move in self.moves:
            state = self._with_room(move(rng, self.data, state))
        return state

    def record(self, key: Key, state: State) -> dict[str, Any]:
        draw = _describe(key, self.data.target, state.statistics, state.position)
        labels = self.data.process_group.joined(state.labels[self.anchors])
        return trimmed(draw, labels, len(labels)) | {"total_log_likelihood": state.log_likelihood}

    def complete(self, draws: Draws) -> Draws:
        data = self.data
        return about_anchors(draws, data.process_group, self.anchors, data.values[self.anchors], data.rows.layout.dtype)

    def _with_room(self, state: State) -> State:
        """Keep columns to spare for new clusters, and for the infinite process twice as many slots. Neither shrinks."""
        width = max(int(state.width), _columns_for(np.count_nonzero(state.statistics.count)))
        num_slots = self.data.target.truncation or max(_MIN_SLOTS, 2 << (width - 1).bit_length())
        if num_slots > len(state.statistics.count):
            state = state._replace(statistics=clusters.padded(state.statistics, num_slots))
        return state._replace(width=min(width, num_slots))


def _columns_for(num_clusters: Any) -> int:
    return clusters.width_for(int(num_clusters) + _SPARE_COLUMNS)


@partial(jit, static_argnames="width")
def _draw_parameters(key: Key, target: Target, statistics: Statistics, position: Array, width: int) -> Any:
    hyper_key, order_key, weight_key, atom_key = jax.random.split(key, 4)
    position = target.update_hyperparameters(hyper_key, position, statistics.count)
    law = target.law(position)
    order = law.draw_order(order_key, statistics.count) if target.truncation else jnp.arange(len(statistics.count))
    statistics = jax.tree.map(lambda values: values[order], statistics)
    leading, log_weights = law.draw_open_slots(weight_key, statistics.count)
    slots = leading[jnp.argsort(-log_weights[leading])[:width]]
    atoms = {name: values[slots] for name, values in target.family.draw(atom_key, statistics).items()}
    return position, order, slots, Clusters(jnp.maximum(log_weights[slots], CLOSED), atoms)


@jit
def _describe(key: Key, target: Target, statistics: Statistics, position: Array) -> dict[str, Array]:
    weight_key, atom_key = jax.random.split(key)
    weights = target.law(position).draw_weights(weight_key, statistics.count)
    draw = target.describe(weights, target.family.draw(atom_key, statistics), statistics.count)
    return draw | target.hyperparameters.values(position)
