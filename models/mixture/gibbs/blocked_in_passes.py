"""The blocked sampler's two moves, driven from the host over rows in blocks, on any devices and processes.

Each process keeps its rows' labels. All keep the same statistics and the same `rng`, and so make the same decisions.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from typing import NamedTuple

import jax
import numpy as np

from npbayes.arrays import Bools, Floats, Ints, Key
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.models.mixture.draws import trimmed
from npbayes.models.mixture.gibbs.by_statistics import allocate_batch, draw_parameters, draw_sticks, split_odds
from npbayes.models.mixture.rows import passes
from npbayes.models.mixture.rows.anchors import about_anchors, choose_anchors
from npbayes.models.mixture.rows.blocks import Rows
from npbayes.models.mixture.rows.passes import STAYING, merge
from npbayes.models.mixture.rows.scorers import Clusters, cost_of_a_row
from npbayes.models.mixture.slots import joined, padded, picked, replaced
from npbayes.models.mixture.starts import neighbours
from npbayes.models.mixture.target import Target
from npbayes.priors.components.family import Family, Statistics
from npbayes.priors.logspace import new_key

_SPARE_COLUMNS = 3
_MIN_SLOTS = 64
_BATCH_WIDTHS = 128, 4096


class State(NamedTuple):
    """`labels` are the slots of this process's rows. A pass opens `width` slots, and finds the log-likelihood."""

    labels: Ints
    statistics: Statistics
    position: Floats
    width: int
    log_likelihood: float


class _Anchors(NamedTuple):
    """`rows` are places in the process that has them, and empty in the others."""

    rows: Ints
    slots: Ints
    sides: Statistics


def split_or_merge(rng: np.random.Generator, target: Target, rows: Rows, state: State) -> State:
    """It reads only the rows of the clusters in question."""
    anchors, threshold = _anchors(rng, target.family, rows, state), np.log(rng.random())
    if anchors is None:
        return state
    if anchors.slots[0] == anchors.slots[1]:
        if not len(free := np.flatnonzero(state.statistics.count == 0)):
            return state
        slots = np.array([anchors.slots[0], rng.choice(free)])
        sides, moved, log_proposal = _allocate(rng, target.family, rows, state, anchors)
        both, log_odds = split_odds(target, state.position, state.statistics, slots, sides)
        if not threshold < float(log_odds) - log_proposal:
            return state
        return _moved(state, moved, slots[1], picked(both, 0))
    slots = anchors.slots.astype(int)
    both, log_odds = split_odds(target, state.position, state.statistics, slots, picked(state.statistics, slots))
    # The chance of proposing this very split is at most 1, so most merges can be refused without reading a row.
    margin = -float(log_odds) - threshold
    if not (margin > 0 and margin + _allocate(rng, target.family, rows, state, anchors)[2] > 0):
        return state
    return _moved(state, np.flatnonzero(state.labels == slots[1]), slots[0], picked(both, 1))


def redraw_all(rng: np.random.Generator, target: Target, rows: Rows, state: State) -> State:
    """Draw the hyperparameters, the weights and the atoms, then move every row among the heaviest leading sticks.

    Which sticks those are does not depend on the rows, so this is an exact Gibbs step. Other clusters stay as they are.
    """
    drawn = draw_sticks(new_key(rng), target, state.statistics, state.position, int(state.width))
    position, new_slots, statistics, slots, current = jax.tree.map(np.array, drawn)
    columns = np.full(len(new_slots), STAYING, np.int16)
    columns[slots] = np.arange(len(slots))
    moved, found, log_likelihood = passes.draw(
        new_key(rng), rows, current, statistics.count[slots] > 0, columns[new_slots][state.labels]
    )
    labels, staying = slots.astype(np.int16)[moved], moved == STAYING
    labels[staying] = new_slots[state.labels[staying]]
    return State(labels, replaced(statistics, slots, found), position, state.width, log_likelihood)


Move = Callable[[np.random.Generator, Target, Rows, State], State]
SWEEP: tuple[Move, ...] = (split_or_merge, redraw_all)


class BlockedGibbsInPasses(MarkovKernel[State]):
    """`target` has no rows of its own. `start` gives a chain's first clusters, which are in use, and a position.

    `values` are this process's `num_rows`. Of batches they are a sample, and the records' labels are then not theirs:
    such a chain only audits SVI, which reads the parameters alone.
    """

    algorithm = "Blocked Gibbs in passes over blocks of rows, with split-merge moves"

    def __init__(
        self,
        target: Target,
        rows: Rows,
        values: Floats,
        num_rows: int,
        start: Callable[[Key], tuple[Clusters, Bools, Floats]],
        sweeps_per_draw: int,
    ) -> None:
        self._target, self._rows, self._values, self._num_rows, self._start = target, rows, values, num_rows, start
        moves = SWEEP if len(values) == num_rows else (redraw_all,)  # a split picks rows, which must be held
        self._moves, self._process_group = moves * sweeps_per_draw, rows.layout.process_group

    @cached_property
    def _anchors(self) -> Ints:
        order = np.random.default_rng(0).permutation(len(self._values))
        labels = self.init(np.zeros(2, np.uint32)).labels[order]
        return np.sort(order[choose_anchors(labels, self._process_group)])

    @contextmanager
    def running(self) -> Iterator[object]:
        """The anchors are found before any thread needs them."""
        yield self._anchors

    def work(self, draws: Draws) -> float:
        size, cost = (
            _columns_for(int(draws["num_clusters"].mean())),
            cost_of_a_row(self._target.family, self._values.shape[1]),
        )
        return float(len(self._moves) / 2 * (2.5e7 + self._rows.total * (100 + size * (4 + cost / 15))))

    def init(self, key: Key) -> State:
        current, occupied, position = self._start(key)
        everywhere = np.zeros(self._num_rows, np.int16)
        labels, statistics, log_likelihood = passes.draw(key, self._rows, current, occupied, everywhere)
        return self._with_room(State(labels, picked(statistics, occupied), position, 0, log_likelihood))

    def step(self, key: Key, state: State) -> State:
        rng = np.random.default_rng(key)
        for move in self._moves:
            state = self._with_room(move(rng, self._target, self._rows, state))
        return state

    def record(self, key: Key, state: State) -> Record:
        draw = draw_parameters(key, self._target, state.statistics, state.position)
        labels = self._process_group.joined(state.labels[self._anchors])
        return {**trimmed(draw, labels, len(labels)), "total_log_likelihood": state.log_likelihood}

    def complete(self, draws: Draws) -> Draws:
        return about_anchors(draws, self._rows.layout, self._anchors, self._values[self._anchors])

    def _with_room(self, state: State) -> State:
        """Keep columns to spare for new clusters, and for the infinite process twice as many slots. Neither shrinks."""
        num_clusters = int(np.count_nonzero(state.statistics.count))
        width = max(int(state.width), _columns_for(num_clusters))
        num_slots = self._target.truncation or max(_MIN_SLOTS, 2 << (max(width, num_clusters) - 1).bit_length())
        if num_slots > len(state.statistics.count):
            state = state._replace(statistics=padded(state.statistics, num_slots))
        return state._replace(width=min(width, num_slots))


def _columns_for(num_clusters: int) -> int:
    return passes.width_for(num_clusters + _SPARE_COLUMNS)


def _moved(state: State, places: Ints, slot: int, statistics: Statistics) -> State:
    labels = state.labels.copy()
    labels[places] = slot
    return state._replace(labels=labels, statistics=statistics)


def _anchors(rng: np.random.Generator, family: Family, rows: Rows, state: State) -> _Anchors | None:
    """Pick two rows in one process, and tell the others."""
    process_group, x = rows.layout.process_group, rows.on_host
    owner = rng.integers(process_group.size)
    pair = neighbours(np.random.default_rng(new_key(rng)), x)
    sides = joined([passes.summarise(family, x, row[None]) for row in pair])
    is_pair, slots, sides = process_group.gather((len(x) > 1, state.labels[pair], sides))[owner]
    return _Anchors(pair[: 2 * (owner == process_group.rank)], slots, sides) if is_pair else None


def _allocate(
    rng: np.random.Generator, family: Family, rows: Rows, state: State, anchors: _Anchors
) -> tuple[Statistics, Ints, float]:
    """Return the sides, the second's rows and the log probability. Processes exchange after batches that double."""
    process_group, (first_slot, second_slot) = rows.layout.process_group, anchors.slots
    own_rng = np.random.default_rng([*new_key(rng), process_group.rank])
    members = (state.labels == first_slot) | (state.labels == second_slot)
    members[anchors.rows] = False
    queue = own_rng.permutation(np.flatnonzero(members))
    total = int(state.statistics.count[np.unique(anchors.slots)].sum()) - 2
    start, sides, log_proposal, on_second = 0, anchors.sides, 0.0, [anchors.rows[1:]]
    for done in 2 ** np.arange(1, total.bit_length() + 1) - 1:
        end = min(-(-len(queue) * int(done) // total), len(queue))
        learned, found = padded(picked(sides, []), 2), 0.0
        for first in range(start, end, _BATCH_WIDTHS[1]):
            batch = queue[first : min(first + _BATCH_WIDTHS[1], end)]
            places = np.resize(batch, _BATCH_WIDTHS[len(batch) > _BATCH_WIDTHS[0]])
            uniforms, given = np.resize(own_rng.random(len(batch)), len(places)), state.labels[places] == second_slot
            learned, second, more = allocate_batch(
                family, sides, learned, rows.on_host[places], len(batch), uniforms, first_slot == second_slot, given
            )
            on_second.append(batch[np.asarray(second)[: len(batch)]])
            found += float(more)
        parts, chances = zip(*process_group.gather((learned, found)), strict=True)
        sides = reduce(partial(merge, family), parts, sides)
        log_proposal, start = log_proposal + sum(chances), end
    return sides, np.concatenate(on_second), log_proposal
