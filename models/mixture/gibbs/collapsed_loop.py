"""The collapsed sampler's loops over rows, which are sequential by nature and so are compiled by Numba.

Rows are whitened: the prior mean is 0 and the prior scale is the identity. A cluster is one row of `table`, holding its
size, half its scale's log determinant, its posterior mean, and its posterior scale (for a full covariance, the Cholesky
factor by columns). Rows and clusters both end with the arguments of any other columns' gamma functions. Everything is
in one file because Numba's disk cache watches only the file of the function called.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike
from scipy.special import gammaln

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import njit

FULL, DIAGONAL, SPHERICAL, KNOWN = range(4)
REASSIGN, SPLIT_OR_MERGE, MERGE_UPHILL = range(3)
SIZE, HALF_LOG_DET, MEAN = range(3)
SHARE, TOTAL, SHAPE, RATE = range(4)  # a Dirichlet's parameters and their sum, and a gamma's two parameters
EMPTY, FIRST, SECOND, JOINED, NUM_SCRATCH = range(5)  # the table's first rows are not clusters of the partition

F = TypeVar("F", bound=Callable[..., object])


class Prior(NamedTuple):
    """`by_size[n]` holds the constant and the exponent of the predictive density of a cluster with n rows.

    There are `dimension` Gaussian columns. The further arguments have `kinds`. `empty` is a cluster with no rows.
    """

    structure: int
    mean_precision: float
    by_size: Floats
    dimension: int
    kinds: Ints
    empty: Floats


def make_prior(
    structure: int,
    mean_precision: float,
    freedom: float,
    num_rows: int,
    dimension: int,
    kinds: ArrayLike = (),
    empty: Floats | tuple[()] = (),
) -> Prior:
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
    row = np.concatenate([np.zeros(MEAN + dimension), scale, empty])
    return Prior(
        structure, mean_precision, np.column_stack([constant, power]), dimension, np.array(kinds, np.int64), row
    )


# Without reference counts, passing an array to a helper is free. That doubles the speed, and forbids allocating.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp"}}


def _compiled(function: F) -> F:
    return register_jitable(forceinline=True, **_OPTIONS)(function)


@register_jitable(**_OPTIONS)
def _log_gamma_ratios(kinds: Ints, table: Floats, k: int, x: Floats, i: int, sign: float) -> float:
    """Return the other columns' part of `_log_predictive`, up to a constant in the cluster."""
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


@_compiled
def _log_predictive(prior: Prior, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats) -> float:
    """Return row i's log density given cluster k's other rows. `sign` is −1 if it is in the cluster, and 1 if not."""
    dimension = prior.dimension
    scale = MEAN + dimension
    precision = prior.mean_precision + table[k, SIZE]
    gain = sign * precision / (precision + sign)
    others = int(table[k, SIZE] + min(sign, 0.0))
    constant, power = prior.by_size[others, 0] - table[k, HALF_LOG_DET], prior.by_size[others, 1] + min(sign, 0.0) / 2
    if len(prior.kinds):
        constant += _log_gamma_ratios(prior.kinds, table, k, x, i, sign)
    distance = 0.0
    if prior.structure == DIAGONAL:
        ratio = 1.0
        for d in range(dimension):
            ratio *= max(1 + gain * (x[i, d] - table[k, MEAN + d]) ** 2 / table[k, scale + d], 1e-50)
            if not 1e-100 < ratio < 1e100:
                distance, ratio = distance + math.log(ratio), 1.0
        return float(constant - sign * power * (distance + math.log(ratio)))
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
            return float(constant - abs(gain) * distance / 2)
        distance /= table[k, scale]
        power += min(sign, 0.0) * (dimension - 1) / 2
    return float(constant - sign * power * math.log(max(1 + gain * distance, 1e-50)))


@_compiled
def _update(prior: Prior, table: Floats, k: int, x: Floats, i: int, sign: float, work: Floats) -> None:
    """Add row i to cluster k, or with a `sign` of −1 take it out. No pivot of the scale can be below the prior's 1."""
    dimension = prior.dimension
    for s in range(1, len(prior.kinds) + 1):
        table[k, table.shape[1] - s] += sign * x[i, x.shape[1] - s]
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


@_compiled
def _copy(table: Floats, source: int, target: int) -> None:
    for column in range(table.shape[1]):
        table[target, column] = table[source, column]


@_compiled
def _close(table: Floats, labels: Ints, k: int, end: int) -> int:
    """Drop cluster k by moving the last one into its place, and return the new end of the clusters."""
    _copy(table, end - 1, k)
    for i in range(len(labels)):
        if labels[i] == end - 1:
            labels[i] = k
    return end - 1


@_compiled
def _reassign(
    prior: Prior, table: Floats, end: int, x: Floats, labels: Ints, openings: Floats, discount: float, work: Floats
) -> int:
    """Draw each row's cluster in turn, given all other rows (Neal 2000, algorithm 3)."""
    odds = x.shape[1]  # the candidates' odds follow the residuals in `work`
    for i in range(len(x)):
        own = labels[i]
        alone = table[own, SIZE] == 1
        _copy(table, EMPTY, end)
        highest, opening = -np.inf, openings[end - NUM_SCRATCH - alone]
        for k in range(NUM_SCRATCH, end + 1):
            sign = -1.0 if k == own else 1.0
            barred = (alone and k == own) or (k == end and opening == 0)
            work[odds + k] = -np.inf if barred else _log_predictive(prior, table, k, x, i, sign, work)
            highest = max(highest, work[odds + k])
        total = 0.0
        for k in range(NUM_SCRATCH, end + 1):
            seats = table[k, SIZE] - (k == own) - discount if k < end else opening
            total += seats * math.exp(work[odds + k] - highest)
            work[odds + k] = total
        threshold, chosen = np.random.random() * total, NUM_SCRATCH  # noqa: NPY002
        while chosen < end and work[odds + chosen] <= threshold:
            chosen += 1
        if chosen == own or (alone and chosen == end):
            continue
        _update(prior, table, chosen, x, i, 1.0, work)
        labels[i] = chosen
        end += chosen == end
        if alone:
            end = _close(table, labels, own, end)
        else:
            _update(prior, table, own, x, i, -1.0, work)
    return end


@_compiled
def _split_or_merge(
    prior: Prior, table: Floats, end: int, x: Floats, labels: Ints, openings: Floats, discount: float, work: Floats,
    queue: Ints, uphill: bool,
) -> int:  # fmt: skip
    """Propose to split the cluster of two random rows by sequential allocation, or to merge theirs (Dahl 2003).

    A row's share of the Metropolis ratio is its predictive weight in the pair of clusters over that in their union.
    With `uphill`, only merge, and whenever that gives a more probable partition. That is not exact; it is for a start.
    """
    i = int(np.random.random() * len(x))  # noqa: NPY002
    j = (i + 1 + int(np.random.random() * (len(x) - 1))) % len(x)  # noqa: NPY002
    first, second = labels[i], labels[j]
    splitting = first == second
    if uphill and splitting:
        return end
    length = 0
    for row in range(len(x)):
        if (labels[row] == first or labels[row] == second) and row != i and row != j:
            place = int(np.random.random() * (length + 1))  # noqa: NPY002
            queue[length] = queue[place]
            queue[place] = row
            length += 1
    for k in range(FIRST, NUM_SCRATCH):
        _copy(table, EMPTY, k)
    log_split = math.log(openings[end - NUM_SCRATCH - 1 + splitting])
    for place in range(-2, length):
        row = i if place == -2 else j if place == -1 else queue[place]
        for k in range(FIRST, NUM_SCRATCH):
            seats = table[k, SIZE] - discount if table[k, SIZE] > 0 else 1.0
            work[len(work) - k] = math.log(seats) + _log_predictive(prior, table, k, x, row, 1.0, work)
        in_first, in_second, in_joined = work[len(work) - FIRST], work[len(work) - SECOND], work[len(work) - JOINED]
        if place < 0:
            in_pair, to_second = in_second, place == -1
        else:
            in_pair = max(in_first, in_second) + math.log1p(math.exp(-abs(in_first - in_second)))
            to_second = np.random.random() < math.exp(in_second - in_pair) if splitting else labels[row] == second  # noqa: NPY002
            queue[place] = row if to_second else i
        log_split += ((in_second if to_second else in_first) if uphill else in_pair) - in_joined
        _update(prior, table, SECOND if to_second else FIRST, x, row, 1.0, work)
        _update(prior, table, JOINED, x, row, 1.0, work)
    if not math.log(np.random.random()) < (log_split if splitting else -log_split):  # noqa: NPY002
        return end
    labels[j] = end if splitting else first
    for place in range(length):
        labels[queue[place]] = labels[j]
    labels[i] = first
    _copy(table, FIRST if splitting else JOINED, first)
    if not splitting:
        return _close(table, labels, second, end)
    _copy(table, SECOND, end)
    return end + 1


def sweep(
    seed: int, prior: Prior, table: Floats, x: Floats, labels: Ints, openings: Floats, discount: float, plan: Ints,
    work: Floats, queue: Ints,
) -> int:  # fmt: skip
    """Update `labels` in place by the moves in `plan`.

    Labels run 0, 1, 2 and so on. A new cluster beside t others has the odds `openings[t]`.
    Returns the number of clusters. `buffers` makes the three working arrays.
    """
    # Numba takes longer to recognise a tuple than to sweep a small table, so the prior goes field by field.
    return int(_sweep(seed, *prior, table, x, labels, openings, discount, plan, work, queue))


@njit(**_OPTIONS)
def _sweep(
    seed: int, structure: int, mean_precision: float, by_size: Floats, dimension: int, kinds: Ints, empty: Floats,
    table: Floats, x: Floats, labels: Ints, openings: Floats, discount: float, plan: Ints, work: Floats, queue: Ints,
) -> int:  # fmt: skip
    prior = Prior(structure, mean_precision, by_size, dimension, kinds, empty)
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps a generator for each thread, apart from NumPy's)
    end = NUM_SCRATCH
    for i in range(len(x)):
        labels[i] += NUM_SCRATCH
        while end <= labels[i]:
            _copy(table, EMPTY, end)
            end += 1
        _update(prior, table, labels[i], x, i, 1.0, work)
    for step in range(len(plan) if len(x) > 1 else 0):
        if plan[step] != REASSIGN:
            end = _split_or_merge(
                prior, table, end, x, labels, openings, discount, work, queue, plan[step] == MERGE_UPHILL
            )
        else:
            end = _reassign(prior, table, end, x, labels, openings, discount, work)
    for i in range(len(x)):
        labels[i] -= NUM_SCRATCH
    return int(end - NUM_SCRATCH)


def buffers(prior: Prior, num_rows: int) -> tuple[Floats, Floats, Ints]:
    """Return `table`, `work` and `queue`, with room for every row to be alone. Untouched memory costs nothing."""
    table = np.empty((NUM_SCRATCH + num_rows + 1, len(prior.empty)))
    table[EMPTY] = prior.empty
    return table, np.empty(prior.dimension + len(prior.kinds) + len(table)), np.zeros(num_rows, np.int64)
