"""The components for counts and categories."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from numpy.typing import ArrayLike
from scipy.special import gammaln

from npbayes.arrays import Floats, Tensor
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.components.additive import AdditiveFamily, Arguments
from npbayes.priors.components.component import Cells, Component, as_frame, refuse_cells
from npbayes.priors.components.conjugate import AdditiveUnits, Conjugate, units_of
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Units

MAX_CATEGORIES = 1000
_MAX_COUNT = 1e9
_MAX_RATE = 1e18  # NumPy refuses more

PerColumn = float | Sequence[float] | Tensor


class _ByColumn(Conjugate):
    """A family whose prior's `_settings` are each a positive number, or one for each column."""

    _settings: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        for name in self._settings:
            if (value := getattr(self, name)) is not None:
                check_finite(**{name: value}, positive=True)
                if np.ndim(value) > 1:
                    raise ValueError(f"{name} must be a number, or one for each column")
                object.__setattr__(self, name, tuple(map(float, value)) if np.ndim(value) else float(value))

    def make_units(self) -> Units:
        if absent := [name for name in self._settings if getattr(self, name) is None]:
            raise ValueError(f"this {type(self).__name__} has no {absent[0]}; give one, or call .resolve(data) first")
        size = max(np.size(getattr(self, name)) for name in self._settings)
        return units_of(self, size)

    def _spread(self, size: int, **defaults: PerColumn) -> Self:
        """Return a copy with a value for each column in every setting."""
        given = {name: getattr(self, name) for name in self._settings}
        for name, value in given.items():
            if np.ndim(value) and len(value) != size:
                raise ValueError(f"{name} is for {len(value)} columns, but the data have {size}")
        values = {name: defaults[name] if value is None else value for name, value in given.items()}
        return replace(self, **{name: np.broadcast_to(value, size) for name, value in values.items()})  # type: ignore[type-var]


@dataclass(frozen=True)
class Poisson(_ByColumn):
    """Independent counts. In each cluster and column, the Poisson rate is Gamma(shape, rate).

    Parameters
    ----------
    shape, rate
        Numbers, or one for each column. By default `rate` puts the prior mean at the column's mean.
    """

    shape: PerColumn = 1.0
    rate: PerColumn | None = None
    parameter = "rate"
    _settings = ("shape", "rate")

    def statistics(self, x: Array) -> Array:
        return jnp.stack([x, jnp.ones_like(x)], -1)

    def posterior(self, totals: Array) -> dist.Distribution:
        return dist.Gamma(jnp.asarray(self.shape) + totals[..., 0], jnp.asarray(self.rate) + totals[..., 1])

    def likelihood(self, parameter: Array) -> dist.Distribution:
        return dist.Poisson(parameter)

    def arguments(self, x: Floats) -> Arguments:
        prior = np.stack(np.broadcast_arrays(self.shape, np.asarray(self.rate)), -1)
        return Arguments("gamma", prior, np.stack([x, ~np.isnan(x)], -1))

    def draw_cells(self, rng: np.random.Generator, parameter: Floats) -> ArrayLike:
        return rng.poisson(np.minimum(parameter, _MAX_RATE))

    def log_base(self, x: Floats) -> Floats:
        return np.asarray(-np.nansum(gammaln(x + 1), 1))

    def resolve(self, data: Cells) -> Self:
        counts = _counts(as_frame(data), "Poisson")
        means = np.maximum(np.nansum(counts, 0), 1) / np.maximum(np.sum(~np.isnan(counts), 0), 1)
        shape = self._spread(len(means), rate=1.0).shape
        return self._spread(len(means), rate=np.divide(shape, means))


@dataclass(frozen=True)
class Bernoulli(_ByColumn):
    """Independent columns of 0 and 1. In each cluster, the chance of a 1 is Beta(concentration1, concentration0).

    Parameters
    ----------
    concentration1, concentration0
        Numbers, or one for each column: the ones and the zeros that the prior is worth.
    """

    concentration1: PerColumn = 1.0
    concentration0: PerColumn = 1.0
    parameter = "probability"
    _settings = ("concentration1", "concentration0")

    def statistics(self, x: Array) -> Array:
        return jnp.stack([x, 1 - x], -1)

    def posterior(self, totals: Array) -> dist.Distribution:
        ones, zeros = jnp.asarray(self.concentration1), jnp.asarray(self.concentration0)
        return dist.Beta(ones + totals[..., 0], zeros + totals[..., 1])

    def likelihood(self, parameter: Array) -> dist.Distribution:
        return dist.BernoulliProbs(parameter)

    def arguments(self, x: Floats) -> Arguments:
        prior = np.stack(np.broadcast_arrays(self.concentration1, self.concentration0), -1)
        return Arguments("beta", prior, np.stack([x, 1 - x], -1))

    def draw_cells(self, rng: np.random.Generator, parameter: Floats) -> ArrayLike:
        return rng.random(parameter.shape) < parameter

    def resolve(self, data: Cells) -> Self:
        frame = as_frame(data)
        values = frame.to_numpy(float)
        refuse_cells(frame, ~np.isnan(values) & (values != 0) & (values != 1), "Bernoulli takes only 0 and 1")
        return self._spread(frame.shape[1])


@dataclass(frozen=True)
class Multinomial(_ByColumn):
    """Counts that share out each row's total among the columns. A cluster's shares are Dirichlet(concentration).

    The totals are taken as given, so they may differ and do not affect the clusters. A row's counts are either all
    there or all missing.

    Parameters
    ----------
    concentration
        A number, or one for each column.
    total_count
        The total of a row that is drawn or imputed. By default the median total.
    """

    concentration: PerColumn = 0.5
    total_count: int | None = None
    parameter = "probability"
    _settings = ("concentration",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("total_count", self.total_count, optional=True)

    def statistics(self, x: Array) -> Array:
        return x

    def posterior(self, totals: Array) -> dist.Distribution:
        return dist.Dirichlet(jnp.asarray(self.concentration) + totals)

    def likelihood(self, parameter: Array) -> dist.Distribution:
        return dist.MultinomialProbs(parameter, self.total_count or 1)

    def arguments(self, x: Floats) -> Arguments:
        return Arguments("dirichlet", np.asarray(self.concentration), x)

    def draw_cells(self, rng: np.random.Generator, parameter: Floats) -> ArrayLike:
        return rng.multinomial(self.total_count or 1, parameter / parameter.sum(-1, keepdims=True))

    def log_base(self, x: Floats) -> Floats:
        return np.asarray(gammaln(np.nansum(x, 1) + 1) - np.nansum(gammaln(x + 1), 1))

    def resolve(self, data: Cells) -> Self:
        counts = _counts(frame := as_frame(data), "Multinomial")
        if counts.shape[1] < 2:
            raise ValueError("Multinomial needs a column of counts for each outcome; for one column, use Poisson()")
        reason = "a Multinomial row needs all of its counts or none, since its total is taken as given"
        refuse_cells(frame, np.isnan(counts) & ~np.isnan(counts).all(1, keepdims=True), reason)
        total = self.total_count or int(np.nan_to_num(pd.Series(counts.sum(1)).median()))
        return replace(self._spread(counts.shape[1]), total_count=total)


@dataclass(frozen=True)
class Categorical(Component):
    """Independent columns of labels. In each cluster and column, the categories' chances are Dirichlet.

    Parameters
    ----------
    concentration
        The Dirichlet parameter of each category. By default they add up to 2 in each column.
    categories
        The labels that every column may hold, or a list of them for each column. By default those in the data, or in
        its pandas dtype.
    """

    concentration: float | None = None
    categories: Any = None

    def __post_init__(self) -> None:
        if self.concentration is not None:
            check_numbers(concentration=self.concentration)
            check_finite(concentration=self.concentration, positive=True)
        if self.categories is not None:
            if not pd.api.types.is_list_like(self.categories) or not len(self.categories):
                raise TypeError(f"categories must be a list of labels, not {self.categories!r}")
            lists = self.categories if all(map(pd.api.types.is_list_like, self.categories)) else [self.categories]
            lists = tuple(tuple(pd.Index(labels).tolist()) for labels in lists)
            if any(len(set(labels)) < len(labels) for labels in lists):
                raise ValueError(f"categories holds a label twice: {self.categories!r}")
            object.__setattr__(self, "categories", lists)

    def resolve(self, data: Cells) -> Self:
        frame, found = as_frame(data), []
        for name, given in self.column_categories(frame.columns).items():
            found.append(given or tuple(pd.Categorical(frame[name]).categories.tolist()))
            if not 0 < len(found[-1]) <= MAX_CATEGORIES:
                raise ValueError(f"column {name!r} has {len(found[-1]):,} categories, and may have 1 to 1,000")
        return replace(self, categories=found)

    def column_categories(self, columns: pd.Index) -> dict[Hashable, tuple[Hashable, ...] | None]:
        lists = self.categories or (None,)
        if len(lists) not in (1, len(columns)):
            raise ValueError(f"categories is for {len(lists)} columns, but the data have {len(columns)}")
        return dict(zip(columns, lists * (len(columns) // len(lists)), strict=True))

    def concentration_for(self, num_categories: int) -> float:
        return self.concentration or 2 / num_categories

    def make_units(self) -> Units:
        """Columns with equally many categories are worked on as one array."""
        if self.categories is None:
            raise ValueError("this Categorical has no categories; give them, or call .resolve(data) first")
        parts = []
        for size in sorted(set(map(len, self.categories))):
            places = tuple(place for place, labels in enumerate(self.categories) if len(labels) == size)
            family = code_family(self.concentration_for(size), size, len(places))
            parts.append((places, AdditiveUnits(family, tuple(self.categories[place] for place in places))))
        return Product(tuple(parts))


@dataclass(frozen=True)
class _Codes(Conjugate):
    concentration: float
    size: int
    parameter = "probability"

    def statistics(self, x: Array) -> Array:
        return x[..., None] == jnp.arange(self.size)

    def posterior(self, totals: Array) -> dist.Distribution:
        return dist.Dirichlet(self.concentration + totals)

    def likelihood(self, parameter: Array) -> dist.Distribution:
        return dist.CategoricalProbs(parameter)

    def arguments(self, x: Floats) -> Arguments:
        return Arguments("dirichlet", np.array(self.concentration), (x[..., None] == np.arange(self.size)) * 1.0)

    def draw_cells(self, rng: np.random.Generator, parameter: Floats) -> ArrayLike:
        edges = parameter.cumsum(-1)
        return np.asarray(np.sum(edges < rng.random(edges[..., -1:].shape) * edges[..., -1:], -1))


def code_family(concentration: float, size: int, num_columns: int) -> AdditiveFamily:
    return AdditiveFamily(_Codes(concentration, size), num_columns)


def _counts(frame: pd.DataFrame, family: str) -> Floats:
    values: Floats = frame.to_numpy(float)
    faulty = (values < 0) | (values % 1 > 0) | (values > _MAX_COUNT)
    refuse_cells(frame, faulty, f"{family} takes whole numbers from 0 to {_MAX_COUNT:,.0f}")
    return values
