"""Posterior means and intervals of large arrays, a block at a time."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from typing_extensions import TypeVar

from npbayes.arrays import Floats

T = TypeVar("T", default=Any)

_ELEMENTS_AT_ONCE = 2**23


class Interval(NamedTuple, Generic[T]):
    """A posterior mean with the two ends of a central interval, all in the same form."""

    mean: T
    lower: T
    upper: T

    def to_frame(self) -> pd.DataFrame:
        """Return the three side by side."""
        if isinstance(self.mean, pd.Series | pd.DataFrame):
            return pd.concat(self._asdict(), axis=1)
        return pd.DataFrame([self], columns=self._fields)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.to_frame()._repr_html_()}</div>'


class Estimates(pd.DataFrame):  # type: ignore[misc]
    """A table that has the ends of its intervals in the columns ``lower`` and ``upper``."""

    def to_frame(self) -> pd.DataFrame:
        """Return it as a plain table, as `Interval.to_frame` does."""
        return pd.DataFrame(self)


def central_interval(interval: float) -> list[float]:
    """Return the quantiles that bound this probability."""
    if not 0 < interval < 1:
        raise ValueError(f"interval must be a probability between 0 and 1, not {interval}")
    return [(1 - interval) / 2, (1 + interval) / 2]


def blocks(length: int, elements_in_each: int) -> Iterator[slice]:
    size = max(_ELEMENTS_AT_ONCE // max(elements_in_each, 1), 1)
    return (slice(first, first + size) for first in range(0, max(length, 1), size))


def summarised(
    draws_of: Callable[[slice], Floats], length: int, elements_in_each: int, interval: float | None
) -> list[Floats]:
    """Return the mean, and the ends of any interval, of an array whose draws come a slice at a time."""
    levels, parts = [] if interval is None else central_interval(interval), []
    for block in blocks(length, elements_in_each):
        draws = draws_of(block)
        # With Weibull's positions, a further draw falls inside with just this probability, however few the draws.
        ends = list(np.quantile(draws, levels, 0, method="weibull")) if levels else []
        parts.append([draws.mean(0, dtype=float), *ends])
    return [np.concatenate(part, dtype=float) for part in zip(*parts, strict=True)]


def labelled(
    arrays: list[Floats], rows: pd.Index, columns: pd.Index | None = None, name: str | None = None
) -> pd.Series | pd.DataFrame | Interval:
    """Return a mean as a table or a series, and a mean with its two ends as an `Interval` of those."""
    tables = [
        pd.Series(array, rows, name=name) if columns is None else pd.DataFrame(array, rows, columns) for array in arrays
    ]
    return tables[0] if len(tables) == 1 else Interval(*tables)


def spread_evenly(num_draws: int, limit: int) -> NDArray[np.int64]:
    return np.unique(np.linspace(0, num_draws - 1, min(limit, num_draws)).astype(np.int64))
