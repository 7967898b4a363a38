"""A tall table as a few weighted rows, on which mean-field inference takes the same steps as on the whole.

The mean of a complete row's scores is linear in the row, and their variance is the same for all. So such rows enter
the ELBO only through their number, mean and covariance, and any weighted rows that share those can stand for them.
"""

from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.intervals import blocks


class Moments(NamedTuple):
    num_rows: int
    mean: Floats
    covariance: Floats

    @classmethod
    def of_complete_rows(cls, table: Floats) -> "Moments":
        incomplete = np.isnan(table).any(1)
        complete = table[~incomplete] if incomplete.any() else table
        mean = complete.mean(0)
        deviations = (complete[block] - mean for block in blocks(len(complete), 8 * len(mean)))
        return cls(len(complete), mean, sum((part.T @ part for part in deviations), np.zeros(())) / len(complete))

    def about_zero(self) -> "Moments":
        return Moments(self.num_rows, np.zeros_like(self.mean), self.covariance + np.outer(self.mean, self.mean))


def condensed(table: Floats) -> tuple[Floats, Floats]:
    """Return the incomplete rows as they are and then two stand-ins for each column, with the weights of all."""
    incomplete, size = np.isnan(table).any(1), table.shape[1]
    count, mean, covariance = Moments.of_complete_rows(table)
    values, vectors = np.linalg.eigh(covariance)
    arms = (vectors * np.sqrt(size * np.maximum(values, 0))).T
    weights = np.append(np.ones(incomplete.sum()), np.full(2 * size, count / (2 * size)))
    return np.vstack([table[incomplete], mean + arms, mean - arms]), weights
