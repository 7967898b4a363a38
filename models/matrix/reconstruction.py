"""The posterior of a matrix's cells, from draws of its two factors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from npbayes.arrays import Bools, Floats, Ints
from npbayes.datasets.matrices import Matrix
from npbayes.inference.intervals import blocks, summarised
from npbayes.inference.pooling import draws_for_tables
from npbayes.models.matrix.definition import Units
from npbayes.models.matrix.empty import Empty, borrowed
from npbayes.priors.components.readings import Reading

_NUM_TALL_LENDERS = 200


class ColumnDraws(NamedTuple):
    """The columns' side in standardised units: `right` is (draw, component, column), and the others (draw, column)."""

    right: Floats
    noise: Floats
    offset: Floats

    def take(self, draws: Ints) -> "ColumnDraws":
        return ColumnDraws(*(values[draws] for values in self))


class ImplicitRows(Protocol):
    """The rows' side of a tall table, of which no draws are kept."""

    def draw(self, rng: np.random.Generator, rows: Ints) -> Floats:
        """Draw these rows' coefficients for each draw of the columns, as (draw, component, row)."""

    def mean_signal(self, rows: Ints) -> Floats:
        """Return the standardised posterior mean of these rows' cells."""


@dataclass(frozen=True)
class Reconstruction:
    """Cells are named by arrays of their rows and columns. A summary is a mean, and then the ends of any interval."""

    matrix: Matrix
    units: Units
    left: Floats | ImplicitRows
    columns: ColumnDraws
    empty: Empty
    seed: int

    def summary(self, rows: Ints, columns: Ints, interval: float | None, *, noisy: bool) -> list[Floats]:
        if self._is_tall and interval is None:
            rows, by_row = np.unique(rows, return_inverse=True)
            return [self.mean_of_rows(rows)[by_row, columns]]
        rng, noise = np.random.default_rng(self.seed), self.columns.noise

        def draws_of(block: slice) -> Floats:
            signal = self.signal(rows[block], columns[block], averaged=interval is None)
            if not (noisy and interval):
                return signal
            # Opposite pairs of errors leave the mean as it is without them.
            errors = noise[:, columns[block]] * rng.standard_normal(signal.shape, np.float32)
            return np.concatenate([signal + errors, signal - errors])

        arrays = [
            self.units.restore(array, columns) for array in summarised(draws_of, len(rows), 10 * len(noise), interval)
        ]
        if interval is not None and (places := self._is_tall | self.empty.at(rows, columns)).any():
            arrays[0][places] = self.summary(rows[places], columns[places], None, noisy=noisy)[0]
        return arrays

    def imputed(self, rows: Ints, columns: Ints, interval: float | None) -> list[Floats]:
        """Return the values of those cells that were observed, and a summary of the others."""
        values, missing = self._looked_up(rows, columns)
        summary = self.summary(rows[missing], columns[missing], interval, noisy=True)
        return [_filled(values.copy(), missing, fills) for fills in summary]

    def completed(
        self, rng: np.random.Generator, rows: Ints, columns: Ints, num_tables: int, readings: list[Reading]
    ) -> Floats:
        """Return these cells as (table, cell). In a table, all that are missing come from one draw."""
        (values, missing), noise = self._looked_up(rows, columns), self.columns.noise
        tables, which = np.tile(values, (num_tables, 1)), draws_for_tables(rng, len(noise), num_tables)
        cells = np.flatnonzero(missing)[np.argsort(rows[missing], kind="stable")]
        reseeded, in_order = replace(self, seed=int(rng.integers(2**32))), rows[cells]
        # The blocks end with rows, since a row's cells share a draw of its coefficients.
        starts = np.searchsorted(in_order, [in_order[block][:1] for block in blocks(len(cells), 10 * len(noise))])
        for own in filter(len, np.split(cells, starts.ravel())):
            drawn = rng.normal(reseeded.signal(rows[own], columns[own])[which], noise[which][:, columns[own]])
            tables[:, own] = self.units.restore(drawn, columns[own])
        for column, places in pd.Series(cells).groupby(columns[cells]):
            tables[:, places] = readings[column].recorded(tables[:, places])
        return tables

    def whole_imputed(self, interval: float | None) -> list[Floats]:
        """Do so for all cells, without a position for each observed one."""
        missing = np.isnan(self.matrix.dense())
        rows, columns = np.nonzero(missing)
        summary = self.summary(rows, columns, interval, noisy=True)
        return [_filled(self.matrix.dense(), missing, values) for values in summary]

    def mean_of_rows(self, rows: Ints) -> Floats:
        """Return the posterior mean of whole rows of a tall table."""
        assert not isinstance(self.left, np.ndarray)
        means, empty = np.empty((len(rows), self.matrix.shape[1])), self.empty
        for block in blocks(len(rows), 8 * means.shape[1]):
            means[block] = self.units.restore(self.left.mean_signal(rows[block]))
        if empty.rows[rows].any():
            means[empty.rows[rows]] = self._mean_of_observed_rows
        if empty.columns.any():
            means[:, empty.columns] = means.mean(1, keepdims=True, where=~empty.columns)
        return means

    def observed_cells(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield blocks of the observed cells, with the draws of their means and standard deviations."""
        matrix, noise = self.matrix, self.columns.noise
        # The blocks end with rows, since a row's cells share a draw of its coefficients.
        for rows in blocks(matrix.shape[0], 10 * len(noise) * -(-len(matrix.values) // matrix.shape[0])):
            block = slice(*np.searchsorted(matrix.cell_rows, np.array([rows.start, rows.stop], np.int32)))
            columns = matrix.cell_columns[block]
            means = self.units.restore(self.signal(matrix.cell_rows[block], columns), columns)
            yield block, means, self.units.scale[columns] * noise[:, columns]

    def _looked_up(self, rows: Ints, columns: Ints) -> tuple[Floats, Bools]:
        """Return these cells' values, and which of them are missing and so have another's."""
        matrix = self.matrix
        observed = matrix.cell_rows.astype(np.int64) * matrix.shape[1] + matrix.cell_columns
        wanted = rows.astype(np.int64) * matrix.shape[1] + columns
        nearest = np.minimum(np.searchsorted(observed, wanted), len(observed) - 1)
        return matrix.values[nearest], observed[nearest] != wanted

    @property
    def _is_tall(self) -> bool:
        return not isinstance(self.left, np.ndarray)

    def _left_at(self, rows: Ints) -> Floats:
        if isinstance(self.left, np.ndarray):
            return self.left[..., rows]
        return self.left.draw(np.random.default_rng([self.seed, *rows[:1]]), rows)

    def signal(self, rows: Ints, columns: Ints, averaged: bool = False) -> Floats:
        """Return standardised draws of these cells. If `averaged`, empty rows and columns borrow a mean vector."""
        (rows, by_row), (columns, by_column) = (np.unique(side, return_inverse=True) for side in (rows, columns))
        right, offset, empty = self.columns.right[..., columns], self.columns.offset[:, columns], self.empty
        left = self._left_at(rows).astype(right.dtype)
        if empty.rows[rows].any():
            left[..., empty.rows[rows]] = borrowed(*self._lending_rows, None if averaged else 0)
        if (places := empty.columns[columns]).any():
            lent, own = borrowed(self._columns_in_units, ~empty.columns, None if averaged else 1), columns[places]
            right[..., places] = lent[:, 1:] / self.units.scale[own]
            offset[:, places] = self.units.standardise(lent[:, 0], own)
        if len(rows) * len(columns) < 20 * len(by_row):  # a matrix product is faster unless they are very scattered
            products = (left.swapaxes(1, 2) @ right)[:, by_row, by_column]
        else:
            products = np.einsum("skc,skc->sc", left[..., by_row], right[..., by_column])
        return np.asarray(products + offset[:, by_column])

    @cached_property
    def _mean_of_observed_rows(self) -> Floats:
        rows = np.flatnonzero(~self.empty.rows)
        parts = (self.mean_of_rows(rows[block]).sum(0) for block in blocks(len(rows), 8 * self.matrix.shape[1]))
        return np.asarray(sum(parts) / len(rows))

    @cached_property
    def _lending_rows(self) -> tuple[Floats, Bools]:
        """Rows' coefficients as (draw, component, row), and which of those rows are not empty."""
        if isinstance(self.left, np.ndarray):
            return self.left, ~self.empty.rows
        rows = np.random.default_rng(0).choice(np.flatnonzero(~self.empty.rows), _NUM_TALL_LENDERS)
        return self._left_at(rows), np.ones(len(rows), bool)

    @cached_property
    def _columns_in_units(self) -> Floats:
        """Each column's mean and then its vector, as (draw, 1 + component, column)."""
        means = self.units.restore(self.columns.offset)
        return np.concatenate([means[:, None], self.units.scale * self.columns.right], 1)


def _filled(values: Floats, missing: Bools, fills: Floats) -> Floats:
    values[missing] = fills
    return values
