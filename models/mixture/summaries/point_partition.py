"""The partition of least expected loss (Binder 1978; Wade and Ghahramani 2018), by a greedy search.

Up to a constant, that is Σ_c f(n_c) − 2·mean over draws of Σ_kc f(n_kc). For the variation of information f(n) is
n·log n, and for Binder's loss n². It needs only each draw's table of counts against the candidate, and no matrix of
pairs of rows.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import spread_evenly

Loss = Literal["vi", "binder"]

_MAX_DRAWS = 1000
_MAX_CELLS = 2_000_000
_NUM_CANDIDATES = 30
_NUM_STARTS = 3


def point_partition(assignments: Ints, loss: str = "vi") -> Ints:
    """Return labels, numbered from the largest cluster, for draws of shape (draws, rows)."""
    limit = min(_MAX_DRAWS, max(_MAX_CELLS // assignments.shape[1], 50))
    search = _Search(spread_out(assignments, limit), _term(loss))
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
    def __init__(self, draws: Ints, f: Callable[[Floats], Floats]) -> None:
        num_draws, num_rows = draws.shape
        self.draws, self._share, self._f = draws, 2 / num_draws, f(np.arange(num_rows + 2.0))
        # One column for each cluster of each draw, with a 1 for its rows.
        starts = np.concatenate([[0], np.cumsum(draws.max(1).astype(np.intp) + 1)])
        self._cells = np.ascontiguousarray((draws + starts[:-1, None]).T)
        pointers = np.arange(num_rows + 1) * num_draws
        self._members = sparse.csr_array((np.ones(draws.size), self._cells.ravel(), pointers), (num_rows, starts[-1]))

    def loss(self, labels: Ints) -> float:
        return self._scored(labels)[0]

    def descend(self, labels: Ints) -> Ints:
        """Move rows and merge clusters until neither lowers the loss."""
        labels = by_size(labels)
        loss, table = self._scored(labels)
        while True:
            for proposal in map(by_size, chain(self._moves(labels, table), self._merges(labels, table))):
                its_loss, its_table = self._scored(proposal)
                if its_loss < loss - 1e-9:
                    labels, loss, table = proposal, its_loss, its_table
                    break
            else:
                return labels

    def _scored(self, labels: Ints) -> tuple[float, Ints]:
        """Return the loss, and the rows in each draw's clusters by label, with a last column for a new cluster."""
        width = int(labels.max()) + 2
        cells = (self._cells * width + labels[:, None]).ravel()
        table = np.bincount(cells, minlength=self._members.shape[1] * width).reshape(-1, width)
        return float(self._f[np.bincount(labels)].sum() - self._share * self._f[table].sum()), table

    def _moves(self, labels: Ints, table: Ints) -> Iterator[Ints]:
        sizes, steps = np.bincount(labels, minlength=table.shape[1]), np.diff(self._f)
        joining = steps[sizes] - self._share * (self._members @ steps[table])
        staying = steps[sizes[labels] - 1] - self._share * steps[table[self._cells, labels[:, None]] - 1].sum(1)
        changes = joining - staying[:, None]
        changes[np.arange(len(labels)), labels] = 0
        # Moves that help one at a time may not help together, so try fewer and fewer of the best.
        best = changes.min(1)
        movers = np.argsort(best, kind="stable")[: np.count_nonzero(best < -1e-9)]
        while len(movers):
            moved = labels.copy()
            homes = changes[movers].argmin(1)
            moved[movers] = homes + np.cumsum(homes == len(sizes) - 1) * (homes == len(sizes) - 1)  # each on its own
            yield moved
            movers = movers[: len(movers) // 2]

    def _merges(self, labels: Ints, table: Ints) -> Iterator[Ints]:
        """Join each cluster to its best larger one. The loss adds over clusters, so separate pairs go together."""

        def joining(counts: Ints, others: Ints) -> Floats:
            return np.asarray(self._f[counts + others] - self._f[counts] - self._f[others])

        sizes = np.bincount(labels)
        homes, is_paired = np.arange(len(sizes)), np.zeros(len(sizes), bool)
        for cluster in range(len(sizes) - 1, 0, -1):
            held = table[table[:, cluster] > 0]  # the other rows add nothing, and are most when clusters are many
            shared = joining(held[:, [cluster]], held[:, :cluster]).sum(0)
            changes = joining(sizes[cluster], sizes[:cluster]) - self._share * shared
            if changes.min() < -1e-9 and not is_paired[pair := [cluster, changes.argmin()]].any():
                homes[cluster], is_paired[pair] = pair[1], True
        yield homes[labels]
