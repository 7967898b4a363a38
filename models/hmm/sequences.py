"""The sequences of a fit, end to end in one table."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from npbayes.arrays import Bools, Floats, Ints
from npbayes.datasets.frames import numpy_index
from npbayes.datasets.sequences import until_last_observation
from npbayes.datasets.tables import Table
from npbayes.priors.components.designs import Lags
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Encoded, Units


@dataclass(frozen=True)
class Series:
    """`starts` marks each sequence's first step. One sequence alone has no `names`."""

    table: Table
    starts: Bools
    names: pd.Index | None

    @cached_property
    def bounds(self) -> Ints:
        return np.flatnonzero(np.append(self.starts, True))

    @property
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @cached_property
    def fitted(self) -> Bools:
        """The steps that the engines see. Empty ones at the end of a sequence say nothing."""
        return until_last_observation(self.table.filled, self.starts)

    def part(self, sequence: object) -> slice:
        """Return the steps of the sequence that has this name, or of the last."""
        names = [0] if self.names is None else self.names.tolist()
        if sequence is not None and sequence not in names:
            raise ValueError(f"sequence must be one of those fitted, such as {names[0]!r}, not {sequence!r}")
        place = len(names) - 1 if sequence is None else names.index(sequence)
        return slice(*self.bounds[place : place + 2])

    def times(self, part: slice) -> pd.Index:
        rows = self.table.rows[part]
        return numpy_index(rows if self.names is None else rows.droplevel(0))


def lengths_of(starts: Bools) -> tuple[int, ...]:
    return tuple(np.diff(np.flatnonzero(np.append(starts, True))).tolist())


def with_lags(units: Units, lengths: tuple[int, ...]) -> Units:
    """Return the units for sequences of these lengths, which an autoregression must know to find each step's past."""

    def told(part: Units) -> Units:
        if isinstance(part, LinearUnits) and isinstance(part.design, Lags):
            return replace(part, design=replace(part.design, lengths=lengths))
        return part

    return Product(tuple((places, told(part)) for places, part in units.parts)) if isinstance(units, Product) else units


def encoded_steps(units: Units, values: Floats, starts: Bools) -> Encoded:
    return with_lags(units, lengths_of(starts)).encode(values, fitted=True)


def windows(starts: Bools, number: int, length: int, phase: float = 0.0) -> tuple[Ints, Bools]:
    """Return the steps of evenly spread stretches, and their `starts` as sequences. `phase` is between 0 and 1."""
    firsts = ((np.arange(number) + phase) * max(len(starts) - length, 0) / number).astype(int)
    steps = np.unique(firsts[:, None] + np.arange(min(length, len(starts))))
    return steps, starts[steps] | (np.diff(steps, prepend=-2) > 1)
