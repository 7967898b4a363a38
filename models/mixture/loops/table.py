"""Clusters with their parameters integrated out, as Numba updates them and predicts from them row by row.

Rows are whitened: the prior mean is 0 and the prior scale is the identity. A cluster is one row of a `table`, holding
its size, half its scale's log determinant, its posterior mean, and its posterior scale (for a full covariance, the
Cholesky factor by columns). A regression's block comes next, as `linear` has it. Rows and clusters both end with the
arguments of any other columns' gamma functions.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable
from npbayes.models.mixture.loops import linear
from npbayes.models.mixture.loops.linear import BARE

FULL, DIAGONAL, SPHERICAL, KNOWN = range(4)
STRUCTURES = {"full": FULL, "diagonal": DIAGONAL, "spherical": SPHERICAL, "tied": KNOWN, "known": KNOWN}
SIZE, HALF_LOG_DET, MEAN = range(3)
SHARE, TOTAL, SHAPE, RATE = range(4)  # a Dirichlet's parameters and their sum, and a gamma's two parameters


class Prior(NamedTuple):
    """`by_size[n]` holds the constant and the exponent of the Gaussian predictive density of a cluster with n rows.

    There are `dimension` Gaussian columns. The further arguments have `kinds`. `empty` is a cluster with no rows.
    Given a tied covariance, the rows are whitened again and its `structure` is as good as known.
    A regression has `linear_width` columns, of which `num_responses` come first, and `linear_freedom`.
    """

    structure: int
    mean_precision: float
    by_size: Floats
    dimension: int
    kinds: Ints
    empty: Floats
    degrees_of_freedom: float
    is_tied: bool
    root_width: int
    linear_width: int
    num_responses: int
    linear_freedom: float


def make_prior(
    structure: int,
    mean_precision: float,
    freedom: float,
    num_rows: int,
    dimension: int,
    kinds: ArrayLike = (),
    empty: Floats | tuple[()] = (),
    *,
    is_tied: bool = False,
    is_matrix: bool = False,
    regression: tuple[int, int, float] = (0, 0, 0.0),
) -> Prior:
    if dimension == 1 and structure != KNOWN:  # the three are then one, and this is the quickest
        structure = SPHERICAL
    size = np.arange(num_rows + 1)
    constant = -dimension / 2 * (np.log1p(1 / (mean_precision + size)) + np.log(np.pi))
    power = (freedom + (size + 1) * (dimension if structure == SPHERICAL else 1)) / 2
    if structure == KNOWN:
        constant -= dimension / 2 * np.log(2)
    elif structure == DIAGONAL:
        constant += dimension * (gammaln(power) - gammaln(power - 0.5))
    else:
        constant += gammaln(power) - gammaln(power - dimension / 2)
    scale = (np.eye(dimension).ravel(), np.ones(dimension), np.ones(1), np.ones(0))[structure]
    row = np.concatenate([np.zeros(MEAN + dimension), scale, linear.empty(regression[0]), empty])
    by_size, width = np.column_stack([constant, power]), dimension if is_matrix or is_tied or structure == FULL else 1
    by_size = np.column_stack([by_size, *linear.constants(*regression[1:], size)]) if regression[0] else by_size
    kinds = np.array(kinds, np.int64)
    return Prior(
        structure,
        float(mean_precision),
        by_size,
        dimension,
        kinds,
        row,
        float(freedom),
        is_tied,
        max(width, 1),
        *regression,
    )


@jitable(**BARE)
def _log_gamma_ratios(kinds: Ints, table: Floats, k: int, x: Floats, i: int, sign: float) -> float:
    """Return the other columns' part of `log_predictive`, up to a constant in the cluster."""
    total, product = 0.0, 1.0
    for s in range(len(kinds)):
        column, held = x.shape[1] - len(kinds) + s, table.shape[1] - len(kinds) + s
        added = x[i, column]
        before = table[k, held] + min(sign, 0.0) * added
        if kinds[s] == SHAPE:
            rate = table[k, held + 1] + min(sign, 0.0) * x[i, column + 1]
            total -= before * math.log1p(x[i, column + 1] / rate) + added * math.log(rate + x[i, column + 1])
        if added == 0 or kinds[s] == RATE:
            continue
        if abs(added - 1) < 1e-9 and 1e-200 < product < 1e200:
            product = product / before if kinds[s] == TOTAL else product * before
        else:
            total += (-1.0 if kinds[s] == TOTAL else 1.0) * (math.lgamma(before + added) - math.lgamma(before))
    return total + math.log(product)


@jitable(forceinline=True, **BARE)
def log_predictive(prior: Prior, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats) -> float:
    """Return row i's log density given cluster k's other rows. `sign` is −1 if it is in the cluster, and 1 if not."""
    constant, power, ratio = predictive_terms(prior, table, k, x, i, sign, work)
    return constant - power * math.log(ratio)


@jitable(forceinline=True, **BARE)
def predictive_terms(
    prior: Prior, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats
) -> tuple[float, float, float]:
    """Return that as a − b·log(c), so that the logarithms for many clusters can be taken at once."""
    dimension = prior.dimension
    scale = MEAN + dimension
    precision = prior.mean_precision + table[k, SIZE]
    gain = sign * precision / (precision + sign)
    others = int(table[k, SIZE] + min(sign, 0.0))
    constant, power = prior.by_size[others, 0] - table[k, HALF_LOG_DET], prior.by_size[others, 1] + min(sign, 0.0) / 2
    if len(prior.kinds):
        constant += _log_gamma_ratios(prior.kinds, table, k, x, i, sign)
    if prior.linear_width:
        block = dimension, table.shape[1] - len(prior.kinds), prior.linear_width, prior.num_responses
        constant += linear.log_predictive(block, prior.by_size, table, k, x, i, sign, work)
    distance = 0.0
    if prior.structure == DIAGONAL:
        ratio = 1.0
        for d in range(dimension):
            ratio *= max(1 + gain * (x[i, d] - table[k, MEAN + d]) ** 2 / table[k, scale + d], 1e-50)
            if not 1e-100 < ratio < 1e100:
                distance, ratio = distance + math.log(ratio), 1.0
        return constant - sign * power * distance, sign * power, ratio
    if prior.structure == FULL:
        for d in range(dimension):
            work[d] = x[i, d] - table[k, MEAN + d]
        for d in range(dimension):
            column = scale + d * dimension
            solved = work[d] / table[k, column + d]
            distance += solved * solved
            for e in range(d + 1, dimension):
                work[np.uint64(e)] -= solved * table[k, np.uint64(column + e)]  # unsigned indices let it vectorise
    else:
        for d in range(dimension):
            distance += (x[i, d] - table[k, MEAN + d]) ** 2
        if prior.structure == KNOWN:
            return constant - abs(gain) * distance / 2, 0.0, 1.0
        distance /= table[k, scale]
        power += min(sign, 0.0) * (dimension - 1) / 2
    return constant, sign * power, max(1 + gain * distance, 1e-50)


@jitable(forceinline=True, **BARE)
def update(prior: Prior, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats) -> None:
    """Add row i to cluster k, or with a `sign` of −1 take it out. No pivot of the scale can be below the prior's 1."""
    dimension = prior.dimension
    for s in range(1, len(prior.kinds) + 1):
        table[k, table.shape[1] - s] += sign * x[i, x.shape[1] - s]
    if prior.linear_width:
        block = dimension, table.shape[1] - len(prior.kinds), prior.linear_width, prior.num_responses
        linear.update(block, table, k, x, i, sign, work)
    scale = MEAN + dimension
    precision = prior.mean_precision + table[k, SIZE]
    gain = sign * precision / (precision + sign)
    table[k, SIZE] += sign
    squares, product, log_product = 0.0, 1.0, 0.0
    for d in range(dimension):
        work[d] = x[i, d] - table[k, MEAN + d]
        table[k, MEAN + d] += sign * work[d] / (precision + sign)
        squares += work[d] * work[d]
    if prior.structure == SPHERICAL:
        table[k, scale] = max(table[k, scale] + gain * squares, 1.0)
        table[k, HALF_LOG_DET] = dimension * math.log(table[k, scale]) / 2
    elif prior.structure != KNOWN:
        for d in range(dimension):
            if prior.structure == DIAGONAL:
                table[k, scale + d] = pivot = max(table[k, scale + d] + gain * work[d] * work[d], 1.0)
            else:
                column = scale + d * dimension
                old = table[k, column + d]
                pivot = max(old * old + gain * work[d] * work[d], 1.0)
                table[k, column + d] = new = math.sqrt(pivot)
                solved, stretch, push = work[d] / old, new / old, gain * work[d] / new
                for e in range(d + 1, dimension):
                    below, rest = np.uint64(column + e), np.uint64(e)
                    work[rest] -= solved * table[k, below]
                    table[k, below] = stretch * table[k, below] + push * work[rest]
                gain *= old * old / pivot
            product *= pivot
            if product > 1e100:
                log_product, product = log_product + math.log(product), 1.0
        table[k, HALF_LOG_DET] = (log_product + math.log(product)) / 2


@jitable(forceinline=True, **BARE)
def copy(table: Floats, source: int, target: int) -> None:
    for column in range(table.shape[1]):
        table[target, column] = table[source, column]


@jitable()
def empty_table(prior: Prior, size: int) -> Floats:
    table = np.empty((size, len(prior.empty)))
    for k in range(size):
        for column in range(len(prior.empty)):
            table[k, column] = prior.empty[column]
    return table
