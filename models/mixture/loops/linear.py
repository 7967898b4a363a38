"""A regression's block of a `table`, with its coefficients and its noise integrated out.

Rows are as `LinearFamily` has them. A cluster holds its number of rows that count, half the log determinant of its
noise's scale, and the lower triangular L with LᵀL = I + Σ zzᵀ. The inputs come last and are eliminated first, so the
responses' pivots are those of the residuals.
"""

import math
from typing import Any

import numpy as np
from scipy.special import gammaln

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable

# Without reference counts, passing an array to a helper is free. That doubles the speed, and forbids allocating.
BARE: dict[str, Any] = {"_nrt": False, "fastmath": {"contract", "reassoc", "arcp"}}

_COUNT, _HALF_LOG_DET, _FACTOR = range(3)

Block = tuple[int, int, int, int]
"""Where it starts in a row, where it ends in a cluster, its number of columns, and how many of those are responses."""


def constants(num_responses: int, freedom: float, sizes: Ints) -> list[Floats]:
    """Return the constant and the exponent of the predictive density of clusters with these `sizes`."""
    power = (freedom + sizes + 1) / 2
    return [gammaln(power) - gammaln(power - num_responses / 2) - num_responses / 2 * np.log(np.pi), power]


def empty(width: int) -> Floats:
    return np.append(np.zeros(_FACTOR if width else 0), np.eye(width))


@jitable(**BARE)
def log_predictive(
    block: Block, by_size: Floats, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats
) -> float:
    """Return the Student density of row i's responses. `sign` is −1 if it is in cluster k, and 1 if not.

    `by_size` ends with the two columns of `constants`.
    """
    first, end, width, num_responses = block
    if x[i, first + num_responses] == 0:
        return 0.0
    start, leverage, residual = end - width * width - _FACTOR, 0.0, 0.0
    for d in range(width):
        work[d] = x[i, first + d]
    for d in range(width - 1, -1, -1):
        row = start + _FACTOR + d * width
        solved = work[d] / table[k, row + d]
        leverage += solved * solved * (d >= num_responses)
        residual += solved * solved * (d < num_responses)
        for e in range(d):
            work[np.uint64(e)] -= solved * table[k, np.uint64(row + e)]
    # The row multiplies the determinant of the coefficients' precision by `stretch`, and the scale's by `growth`.
    stretch = max(1 + sign * leverage, 1e-50)
    growth = max(1 + sign * residual / stretch, 1e-50)
    others = int(table[k, start + _COUNT] + min(sign, 0.0))
    constant, power = by_size[others, -2] - table[k, start + _HALF_LOG_DET], by_size[others, -1] + min(sign, 0.0) / 2
    return float(constant - sign * (num_responses / 2 * math.log(stretch) + power * math.log(growth)))


@jitable(**BARE)
def update(block: Block, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats) -> None:
    """Add row i to cluster k, or with a `sign` of −1 take it out. No pivot can be below the prior's 1."""
    first, end, width, num_responses = block
    if x[i, first + num_responses] == 0:
        return
    start, gain = end - width * width - _FACTOR, sign
    table[k, start + _COUNT] += sign
    table[k, start + _HALF_LOG_DET] = 0.0
    for d in range(width):
        work[d] = x[i, first + d]
    for d in range(width - 1, -1, -1):
        row = start + _FACTOR + d * width
        old = table[k, row + d]
        pivot = max(old * old + gain * work[d] * work[d], 1.0)
        table[k, row + d] = new = math.sqrt(pivot)
        solved, stretch, push = work[d] / old, new / old, gain * work[d] / new
        for e in range(d):
            work[np.uint64(e)] -= solved * table[k, np.uint64(row + e)]
            table[k, np.uint64(row + e)] = stretch * table[k, np.uint64(row + e)] + push * work[np.uint64(e)]
        gain *= old * old / pivot
        if d < num_responses:
            table[k, start + _HALF_LOG_DET] += math.log(new)
