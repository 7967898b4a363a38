"""The partition of least expected loss (Binder 1978; Wade and Ghahramani 2018), by a greedy search.

Up to a constant, that is Σ_c f(n_c) − 2·mean over draws of Σ_kc f(n_kc). For the variation of information f(n) is
n·log n, and for Binder's loss n². It needs only each draw's table of counts against the candidate, and no matrix of
pairs of rows.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.special import xlogy

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.partitions.search import MIN_GAIN, move_rows, shared_by_pairs, tabulate

Loss = Literal["vi", "binder"]

_MAX_DRAWS = 1000
_MAX_CELLS = 2_000_000
_NUM_CANDIDATES = 30
_NUM_STARTS = 3
_MAX_NEW_CLUSTERS = 256


def point_partition(assignments: Ints, loss: str = "vi") -> Ints:
    """Return labels, numbered from the largest cluster, for draws of shape (draws, rows)."""
    limit = min(_MAX_DRAWS, max(_MAX_CELLS // assignments.shape[1], 50))
    search = _Search(spread_out(assignments, limit), loss)
    candidates = sorted(spread_out(search.draws, _NUM_CANDIDATES), key=search.loss)
    starts = [*candidates[:_NUM_STARTS], np.zeros(assignments.shape[1], int)]
    return by_size(min(map(search.descend, starts), key=search.loss))


def distances(assignments: Ints, labels: Ints, loss: str) -> Floats:
    """Return each draw's variation of information from `labels` in bits, or the share of pairs on which they differ."""
    f, num_rows = _term(loss), len(labels)
    tables = (overlaps(draw[None], labels, int(draw.max()) + 1)[0].astype(float) for draw in assignments)
    totals = np.array([f(table.sum(0)).sum() + f(table.sum(1)).sum() - 2 * f(table).sum() for table in tables])
    return np.asarray(np.maximum(totals, 0.0) / (num_rows * (np.log(2) if loss == "vi" else max(num_rows - 1, 1))))


def spread_out(draws: Ints, limit: int) -> Ints:
    """Return at most `limit` evenly spaced draws."""
    return np.take(draws, spread_evenly(len(draws), limit), 0)


def by_size(labels: Ints) -> Ints:
    """Renumber clusters from the largest, with ties in order of first appearance."""
    _, first, compact, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[compact]


def by_size_among(labels: Ints, counted: Bools) -> Ints:
    """Renumber clusters by the `counted` rows alone, which must have them all."""
    numbers = np.zeros(labels.max() + 1, np.intp)
    numbers[labels[counted]] = by_size(labels[counted])
    return numbers[labels]


def overlaps(assignments: Ints, labels: Ints, num_atoms: int) -> Floats:
    """Count the rows that each draw's atoms share with each cluster of `labels`: shape (draws, atoms, clusters)."""
    num_clusters = int(labels.max()) + 1
    tables = np.empty((len(assignments), num_atoms * num_clusters), np.float32)
    for table, draw in zip(tables, assignments, strict=True):
        table[:] = np.bincount(draw.astype(np.intp) * num_clusters + labels, minlength=len(table))
    return tables.reshape(-1, num_atoms, num_clusters)


def _term(loss: str) -> Callable[[Floats], Floats]:
    if loss not in ("vi", "binder"):
        raise ValueError(f"loss must be 'vi' or 'binder', not {loss!r}")
    return np.square if loss == "binder" else lambda n: xlogy(n, np.maximum(n, 1))


class _Search:
    def __init__(self, draws: Ints, loss: str) -> None:

        self.draws, self._is_square = draws, loss == "binder"
        self._f = _term(loss)(np.arange(2.0 * draws.shape[1] + 2))
        starts = np.concatenate([[0], np.cumsum(draws.max(1).astype(np.intp) + 1)])
        self._cells, self._num_cells = np.ascontiguousarray((draws + starts[:-1, None]).T, np.int32), starts[-1]

    def loss(self, labels: Ints) -> float:
        return self._scored(labels.astype(np.int64), int(labels.max()) + 1)[0]

    def descend(self, labels: Ints) -> Ints:
        """Move rows and merge clusters until neither lowers the loss."""
        while True:
            labels = by_size(labels).astype(np.int64)
            width = min(2 * int(labels.max()) + 8, int(labels.max()) + _MAX_NEW_CLUSTERS)
            sizes, (_, table), steps = (
                np.bincount(labels, minlength=width),
                self._scored(labels, width),
                np.diff(self._f),
            )
            # Rows of one cluster read the same part of the table, so they go together.
            while move_rows(self._cells, labels, sizes, labels.argsort(kind="stable"), table, steps, self._is_square):
                if sizes.all():
                    break
            else:
                if np.array_equal(homes := self._merges(sizes, table), np.arange(width)):
                    return labels
                labels = homes[labels]

    def _scored(self, labels: Ints, width: int) -> tuple[float, Ints]:
        table = np.zeros((self._num_cells, width), np.int32)
        return tabulate(self._cells, labels, self._f, table), table

    def _merges(self, sizes: Ints, table: Ints) -> Ints:
        """Return each cluster's new label. The loss adds over clusters, so separate pairs go together."""
        changes = self._f[sizes + sizes[:, None]] - self._f[sizes] - self._f[sizes[:, None]]
        changes = np.tril(changes - 2 * shared_by_pairs(table, self._f) / len(self.draws), -1)
        homes, is_paired = np.arange(len(sizes)), np.zeros(len(sizes), bool)
        for cluster in np.argsort(changes.min(1), kind="stable"):
            pair = [cluster, changes[cluster].argmin()]
            if changes[*pair] < -MIN_GAIN and not is_paired[pair].any():
                homes[cluster], is_paired[pair] = pair[1], True
        return homes
