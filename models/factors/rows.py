"""The rows of a factor model in their shortest form.

Complete rows matter only through their cross-products, so a rotation packs any number of them into as many rows as
there are columns, and leaves rows of zeros. The scores of those matter only through their own cross-products, which
Bartlett's triangle gives in as many rows as there are factors. A sweep then costs the same for a million complete rows
as for a hundred.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import njit
from npbayes.models.matrix.algebra import fill_with_normals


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
        num_zeros = int(np.count_nonzero(~incomplete)) - rows.shape[1]
        if packs := num_zeros > num_factors:
            zeros = np.zeros((num_factors, rows.shape[1]))
            rows = np.vstack([rows[incomplete], np.linalg.qr(rows[~incomplete], "r"), zeros])
        x = rows[:, 1:].copy()
        return cls(np.nan_to_num(x), rows[:, 0].copy(), np.argwhere(np.isnan(x)).copy(), packs * num_zeros, len(table))


@njit()
def add_standard_scores(rng: np.random.Generator, rows: PackedRows, scores: Floats) -> None:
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
