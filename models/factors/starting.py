"""Where the low-rank engines start: a product, and the scale of each of its components."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from npbayes.arrays import Floats, Key
from npbayes.datasets.matrices import Matrix
from npbayes.models.factors.condensing import Moments
from npbayes.models.factors.definition import LowRankDefinition, SVDDefinition
from npbayes.models.factors.hamiltonian import MAX_COLUMNS
from npbayes.models.matrix.cells import MIN_DENSITY
from npbayes.models.matrix.data import MIN_TALL
from npbayes.models.matrix.definition import MIN_NOISE

_MIN_ROWS_FOR_A_COLUMN = 10
_MIN_ROWS_FOR_MOMENTS = 500
_MAX_COLUMNS_FOR_MOMENTS = 300  # each round takes an eigendecomposition
_POWER_STEPS = 3
_MAX_ROUNDS = 500
_MIN_GAIN = 0.01
_MIN_SIGNAL = 1e-6  # of a spare component, relative to the noise's variance


class Start(NamedTuple):
    left: Floats
    right: Floats
    noise: Floats
    offset: Floats | float
    scales: Floats

    @property
    def log_slab_chances(self) -> Floats:
        return np.asarray(np.log(0.9) * (1 + np.arange(len(self.scales))))


@dataclass(frozen=True)
class Starts:
    model: LowRankDefinition
    standard: Matrix

    def __call__(self, key: Key, rows: Floats | None = None) -> Start:
        """Return a product near the posterior. On a tall table, other `rows` may stand for its own."""
        rng, size, matrix = np.random.default_rng(key), self.model.size, self.standard
        if has_complete_rows(matrix, self._rows_for_moments):
            return self._maximum.start(rng, np.nan_to_num(matrix.dense(), copy=False) if rows is None else rows, size)
        return spectral_start(rng, matrix, size)

    def hyperparameters_near(self, start: Start) -> dict[str, float]:
        noise, scale = float(np.mean(start.noise)), float(np.mean(np.asarray(self.model.scale)))
        return {"noise_scale": noise * scale, "relative_noise": noise, "concentration": self.model.size / 2}

    @property
    def _rows_for_moments(self) -> int:
        """Without Hamiltonian moves, a spare factor that starts with a column's noise keeps it for many steps."""
        width = self.standard.shape[1]
        if MAX_COLUMNS < width <= _MAX_COLUMNS_FOR_MOMENTS and not isinstance(self.model, SVDDefinition):
            return _MIN_ROWS_FOR_MOMENTS
        return min(MIN_TALL, max(_MIN_ROWS_FOR_MOMENTS, width**2))

    @cached_property
    def _maximum(self) -> "MaximumLikelihood":
        moments, one_noise = Moments.of_complete_rows(self.standard.dense()), isinstance(self.model, SVDDefinition)
        return MaximumLikelihood.of(moments.about_zero() if one_noise else moments, self.model.size, one_noise)


def has_complete_rows(matrix: Matrix, min_rows: int) -> bool:
    min_rows = max(min_rows, _MIN_ROWS_FOR_A_COLUMN * matrix.shape[1])
    return matrix.density >= MIN_DENSITY and matrix.num_complete_rows >= min_rows


def spectral_start(rng: np.random.Generator, matrix: Matrix, size: int) -> Start:
    """Take a randomised SVD (Halko, Martinsson and Tropp 2011) with 0 in the missing cells.

    The noise starts somewhat below what half of it leaves.
    """
    x = sparse.csr_array((matrix.values / matrix.density, (matrix.cell_rows, matrix.cell_columns)), matrix.shape)
    x, basis = x.toarray() if matrix.density >= MIN_DENSITY else x, rng.normal(size=(matrix.shape[1], size))
    for _ in range(_POWER_STEPS):
        basis = x.T @ (span := np.linalg.qr(x @ basis)[0])
    v, values, turn = np.linalg.svd(basis, full_matrices=False)
    left, right = (rng.normal(size=(size, length)) for length in matrix.shape)
    left[: len(values)], right[: len(values)] = turn @ span.T * len(span) ** 0.5, v.T * len(v) ** 0.5
    values = values / np.sqrt(len(span) * len(v))
    values = np.maximum(np.append(values, values[-1] * 0.5 ** np.arange(1, size - len(values) + 1)), 1e-3)
    unexplained = np.mean(matrix.values**2) - matrix.density * np.sum(values[: size // 2] ** 2)
    noise = np.sqrt(max(unexplained, 1e-4)) * rng.uniform(0.5, 1.0)
    return Start(left, values[:, None] * right, noise, 0.0, values)


class MaximumLikelihood(NamedTuple):
    """The noise variances at a rank's greatest likelihood, and the covariance's eigenpairs in units of that noise.

    Spare components can take over noise at no cost in likelihood. Only the prior objects, and with many rows no engine
    moves far on its word. So such a table starts at the rank that the BIC picks, with the rest next to 0.
    """

    moments: Moments
    rank: int
    variances: Floats
    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, moments: Moments, size: int, one_noise: bool) -> "MaximumLikelihood":
        spreads = np.diag(moments.covariance)
        best = cls._given(moments, 0, spreads, one_noise)
        while best.rank < min(size, len(spreads) - 1):
            larger = best._replace(rank=best.rank + 1).converged(one_noise)
            if larger.log_likelihood - best.log_likelihood < (len(spreads) - best.rank) * np.log(moments.num_rows) / 2:
                break
            best = larger
        return best

    @property
    def log_likelihood(self) -> float:
        fitted = 1 + self._signals
        total = np.sum(np.log(self.variances) + np.log(fitted) + self.values / fitted)
        return float(-self.moments.num_rows * total / 2)

    def start(self, rng: np.random.Generator, x: Floats, size: int) -> Start:
        """Draw the scores of the rows `x`. A spare component gets what it has beyond the reach of noise."""
        edge, places = (1 + np.sqrt(len(self.values) / self.moments.num_rows)) ** 2, np.arange(size)
        directions, noise = self.vectors.T[places % len(self.values)], np.sqrt(self.variances)
        signals = np.pad(np.maximum(self._signals, self.values - edge), (0, size))[:size, None] + _MIN_SIGNAL
        right = np.sqrt(signals) * directions * noise
        left = (right / self.variances) @ (x - self.moments.mean).T / (1 + signals)
        left += rng.standard_normal(left.shape) / np.sqrt(1 + signals)
        return Start(left, right, noise, self.moments.mean, np.sqrt(np.mean(right**2, 1)))

    @property
    def _signals(self) -> Floats:
        return np.asarray(np.maximum(self.values - 1, 0) * (np.arange(len(self.values)) < self.rank))

    @classmethod
    def _given(cls, moments: Moments, rank: int, variances: Floats, one_noise: bool) -> "MaximumLikelihood":
        variances = np.maximum(np.full_like(variances, variances.mean()) if one_noise else variances, MIN_NOISE**2)
        values, vectors = np.linalg.eigh(moments.covariance / np.sqrt(np.outer(variances, variances)))
        return cls(moments, rank, variances, values[::-1], vectors[:, ::-1])

    def converged(self, one_noise: bool) -> "MaximumLikelihood":
        """Give the noise what the components leave of each column's variance, and fit them again, in turn."""
        for _ in range(_MAX_ROUNDS):
            rest = np.diag(self.moments.covariance) - self.variances * (self.vectors**2 @ self._signals)
            before, self = self.log_likelihood, self._given(self.moments, self.rank, rest, one_noise)
            if self.log_likelihood - before < _MIN_GAIN:
                break
        return self
