"""DP-means (Kulis and Jordan 2012), which lowers Σ‖x − μ‖² + penalty·clusters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.models.small_variance.descent import refuse_beyond, squared_lengths
from npbayes.models.small_variance.nearest import FAR, Rows, distances, nearest

MAX_CLUSTERS = 4000
_MAX_CANDIDATES = 8192


class Clusters(NamedTuple):
    """None is empty, and each centre is the mean of its rows."""

    labels: Ints
    sizes: Floats
    centres: Floats

    @classmethod
    def of(cls, values: Floats, labels: Ints) -> "Clusters":
        sizes = np.bincount(labels).astype(float)
        return cls.occupied(labels, sizes, _totals(values, labels, len(sizes)))

    def relabelled(self, values: Floats, labels: Ints) -> "Clusters":
        """Return the clusters of other labels, reading only the rows that moved if those are few."""
        moved = np.flatnonzero(labels != self.labels)
        if 8 * len(moved) > len(labels):
            return self.of(values, labels)
        movers, new, old = values[moved], labels[moved], self.labels[moved]
        size = max(len(self.sizes), new.max(initial=0) + 1)
        sizes = np.bincount(new, minlength=size) - np.bincount(old, minlength=size).astype(float)
        totals = _totals(movers, new, size) - _totals(movers, old, size)
        sizes[: len(self.sizes)] += self.sizes
        totals[: len(self.sizes)] += self.sizes[:, None] * self.centres
        return self.occupied(labels, sizes, totals)

    def joining_costs(self) -> Floats:
        """Return what joining each pair would add to the squared error."""
        costs = distances(self.centres, self.centres) / np.add.outer(1 / self.sizes, 1 / self.sizes)
        np.fill_diagonal(costs, np.inf)
        return costs

    def merged(self, penalty: float) -> tuple[Floats, Ints]:
        """Join pairs that cost less than `penalty`. Return the centres, and each old one's place among them."""
        sizes, places, costs = self.sizes, np.arange(len(self.sizes)), self.joining_costs()
        partners = costs.argmin(1)
        joins = (partners[partners] == places) & (costs[places, partners] < penalty)
        places = np.unique(np.where(joins, np.minimum(places, partners), places), return_inverse=True)[1]
        totals = _totals(sizes[:, None] * self.centres, places, places.max() + 1)
        return totals / np.bincount(places, sizes)[:, None], places

    def squared_error(self, rows: Rows) -> float:
        error = rows.scatter - float(self.sizes @ squared_lengths(self.centres - rows.mean))
        return error if error > 1e-4 * rows.scatter else rows.squared_error(self.centres, self.labels)  # it cancels

    @classmethod
    def occupied(cls, labels: Ints, sizes: Floats, totals: Floats) -> "Clusters":
        used = sizes > 0
        labels = labels if used.all() else (np.cumsum(used, dtype=np.int32) - 1)[labels]
        return cls(labels, sizes[used], totals[used] / sizes[used, None])


@dataclass(frozen=True)
class DPMeans:
    """A pass joins the clusters that are not worth their penalty, assigns the rows, and moves the centres."""

    rows: Rows
    penalty: float

    def start(self, rng: np.random.Generator, number: int) -> Clusters:
        """Open the first cluster at the mean, as the paper does, or in later starts at a random row."""
        first = self.rows.values[rng.integers(len(self.rows.values))] if number else self.rows.mean
        return Clusters.of(self.rows.values, assign(rng, self.rows, first[None], self.penalty)[0])

    def step(self, rng: np.random.Generator, state: Clusters) -> Clusters:
        labels, _ = assign(rng, self.rows, state.merged(self.penalty)[0], self.penalty)
        return state.relabelled(self.rows.values, labels)

    def objective(self, state: Clusters) -> float:
        return state.squared_error(self.rows) + self.penalty * len(state.sizes)


def assign(rng: np.random.Generator, rows: Rows, centres: Floats, penalty: float) -> tuple[Ints, Floats]:
    """Give each row its nearest centre, and return the labels and all centres.

    A row whose squared distance to every centre exceeds `penalty` becomes one. Such rows are visited first, in a
    random order, which lets all the others be assigned at once.
    """
    while len(far := np.flatnonzero((labels := rows.nearest(centres, penalty)) == FAR)):
        candidates, opened = rows.values[rng.choice(far, min(len(far), _MAX_CANDIDATES), replace=False)], []
        while len(candidates):
            opened.append(candidates[0].copy())
            refuse_beyond(MAX_CLUSTERS, len(centres) + len(opened), "clusters", penalty)
            candidates = candidates[nearest(candidates, candidates[:1], penalty) == FAR]
        centres = np.vstack([centres, opened])
    return labels, centres


def absorb(rng: np.random.Generator, batch: Floats, sizes: Floats, centres: Floats, penalty: float) -> Clusters:
    """Take a minibatch step: each centre becomes the mean of all the rows that it has been given so far."""
    labels, opened = assign(rng, Rows(batch), centres if len(centres) else batch.mean(0)[None], penalty)
    counts, totals = np.bincount(labels, minlength=len(opened)).astype(float), _totals(batch, labels, len(opened))
    counts[: len(sizes)] += sizes
    totals[: len(sizes)] += sizes[:, None] * centres
    return Clusters.occupied(labels, counts, totals)


@dataclass(frozen=True)
class MinibatchDPMeans(DPMeans):
    """A start sees up to `num_batches` random batches, and ends by assigning every row once."""

    batch_size: int
    num_batches: int

    def start(self, rng: np.random.Generator, number: int) -> Clusters:
        values = self.rows.values
        sizes: Floats = np.zeros(1)
        centres = (values[rng.integers(len(values))] if number else self.rows.mean)[None]
        for _ in range(self.num_batches):
            batch = values[rng.choice(len(values), min(self.batch_size, len(values)), replace=False)]
            seen = absorb(rng, batch, sizes, centres, self.penalty)
            sizes, centres = seen.sizes, seen.centres
        return Clusters.of(values, assign(rng, self.rows, centres, self.penalty)[0])


def farthest_first(rows: Rows, count: int) -> float:
    """Return the penalty for roughly `count` clusters.

    From the mean, go `count` times to the row that is farthest from every point so far. It is the last such squared
    distance that is not 0.
    """
    point, squares, penalty = rows.mean, np.full(len(rows.values), np.inf), 1.0
    for _ in range(min(count, len(squares))):
        np.minimum(squares, distances(rows.values, point[None])[:, 0], out=squares)
        if not squares.any():
            break
        point, penalty = rows.values[squares.argmax()], float(squares.max())
    return penalty


def _totals(values: Floats, labels: Ints, size: int) -> Floats:
    members = sparse.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (size, len(labels)))
    return np.asarray(members @ values)
