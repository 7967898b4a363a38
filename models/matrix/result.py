"""What every fitted matrix model offers."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from numpyro.infer import Predictive

from npbayes.datasets.matrices import Matrix
from npbayes.datasets.tables import read_like
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import number, some
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.intervals import blocks, labelled, summarised
from npbayes.inference.memory import check_request
from npbayes.inference.result import Fit, SeparableData
from npbayes.models.matrix.definition import MIN_NOISE
from npbayes.models.matrix.empty import Empty, borrowed
from npbayes.models.matrix.groups import kept_group, matrix_of
from npbayes.priors.checks import check_count

_NUM_PRIOR_DRAWS = 50
_MAX_UNEVEN = 10.0
_NUM_TALL_LENDERS = 200


class MatrixFit(Fit):
    """A fitted model of a matrix. Methods that take an `interval` then return the triple (mean, lower, upper)."""

    _gibbs_mixes_better = True

    def reconstruct(self, interval: float | None = None, *, cells: Any = None) -> Any:
        """Return the posterior mean of the matrix without its noise, in the data's shape and units.

        Parameters
        ----------
        interval
            A probability such as 0.9, to get a credible interval for each cell too.
        cells
            A pair (rows, columns) of positions, to get a series of those cells alone.
        """
        if cells is None and interval is None and self._is_tall:
            return self._shaped([self._mean_of_rows(np.arange(self._matrix.shape[0]))], None)
        rows, columns = self._places(cells)
        return self._shaped(self._summary_at(rows, columns, interval, noisy=False), cells)

    def impute(self, interval: float | None = None, *, cells: Any = None) -> Any:
        """Return the data with each missing cell filled by its posterior mean. Observed cells stay as they are.

        The arguments are those of `reconstruct`. The interval is for the missing value itself, noise included.
        """
        if cells is None and self._is_tall:
            return self._shaped(self._whole_imputed(interval), None)
        matrix, (rows, columns) = self._matrix, self._places(cells)
        observed = matrix.cell_rows.astype(np.int64) * matrix.shape[1] + matrix.cell_columns
        wanted = rows.astype(np.int64) * matrix.shape[1] + columns
        nearest = np.minimum(np.searchsorted(observed, wanted), len(observed) - 1)
        missing, arrays = observed[nearest] != wanted, []
        for filled in self._summary_at(rows[missing], columns[missing], interval, noisy=True):
            arrays.append(matrix.values[nearest])
            arrays[-1][missing] = filled
        return self._shaped(arrays, cells)

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw `n` independent new rows from the posterior predictive."""
        check_count("n", n, 0)
        check_request(f"{n:,} rows", 16.0 * n * self._matrix.shape[1], "ask for fewer at a time")
        rng, right = np.random.default_rng(seed), self.pooled("right")
        which, rows = rng.integers(len(right), size=n), rng.normal(size=(n, right.shape[-1]))
        for draw in np.unique(which):
            chosen = which == draw
            signal = self._new_left(rng, draw, int(chosen.sum())) @ right[draw]
            rows[chosen] = self.pooled("offset")[draw] + signal + self.pooled("noise")[draw] * rows[chosen]
        return pd.DataFrame(self._centre + self._scale * rows, columns=self._matrix.columns)

    @abstractmethod
    def _new_left(self, rng: np.random.Generator, draw: int, num_rows: int) -> NDArray[Any]:
        """Draw new rows' coefficients from their prior, as (row, component)."""

    @abstractmethod
    def _drawn_left(self, rng: np.random.Generator, rows: NDArray[Any]) -> NDArray[Any]:
        """Draw these fitted rows' coefficients for each kept draw of a tall table, as (draw, component, row)."""

    @abstractmethod
    def _mean_signal(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the standardised posterior mean of these rows of a tall table, without drawing their coefficients."""

    @property
    def _is_tall(self) -> bool:
        return "left" not in self.raw

    def _left_at(self, rows: NDArray[Any]) -> NDArray[Any]:
        if not self._is_tall:
            return self.pooled("left")[..., rows]
        return self._drawn_left(np.random.default_rng([self.run.seed, *rows[:1]]), rows)

    def _mean_of_rows(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        means = np.empty((len(rows), self._matrix.shape[1]))
        for block in blocks(len(rows), 8 * means.shape[1]):
            means[block] = self._centre + self._scale * self._mean_signal(rows[block])
        empty = self._empty
        if empty.rows[rows].any():
            means[empty.rows[rows]] = self._mean_of_observed_rows
        if empty.columns.any():
            means[:, empty.columns] = means.mean(1, keepdims=True, where=~empty.columns)
        return means

    @cached_property
    def _mean_of_observed_rows(self) -> NDArray[np.float64]:
        rows = np.flatnonzero(~self._empty.rows)
        parts = (self._mean_of_rows(rows[block]).sum(0) for block in blocks(len(rows), 8 * self._matrix.shape[1]))
        return np.asarray(sum(parts) / len(rows))

    def _mean_of_cells(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float64]:
        rows, by_row = np.unique(rows, return_inverse=True)
        return np.asarray(self._mean_of_rows(rows)[by_row, columns])

    def _whole_imputed(self, interval: float | None) -> list[NDArray[Any]]:
        gaps, arrays = np.nonzero(np.isnan(self._matrix.dense())), []
        for filled in self._summary_at(gaps[0], gaps[1], interval, noisy=True):
            arrays.append(self._matrix.dense())
            arrays[-1][gaps] = filled
        return arrays

    @cached_property
    def _matrix(self) -> Matrix:
        return matrix_of(self.stored)

    @cached_property
    def _empty(self) -> Empty:
        return Empty.of(self._matrix)

    @property
    def _centre(self) -> NDArray[np.float64]:
        return np.asarray(self.model._centre(self._matrix.shape[1]))

    @property
    def _scale(self) -> NDArray[np.float64]:
        return np.broadcast_to(np.asarray(self.model.scale, float), self._matrix.shape[1])

    def _read(self, new: Any, argument: str) -> tuple[NDArray[np.float64], pd.Index]:
        table = read_like(new, self._matrix, argument, missing=True)
        return (table.values - self._centre) / self._scale, table.rows

    def _in_units(self, log_densities: NDArray[Any], x: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(log_densities - ~np.isnan(x) @ np.log(self._scale))

    def _places(self, cells: Any) -> tuple[NDArray[Any], ...]:
        shape = self._matrix.shape
        if cells is None:
            check_request("the whole matrix", 32.0 * shape[0] * shape[1], "choose some with cells=(rows, columns)")
            return tuple(np.indices(shape, np.int32).reshape(2, -1))
        places = tuple(np.atleast_1d(side) for side in cells)
        if (
            len(places) != 2
            or places[0].shape != places[1].shape
            or any(p.ndim > 1 or p.dtype.kind not in "iu" for p in places)
        ):
            raise ValueError("cells must be a pair (rows, columns) of equally long lists of integer positions")
        for side, size, name in zip(places, shape, ("row", "column"), strict=True):
            if (outside := (side < 0) | (side >= size)).any():
                raise ValueError(f"cells has the {name} {side[outside][0]}, and positions run from 0 to {size - 1}")
        return places

    def _shaped(self, arrays: list[NDArray[Any]], cells: Any) -> Any:
        matrix = self._matrix
        if cells is None:
            return labelled([array.reshape(matrix.shape) for array in arrays], matrix.rows, matrix.columns)
        rows, columns = self._places(cells)
        sides = matrix.rows[rows].to_flat_index(), matrix.columns[columns].to_flat_index()
        return labelled(arrays, pd.MultiIndex.from_arrays(sides, names=["row", "column"]))

    def _signal_at(self, rows: NDArray[Any], columns: NDArray[Any], averaged: bool = False) -> NDArray[Any]:
        """Return standardised draws of these cells. If `averaged`, empty rows and columns borrow a mean vector."""
        (rows, by_row), (columns, by_column) = (np.unique(side, return_inverse=True) for side in (rows, columns))
        left, right = self._left_at(rows).astype(self.pooled("right").dtype), self.pooled("right")[..., columns]
        offset, empty = self.pooled("offset")[:, columns], self._empty
        if empty.rows[rows].any():
            left[..., empty.rows[rows]] = borrowed(*self._lending_rows, None if averaged else 0)
        if (places := empty.columns[columns]).any():
            lent, own = borrowed(self._columns_in_units, ~empty.columns, None if averaged else 1), columns[places]
            right[..., places] = lent[:, 1:] / self._scale[own]
            offset[:, places] = (lent[:, 0] - self._centre[own]) / self._scale[own]
        if len(rows) * len(columns) < 20 * len(by_row):  # a matrix product is faster unless they are very scattered
            products = (left.swapaxes(1, 2) @ right)[:, by_row, by_column]
        else:
            products = np.einsum("skc,skc->sc", left[..., by_row], right[..., by_column])
        return np.asarray(products + offset[:, by_column])

    @cached_property
    def _lending_rows(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Rows' coefficients as (draw, component, row), and which of those rows are not empty."""
        if not self._is_tall:
            return self.pooled("left"), ~self._empty.rows
        rows = np.random.default_rng(0).choice(np.flatnonzero(~self._empty.rows), _NUM_TALL_LENDERS)
        return self._left_at(rows), np.ones(len(rows), bool)

    @cached_property
    def _columns_in_units(self) -> NDArray[Any]:
        """Each column's level and then its vector, as (draw, 1 + component, column)."""
        levels = self._centre + self._scale * self.pooled("offset")
        return np.concatenate([levels[:, None], self._scale * self.pooled("right")], 1)

    def _summary_at(self, rows: Any, columns: Any, interval: float | None, noisy: bool) -> list[NDArray[Any]]:
        if self._is_tall and interval is None:
            return [self._mean_of_cells(rows, columns)]
        rng, noise = np.random.default_rng(self.run.seed), self.pooled("noise")

        def draws_of(block: slice) -> NDArray[Any]:
            signal = self._signal_at(rows[block], columns[block], averaged=interval is None)
            if not (noisy and interval):
                return signal
            # Opposite pairs of errors leave the mean as it is without them.
            errors = noise[:, columns[block]] * rng.standard_normal(signal.shape, np.float32)
            return np.concatenate([signal + errors, signal - errors])

        arrays = summarised(draws_of, len(rows), 10 * len(noise), interval)
        arrays = [self._centre[columns] + self._scale[columns] * array for array in arrays]
        if interval is not None and (places := self._is_tall | self._empty.at(rows, columns)).any():
            arrays[0][places] = self._summary_at(rows[places], columns[places], None, noisy)[0]
        return arrays

    def _model_checks(self) -> Iterator[Check]:
        matrix, noise = self._matrix, self.pooled("noise")
        if not (np.isfinite(noise).all() and np.isfinite(self.pooled("right")).all()):
            yield Check("draws", "failure", "some are not finite. Check the priors, or turn on JAX's 64 bits.")
        if np.ndim(self.model.scale):
            return
        if "noise_scale" in self.posterior and noise.mean() < 2 * MIN_NOISE:
            advice = "If the columns have large means, use center=True."
            yield Check(
                "noise",
                "notice",
                f"under {2 * MIN_NOISE:g} of the data's scale, where its default prior ends. {advice}",
            )
        spreads = np.sqrt(
            matrix.column_means((matrix.values - matrix.column_means(matrix.values)[matrix.cell_columns]) ** 2)
        )
        if spreads.max() > _MAX_UNEVEN * np.median(spreads) > 0:
            widest, ratio = matrix.columns[spreads.argmax()], spreads.max() / np.median(spreads)
            found = f"column {widest!r} varies {ratio:.0f} times as much as most"
            yield Check(
                "columns", "notice", f"{found}, and all share one noise scale. If their units differ, standardise them."
            )

    def _headline(self, count: str) -> tuple[str, dict[str, str]]:
        """Return the report's title, and its lines on the posterior of the `count` and on the other numbers."""
        matrix = self._matrix
        title = (
            f"{type(self.model).__name__} fitted to {some(matrix.shape[0], 'row')} × {some(matrix.shape[1], 'column')}"
        )
        if missing := matrix.shape[0] * matrix.shape[1] - len(matrix.values):
            title += f", with {some(missing, 'cell')} missing"
        chances = pd.Series(self.posterior[count].values.ravel()).value_counts(normalize=True)[:4]
        findings = {
            count.replace("num_", "").capitalize(): f"{', '.join(f'{k} ({p:.0%})' for k, p in chances.items())}."
        }
        means = {
            name: draws.values.mean() for name, draws in self.posterior.items() if name != count and draws.ndim == 2
        }
        if means:
            findings["Learned"] = f"{', '.join(f'{name} {number(mean)}' for name, mean in means.items())}."
        return title, findings

    def separable_data(self) -> SeparableData:
        matrix = self._matrix
        check_request("the whole matrix", 32.0 * matrix.shape[0] * matrix.shape[1], "hold out cells and use impute()")
        return SeparableData((pd.DataFrame(matrix.dense(), matrix.rows, matrix.columns),))

    def _log_likelihood_bytes(self) -> float:
        return 4.0 * len(self.pooled("noise")) * len(self._matrix.values)

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "prior":
            return self._prior_groups(seed)
        matrix, noise, rng = self._matrix, self.pooled("noise"), np.random.default_rng(seed)
        check_request(f"the {name} group", 4.0 * len(noise) * len(matrix.values), "use log_density() or sample(n)")
        values = np.empty((len(noise), len(matrix.values)), np.float32 if name == "log_likelihood" else float)
        for rows in blocks(matrix.shape[0], 10 * len(noise) * -(-len(matrix.values) // matrix.shape[0])):
            block = slice(
                *np.searchsorted(matrix.cell_rows, np.array([rows.start, rows.stop], np.int32))
            )  # a row's cells share a draw
            columns = matrix.cell_columns[block]
            means = self._centre[columns] + self._scale[columns] * self._signal_at(matrix.cell_rows[block], columns)
            spreads = self._scale[columns] * noise[:, columns]
            if name == "log_likelihood":
                values[:, block] = (
                    -(((matrix.values[block] - means) / spreads) ** 2 + np.log(2 * np.pi * spreads**2)) / 2
                )
            else:
                values[:, block] = rng.normal(means, spreads)
        return {name: kept_group(self.raw, values, "cell", np.arange(len(matrix.values)))}

    def _prior_groups(self, seed: int) -> dict[str, xr.Dataset]:
        matrix, learned = self._matrix, sorted(self.model.hyperparameters.priors)
        check_request(
            "the prior predictive", 8.0 * _NUM_PRIOR_DRAWS * np.prod(matrix.shape), "fit fewer rows or columns"
        )
        predictive = Predictive(self.model, num_samples=_NUM_PRIOR_DRAWS, return_sites=[*learned, "x"])
        drawn = {name: np.asarray(v)[None] for name, v in predictive(jax.random.key(seed), shape=matrix.shape).items()}
        cells = drawn.pop("x")[..., matrix.cell_rows, matrix.cell_columns]
        replicates = draws_dataset({"x": (("cell",), cells)}, cell=np.arange(len(matrix.values)))
        return {"prior": draws_dataset(drawn), "prior_predictive": replicates}
