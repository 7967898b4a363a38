"""The exact split-merge move on many rows. It reads only the rows of the clusters in question.

Two sub-clusters grow from two anchor rows. The other rows join them in batches that double, each given all earlier
ones, so the proposal learns the split as it goes. Processes allocate their own rows, and exchange the sub-clusters'
statistics after each batch.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.models.mixture.gibbs.state import Data, State
from npbayes.models.mixture.pairs import neighbours, replaced
from npbayes.models.mixture.rows import clusters
from npbayes.models.mixture.rows.passes import Labels, merge
from npbayes.models.mixture.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics
from npbayes.priors.logspace import new_key

_WIDTHS = 128, 4096


class _Anchors(NamedTuple):
    """`rows` are places in the process that has them, and empty in the others."""

    rows: Labels
    slots: Labels
    sides: Statistics


class _Allocation(NamedTuple):
    on_second: Labels
    sides: Statistics
    log_chance: float


def split_or_merge(rng: np.random.Generator, data: Data, state: State) -> State:
    """`rng` is the same in all processes, and so is every decision."""
    anchors, threshold = _anchors(rng, data, state), np.log(rng.random())
    if anchors is None:
        return state
    if anchors.slots[0] == anchors.slots[1]:
        return _split(rng, data, state, anchors, threshold)
    return _merge(rng, data, state, anchors, threshold)


def _split(rng: np.random.Generator, data: Data, state: State, anchors: _Anchors, threshold: float) -> State:
    if not len(free := np.flatnonzero(state.statistics.count == 0)):
        return state
    pair = np.array([anchors.slots[0], rng.choice(free)])
    allocation = _allocate(rng, data, state, anchors, None)
    split = replaced(state.statistics, pair, allocation.sides)
    if threshold > _log_odds(data.target, state.position, split, state.statistics) - allocation.log_chance:
        return state
    labels = state.labels.copy()
    labels[allocation.on_second] = pair[1]
    return state._replace(labels=labels, statistics=split)


def _merge(rng: np.random.Generator, data: Data, state: State, anchors: _Anchors, threshold: float) -> State:
    pair = anchors.slots
    together = merge(data.target.family, *(clusters.picked(state.statistics, [slot]) for slot in pair))
    whole = replaced(state.statistics, pair, clusters.padded(together, 2))
    # The chance of proposing this very split is at most 1, so most merges can be refused without reading a row.
    if threshold > (log_odds := -float(_log_odds(data.target, state.position, state.statistics, whole))):
        return state
    if threshold > log_odds + _allocate(rng, data, state, anchors, pair[1]).log_chance:
        return state
    return state._replace(
        labels=np.where(state.labels == pair[1], pair[0], state.labels).astype(np.int16), statistics=whole
    )


def _anchors(rng: np.random.Generator, data: Data, state: State) -> _Anchors | None:
    """Pick two rows in one process, and tell the others."""
    owner = rng.integers(data.process_group.size)
    rows = neighbours(np.random.default_rng(new_key(rng)), data.x)
    sides = clusters.joined([clusters.summarise(data.target.family, data.x, row[None]) for row in rows])
    is_pair, slots, sides = data.process_group.gather((len(data.x) > 1, state.labels[rows], sides))[owner]
    return _Anchors(rows[: 2 * (owner == data.process_group.rank)], slots, sides) if is_pair else None


def _allocate(rng: np.random.Generator, data: Data, state: State, anchors: _Anchors, given: Any) -> _Allocation:
    """Send each member to a side, at random or by whether it is in the slot `given`, and total the log probability."""
    own_rng, family = np.random.default_rng([*new_key(rng), data.process_group.rank]), data.target.family
    members = (state.labels == anchors.slots[0]) | (state.labels == anchors.slots[1])
    members[anchors.rows] = False
    queue = own_rng.permutation(np.flatnonzero(members))
    total = int(state.statistics.count[np.unique(anchors.slots)].sum()) - 2
    start, sides, log_chance = 0, anchors.sides, 0.0
    on_second = [anchors.rows[1:]]
    for done in 2 ** np.arange(1, total.bit_length() + 1) - 1:
        end = min(-(-len(queue) * int(done) // total), len(queue))
        learned, found = clusters.padded(clusters.picked(sides, []), 2), 0.0
        for first in range(start, end, _WIDTHS[1]):
            rows = queue[first : min(first + _WIDTHS[1], end)]
            width = _WIDTHS[len(rows) > _WIDTHS[0]]
            # A threshold outside the unit interval forces the side.
            thresholds = (
                own_rng.random(len(rows)) if given is None else np.where(state.labels[rows] == given, -1.0, 2.0)
            )
            x, thresholds = data.x[np.resize(rows, width)], np.resize(thresholds, width)
            learned, second, more = _allocate_batch(family, sides, learned, x, thresholds, len(rows))
            on_second.append(rows[np.asarray(second)[: len(rows)]])
            found += float(more)
        parts, chances = zip(*data.process_group.gather((learned, found)), strict=True)
        sides = reduce(lambda *two: merge(family, *two), parts, sides)
        log_chance, start = log_chance + sum(chances), end
    return _Allocation(np.concatenate(on_second), sides, log_chance)


@jit
def _allocate_batch(
    family: Family, sides: Statistics, learned: Statistics, x: Array, thresholds: Array, num_rows: int
) -> tuple[Statistics, Array, Array]:
    x, real = x.astype(float), jnp.arange(len(x)) < num_rows
    first, second = jnp.log(sides.count)[:, None] + family.log_predictive(sides, x)
    on_second = thresholds < jax.nn.sigmoid(second - first)
    batch = family.summarise_weighted(x, jnp.stack([real & ~on_second, real & on_second]).astype(float))
    log_chances = jax.nn.log_sigmoid(jnp.where(on_second, second - first, first - second))
    return family.merge(learned, batch), on_second, jnp.sum(log_chances, where=real)


@jit
def _log_odds(target: Target, position: Array, split: Statistics, whole: Statistics) -> Array:
    """Return the log posterior odds of the split, over the chance of the slot that its second half takes."""
    both = jax.tree.map(lambda *pair: jnp.stack(pair), split, whole)
    terms = jax.vmap(target.family.log_marginal_terms)(both) + jax.vmap(target.law(position).log_terms)(both.count)
    return jnp.sum(terms[0] - terms[1]) + jnp.log(jnp.sum(whole.count == 0))
