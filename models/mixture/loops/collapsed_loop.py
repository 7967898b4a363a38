"""The collapsed sampler's loops over rows, on a `table` of clusters."""

import math

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.labels import chance_to_try, log_anchor_odds, member, num_attempts
from npbayes.models.mixture.loops.linear import BARE
from npbayes.models.mixture.loops.table import SIZE, Prior, copy, log_predictive, update

REASSIGN, SPLIT_OR_MERGE, MERGE_UPHILL = range(3)
EMPTY, FIRST, SECOND, JOINED, NUM_SCRATCH = range(5)  # the table's first rows are not clusters of the partition
_NEGLIGIBLE = 50.0  # in nats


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
def _reassign(
    prior: Prior, table: Floats, end: int, x: Floats, labels: Ints, openings: Floats, discount: float, work: Floats,
    fresh: Floats,
) -> int:  # fmt: skip
    """Draw each row's cluster in turn, given all other rows (Neal 2000, algorithm 3).

    `fresh` keeps each row's log density in a new cluster, and is 0 until that has been found.
    """
    odds = x.shape[1]  # the candidates' odds follow the residuals in `work`
    for i in range(len(x)):
        own = labels[i]
        alone = table[own, SIZE] == 1
        highest, opening = -np.inf, openings[end - NUM_SCRATCH - alone]
        work[odds + end] = fresh[i]
        for k in range(NUM_SCRATCH, end + (fresh[i] == 0)):
            work[odds + k] = log_predictive(
                prior, table, k if k < end else EMPTY, x, i, -1.0 if k == own else 1.0, work
            )
        fresh[i] = work[odds + end]
        if alone:
            work[odds + own] = -np.inf
        if opening == 0:
            work[odds + end] = -np.inf
        for k in range(NUM_SCRATCH, end + 1):
            highest = max(highest, work[odds + k])
        total = 0.0
        for k in range(NUM_SCRATCH, end + 1):
            seats = table[k, SIZE] - (k == own) - discount if k < end else opening
            total += seats * math.exp(work[odds + k] - highest) if work[odds + k] > highest - _NEGLIGIBLE else 0.0
            work[odds + k] = total
        threshold, chosen = np.random.random() * total, NUM_SCRATCH  # noqa: NPY002
        while chosen < end and work[odds + chosen] <= threshold:
            chosen += 1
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
            seats = table[k, SIZE] - discount if table[k, SIZE] > 0 else 1.0
            work[len(work) - k] = math.log(seats) + log_predictive(prior, table, k, x, row, 1.0, work)
        in_first, in_second, in_joined = work[len(work) - FIRST], work[len(work) - SECOND], work[len(work) - JOINED]
        if place < 0:
            in_pair, to_second = in_second, place == -1
        else:
            in_pair = max(in_first, in_second) + math.log1p(math.exp(-abs(in_first - in_second)))
            to_second = np.random.random() < math.exp(in_second - in_pair) if splitting else labels[row] == second  # noqa: NPY002
            queue[place] = row if to_second else i
        log_split += in_pair - in_joined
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
    work, queue = np.empty(x.shape[1] + len(table)), np.zeros(len(x), np.int64)
    return _sweep(seed, prior, table, x, labels, openings, discount, plan, work, np.zeros(len(x)), queue)


@jitable(**BARE)
def _sweep(
    seed: int, prior: Prior, table: Floats, x: Floats, labels: Ints, openings: Floats, discount: float, plan: Ints,
    work: Floats, fresh: Floats, queue: Ints,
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
            end = _reassign(prior, table, end, x, labels, openings, discount, work, fresh)
            continue
        uphill = plan[step] == MERGE_UPHILL
        for _ in range(1 if uphill else num_attempts(len(x))):
            end = _split_or_merge(prior, table, end, x, labels, openings, discount, work, queue, uphill)
    for i in range(len(x)):
        labels[i] -= NUM_SCRATCH
    return int(end - NUM_SCRATCH)
