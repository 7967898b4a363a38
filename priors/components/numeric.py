"""The default component for numbers, which reads each column as it is, and the one for censored values."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from npbayes.arrays import Floats
from npbayes.priors.components import choosing, copies
from npbayes.priors.components.columns import Columns
from npbayes.priors.components.component import Cells, Component, as_frame, refuse_cells
from npbayes.priors.components.discrete import code_family
from npbayes.priors.components.gaussian import Gaussian, whitening
from npbayes.priors.components.gaussian_defaults import sampled
from npbayes.priors.components.measured import Measured, SpikeUnits
from npbayes.priors.components.product import Part, Product
from npbayes.priors.components.readings import Bounds, Reading, bounds_of
from npbayes.priors.components.units import BaseMeasure, Units

CENSORED = "censored"
_MAX_COLUMNS_FOR_SPIKES = 12  # a point mass leaves its cell missing, whose cost grows as the cube of the columns


@dataclass(frozen=True, eq=False)
class Numeric(Gaussian):
    """Gaussian clusters behind columns that may be ratings, rounded, skewed, bounded or often zero. It is the default.

    Given alone, it takes a table's numbers, and the other columns get their defaults. The prior is that of `Gaussian`.
    If you give its `mean`, `scale` or a known `covariance`, no column's scale is changed unless you ask for that.

    Parameters
    ----------
    read_as
        A mapping from columns to ``"plain"``, ``"rating"``, ``"rounded"`` or ``"log"``. The data decide for the rest.
    keep_copies
        Whether a mixture counts exact copies of a row as further evidence, even if rounding does not explain them.
    """

    read_as: Mapping[Hashable, str | Reading] | None = field(default=None, kw_only=True, repr=False)
    keep_copies: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.read_as, Mapping | None):
            raise TypeError(f"read_as takes a mapping such as {{'income': 'log'}}, not {self.read_as!r}")
        for name, kind in (self.read_as or {}).items():
            if not isinstance(kind, Reading) and kind not in (*choosing.KINDS, CENSORED):
                raise ValueError(f"column {name!r} can be read as one of {choosing.KINDS}, not as {kind!r}")
        object.__setattr__(self, "read_as", dict(self.read_as) if self.read_as else None)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Numeric) and super().__eq__(other)):
            return False
        return (self._kinds, self.keep_copies) == (other._kinds, other.keep_copies)

    def __hash__(self) -> int:
        return super().__hash__()

    @property
    def is_resolved(self) -> bool:
        return self.mean is not None and bool(self._kinds) and all(isinstance(kind, Reading) for kind in self._kinds)

    @property
    def readings(self) -> tuple[Reading, ...]:
        if not self.is_resolved:
            raise ValueError("this Numeric has not read its columns; call .resolve(data) first")
        return tuple(kind for kind in self._kinds if isinstance(kind, Reading))

    def resolve(self, data: Cells) -> Self:
        """Return a copy whose readings and defaults are fixed from `data`, of shape (rows, columns)."""
        frame = as_frame(data)
        self.check(frame)
        values, readings = self._sample(frame)
        names = frame.columns[: len(readings)].tolist()
        prior = super().resolve(
            pd.DataFrame(self._latent_rows(values, readings), columns=frame.columns[: len(readings)])
        )
        return replace(prior, read_as=dict(zip(names, readings, strict=True)))

    def latent_rows(self, data: Cells) -> Floats:
        return self._latent_rows(*self._sample(as_frame(data)))

    def check(self, frame: pd.DataFrame) -> None:
        for lower, upper in self.column_bounds(frame.columns):
            reason = f"that is above its upper bound in column {upper!r}"
            refuse_cells(frame[[lower]], (frame[lower] > frame[upper]).to_numpy()[:, None], reason)

    def base_measure(self, name: str, size: int) -> BaseMeasure:  # type: ignore[override]
        """Draw the parameters of `size` clusters inside a NumPyro model, as for any component."""
        return self.make_units().base_measure(name, size)

    def make_units(self) -> Units:  # type: ignore[override]
        readings = self.readings
        measured = Measured(**vars(whitening(self)), column_readings=readings)
        spiked: list[Part] = [
            ((j,), SpikeUnits(code_family(1.0, 1 + len(own.spikes), 1), reading=own))
            for j, own in enumerate(readings)
            if own.spikes
        ]
        width = len(readings) + sum(bool(reading.is_censored) for reading in readings)
        return Product(((tuple(range(width)), measured), *spiked)) if spiked or width > len(readings) else measured

    def column_categories(self, columns: pd.Index) -> dict[Hashable, tuple[Hashable, ...] | None]:
        return {
            name: kind.levels for name, kind in self._by_column(columns) if isinstance(kind, Reading) and kind.levels
        }

    def column_bounds(self, columns: pd.Index) -> list[tuple[Hashable, Hashable]]:
        lowers = [name for name, kind in self._by_column(columns) if _is_censored(kind)]
        return list(zip(lowers, columns[len(columns) - len(lowers) :].tolist(), strict=True))

    @property
    def _kinds(self) -> list[str | Reading]:
        return list((self.read_as or {}).values())

    def _by_column(self, columns: pd.Index) -> list[tuple[Hashable, str | Reading | None]]:
        """The columns of upper bounds come last, and are left out."""
        names = columns[: len(columns) - sum(map(_is_censored, self._kinds))].tolist()
        if self.is_resolved:  # by position, as the prior is
            if len(names) != len(self._kinds):
                raise ValueError(f"this Numeric is for {len(self._kinds)} columns, but the data have {len(names)}")
            return list(zip(names, self._kinds, strict=True))
        if absent := [name for name in self.read_as or {} if name not in names]:
            raise ValueError(f"read_as names {absent[0]!r}, and its columns are {names}")
        return [(name, (self.read_as or {}).get(name)) for name in names]

    def _sample(self, frame: pd.DataFrame) -> tuple[Floats, list[Reading]]:
        """Return enough rows to set the defaults from, and each column's reading."""
        kinds, columns = self._by_column(frame.columns), [column for _, column in frame.items()]
        for j, (_, kind) in enumerate(kinds):
            if isinstance(kind, Reading) and kind.levels:
                columns[j] = columns[j].astype(object).map({label: k for k, label in enumerate(kind.levels)})
        values = sampled(np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns]), ends=True)
        firsts = copies.first_alike(values) if len(kinds) > 1 and not self.is_resolved else None
        distinct = None if firsts is None else values[np.unique(firsts)]
        may_bend = self.mean is None and self.scale is None and isinstance(self.covariance, str)
        options = {"may_bend": may_bend, "may_spike": len(kinds) <= _MAX_COLUMNS_FOR_SPIKES}
        readings, uppers = [], iter(values.T[len(kinds) :])
        for j, (name, kind) in enumerate(kinds):
            upper, x = next(uppers) if _is_censored(kind) else None, _seen(values[:, j])
            if isinstance(kind, Reading):
                readings.append(kind)
            elif upper is not None:
                readings.append(choosing.censored_reading(values[:, j], upper, may_bend=may_bend))
            elif kind and len(x):
                readings.append(choosing.named_reading(kind, x, f"column {name!r}"))
            else:
                readings.append(
                    choosing.choose_reading(x, None if distinct is None else _seen(distinct[:, j]), **options)
                )
        return values, readings

    def _latent_rows(self, values: Floats, readings: list[Reading]) -> Floats:
        bounds = bounds_of(readings, values)
        rows, measured = _plausible(bounds), np.where(bounds.is_exact, values[:, : len(readings)], np.nan)
        firsts = None if self.keep_copies else copies.originals(values, lambda: measured)
        return rows if firsts is None else rows[np.unique(firsts)]


@dataclass(frozen=True)
class Censored(Component):
    """Two columns that bound one value, which is modelled jointly with the table's other numbers.

    Give it alone, or inside `Columns`. An empty bound is infinite, and equal bounds are an exact value. A drawn or
    imputed value is written in both columns.

    Parameters
    ----------
    lower, upper
        The columns' names.
    """

    lower: Hashable
    upper: Hashable

    def __post_init__(self) -> None:
        if self.lower == self.upper:
            raise ValueError(f"Censored takes two different columns, not {self.lower!r} twice")

    def resolve(self, data: Cells) -> Any:
        """Return the resolved component of a table that has just these two columns."""
        return Columns({(self.lower, self.upper): Numeric(read_as={self.lower: CENSORED})}).resolve(data)

    def make_units(self) -> Units:
        raise ValueError("this Censored has no prior; call .resolve(data) first")


def _is_censored(kind: str | Reading | None) -> bool:
    return bool(kind.is_censored) if isinstance(kind, Reading) else kind == CENSORED


def _seen(column: Floats) -> Floats:
    return column[~np.isnan(column)]


def _plausible(bounds: Bounds) -> Floats:
    """Spread cells over their intervals, since rows that share one would pass for a tight cluster."""
    rows, rng = bounds.points.copy(), np.random.default_rng(0)
    for j in np.flatnonzero(bounds.is_interval.any(0)):
        lower, upper, points = bounds.lower[:, j], bounds.upper[:, j], rows[:, j]
        widths, side = upper - lower, np.isinf(upper) * 1.0 - np.isinf(lower)
        widths = np.where(np.isfinite(widths), widths, 0)
        tail = max(np.nanstd(points), np.median(widths[widths > 0]) if widths.any() else 0) or 1.0
        points += widths * rng.uniform(-0.5, 0.5, len(rows)) + 0.7 * tail * side * abs(rng.normal(size=len(rows)))
    return rows
