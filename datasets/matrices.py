"""A matrix as its observed cells, whether it came as a table with missing cells or as a sparse matrix."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from npbayes.arrays import Floats
from npbayes.datasets.tables import LARGEST_VALUE, read_observations, refuse_counters, table_of


@dataclass(frozen=True)
class Matrix:
    """`values` are at the positions (`cell_rows`, `cell_columns`), row by row. All other cells are missing."""

    values: NDArray[np.float64]
    cell_rows: NDArray[np.int32]
    cell_columns: NDArray[np.int32]
    rows: pd.Index
    columns: pd.Index

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def density(self) -> float:
        return len(self.values) / len(self.rows) / len(self.columns)

    @cached_property
    def num_complete_rows(self) -> int:
        return int(np.count_nonzero(np.bincount(self.cell_rows) == self.shape[1]))

    def without_empty_rows(self) -> "Matrix":
        starts_row = np.append(True, self.cell_rows[1:] != self.cell_rows[:-1])
        if starts_row.sum() == len(self.rows):
            return self
        cell_rows = np.cumsum(starts_row, dtype=np.int32) - 1
        return replace(self, cell_rows=cell_rows, rows=self.rows[self.cell_rows[starts_row]])

    def dense(self) -> NDArray[np.float64]:
        """Return the whole matrix, with NaN in its missing cells."""
        if self.density == 1:
            return self.values.reshape(self.shape).copy()
        whole = np.full(self.shape, np.nan)
        whole[self.cell_rows, self.cell_columns] = self.values
        return whole

    def column_means(self, values: Floats) -> NDArray[np.float64]:
        """Average a value for each cell within each column. An empty column gets the mean of all cells."""
        counts = np.bincount(self.cell_columns, minlength=self.shape[1])
        sums = np.bincount(self.cell_columns, values, self.shape[1])
        return np.where(counts > 0, sums / np.maximum(counts, 1), values.mean())


def read_matrix(data: object, *, takes_sparse: bool = False) -> Matrix:
    """Read a table in which cells may be missing. The observed cells of a sparse matrix are those that it stores."""
    if takes_sparse and sparse.issparse(data):
        matrix = _from_sparse(sparse.coo_array(data))
    else:
        frame, flat = read_observations(data)
        refuse_counters(frame, "or insist by passing data.to_numpy()")
        table = table_of(frame, flat, "data", missing=True)
        seen = ~np.isnan(table.values)
        # pandas gives this name to what follows a separator at the end of each line.
        if spare := [name for name in table.columns[~seen.any(0)] if str(name).startswith("Unnamed: ")]:
            raise ValueError(f"column {spare[0]!r} of data has no name and no values; drop it")
        rows, columns = (np.broadcast_to(side, seen.shape)[seen] for side in np.indices(seen.shape, np.int32, True))
        matrix = Matrix(table.values[seen], rows, columns, table.rows, table.columns)
    if not len(matrix.values):
        raise ValueError("data has no observed cells")
    return matrix


def _from_sparse(cells: sparse.coo_array) -> Matrix:
    if cells.ndim != 2 or cells.dtype.kind not in "biuf":
        raise TypeError(f"a sparse matrix must have two dimensions and real numbers, not {cells.shape} {cells.dtype}")
    order = np.lexsort((cells.col, cells.row))
    order = order[~np.isnan(cells.data[order].astype(float))]
    values, rows, columns = cells.data[order].astype(float), cells.row[order], cells.col[order]
    for faulty, fault in [
        (np.abs(values) > LARGEST_VALUE, f"is not finite and within ±{LARGEST_VALUE:g}"),
        ((np.diff(rows) == 0) & (np.diff(columns) == 0), "is given twice; keep one value, or their mean"),
    ]:
        if faulty.any():
            raise ValueError(
                f"the cell of data in row {rows[faulty.argmax()]}, column {columns[faulty.argmax()]} {fault}"
            )
    num_rows, num_columns = cells.shape
    return Matrix(
        values, rows.astype(np.int32), columns.astype(np.int32), pd.RangeIndex(num_rows), pd.RangeIndex(num_columns)
    )
