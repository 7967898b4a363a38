"""Sequentially allocated split-merge (Dahl and Newcomb 2022), with the rows and the atoms integrated out.

A state's steps are allocated to the two sides in batches that grow by two thirds. Each batch is drawn as a
two-state chain whose emissions and transitions are learned from all earlier ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betaln

from npbayes.arrays import Floats, Ints
from npbayes.models.hmm import loops, transitions
from npbayes.models.hmm.target import Path, State, Target, on_host
from npbayes.models.mixture.slots import replaced
from npbayes.models.mixture.starts import neighbours
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics, map_statistics

Pair = Ints


class _Allocation(NamedTuple):
    path: Path
    counts: Floats
    sides: Statistics
    log_chance: float


def num_attempts(target: Target) -> int:
    """A long series has more states, and its sweep costs more than an attempt."""
    return int(np.clip(len(target.steps.starts) // 2000, 1, 6))


def split_and_merge(rng: np.random.Generator, target: Target, state: State) -> State:
    for _ in range(0 if target.truncation or len(state.path) == 1 else num_attempts(target)):
        anchors = neighbours(rng, target.features)
        state = (_split if state.path[anchors[0]] == state.path[anchors[1]] else _merge)(rng, target, state, anchors)
    return state


def _split(rng: np.random.Generator, target: Target, whole: State, anchors: Pair) -> State:
    pair = np.array([whole.path[anchors[0]], whole.counts.any(0).argmin()])
    path, counts, sides, log_chance = _allocate(rng, target, whole, pair, anchors, None)
    statistics = replaced(whole.statistics, pair, sides)
    shares = rng.dirichlet(_share_parameters(counts, pair, whole))
    top = replaced(whole.top, pair, np.maximum(whole.top[pair[0]] * shares, transitions.MIN_WEIGHT))
    split = whole._replace(path=path, counts=counts, statistics=statistics, top=top)
    return split if np.log(rng.random()) < _log_odds(target, split, whole, pair) - log_chance else whole


def _merge(rng: np.random.Generator, target: Target, split: State, anchors: Pair) -> State:
    pair, threshold = split.path[anchors].astype(np.intp), np.log(rng.random())
    statistics = on_host(_merged(target.steps.family, split.statistics, pair))
    top = replaced(split.top, pair[0], split.top[pair].sum())
    whole = split._replace(counts=merged_counts(split.counts, pair), statistics=statistics, top=top)
    # The chance of proposing this very split is at most 1, so most merges can be refused without finding it.
    if threshold > (log_odds := -_log_odds(target, split, whole, pair)):
        return split
    whole = whole._replace(path=np.where(split.path == pair[1], pair[0], split.path).astype(np.int32))
    return (
        whole if threshold < log_odds + _allocate(rng, target, whole, pair, anchors, split.path).log_chance else split
    )


def merged_counts(counts: Floats, pair: Pair) -> Floats:
    merged = counts.copy()
    for side in (merged, merged.T):
        side[pair[0]] += side[pair[1]]
        side[pair[1]] = 0
    return merged


def _log_odds(target: Target, split: State, whole: State, pair: Pair) -> float:
    """Return the log posterior odds of the split, over the density of the proportion u in which it divides β.

    With the Jacobian, the top level favours the split by γ / (u·(1 − u)).
    """
    parameters, log_shares = _share_parameters(split.counts, pair, whole), np.log(split.top[pair] / whole.top[pair[0]])
    from_top = np.log(whole.values["top_concentration"]) - parameters @ log_shares + betaln(*parameters)
    paths = [transitions.log_path_probability(state.counts, state.top, state.values) for state in (split, whole)]
    emissions = _log_evidence_ratio(target.steps.family, split.statistics, whole.statistics)
    return float(from_top + paths[0] - paths[1] + float(emissions))


def _share_parameters(counts: Floats, pair: Pair, whole: State) -> Floats:
    """Return the tables that each side would have if β were halved. Given those, u would be Dirichlet."""
    top = np.maximum(replaced(whole.top, pair, whole.top[pair[0]] / 2), transitions.MIN_WEIGHT)
    used = np.flatnonzero(counts.any(0))
    tables = transitions.expected_tables(counts[[*used, -1]][:, used], top[used], whole.values)
    return np.asarray(tables[np.searchsorted(used, pair)])


def _allocate(
    rng: np.random.Generator, target: Target, whole: State, pair: Pair, anchors: Pair, given: Path | None
) -> _Allocation:
    """Send each step of the pair's first state to a side, at random or as `given`, and total the log probability."""
    (x, family, starts), path, counts = target.steps, whole.path.copy(), whole.counts.copy()
    members = np.flatnonzero(path == pair[0])
    path[members], counts[pair[0]], counts[:, pair[0]] = loops.UNDECIDED, 0, 0
    for anchor, side in zip(anchors, pair, strict=True):
        loops.assign(anchor, side, path, starts, counts)
    queue = np.roll(members[path[members] == loops.UNDECIDED], rng.integers(len(members)))
    top = replaced(whole.top * whole.counts.any(0), pair, whole.top[pair[0]] / 2)
    prior, width = transitions.row_priors(top, whole.values), int(np.clip(len(path) // 32, 64, 4096))
    sides, batch, done, log_chance = jax.tree.map(lambda s: 0 * s[:2], whole.statistics), anchors, 0, 0.0
    while len(batch):
        allocated, batch = batch, queue[done : done + min(max(2 * done // 3, 4), width)]
        rows, weights = np.zeros((2, width), np.intp), np.zeros((2, width))
        rows[0, : len(allocated)], rows[1, : len(batch)] = allocated, batch
        weights[:, : len(allocated)] = path[allocated] == pair[:, None]
        sides, log_emissions = _learn(family, x if whole.filled is None else whole.filled, sides, rows, weights)
        source = (rng.random(len(batch)), path) if given is None else (np.empty(0), given)
        log_chance += loops.allocate(batch, np.asarray(log_emissions), pair, *source, path, starts, counts, prior)
        done += len(batch)
    return _Allocation(path, counts, on_host(sides), log_chance)


@jit
def _learn(family: Family, x: Array, sides: Statistics, rows: Array, weights: Array) -> tuple[Statistics, Array]:
    """Add the first of two batches to the sides' statistics, and predict the second."""
    sides = family.merge(sides, family.summarise_weighted(x[rows[0]], weights))
    return sides, family.log_predictive(sides, x[rows[1]])


@jit
def _merged(family: Family, statistics: Statistics, pair: Array) -> Statistics:
    joined = family.merge(*(jax.tree.map(lambda values, k=k: values[k, None], statistics) for k in pair))
    return map_statistics(lambda all_, one: all_.at[pair[1]].set(0).at[pair[0]].set(one[0]), statistics, joined)


@jit
def _log_evidence_ratio(family: Family, first: Statistics, second: Statistics) -> Array:
    return jnp.sum(family.log_marginal_terms(first) - family.log_marginal_terms(second))
