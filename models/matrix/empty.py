"""Rows and columns without an observed cell, which are taken to be like the others.

The models give each row's and each column's vector a prior about 0, whatever the table's mean. No data would move an
empty one's from there, so in each draw it borrows the vector of one that was observed.
"""

from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.datasets.matrices import Matrix
from npbayes.inference.kernels import Draws


class Empty(NamedTuple):
    """Masks over the rows and over the columns."""

    rows: Bools
    columns: Bools

    @classmethod
    def of(cls, matrix: Matrix) -> "Empty":
        sides = zip((matrix.cell_rows, matrix.cell_columns), matrix.shape, strict=True)
        return cls(*(np.bincount(cells, minlength=size) == 0 for cells, size in sides))

    def at(self, rows: Ints, columns: Ints) -> Bools:
        return np.asarray(self.rows[rows] | self.columns[columns])


def borrowed(vectors: Floats, lenders: Bools, seed: int | None = None) -> Floats:
    """From (draw, component, lender), return (draw, component, 1): their mean or, given a `seed`, one for each draw."""
    if seed is None:
        return np.asarray(vectors.mean(2, float, keepdims=True, where=lenders))
    chosen = np.resize(np.random.default_rng(seed).permutation(np.flatnonzero(lenders)), len(vectors))
    return np.take_along_axis(vectors, chosen[:, None, None], 2)


def with_empty_rows(draws: Draws, matrix: Matrix) -> Draws:
    """Put the empty rows back among the draws. Each takes other rows' coefficients, or their mean distribution."""
    is_empty, rng, whole = Empty.of(matrix).rows, np.random.default_rng(0), {}
    for name in sorted(draws.keys() & {"left", "chances", "weights"}):
        values = draws[name]
        whole[name] = np.empty((*values.shape[:-1], len(is_empty)), values.dtype)
        whole[name][..., ~is_empty] = values
        if name == "left":
            lenders = rng.integers(values.shape[-1], size=(*values.shape[:2], 1, is_empty.sum()))
            whole[name][..., is_empty] = np.take_along_axis(values, lenders, -1)
        else:
            whole[name][..., is_empty] = values.mean(-1, keepdims=True)
    return draws | whole
