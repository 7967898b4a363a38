"""Sequentially allocated split-merge (Dahl and Newcomb 2022), with the rows and the atoms integrated out.

A state's steps are allocated to the two sides in batches that grow by two thirds. Each batch is drawn as a two-state
chain whose emissions and transitions are learned from all earlier ones.
"""

import math

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.hmm import transitions
from npbayes.models.hmm.loops import NEGLIGIBLE
from npbayes.models.hmm.target import ALPHA, GAMMA, KAPPA, State, Target
from npbayes.models.mixture.gibbs.franchise import divided
from npbayes.models.mixture.gibbs.restaurant import MIN_WEIGHT
from npbayes.models.mixture.loops.family import log_split_odds, table_rows
from npbayes.models.mixture.loops.labels import Pair, joined, neighbours, without_empty
from npbayes.models.mixture.loops.table import Prior, empty_table, log_predictive, update

_UNDECIDED = -1


@jitable()
def split_and_merge(rng: np.random.Generator, target: Target, state: State) -> State:
    """A long series has more states, and its sweep costs more than an attempt, so it gets more of them."""
    if target.truncation or len(state.path) == 1:
        return state
    rows = table_rows(target.family, rng, state.x, state.path, len(state.top))
    for _ in range(min(max(len(state.path) // 2000, 1), 6)):
        state = _attempt(rng, target, state, rows)
    return state


@jitable()
def _attempt(rng: np.random.Generator, target: Target, state: State, rows: Floats) -> State:
    path, top, values, x = state
    anchors, threshold = neighbours(rng, target.features), -rng.standard_exponential()
    splitting = path[anchors[0]] == path[anchors[1]]
    pair = path[anchors[0]], len(top) if splitting else path[anchors[1]]
    whole, whole_top = joined(path, top, pair)
    halved = whole_top.copy()
    halved[pair[0]] = halved[pair[1]] = max(whole_top[pair[0]] / 2, MIN_WEIGHT)
    given = target.family.prior, rows, target.starts, whole, halved, values, pair, anchors
    split, log_chance = allocate(rng, given, path[:0]) if splitting else (path, 0.0)
    split_top, log_odds = log_prior_odds(rng, target.starts, whole, whole_top, split, top, halved, values, pair)
    log_odds += log_split_odds(target.family, x, rows, whole, split, pair[0])
    if splitting:
        return State(split, split_top, values, x) if threshold < log_odds - log_chance else state
    # The chance of proposing this very split is at most 1, so most merges can be refused without finding it.
    if threshold < -log_odds and threshold < allocate(rng, given, split)[1] - log_odds:
        return State(*without_empty(whole, whole_top), values, x)
    return state


@njit()
def log_prior_odds(
    rng: np.random.Generator, starts: Bools, whole: Ints, whole_top: Floats, split: Ints, top: Floats, halved: Floats,
    values: Floats, pair: Pair,
) -> tuple[Floats, float]:  # fmt: skip
    """Return what `divided` does, with the path's odds. It gets about the tables that a `halved` β would give."""
    size, alpha, kappa = len(whole_top), values[ALPHA], values[KAPPA]
    counts, tables = transitions.count(split, starts, size), np.zeros(2)
    for side in range(2):
        k, shared = pair[side], alpha * halved[pair[side]]
        tables[side] = counts[-1, k]
        for j in range(size):
            if counts[j, k]:
                prior = shared + kappa * (j == k)
                tables[side] += shared / prior + shared * math.log1p((counts[j, k] - 1) / (prior + 0.5))
    split_top, log_odds = divided(rng, whole_top, top, pair, tables, values[GAMMA])
    log_odds += transitions.log_path_probability(counts, split_top, alpha, kappa)
    return split_top, log_odds - transitions.log_path_probability(
        transitions.count(whole, starts, size), whole_top, alpha, kappa
    )


@njit()
def allocate(
    rng: np.random.Generator, given: tuple[Prior, Floats, Bools, Ints, Floats, Floats, Pair, Pair], followed: Ints
) -> tuple[Ints, float]:
    """Send each step of the pair's first state to a side, at random or as `followed`, and total the log probability."""
    prior, x, starts, whole, top, values, pair, anchors = given
    path, counts, queue, length = whole.copy(), transitions.count(whole, starts, len(top)), whole.copy(), 0
    for j in range(len(top)):
        counts[pair[0], j] = counts[j, pair[0]] = counts[-1, pair[0]] = 0
    for j in range(len(top)):
        for k in range(len(top)):
            counts[j, k] += values[ALPHA] * top[k] + values[KAPPA] * (j == k) + NEGLIGIBLE
    offset = int(rng.random() * len(path))
    for turn in range(len(path)):
        step = (turn + offset) % len(path)
        if whole[step] == pair[0]:
            path[step], queue[length] = _UNDECIDED, step
            length += step != anchors[0] and step != anchors[1]
    table, work, width = empty_table(prior, 2), np.zeros(x.shape[1]), min(max(len(path) // 32, 64), 4096)
    odds, batch, done, log_chance = np.zeros((width, 2)), np.array(anchors), 0, 0.0
    for side in range(2):
        _assign(anchors[side], pair[side], path, starts, counts)
    while len(batch):
        for t in batch:
            update(prior, table, int(path[t] == pair[1]), x, t, 1.0, work)
        batch = queue[done : min(done + min(max(2 * done // 3, 4), width), length)]
        for m in range(len(batch)):
            difference = 0.0
            for side in range(2):
                difference += (2 * side - 1) * log_predictive(prior, table, side, x, batch[m], 1.0, work)
            odds[m, 0], odds[m, 1] = 1.0, math.exp(min(max(difference, -50), 50))
        log_chance += _allocate_batch(rng, batch, odds, pair, followed, path, starts, counts)
        done += len(batch)
    return path, log_chance


@jitable()
def _allocate_batch(
    rng: np.random.Generator, steps: Ints, odds: Floats, pair: Pair, followed: Ints, path: Ints, starts: Bools,
    counts: Floats,
) -> float:  # fmt: skip
    """Filter the emissions' `odds` in place, and draw backwards. `counts` includes the rows' priors."""
    leaving, log_chance = np.zeros((2, counts.shape[1])), 0.0
    for side in range(2):
        total = 0.0
        for k in range(counts.shape[1]):
            total += counts[pair[side], k]
        for k in range(counts.shape[1]):
            leaving[side, k] = counts[pair[side], k] / total + NEGLIGIBLE
    for m in range(len(steps)):
        t = steps[m]
        for side in range(2):
            if m and steps[m - 1] == t - 1 and not starts[t]:
                odds[m, side] *= odds[m - 1, 0] * leaving[0, pair[side]] + odds[m - 1, 1] * leaving[1, pair[side]]
            elif not starts[t] and path[t - 1] != _UNDECIDED:
                odds[m, side] *= counts[path[t - 1], pair[side]]
            if t + 1 < len(path) and not starts[t + 1] and path[t + 1] != _UNDECIDED:
                odds[m, side] *= leaving[side, path[t + 1]]
        total = odds[m, 0] + odds[m, 1]
        odds[m, 0], odds[m, 1] = odds[m, 0] / total, odds[m, 1] / total
    for m in range(len(steps) - 1, -1, -1):
        t, first, second = steps[m], odds[m, 0], odds[m, 1]
        if m + 1 < len(steps) and steps[m + 1] == t + 1 and not starts[t + 1]:
            first, second = first * leaving[0, path[t + 1]], second * leaving[1, path[t + 1]]
        on_second = followed[t] == pair[1] if len(followed) else rng.random() * (first + second) < second
        log_chance += math.log((second if on_second else first) / (first + second))
        _assign(t, pair[1] if on_second else pair[0], path, starts, counts)
    return log_chance


@jitable()
def _assign(t: int, state: int, path: Ints, starts: Bools, counts: Floats) -> None:
    """Give a step its state, and count its transitions from and to those neighbours that have theirs."""
    path[t] = state
    if not starts[t] and path[t - 1] != _UNDECIDED:
        counts[path[t - 1], state] += 1
    if t + 1 < len(path) and not starts[t + 1] and path[t + 1] != _UNDECIDED:
        counts[state, path[t + 1]] += 1
