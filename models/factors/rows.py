"""The rows of a low-rank model in their shortest form, and their scores given the loadings.

Complete rows matter only through their cross-products, so a rotation packs any number of them into as many rows as
there are columns, and leaves rows of zeros. The scores of those matter only through their own cross-products, which
Bartlett's triangle gives in as many rows as there are factors. A sweep then costs the same for a million complete rows
as for a hundred.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.matrix.algebra import cholesky, dot, fill_with_normals, inverse


class PackedRows(NamedTuple):
    """`x` has the incomplete rows as they are, then the packed ones, then those that stand for `num_zeros` zero rows.

    If packing would save nothing, `num_zeros` is 0 and `x` is the table. `constant` is the column of ones under the
    same rotation, `missing` has the (row, column) of each missing cell, and `num_rows` counts the table's own.
    """

    x: Floats
    constant: Floats
    missing: Ints
    num_zeros: int
    num_rows: int

    @classmethod
    def of(cls, table: Floats, num_factors: int) -> "PackedRows":
        rows, incomplete = np.column_stack([np.ones(len(table)), table]), np.isnan(table).any(1)
        num_complete, num_zeros = int(np.count_nonzero(~incomplete)), 0
        if num_complete > num_when_packed(table.shape[1], num_factors):
            num_zeros = num_complete - rows.shape[1]
            zeros = np.zeros((num_factors, rows.shape[1]))
            rows = np.vstack([rows[incomplete], np.linalg.qr(rows[~incomplete], "r"), zeros])
        x = rows[:, 1:].copy()
        return cls(np.nan_to_num(x), rows[:, 0].copy(), np.argwhere(np.isnan(x)).copy(), num_zeros, len(table))

    @classmethod
    def plain(cls, complete: Floats) -> "PackedRows":
        """Return complete rows as they are."""
        return cls(np.ascontiguousarray(complete), np.ones(len(complete)), np.zeros((0, 2), int), 0, len(complete))


def num_when_packed(num_columns: int, num_factors: int) -> int:
    """Return the rows into which any number of complete ones are packed."""
    return num_columns + 1 + num_factors


class Projection(NamedTuple):
    """The loadings' products with themselves and with the centred rows, each column weighted by its precision.

    The rows tell of the scores and the scales only through these.
    """

    gram: Floats
    pulls: Floats
    num_rows: int

    def log_likelihood(self, logs: Floats) -> float:
        return without_scores(self, logs)


@jitable()
def without_scores(projection: Projection, logs: Floats) -> float:
    """Return the log-likelihood of the log scales, with the scores integrated out."""
    inverse_root, white = _whitened(projection, logs)
    total = dot(white.ravel(), white.ravel()) / 2
    for k in range(len(logs)):
        total += projection.num_rows * np.log(inverse_root[k, k])
    return total


@njit()
def drawn_scores(rng: np.random.Generator, rows: PackedRows, projection: Projection, logs: Floats) -> Floats:
    inverse_root, white = _whitened(projection, logs)
    _add_standard_scores(rng, rows, white)
    return inverse_root.T @ white


@njit()
def _whitened(projection: Projection, logs: Floats) -> tuple[Floats, Floats]:
    """Return R, for which Rᵀ·R is the covariance of a row's scores, and the rows' W, for which Rᵀ·W are their means."""
    precision, scales = projection.gram.copy(), logs.copy()
    for k in range(len(logs)):
        scales[k] = math.exp(logs[k])
        for other in range(k + 1):
            precision[k, other] *= scales[k] * scales[other]
        precision[k, k] += 1
    inverse_root = inverse(cholesky(precision, len(logs)))
    for k in range(len(logs)):
        for other in range(len(logs)):
            precision[k, other] = inverse_root[k, other] * scales[other]
    return inverse_root, precision @ projection.pulls


@jitable()
def _add_standard_scores(rng: np.random.Generator, rows: PackedRows, scores: Floats) -> None:
    """Add to (factor, row) what independent standard normal scores become."""
    normals = np.zeros(len(rows.x) - (len(scores) if rows.num_zeros else 0))
    for k in range(len(scores)):
        fill_with_normals(rng, normals)
        for i in range(len(normals)):
            scores[k, i] += normals[i]
        if rows.num_zeros:
            for i in range(k):
                scores[k, len(normals) + i] += rng.standard_normal()
            scores[k, len(normals) + k] += math.sqrt(2 * rng.standard_gamma((rows.num_zeros - k) / 2))
