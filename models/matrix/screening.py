"""What would mislead a matrix model: a wild cell, or a column that copies another."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.datasets.matrices import Matrix
from npbayes.priors.components.choosing import possible_values
from npbayes.priors.components.readings import Reading
from npbayes.priors.robust import wild

_WIDTHS = 10.0
_MIN_DISTINCT_VALUES = 10
_MAX_SHOWN = 5
_MIN_CELLS = 30
_ROWS_COMPARED = 2000
_MAX_TIED_COLUMNS = 10


def cells_by_column(matrix: Matrix) -> list[Ints]:
    order = np.argsort(matrix.cell_columns, kind="stable")
    ends = np.cumsum([0, *np.bincount(matrix.cell_columns, minlength=matrix.shape[1])])
    return [order[start:end] for start, end in pairwise(ends)]


def without_wild_cells(matrix: Matrix) -> tuple[Matrix, str]:
    """Take as missing each cell that lies far outside its column, if it is alone in its row. Say which those were."""
    deviations = matrix.values - matrix.column_means(matrix.values)[matrix.cell_columns]
    counts = np.bincount(matrix.cell_columns, minlength=matrix.shape[1])
    # Such a cell holds a good part of its column's squares, unless the column is so long that it hardly matters.
    is_large = deviations**2 > 0.1 * (counts * matrix.column_means(deviations**2))[matrix.cell_columns]
    if not is_large.any():
        return matrix, ""
    is_far, is_wild, columns = np.zeros(len(deviations), bool), np.zeros(len(deviations), bool), cells_by_column(matrix)
    for own in (columns[j] for j in np.unique(matrix.cell_columns[is_large])):
        is_far[own], is_wild[own] = wild(matrix.values[own], 1.0), wild(matrix.values[own], _WIDTHS)
    is_wild &= np.bincount(matrix.cell_rows, is_far)[matrix.cell_rows] == 1
    if not len(found := np.flatnonzero(is_wild)):
        return matrix, ""
    rows, names = matrix.rows[matrix.cell_rows[found]].tolist(), matrix.columns[matrix.cell_columns[found]].tolist()
    places = [
        f"{x:g} in row {row!r} of column {name!r}"
        for x, row, name in zip(matrix.values[found], rows, names, strict=True)
    ]
    listed = ", ".join(places[:_MAX_SHOWN]) + f" and {len(places) - _MAX_SHOWN} more" * (len(places) > _MAX_SHOWN)
    arrays = {name: getattr(matrix, name)[~is_wild] for name in ("values", "cell_rows", "cell_columns")}
    notice = f"taken as missing, since far outside the rest of its column: {listed}. To keep such cells, give scale=."
    return replace(matrix, **arrays), notice


def refuse_copied_columns(matrix: Matrix) -> None:
    """Two columns that agree, in whatever units, have no noise between them, and factors are spent on that."""
    if matrix.shape[1] < 3 or matrix.density < 0.25:
        return
    whole = _first_rows(matrix, _ROWS_COMPARED).dense()
    pairs = _proportional_pairs(whole)
    others = np.delete(whole, np.array(pairs, int).ravel(), 1)
    for first, second in pairs:
        # A value that many other columns share, such as a sample's limit of detection, is no sign of copying.
        is_common = np.sum(others == whole[:, [first]], 1) > _MAX_TIED_COLUMNS
        shared = whole[:, [first, second]][~np.isnan(whole[:, [first, second]]).any(1) & ~is_common]
        if min(len(np.unique(column)) for column in shared.T) >= _MIN_DISTINCT_VALUES:
            names = matrix.columns[[first, second]].tolist()
            raise ValueError(
                f"columns {names[0]!r} and {names[1]!r} are copies of each other; drop one of them, "
                "or insist by giving scale="
            )


def _first_rows(matrix: Matrix, count: int) -> Matrix:
    kept = slice(np.searchsorted(matrix.cell_rows, count))
    return Matrix(
        matrix.values[kept], matrix.cell_rows[kept], matrix.cell_columns[kept], matrix.rows[:count], matrix.columns
    )


def _proportional_pairs(whole: Floats) -> list[tuple[int, int]]:
    """Return none if all columns are proportional, which is a table of rank 1 without noise."""
    seen = ~np.isnan(whole)
    x = np.where(seen, whole - np.nansum(whole, 0) / np.maximum(seen.sum(0), 1), 0)
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    if x.shape[1] ** 2 * len(x) > 1e9:  # sorting finds those that also lack the same cells
        order = np.argsort(np.abs(np.random.default_rng(0).normal(size=len(x)) @ x))
        is_copy = np.abs(np.sum(x[:, order[:-1]] * x[:, order[1:]], 0)) > 1 - 1e-10
        pairs = np.sort([order[:-1][is_copy], order[1:][is_copy]], 0).T
    else:
        mask = seen * 1.0
        counts, sums = np.maximum(mask.T @ mask, 1), x.T @ mask
        squares, products = (x**2).T @ mask - sums**2 / counts, x.T @ x - sums * sums.T / counts
        pairs = np.argwhere(
            np.triu(products**2 > (1 - 1e-10) * squares * squares.T, 1) & (counts >= _MIN_DISTINCT_VALUES)
        )
    return [] if len(np.unique(pairs)) == x.shape[1] else [(first, second) for first, second in pairs.tolist()]


def column_readings(matrix: Matrix) -> list[Reading]:
    """Return each column's possible values. One with few cells gets those of the whole matrix."""
    columns = [matrix.values[own] for own in cells_by_column(matrix)]
    whole = possible_values(matrix.values) if min(map(len, columns)) < _MIN_CELLS else Reading()
    return [whole if len(column) < _MIN_CELLS else possible_values(column) for column in columns]
