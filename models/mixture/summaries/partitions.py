"""Draws of a partition beside the table that it divides: what the findings about clusters and states are made from."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import spread_evenly
from npbayes.models.mixture.summaries.clustering import Clustering
from npbayes.models.mixture.summaries.imputation import Imputation, unknown_cells
from npbayes.models.mixture.tables.parts import censored_pairs

MIN_JACCARD = 0.75
"""From here on two sets of rows count as the same cluster. Hennig (2007) takes it for a good recovery."""

_MIN_DRAWS, _MAX_DRAWS = 20, 500
_MAX_ROWS = 100_000
_CELLS_TO_SPEND = 5e7


@dataclass(frozen=True)
class Partitions:
    """The `counted` rows among all `rows` of a fit, with their `table` and their `labels` in the point partition.

    `assignments` has their atoms as (draw, row), and `shares` each atom's part in each cluster, as (draw, atom,
    cluster). `censored` has draws of the columns that were only bounded. In a sequence, `follows` marks the rows that
    come straight after the one before.
    """

    rows: pd.Index
    counted: Bools
    table: pd.DataFrame
    labels: Ints
    assignments: Ints
    shares: Floats
    clusters: pd.Index
    censored: Mapping[Hashable, Floats] = field(default_factory=dict)
    follows: Bools | None = None

    @classmethod
    def of(
        cls,
        clustering: Clustering,
        values: Floats,
        table: pd.DataFrame | pd.Series,
        counted: Bools,
        which: Ints,
        assignments: Ints,
        starts: Bools | None = None,
    ) -> "Partitions":
        """`table` is the `values` with their labels, and `assignments` has the counted rows' in the draws `which`."""
        whole, predictive, values = pd.DataFrame(table), clustering.predictive.thinned(which), values[counted]
        table, censored = whole[counted], {}
        if pairs := censored_pairs(predictive.units):
            rows = np.flatnonzero(unknown_cells(predictive.units, values).any(1))
            drawn = Imputation(predictive, values, rows, assignments[:, rows]).completed(np.random.default_rng(0))
            censored = {whole.columns[lower]: drawn[..., lower] for lower, _ in pairs}
            table = table.drop(columns=whole.columns[[upper for _, upper in pairs]])
            for name, draws in censored.items():
                table[name] = draws[0]
        follows = None if starts is None else (~starts & np.roll(counted, 1))[counted]
        clusters = pd.RangeIndex(clustering.num_clusters, name="cluster" if starts is None else "state")
        labels, shares = clustering.labels[counted], clustering.atom_shares[which]
        return cls(whole.index, counted, table, labels, assignments, shares, clusters, censored, follows)

    def with_columns(self, further: pd.DataFrame) -> "Partitions":
        """Add columns that have all the `rows`. One with the name of a fitted column takes its place."""
        table = self.table.copy()
        for name, column in further[self.counted].items():
            if name not in self.censored:
                table[name] = column.array
        return replace(self, table=table)

    def memberships(self) -> Iterator[sparse.csc_array]:
        """Yield for each draw the rows' parts in the reported clusters, as (cluster, row)."""
        for atoms, shares in zip(self.assignments, self.shares, strict=True):
            yield sparse.csr_array(shares)[atoms].T

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.labels, minlength=len(self.clusters))


def affordable_rows(rows: Bools) -> Bools:
    """Return the marked rows, or a sample of very many."""
    if (count := int(rows.sum())) <= _MAX_ROWS:
        return rows
    chosen = np.zeros_like(rows)
    chosen[np.flatnonzero(rows)[np.random.default_rng(0).choice(count, _MAX_ROWS, replace=False)]] = True
    return chosen


def affordable_draws(num_draws: int, values: Floats) -> Ints:
    """Return the draws that the findings about this table are made from. Assigning a row costs about ten cells."""
    cells = min(len(values), _MAX_ROWS) * max(values.shape[1], 10)
    return spread_evenly(num_draws, int(np.clip(_CELLS_TO_SPEND / cells, _MIN_DRAWS, _MAX_DRAWS)))


def recurrence(partitions: Partitions) -> pd.Series:
    """Return for each cluster the share of the draws that have one with nearly the same rows."""
    found = [best_jaccard(partitions.labels, atoms, len(partitions.clusters)) for atoms in partitions.assignments]
    shares = np.where(partitions.sizes > 0, np.mean(np.array(found) >= MIN_JACCARD, 0), np.nan)  # a sample may lack one
    return pd.Series(shares, partitions.clusters, name="recurrence")


def best_jaccard(labels: Ints, other: Ints, num_clusters: int) -> Floats:
    """Return for each cluster its Jaccard index with the most similar cluster of another partition."""
    shared = contingency(labels, other, num_clusters)
    return np.asarray((shared / np.maximum(shared.sum(0) + shared.sum(1, keepdims=True) - shared, 1)).max(1))


def adjusted_rand_index(labels: Ints, other: Ints) -> float:
    """Return 1 for equal partitions, and about 0 for unrelated ones (Hubert and Arabie 1985)."""
    shared = contingency(labels, other, int(labels.max()) + 1)
    both, first, second, pairs = (np.sum(n * (n - 1.0)) for n in (shared, shared.sum(1), shared.sum(0), shared.sum()))
    chance, most = first * second / max(pairs, 1), (first + second) / 2
    return 1.0 if most == chance else float((both - chance) / (most - chance))


def contingency(labels: Ints, other: Ints, num_clusters: int) -> Ints:
    width = int(other.max()) + 1
    return np.bincount(labels * width + other, minlength=num_clusters * width).reshape(num_clusters, width)
