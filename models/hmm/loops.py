"""Forward filtering and backward sampling (Chib 1996), in Numba.

`rows` holds the transition matrix and, below it, the first state's probabilities. Rows may fall short of 1.
"""

import math

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import njit

NEGLIGIBLE = 1e-100
"""Smaller transition probabilities are raised to this, and smaller filtered ones dropped, so nothing underflows."""


@njit(fastmath=True)
def forward(likelihood: Floats, rows: Floats, starts: Bools, filtered: Floats) -> float:
    """Fill `filtered` with P(state | the steps so far), and return the log of the paths' total weight."""
    size = rows.shape[1]
    width = size + -size % 16 if size > 8 else 8  # whole vectors, with no loop for a remainder
    moves, joint = np.zeros((size + 1, width)), np.zeros(width)
    sources, chances = np.zeros(size + 4, np.uint64), np.zeros(size + 4)
    for j in range(size + 1):
        for k in range(size):
            moves[j, k] = max(rows[j, k], NEGLIGIBLE)
    num_sources, product, log_total = 0, 1.0, 0.0
    for t in range(len(likelihood)):
        for k in range(width):
            joint[k] = moves[size, k] if starts[t] else 0.0
        for j in range(0, 0 if starts[t] else num_sources, 4):  # four rows to each store
            a, b, c, d = sources[j], sources[j + 1], sources[j + 2], sources[j + 3]
            p, q, r, s = chances[j], chances[j + 1], chances[j + 2], chances[j + 3]
            for k in range(width):
                joint[k] += p * moves[a, k] + q * moves[b, k] + r * moves[c, k] + s * moves[d, k]
        total, num_sources = 0.0, 0
        for k in range(size):
            joint[k] *= likelihood[t, k]
            total += joint[k]
        for k in range(size):
            filtered[t, k] = chance = joint[k] * (1 / total) if joint[k] > NEGLIGIBLE * total else 0.0
            sources[num_sources], chances[num_sources] = k, chance
            num_sources += chance > 0
        chances[num_sources] = chances[num_sources + 1] = chances[num_sources + 2] = 0.0
        product *= total
        if not 1e-50 < product < 1e50:
            product, log_total = 1.0, log_total + math.log(product)
    return log_total + math.log(product)


@njit(fastmath=True)
def draw_backwards(rng: np.random.Generator, filtered: Floats, rows: Floats, starts: Bools) -> Ints:
    num_steps, size = filtered.shape
    path, arrivals = np.empty(num_steps, np.int64), np.ones((size + 1, size))
    for j in range(size):
        for k in range(size):
            arrivals[k, j] = max(rows[j, k], NEGLIGIBLE)
    for t in range(num_steps - 1, -1, -1):
        following, total = size if t == num_steps - 1 or starts[t + 1] else path[t + 1], 0.0
        for k in range(size):
            total += filtered[t, k] * arrivals[following, k]
        left = rng.random() * total
        for k in range(size):
            odds = filtered[t, k] * arrivals[following, k]
            if odds > 0:
                path[t] = k
                left -= odds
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
