"""How the shrinkage SVD's sweep lays out a matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npbayes.arrays import Bools, Floats
from npbayes.datasets.matrices import Matrix
from npbayes.models.factors.observed import Cells, Listed, Table
from npbayes.models.factors.rows import PackedRows, num_when_packed
from npbayes.models.matrix.cells import MIN_DENSITY


@dataclass(frozen=True)
class Layout:
    """The sweep's columns. The model treats both sides alike, so those of a table are its long side.

    The complete ones are packed, if that makes them fewer for `size` components.
    """

    matrix: Matrix
    size: int

    @property
    def is_transposed(self) -> bool:
        return not self._is_listed and self.matrix.shape[0] > self.matrix.shape[1]

    @cached_property
    def is_packed(self) -> Bools:
        matrix, places = self.matrix, self.matrix.cell_rows if self.is_transposed else self.matrix.cell_columns
        is_complete = np.bincount(places, minlength=matrix.shape[not self.is_transposed]) == self._width
        return np.asarray(is_complete & (not self._is_listed and is_complete.sum() > self._num_when_packed))

    @property
    def num_saved(self) -> int:
        """The cells by which packing shortens a sweep."""
        return self._width * max(int(self.is_packed.sum()) - self._num_when_packed, 0)

    @property
    def num_swept(self) -> int:
        """The cells that a sweep passes over."""
        return len(self.matrix.values) if self._is_listed else int(np.prod(self.matrix.shape)) - self.num_saved

    def cells(self) -> tuple[Cells, PackedRows]:
        """Return the cells, and the packed columns, which come last in them."""
        if self._is_listed:
            matrix, packed = self.matrix, PackedRows.plain(np.zeros((0, self._width)))
            starts = np.searchsorted(matrix.cell_rows, np.arange(self._width + 1)).astype(np.uint64)
            return Listed(matrix.values[None].copy(), starts, matrix.cell_columns.astype(np.uint32)), packed
        columns = self._dense()
        packed = PackedRows.of(columns[self.is_packed], self.size)
        table = np.vstack([columns[~self.is_packed], packed.x]).T.copy()
        return Table(np.nan_to_num(table), ~np.isnan(table)), packed

    @cached_property
    def unpacked(self) -> PackedRows:
        """The packed columns, as the matrix has them."""
        return PackedRows.plain(self._dense()[self.is_packed])

    def sides(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """Turn the matrix's two sides into the sweep's, or back."""
        return (right, left) if self.is_transposed else (left, right)

    def _dense(self) -> Floats:
        return self.matrix.dense() if self.is_transposed else self.matrix.dense().T

    @property
    def _is_listed(self) -> bool:
        return self.matrix.density < MIN_DENSITY

    @property
    def _width(self) -> int:
        return self.matrix.shape[self.is_transposed]

    @property
    def _num_when_packed(self) -> int:
        return num_when_packed(self._width, self.size)
