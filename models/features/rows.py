"""The rows of a tall table under a variational fit, which keeps their distribution and no draws."""

from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints


class MeanFieldRows(NamedTuple):
    """By slot and row, the `chances` of holding it and any `weights`' means. `features` are the columns' draws."""

    features: Floats
    chances: Floats
    weights: Floats | None = None
    variances: Floats | None = None

    def means(self, rows: Ints | slice) -> Floats:
        return self.chances[:, rows] if self.weights is None else self.chances[:, rows] * self.weights[:, rows]

    def mean_signal(self, rows: Ints) -> Floats:
        return np.asarray(self.means(rows).T @ self.features.mean(0, dtype=float))

    def draw(self, rng: np.random.Generator, rows: Ints) -> Floats:
        shape = (*self.features.shape[:2], len(rows))
        held = rng.random(shape) < self.chances[:, rows]
        if self.weights is None or self.variances is None:
            return np.asarray(held)
        spreads = np.sqrt(self.variances)[:, None]
        return np.asarray(held * (self.weights[:, rows] + spreads * rng.standard_normal(shape)))
