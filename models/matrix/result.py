"""What every fitted matrix model offers."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from npbayes.arrays import Floats, Ints
from npbayes.datasets.matrices import Matrix
from npbayes.datasets.tables import read_like, with_dtypes
from npbayes.inference import audit
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups
from npbayes.inference.intervals import Interval, labelled
from npbayes.inference.memory import check_request
from npbayes.inference.pooling import check_tables, draws_for_tables
from npbayes.inference.predictive_check import TableFit
from npbayes.inference.result import SeparableData
from npbayes.models.matrix import report
from npbayes.models.matrix.definition import MatrixModel, OneScaleModel, Units
from npbayes.models.matrix.empty import Empty
from npbayes.models.matrix.groups import kept_group, matrix_of, prior_groups
from npbayes.models.matrix.reconstruction import ColumnDraws, ImplicitRows, Reconstruction
from npbayes.models.matrix.screening import cells_by_column, column_readings
from npbayes.priors.checks import check_count
from npbayes.priors.components.readings import Reading, recorded

Positions = Sequence[ArrayLike]


class MatrixFit(TableFit):
    """A fitted model of a matrix. Methods that take an `interval` then return the triple (mean, lower, upper)."""

    model: MatrixModel
    _gibbs_mixes_better = True

    @overload
    def reconstruct(self, interval: None = None, *, cells: None = None) -> pd.DataFrame: ...
    @overload
    def reconstruct(self, interval: None = None, *, cells: Positions) -> pd.Series: ...
    @overload
    def reconstruct(self, interval: float, *, cells: None = None) -> Interval[pd.DataFrame]: ...
    @overload
    def reconstruct(self, interval: float, *, cells: Positions) -> Interval[pd.Series]: ...
    def reconstruct(
        self, interval: float | None = None, *, cells: Positions | None = None
    ) -> pd.DataFrame | pd.Series | Interval:
        """Return the posterior mean of the matrix without its noise, in the data's shape and units.

        Parameters
        ----------
        interval
            A probability such as 0.9, to get a credible interval for each cell too.
        cells
            A pair (rows, columns) of positions, to get a series of those cells alone.
        """
        if cells is None and interval is None and self._is_tall:
            return self._shaped([self._cells.mean_of_rows(np.arange(self._matrix.shape[0]))], None)
        return self._shaped(self._cells.summary(*_places(cells, self._matrix.shape), interval, noisy=False), cells)

    @overload
    def impute(self, interval: None = None, *, cells: None = None) -> pd.DataFrame: ...
    @overload
    def impute(self, interval: None = None, *, cells: Positions) -> pd.Series: ...
    @overload
    def impute(self, interval: float, *, cells: None = None) -> Interval[pd.DataFrame]: ...
    @overload
    def impute(self, interval: float, *, cells: Positions) -> Interval[pd.Series]: ...
    @overload
    def impute(self, *, cells: None = None, num_tables: int, seed: int = 0) -> list[pd.DataFrame]: ...
    @overload
    def impute(self, *, cells: Positions, num_tables: int, seed: int = 0) -> list[pd.Series]: ...
    def impute(
        self,
        interval: float | None = None,
        *,
        cells: Positions | None = None,
        num_tables: int | None = None,
        seed: int = 0,
    ) -> pd.DataFrame | pd.Series | Interval | list[pd.DataFrame | pd.Series]:
        """Return the data with each missing cell filled by its posterior mean. Observed cells stay as they are.

        Parameters
        ----------
        interval, cells
            As for `reconstruct`. The interval is for the missing value itself, noise included. Neither passes a floor
            or a ceiling that its column shows.
        num_tables
            Return a list of this many tables instead, each completed by one draw, for `npbayes.pool`.
        seed
            For those draws.
        """
        if num_tables is not None:
            rows, columns = _places(cells, self._matrix.shape)
            check_tables(num_tables, interval, 8.0 * len(rows))
            drawn = self._cells.completed(np.random.default_rng(seed), rows, columns, num_tables, self._readings)
            completed = [self._shaped([values], cells) for values in drawn]
            return [with_dtypes(table) for table in completed] if cells is None else completed
        if cells is None and self._is_tall:
            tables = [array.reshape(self._matrix.shape) for array in self._cells.whole_imputed(interval)]
            return self._shaped([self._possible(table, slice(None)) for table in tables], None)
        rows, columns = _places(cells, self._matrix.shape)
        return self._shaped(
            [self._possible(own, columns) for own in self._cells.imputed(rows, columns, interval)], cells
        )

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw `n` independent new rows from the posterior predictive."""
        check_count("n", n, 0)
        check_request(f"{n:,} rows", 16.0 * n * self._matrix.shape[1], "ask for fewer at a time")
        rng = np.random.default_rng(seed)
        return with_dtypes(self._new_rows(rng, rng.integers(len(self._columns.right), size=n)))

    def separable_data(self) -> SeparableData:
        return SeparableData((self._observed_table(),))

    def _observed_table(self) -> pd.DataFrame:
        matrix = self._matrix
        check_request("the whole matrix", 32.0 * matrix.shape[0] * matrix.shape[1], "hold out cells and use impute()")
        return pd.DataFrame(matrix.dense(), matrix.rows, matrix.columns)

    def _replicated_tables(self, rng: np.random.Generator, number: int) -> pd.DataFrame:
        check_request("the drawn tables", 32.0 * number * np.prod(self._matrix.shape, dtype=float), "use sample(n)")
        which = draws_for_tables(rng, len(self._columns.right), number)
        return self._new_rows(rng, np.repeat(which, self._matrix.shape[0]))

    def _new_rows(self, rng: np.random.Generator, which: Ints) -> pd.DataFrame:
        """Draw a row from each of the draws that `which` lists."""
        right, noise, offset = self._columns
        rows = rng.normal(size=(len(which), right.shape[-1]))
        for draw in np.unique(which):
            chosen = which == draw
            signal = self._new_left(rng, draw, int(chosen.sum())) @ right[draw]
            rows[chosen] = offset[draw] + signal + noise[draw] * rows[chosen]
        return pd.DataFrame(recorded(self._readings, self._units.restore(rows)), columns=self._matrix.columns)

    @abstractmethod
    def _new_left(self, rng: np.random.Generator, draw: int, num_rows: int) -> Floats:
        """Draw new rows' coefficients from their prior, as (row, component)."""

    @abstractmethod
    def _implicit_rows(self) -> ImplicitRows: ...

    def _empty(self) -> Empty:
        return Empty.of(self._matrix)

    @property
    def _is_tall(self) -> bool:
        return "left" not in self.raw

    @cached_property
    def _matrix(self) -> Matrix:
        return matrix_of(self.stored)

    @property
    def _units(self) -> Units:
        return self.model.units(self._matrix.shape[1])

    @property
    def _columns(self) -> ColumnDraws:
        return ColumnDraws(*map(self.pooled, ColumnDraws._fields))

    @cached_property
    def _cells(self) -> Reconstruction:
        left = self._implicit_rows() if self._is_tall else self.pooled("left")
        return Reconstruction(self._matrix, self._units, left, self._columns, self._empty(), self.run.seed)

    @cached_property
    def _readings(self) -> list[Reading]:
        return column_readings(self._matrix)

    def _possible(self, values: Floats, columns: Ints | slice) -> Floats:
        low, high = np.array([reading.clipped(np.array([-np.inf, np.inf])) for reading in self._readings]).T
        return np.asarray(np.clip(values, low[columns], high[columns]))

    def _read(self, new: object, argument: str) -> tuple[Floats, pd.Index]:
        table = read_like(new, self._matrix, argument, missing=True)
        return self._units.standardise(table.values), table.rows

    def _in_units(self, log_densities: Floats, x: Floats) -> Floats:
        return np.asarray(log_densities - ~np.isnan(x) @ np.log(self._units.scale))

    def _shaped(self, arrays: list[Floats], cells: Positions | None) -> pd.DataFrame | pd.Series | Interval:
        matrix = self._matrix
        if cells is None:
            return labelled([array.reshape(matrix.shape) for array in arrays], matrix.rows, matrix.columns)
        rows, columns = _places(cells, matrix.shape)
        sides = matrix.rows[rows].to_flat_index(), matrix.columns[columns].to_flat_index()
        return labelled(arrays, pd.MultiIndex.from_arrays(sides, names=["row", "column"]))

    def audited(self) -> dict[str, np.ndarray]:
        cells = np.sort(np.random.default_rng(0).integers(len(self._matrix.values), size=audit.NUM_PROBES))
        signal = self._cells.signal(self._matrix.cell_rows[cells], self._matrix.cell_columns[cells])
        # A tall table keeps the matrices of a few dozen draws, and one number's coverage needs them all.
        noise = {"the noise": self.posterior["noise_scale"].values} if "noise_scale" in self.posterior else {}
        return {"the reconstruction": signal[None], **noise}

    def _model_checks(self) -> Iterator[Check]:
        right, noise, _ = self._columns
        yield from report.check_finite_draws(right, noise)
        if set_aside := self.stored["constant_data"].attrs.get("set_aside"):
            yield Check("wild cells", "notice", set_aside)
        if isinstance(self.model, OneScaleModel):
            yield from report.check_one_scale(self._matrix, noise if "noise_scale" in self.posterior else None)

    def _headline(self, count: str) -> tuple[str, dict[str, str]]:
        return report.headline(type(self.model).__name__, self._matrix, self.posterior, count)

    def _log_likelihood_bytes(self) -> float:
        return 4.0 * len(self._columns.noise) * len(self._matrix.values)

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "prior":
            return prior_groups(self.model, self._matrix, seed)
        x, num_draws, rng = self._matrix.values, len(self._columns.noise), np.random.default_rng(seed)
        check_request(f"the {name} group", 4.0 * num_draws * len(x), "use log_density() or sample(n)")
        values = np.empty((num_draws, len(x)), np.float32 if name == "log_likelihood" else float)
        for block, means, spreads in self._cells.observed_cells():
            if name == "log_likelihood":
                values[:, block] = -(((x[block] - means) / spreads) ** 2 + np.log(2 * np.pi * spreads**2)) / 2
            else:
                values[:, block] = rng.normal(means, spreads)
        if name != "log_likelihood":
            for reading, own in zip(self._readings, cells_by_column(self._matrix), strict=True):
                values[:, own] = reading.recorded(values[:, own])
        return {name: kept_group(self.raw, values, "cell", np.arange(len(x)))}


def _places(cells: Positions | None, shape: tuple[int, int]) -> tuple[Ints, Ints]:
    """Return the rows and the columns of the chosen cells, or of all."""
    if cells is None:
        check_request("the whole matrix", 32.0 * shape[0] * shape[1], "choose some with cells=(rows, columns)")
        rows, columns = np.indices(shape, np.int32).reshape(2, -1)
        return rows, columns
    places = [np.atleast_1d(side) for side in cells]
    is_pair = len(places) == 2 and places[0].shape == places[1].shape
    if not is_pair or any(side.ndim > 1 or side.dtype.kind not in "iu" for side in places):
        raise ValueError("cells must be a pair (rows, columns) of equally long lists of integer positions")
    for side, size, name in zip(places, shape, ("row", "column"), strict=True):
        if (outside := (side < 0) | (side >= size)).any():
            raise ValueError(f"cells has the {name} {side[outside][0]}, and positions run from 0 to {size - 1}")
    return places[0], places[1]
