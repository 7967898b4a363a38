"""The components that are linear models: of one column given others, and of a sequence given its past."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from npbayes.arrays import Floats
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.components import gaussian_defaults, linear_defaults
from npbayes.priors.components.component import Cells, Component, as_frame
from npbayes.priors.components.designs import Design, Inputs, Lags
from npbayes.priors.components.gaussian_defaults import Setting
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.product import Product
from npbayes.priors.components.readings import Reading


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Component):
    """`centre`, `spread` and `readings` are those of `LinearUnits`, and are always set from the data."""

    precision: float | None = None
    degrees_of_freedom: float | None = None
    scale: Setting | None = None
    centre: Floats | None = field(default=None, repr=False)
    spread: Floats | None = field(default=None, repr=False)
    readings: Mapping[int, Reading] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.precision is not None:
            check_numbers(precision=self.precision)
            check_finite(precision=self.precision, positive=True)
            object.__setattr__(self, "precision", float(self.precision))
        noise = {"covariance": "full", "degrees_of_freedom": self.degrees_of_freedom, "scale": self.scale}
        for name, value in gaussian_defaults.checked(noise).items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        pairs = ((getattr(self, own.name), getattr(other, own.name)) for own in fields(self))
        return type(other) is type(self) and all(
            np.array_equal(a, b) if np.ndarray in (type(a), type(b)) else a == b for a, b in pairs
        )

    def __hash__(self) -> int:
        return hash((self.precision, self.degrees_of_freedom))

    @property
    def is_resolved(self) -> bool:
        """:meta private:"""
        return self.centre is not None

    @property
    @abstractmethod
    def design(self) -> Design:
        """:meta private:"""

    @abstractmethod
    def complete_rows(self, data: pd.DataFrame, lengths: Sequence[int] | None = None) -> Floats:
        """Return the terms and the responses of the rows that set the defaults.

        :meta private:
        """

    @property
    def units(self) -> LinearUnits:
        """:meta private:"""
        if self.centre is None or self.spread is None or self.scale is None:
            raise ValueError(f"this {type(self).__name__} has not seen its columns; call .resolve(data) first")
        factor = np.linalg.cholesky(gaussian_defaults.as_matrix(self.scale, self.design.num_responses))
        prior = factor, self.precision or 0.0, self.degrees_of_freedom or 0.0
        return LinearUnits(self.design, self.centre, self.spread, *prior, tuple((self.readings or {}).values()))

    def make_units(self) -> Product:
        return Product(((tuple(range(self.design.num_columns)), self.units),))

    def _completed(self, rows: Floats, design: Design, columns: Sequence[Hashable], **found: Any) -> Self:
        terms, responses = design.terms(columns), list(columns[: design.num_responses])
        given = self.precision, self.degrees_of_freedom, self.scale
        return replace(self, **linear_defaults.completed(rows, terms, responses, *given), **found)


@dataclass(frozen=True, eq=False)
class Regression(Linear):
    """A linear model of one column given others, with its own coefficients and noise in each cluster or state.

    ::

        σ² ~ InverseGamma(degrees_of_freedom / 2, scale / 2)
        b ~ Normal(least squares on all rows, σ²·n·(XᵀX)⁻¹ / precision)         y_i ~ Normal(x_i·b, σ²)

    That is Zellner's (1986) g-prior. Give it alone or inside `Columns`, and other columns get their defaults. The
    inputs are not modelled, unless `Columns` gives them a family too. A response that lacks an input says nothing about
    the clusters: it is scored by one fixed normal, with the column's mean and variance.

    Parameters
    ----------
    response
        The name of a column of numbers.
    inputs
        A column's name, or a list of them. An intercept is added. Text and pandas categoricals get a coefficient for
        each label but the first.
    precision
        How many rows the prior on the coefficients is worth. By default it is learned, and is at most 1.
    degrees_of_freedom, scale
        The prior on the noise, as for `Gaussian`. By default 4, and a scale that follows the noise within clusters.
    """

    response: Hashable
    inputs: Any
    categories: Mapping[Hashable, tuple[Hashable, ...]] | None = field(default=None, kw_only=True, repr=False)
    levels: Mapping[Hashable, tuple[int, ...]] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.response, Hashable):
            raise TypeError(f"response must be one column's name, not a {type(self.response).__name__}")
        inputs = tuple(self.inputs) if pd.api.types.is_list_like(self.inputs) else (self.inputs,)
        if isinstance(self.inputs, pd.DataFrame | pd.Series) or not all(isinstance(n, Hashable) for n in inputs):
            raise TypeError("inputs must be columns' names; the table itself goes to fit")
        if not inputs:
            raise ValueError("Regression needs at least one input; for a column on its own, use Gaussian()")
        if self.response in inputs:
            raise ValueError(f"{self.response!r} cannot be both the response and an input")
        if twice := [name for name in inputs if inputs.count(name) > 1]:
            raise ValueError(f"inputs names {twice[0]!r} twice")
        object.__setattr__(self, "inputs", inputs)

    @property
    def given_columns(self) -> tuple[Hashable, ...]:
        return tuple(self.inputs)

    @property
    def design(self) -> Inputs:
        return _inputs(self.inputs, self.categories or {}, self.levels or {})

    def resolve(self, data: Cells) -> Self:
        """Return a copy whose labels and defaults are fixed from `data`. Its rows are the response, then the inputs."""
        if self.is_resolved:
            return self
        frame = as_frame(data)
        frame = frame[self.own_columns([], frame.columns)]
        labels = {
            name: pd.Categorical(frame[name]) for name in self.inputs if not pd.api.types.is_numeric_dtype(frame[name])
        }
        complete = frame.notna().all(axis=1).to_numpy()
        categories = {name: tuple(own.categories.tolist()) for name, own in labels.items()}
        levels = {name: tuple(np.unique(own.codes[complete]).tolist()) for name, own in labels.items()}
        if complete.any() and (single := [name for name, own in levels.items() if len(own) == 1]):
            raise ValueError(f"the input {single[0]!r} has only one label, so it has no coefficient; drop it")
        design = _inputs(self.inputs, categories, levels)
        rows = linear_defaults.complete_rows(design, _coded(frame, categories))
        return self._completed(
            rows, design, frame.columns.tolist(), categories=categories or None, levels=levels or None
        )

    def complete_rows(self, data: pd.DataFrame, lengths: Sequence[int] | None = None) -> Floats:
        """:meta private:"""
        return linear_defaults.complete_rows(self.design, _coded(data, self.categories or {}))

    def own_columns(self, named: list[Hashable], columns: pd.Index) -> list[Hashable]:
        names = [self.response, *self.inputs]
        if absent := [name for name in names if name not in columns]:
            raise ValueError(f"Regression names {absent[0]!r}, and the data's columns are {columns.tolist()}")
        if stray := [name for name in named if name in columns and name not in names]:
            raise ValueError(f"Columns gives {stray[0]!r} a Regression in which it is neither response nor input")
        return names

    def column_categories(self, columns: pd.Index) -> dict[Hashable, tuple[Hashable, ...] | None]:
        return dict(self.categories or {})


@dataclass(frozen=True, eq=False)
class Autoregressive(Linear):
    """For `HDPHMM`: each state is a vector autoregression, with its own coefficients and covariance.

    ::

        x_t ~ Normal(c + A_1·x_{t−1} + … + A_order·x_{t−order}, Σ)

    The prior is that of `Regression`, with Σ ~ InverseWishart(degrees_of_freedom, scale). Given alone, it takes a
    table's numbers, and the other columns get their defaults. No lag reaches into another sequence. A step says nothing
    about the states if it or one of its lags is missing or incomplete: it is scored by one fixed normal, with the
    columns' mean and covariance.

    Parameters
    ----------
    order
        How many earlier steps each one depends on.
    precision, degrees_of_freedom, scale
        As for `Regression`. The default `degrees_of_freedom` is 2 more than twice the number of columns.

    References
    ----------
    Hamilton (1989); Fox, Sudderth, Jordan and Willsky (2011).
    """

    order: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("order", self.order, 1)
        object.__setattr__(self, "order", int(self.order))

    @property
    def design(self) -> Lags:
        return Lags(self.order, 0 if self.centre is None else len(self.centre) // (self.order + 1))

    def resolve(self, data: Cells, lengths: Sequence[int] | None = None) -> Self:
        """Return a copy whose defaults are fixed from `data`: one sequence, or several of these `lengths`."""
        frame = as_frame(data)
        if self.is_resolved:
            if (size := self.design.num_responses) != frame.shape[1]:
                raise ValueError(f"this Autoregressive is for {size} columns, but the data have {frame.shape[1]}")
            return self
        if (longest := max(lengths or [len(frame)])) <= self.order:
            raise ValueError(
                f"order={self.order} needs more than {self.order} steps in a row, and the longest sequence has "
                f"{longest} without an empty one; lower the order"
            )
        return self._completed(
            self.complete_rows(frame, lengths), Lags(self.order, frame.shape[1]), frame.columns.tolist()
        )

    def complete_rows(self, data: pd.DataFrame, lengths: Sequence[int] | None = None) -> Floats:
        """:meta private:"""
        linear_defaults.check_size(self.order * data.shape[1], data.shape[1])
        design = Lags(self.order, data.shape[1], tuple(lengths or [len(data)]))
        return linear_defaults.complete_rows(design, data.to_numpy(float))


def _inputs(
    names: Sequence[Hashable],
    categories: Mapping[Hashable, tuple[Hashable, ...]],
    levels: Mapping[Hashable, tuple[int, ...]],
) -> Inputs:
    return Inputs(tuple(map(categories.get, names)), tuple(map(levels.get, names)))


def _coded(frame: pd.DataFrame, categories: Mapping[Hashable, tuple[Hashable, ...]]) -> Floats:
    """A missing label gets −1, which is no level."""
    return np.column_stack(
        [
            pd.Index(categories[name]).get_indexer(column.astype(object))
            if name in categories
            else column.to_numpy(float)
            for name, column in frame.items()
        ]
    ).astype(float)
