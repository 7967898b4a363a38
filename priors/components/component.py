"""What users give a mixture as its component: a family with its prior, in the data's units."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Self, TypeAlias

import numpy.typing as npt
import pandas as pd

from npbayes.arrays import Bools
from npbayes.priors.components.units import BaseMeasure, Units

Cells: TypeAlias = pd.DataFrame | npt.ArrayLike
"""A table of shape (rows, columns)."""


class Component(ABC):
    @abstractmethod
    def resolve(self, data: Cells) -> Self:
        """Return a copy whose defaults are fixed from `data`, of shape (rows, columns)."""

    def base_measure(self, name: str, size: int) -> BaseMeasure:
        """Draw the parameters of `size` clusters inside a NumPyro model, at sites whose names begin with `name`.

        Index the result by assignments to get the distribution of their rows.
        """
        return self.make_units().base_measure(name, size)

    @abstractmethod
    def make_units(self) -> Units: ...

    def column_categories(self, columns: pd.Index) -> dict[Hashable, tuple[Hashable, ...] | None]:
        """Return the columns that hold labels, each with its categories if they are known."""
        return {}

    def column_bounds(self, columns: pd.Index) -> list[tuple[Hashable, Hashable]]:
        """Return the pairs of columns that bound a censored value."""
        return []

    @property
    def given_columns(self) -> tuple[Hashable, ...]:
        """The columns that it depends on, and does not model.

        :meta private:
        """
        return ()

    def own_columns(self, named: list[Hashable], columns: pd.Index) -> list[Hashable]:
        """Return the columns that it takes, given those that `Columns` has `named` for it.

        :meta private:
        """
        if absent := [name for name in named if name not in columns]:
            raise ValueError(f"Columns names {absent[0]!r}, and the data's columns are {columns.tolist()}")
        return named

    def column_families(self, columns: pd.Index) -> list[tuple["Component", list[Hashable]]]:
        return [(self, list(columns))]


def as_frame(data: Cells) -> pd.DataFrame:
    return data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)


def refuse_cells(data: pd.DataFrame, faulty: Bools, reason: str) -> None:
    """Name the first cell that is marked, if there is one."""
    for row, column in zip(*faulty.nonzero(), strict=True):
        place = f"column {data.columns.tolist()[column]!r} holds {data.iloc[row, column]}"
        raise ValueError(f"{place} in row {data.index[[row]].tolist()[0]!r}, and {reason}")
