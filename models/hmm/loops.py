"""The loops over time, which are sequential by nature and so are compiled by Numba."""

import math

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import njit

NEGLIGIBLE = 1e-100
"""Smaller transition probabilities are raised to this, and smaller filtered ones dropped, so nothing underflows."""

UNDECIDED = -1


@njit(fastmath=True)
def forward(likelihood: Floats, initial: Floats, transitions: Floats, starts: Bools, filtered: Floats) -> float:
    """Fill `filtered` with P(state | the steps so far), and return the log of the paths' total weight."""
    num_states = len(initial)
    joint, log_total = np.empty(num_states), 0.0
    for t in range(len(likelihood)):
        for k in range(num_states):
            joint[k] = initial[k] if starts[t] else 0.0
        for j in range(0 if starts[t] else num_states):
            chance = filtered[t - 1, j]
            if chance > 0:
                for k in range(num_states):
                    joint[k] += chance * transitions[j, k]
        total = 0.0
        for k in range(num_states):
            joint[k] *= likelihood[t, k]
            total += joint[k]
        for k in range(num_states):
            filtered[t, k] = joint[k] / total if joint[k] > NEGLIGIBLE * total else 0.0
        log_total += math.log(total)
    return log_total


@njit(fastmath=True)
def draw_backwards(uniforms: Floats, filtered: Floats, arrivals: Floats, starts: Bools) -> Ints:
    """Draw a path. `arrivals` is the transition matrix as (to, from)."""
    num_steps, num_states = filtered.shape
    path, odds = np.empty(num_steps, np.int32), np.empty(num_states)
    for t in range(num_steps - 1, -1, -1):
        is_last = t == num_steps - 1 or starts[t + 1]
        following, total = 0 if is_last else path[t + 1], 0.0
        for k in range(num_states):
            odds[k] = filtered[t, k] if is_last else filtered[t, k] * arrivals[following, k]
            total += odds[k]
        left = uniforms[t] * total
        for k in range(num_states):
            if odds[k] > 0:
                path[t] = k
                left -= odds[k]
                if left < 0:
                    break
    return path


@njit()
def draw_forwards(uniforms: Floats, cumulative: Floats, state: int, starts: Bools) -> Ints:
    """Walk on from `state`. The last row of `cumulative` is for a sequence's first step."""
    path = np.empty(len(uniforms), np.int16)
    for t in range(len(uniforms)):
        row = cumulative[-1 if starts[t] else state]
        state = path[t] = np.sum(row[:-1] <= uniforms[t] * row[-1])
    return path


@njit()
def assign(t: int, state: int, path: Ints, starts: Bools, counts: Floats) -> None:
    """Give a step its state, and count its transitions from and to those neighbours that have theirs."""
    path[t] = state
    if starts[t]:
        counts[-1, state] += 1
    elif path[t - 1] != UNDECIDED:
        counts[path[t - 1], state] += 1
    if t + 1 < len(path) and not starts[t + 1] and path[t + 1] != UNDECIDED:
        counts[state, path[t + 1]] += 1


@njit()
def allocate(
    steps: Ints,
    log_emissions: Floats,
    pair: Ints,
    uniforms: Floats,
    given: Ints,
    path: Ints,
    starts: Bools,
    counts: Floats,
    prior: Floats,
) -> float:
    """Put some steps in one of a `pair` of states, as a two-state chain that has learned from `counts`.

    They are drawn if there are `uniforms`, and otherwise follow the path `given`. Returns their log probability.
    """
    leaving = (counts[pair] + prior[pair]) / (counts[pair] + prior[pair]).sum(1).reshape(2, 1) + NEGLIGIBLE
    filtered, joined = np.empty((len(steps), 2)), np.zeros(len(steps) + 1, np.bool_)
    for m, t in enumerate(steps):
        joined[m] = m > 0 and steps[m - 1] == t - 1 and not starts[t]
        for side, state in enumerate(pair):
            odds = math.exp(max(log_emissions[side, m] - log_emissions[:, m].max(), -50))
            if joined[m]:
                odds *= filtered[m - 1, 0] * leaving[0, state] + filtered[m - 1, 1] * leaving[1, state]
            elif not starts[t] and path[t - 1] != UNDECIDED:
                odds *= counts[path[t - 1], state] + prior[path[t - 1], state] + NEGLIGIBLE
            if t + 1 < len(path) and not starts[t + 1] and path[t + 1] != UNDECIDED:
                odds *= leaving[side, path[t + 1]]
            filtered[m, side] = odds
        filtered[m] /= filtered[m, 0] + filtered[m, 1]
    log_chance = 0.0
    for m in range(len(steps) - 1, -1, -1):
        t, (first, second) = steps[m], filtered[m]
        if joined[m + 1]:
            first, second = first * leaving[0, path[t + 1]], second * leaving[1, path[t + 1]]
        on_second = uniforms[m] * (first + second) < second if len(uniforms) else given[t] == pair[1]
        log_chance += np.log((second if on_second else first) / (first + second))
        assign(t, pair[1] if on_second else pair[0], path, starts, counts)
    return log_chance
