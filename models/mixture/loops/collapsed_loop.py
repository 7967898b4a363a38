"""The collapsed sampler's loops over rows, on a `table` of clusters."""

import math

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.densities import quick_exp, quick_log
from npbayes.models.mixture.loops.labels import chance_to_try, log_anchor_odds, member, num_attempts
from npbayes.models.mixture.loops.linear import BARE
from npbayes.models.mixture.loops.table import SIZE, Prior, copy, log_predictive, predictive_terms, update

REASSIGN, SPLIT_OR_MERGE, MERGE_UPHILL = range(3)
EMPTY, FIRST, SECOND, JOINED, NUM_SCRATCH = range(5)  # the table's first rows are not clusters of the partition
_LANES = 4
_NO_DENSITY = (0.0, 0.0, 1.0)


@jitable(forceinline=True, **BARE)
def _close(table: Floats, labels: Ints, k: int, end: int) -> int:
    """Drop cluster k by moving the last one into its place, and return the new end of the clusters."""
    copy(table, end - 1, k)
    for i in range(len(labels)):
        if labels[i] == end - 1:
            labels[i] = k
    return end - 1


@jitable(**BARE)
def _merge(table: Floats, labels: Ints, first: int, second: int, end: int) -> int:
    for i in range(len(labels)):
        if labels[i] == second:
            labels[i] = first
    copy(table, JOINED, first)
    return _close(table, labels, second, end)


@jitable(forceinline=True, **BARE)
def _offer(terms: Floats, place: int, seats: float, density: tuple[float, float, float]) -> None:
    """Note a candidate for a row: its `predictive_terms`, and then its seats."""
    at = np.uint64(place)
    terms[0, at], terms[1, at], terms[2, at] = density[0] if seats else -1e300, density[1], density[2]
    terms[3, at] = seats


@jitable(forceinline=True, **BARE)
def _choose(terms: Floats, size: int) -> int:
    """Draw one of the candidates. They are padded to whole vectors, whose logarithms cost no more than one."""
    padded = np.uint64(size + -size % _LANES)
    for place in range(size, size + -size % _LANES):
        _offer(terms, place, 0.0, _NO_DENSITY)
    highest, total = -np.inf, 0.0
    for k in range(padded):
        terms[0, k] -= terms[1, k] * quick_log(terms[2, k])
    for k in range(np.uint64(size)):
        highest = max(highest, terms[0, k])
    for k in range(padded):
        terms[0, k] = terms[3, k] * quick_exp(terms[0, k] - highest)
    for k in range(np.uint64(size)):
        terms[0, k] = total = total + terms[0, k]
    threshold, chosen = np.random.random() * total, 0  # noqa: NPY002
    for k in range(np.uint64(size - 1)):
        chosen += terms[0, k] <= threshold
    return chosen


@jitable(forceinline=True, **BARE)
def _reassign(
    prior: Prior, table: Floats, end: int, x: Floats, labels: Ints, openings: Floats, discount: float, work: Floats,
    fresh: Floats, terms: Floats,
) -> int:  # fmt: skip
    """Draw each row's cluster in turn, given all other rows (Neal 2000, algorithm 3).

    `fresh` keeps each row's log density in a new cluster, and is 0 until that has been found.
    """
    for i in range(len(x)):
        own, size = labels[i], end - NUM_SCRATCH
        alone = table[own, SIZE] == 1
        for k in range(NUM_SCRATCH, end + (fresh[i] == 0)):
            density = predictive_terms(prior, table, k if k < end else EMPTY, x, i, -1.0 if k == own else 1.0, work)
            if k == end:
                fresh[i] = density[0] - density[1] * math.log(density[2])
            else:
                _offer(terms, k - NUM_SCRATCH, table[k, SIZE] - (k == own) - discount, density)
        _offer(terms, size, openings[size - alone], (fresh[i], 0.0, 1.0))
        if alone:
            _offer(terms, own - NUM_SCRATCH, 0.0, _NO_DENSITY)
        chosen = NUM_SCRATCH + _choose(terms, size + 1)
        if chosen == own or (alone and chosen == end):
            continue
        if chosen == end:
            copy(table, EMPTY, end)
        update(prior, table, chosen, x, i, 1.0, work)
        labels[i] = chosen
        end += chosen == end
        if alone:
            end = _close(table, labels, own, end)
        else:
            update(prior, table, own, x, i, -1.0, work)
    return end


@jitable(forceinline=True, **BARE)
def _log_odds_apart(
    prior: Prior, table: Floats, x: Floats, labels: Ints, first: int, second: int, discount: float, work: Floats
) -> float:
    """Return two clusters' log posterior odds against their union, but for the opening. Leave the union in JOINED."""
    small, large = (first, second) if table[first, SIZE] < table[second, SIZE] else (second, first)
    found = math.lgamma(table[small, SIZE] - discount) + math.lgamma(table[large, SIZE] - discount)
    found -= math.lgamma(1 - discount) + math.lgamma(table[small, SIZE] + table[large, SIZE] - discount)
    copy(table, EMPTY, SECOND)
    copy(table, large, JOINED)
    for i in range(len(x)):
        for k in range(SECOND, NUM_SCRATCH if labels[i] == small else 0):
            found += (1.0 if k == SECOND else -1.0) * log_predictive(prior, table, k, x, i, 1.0, work)
            update(prior, table, k, x, i, 1.0, work)
    return found


@jitable(forceinline=True, **BARE)
def _anchors(table: Floats, end: int, x: Floats, labels: Ints, is_blind: bool) -> tuple[int, int]:
    """Pick a row as `log_anchor_odds` says, and the nearest of 1 to 64 others. If `is_blind`, pick any two."""
    i, j, nearest = int(np.random.random() * len(x)), 0, np.inf  # noqa: NPY002
    if not is_blind and np.random.random() < 0.5:  # noqa: NPY002
        k = NUM_SCRATCH + int(np.random.random() * (end - NUM_SCRATCH))  # noqa: NPY002
        i = member(labels, k, int(np.random.random() * table[k, SIZE]))  # noqa: NPY002
    for _ in range(1 if is_blind else 1 << 2 * int(np.random.random() * (2 if len(x) < 150 else 4))):  # noqa: NPY002
        other, distance = (i + 1 + int(np.random.random() * (len(x) - 1))) % len(x), 0.0  # noqa: NPY002
        for column in range(x.shape[1]):
            distance += (x[i, column] - x[other, column]) ** 2
        if distance < nearest:
            j, nearest = other, distance
    return i, j


@jitable(forceinline=True, **BARE)
def _split_or_merge(
    prior: Prior, table: Floats, end: int, x: Floats, labels: Ints, openings: Floats, discount: float, work: Floats,
    queue: Ints, uphill: bool,
) -> int:  # fmt: skip
    """Propose to split the cluster of two anchor rows by sequential allocation, or to merge theirs (Dahl 2003).

    A row's share of the Metropolis ratio is its predictive weight in the pair of clusters over that in their union.
    With `uphill`, only merge, and whenever that gives a more probable partition. That is not exact; it is for a start.
    """
    i, j = _anchors(table, end, x, labels, uphill)
    first, second = labels[i], labels[j]
    splitting = first == second
    union, num_whole = table[first, SIZE] + (not splitting) * table[second, SIZE], end - NUM_SCRATCH - 1 + splitting
    if splitting if uphill else np.random.random() > chance_to_try(union, len(x)):  # noqa: NPY002
        return end
    threshold, length = math.log(np.random.random()), 0  # noqa: NPY002
    log_split = math.log(openings[num_whole])
    if not (splitting or uphill):
        log_split += log_anchor_odds(table[first, SIZE], union, num_whole, len(x))
    if not splitting:
        # The chance of proposing this very split is at most 1, so most merges can be refused without finding it.
        if not threshold < -log_split - _log_odds_apart(prior, table, x, labels, first, second, discount, work):
            return end
        if uphill:
            return _merge(table, labels, first, second, end)
    for row in range(len(x)):
        if (labels[row] == first or labels[row] == second) and row != i and row != j:
            place = int(np.random.random() * (length + 1))  # noqa: NPY002
            queue[length] = queue[place]
            queue[place] = row
            length += 1
    for k in range(FIRST, NUM_SCRATCH):
        copy(table, EMPTY, k)
    for place in range(-2, length):
        row = i if place == -2 else j if place == -1 else queue[place]
        for k in range(FIRST, NUM_SCRATCH):
            work[len(work) - k] = log_predictive(prior, table, k, x, row, 1.0, work)
        in_first, in_second, in_joined = work[len(work) - FIRST], work[len(work) - SECOND], work[len(work) - JOINED]
        if place < 0:
            in_pair, to_second, seats = in_second, place == -1, 1 / (1 - discount) if place == -1 else 1.0
        else:
            in_pair, lesser = max(in_first, in_second), math.exp(-abs(in_first - in_second))
            odds = (table[SECOND, SIZE] - discount) * (lesser if in_first > in_second else 1.0)
            total = odds + (table[FIRST, SIZE] - discount) * (1.0 if in_first > in_second else lesser)
            seats = total / (table[JOINED, SIZE] - discount)
            to_second = np.random.random() * total < odds if splitting else labels[row] == second  # noqa: NPY002
            queue[place] = row if to_second else i
        log_split += in_pair + math.log(seats) - in_joined
        update(prior, table, SECOND if to_second else FIRST, x, row, 1.0, work)
        update(prior, table, JOINED, x, row, 1.0, work)
    if splitting:
        log_split += log_anchor_odds(table[FIRST, SIZE], union, num_whole, len(x))
    if not threshold < (log_split if splitting else -log_split):
        return end
    if not splitting:
        return _merge(table, labels, first, second, end)
    for place in range(length):
        labels[queue[place]] = end
    labels[i], labels[j] = first, end
    copy(table, FIRST, first)
    copy(table, SECOND, end)
    return end + 1


@njit()
def sweep(seed: int, prior: Prior, x: Floats, labels: Ints, openings: Floats, discount: float, plan: Ints) -> int:
    """Update `labels` in place by the moves in `plan`, and return the number of clusters.

    Labels run 0, 1, 2 and so on. A new cluster beside t others has the odds `openings[t]`.
    """
    table = np.empty((NUM_SCRATCH + len(x) + 1, len(prior.empty)))  # untouched memory costs nothing
    for column in range(len(prior.empty)):
        table[EMPTY, column] = prior.empty[column]
    work, terms = np.empty(x.shape[1] + NUM_SCRATCH), np.empty((4, len(x) + _LANES))
    fresh, queue = np.zeros(len(x)), np.zeros(len(x), np.int64)
    return _sweep(seed, prior, table, x, labels, openings, discount, plan, work, fresh, queue, terms)


@jitable(**BARE)
def _sweep(
    seed: int, prior: Prior, table: Floats, x: Floats, labels: Ints, openings: Floats, discount: float, plan: Ints,
    work: Floats, fresh: Floats, queue: Ints, terms: Floats,
) -> int:  # fmt: skip
    np.random.seed(seed)  # noqa: NPY002 (Numba keeps a generator for each thread, apart from NumPy's)
    end = NUM_SCRATCH
    for i in range(len(x)):
        labels[i] += NUM_SCRATCH
        while end <= labels[i]:
            copy(table, EMPTY, end)
            end += 1
        update(prior, table, labels[i], x, i, 1.0, work)
    for step in range(len(plan) if len(x) > 1 else 0):
        if plan[step] == REASSIGN:
            end = _reassign(prior, table, end, x, labels, openings, discount, work, fresh, terms)
            continue
        uphill = plan[step] == MERGE_UPHILL
        for _ in range(1 if uphill else num_attempts(len(x))):
            end = _split_or_merge(prior, table, end, x, labels, openings, discount, work, queue, uphill)
    for i in range(len(x)):
        labels[i] -= NUM_SCRATCH
    return int(end - NUM_SCRATCH)
