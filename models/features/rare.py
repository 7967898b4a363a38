"""Births and deaths of features that only a few rows hold, in the infinite process.

Most of the doubt about the count lies in these. Each attempt reads only those rows, so a sweep affords hundreds.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.features import buffets
from npbayes.models.features.algebra import num_held, residuals_of
from npbayes.models.features.target import CONCENTRATION, State, Target, scales
from npbayes.models.matrix.algebra import add_multiple, dot
from npbayes.models.mixture.loops.labels import choose

_MAX_HOLDERS = 6


class _Rare(NamedTuple):
    """Each has `counts` rows, which are the first of its `holders`, with their `weights`."""

    counts: Ints
    holders: Ints
    weights: Floats
    vectors: Floats


@njit()
def turn_over(rng: np.random.Generator, target: Target, state: State, rate: float, num_attempts: int) -> State:
    """Features of m rows arise at `rate` / m. Births come from that prior, with the vector integrated out."""
    (left, right, _, values, x), (noise, feature_scale) = state, scales(target, state.values)
    residuals, odds = residuals_of(x, left, right), np.zeros(min(_MAX_HOLDERS, len(x)))
    for m in range(len(odds)):
        odds[m] = 1 / (m + 1)
    rare, size, common = _set_apart(left, right, len(odds), len(left) + num_attempts)
    log_rate, pull = math.log(rate * odds.sum()), np.zeros(x.shape[1])
    for _ in range(num_attempts):
        is_birth = rng.random() < 0.5
        if not (is_birth or size):
            continue
        k = size if is_birth else int(rng.random() * size)
        if is_birth:
            _draw_holders(rng, target, rare, k, 1 + choose(rng, odds))
        precision = _pull(rare, k, residuals, pull) / noise**2 + feature_scale**-2.0
        gain = (dot(pull, pull) / noise**4 / precision - len(pull) * math.log(precision * feature_scale**2)) / 2
        birth_odds = gain + log_rate - math.log(size + is_birth)
        if -rng.standard_exponential() < (birth_odds if is_birth else -birth_odds):
            for j in range(len(pull) if is_birth else 0):
                rare.vectors[k, j] = pull[j] / noise**2 / precision + rng.standard_normal() / math.sqrt(precision)
            for m in range(rare.counts[k]):
                add_multiple(residuals[rare.holders[k, m]], (1 - 2 * is_birth) * rare.weights[k, m], rare.vectors[k])
            size += 2 * is_birth - 1
            _move(rare, k if is_birth else size, k)
    left, right, logits = _joined(rng, target, state, common, rare, size)
    return State(left, right, logits, values, x)


@jitable()
def _set_apart(left: Floats, right: Floats, max_holders: int, room: int) -> tuple[_Rare, int, Ints]:
    """Return the rare features, their number, and the places of the others."""
    shape, size, common = (room, max_holders), 0, np.zeros(len(left), np.int64)
    rare = _Rare(np.zeros(room, np.int64), np.zeros(shape, np.int64), np.zeros(shape), np.zeros((room, right.shape[1])))
    for k in range(len(left)):
        if num_held(left[k]) > max_holders:
            common[k - size] = k
            continue
        for i in range(left.shape[1]):
            if left[k, i]:
                rare.holders[size, rare.counts[size]], rare.weights[size, rare.counts[size]] = i, left[k, i]
                rare.counts[size] += 1
        add_multiple(rare.vectors[size], 1.0, right[k])
        size += 1
    return rare, size, common[: len(left) - size]


@jitable()
def _draw_holders(rng: np.random.Generator, target: Target, rare: _Rare, k: int, count: int) -> None:
    """Draw distinct rows, by Floyd's method, and start with no vector."""
    rare.counts[k] = count
    for m in range(count):
        last = len(target.cells) - count + m
        rare.holders[k, m] = int(rng.random() * (last + 1))
        for earlier in range(m):
            if rare.holders[k, earlier] == rare.holders[k, m]:
                rare.holders[k, m] = last
        rare.weights[k, m] = rng.standard_normal() if target.weighted else 1.0
    for j in range(rare.vectors.shape[1]):
        rare.vectors[k, j] = 0.0


@jitable()
def _pull(rare: _Rare, k: int, residuals: Floats, pull: Floats) -> float:
    """Set `pull` to the weighted sum of its rows' residuals without it, and return its weights' sum of squares."""
    squares = 0.0
    for m in range(rare.counts[k]):
        squares += rare.weights[k, m] ** 2
    for j in range(len(pull)):
        pull[j] = squares * rare.vectors[k, j]
    for m in range(rare.counts[k]):
        add_multiple(pull, rare.weights[k, m], residuals[rare.holders[k, m]])
    return squares


@jitable()
def _move(rare: _Rare, source: int, place: int) -> None:
    rare.counts[place] = rare.counts[source]
    for m in range(rare.counts[source]):
        rare.holders[place, m], rare.weights[place, m] = rare.holders[source, m], rare.weights[source, m]
    for j in range(rare.vectors.shape[1]):
        rare.vectors[place, j] = rare.vectors[source, j]


@jitable()
def _joined(
    rng: np.random.Generator, target: Target, state: State, common: Ints, rare: _Rare, size: int
) -> tuple[Floats, Floats, Floats]:
    total = len(common) + size
    left, right, logits = np.zeros((total, len(state.x))), np.zeros((total, state.x.shape[1])), np.zeros(total)
    for k in range(total):
        own = k - len(common)
        add_multiple(right[k], 1.0, state.right[common[k]] if own < 0 else rare.vectors[own])
        if own < 0:
            add_multiple(left[k], 1.0, state.left[common[k]])
            logits[k] = state.logits[common[k]]
            continue
        for m in range(rare.counts[own]):
            left[k, rare.holders[own, m]] = rare.weights[own, m]
        logits[k] = buffets.offered_odds(rng, target, state.values[CONCENTRATION], float(rare.counts[own]))
    return left, right, logits
