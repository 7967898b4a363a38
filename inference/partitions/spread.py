"""How far the draws lie from a point partition: by row, by pair, and as a credible ball (Wade and Ghahramani 2018)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from npbayes.arrays import Floats, Ints
from npbayes.inference.display import some
from npbayes.inference.intervals import central_interval
from npbayes.inference.partitions.point import by_size, distances, overlaps


class CredibleBall(NamedTuple):
    """The partitions within `radius` of the point partition, shown by three draws on its edges.

    Attributes
    ----------
    radius
        The variation of information in bits, or under Binder's loss the share of pairs of rows that differ.
    farthest, coarsest, finest
        The farthest draw in the ball, and the farthest among those with the fewest clusters and with the most.
    """

    radius: float
    farthest: pd.Series
    coarsest: pd.Series
    finest: pd.Series

    def __repr__(self) -> str:
        edges = (f"{name}=<{some(getattr(self, name).nunique(), 'cluster')}>" for name in self._fields[1:])
        return f"CredibleBall(radius={self.radius:.3g}, {', '.join(edges)})"


def credible_ball(assignments: Ints, labels: Ints, rows: pd.Index, probability: float, loss: str) -> CredibleBall:
    central_interval(probability)
    apart = distances(assignments, labels, loss)
    radius = float(np.quantile(apart, probability, method="inverted_cdf"))
    inside = np.flatnonzero(apart <= radius)
    counts = assignments[inside].max(1).astype(int)
    edges = [inside[np.lexsort((apart[inside], first))[-1]] for first in (0 * counts, -counts, counts)]
    return CredibleBall(radius, *(pd.Series(by_size(assignments[edge]), rows, name="cluster") for edge in edges))


def uncertainty(assignments: Ints, labels: Ints) -> Floats:
    """Return the share of draws in which a row is alone, or has more company from another cluster than from its own.

    For a row that is a cluster by itself, it is the share in which the row has any company.
    """
    rows, alone, total = np.arange(len(labels)), np.bincount(labels)[labels] == 1, np.zeros(len(labels))
    for draw in assignments:
        company = overlaps(draw[None], labels, int(draw.max()) + 1)[0, draw]
        company[rows, labels] -= 1
        own = company[rows, labels]
        total += np.where(alone, company.any(1), (own == 0) | (own < company.max(1)))
    return total / len(assignments)


def similarity(assignments: Ints) -> Floats:
    """Return the share of draws in which each pair of rows is together, for draws of shape (draws, rows)."""
    num_draws, num_rows = assignments.shape
    atoms = np.arange(assignments.max() + 1)[:, None]
    step = max(2**24 // (len(atoms) * num_rows), 1)
    together = np.zeros((num_rows, num_rows), np.float32)
    for start in range(0, num_draws, step):
        members = (assignments[start : start + step, None] == atoms).reshape(-1, num_rows)
        members = members[members.any(1)].astype(np.float32)
        together += members.T @ members
    return np.asarray(np.divide(together, num_draws, dtype=float))
