"""How a linear model's responses and terms come from a table's columns, as NumPy arrays or JAX's.

`split` takes rows on the first axis and columns on the last. A term is NaN if it is not known.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from npbayes.priors.components.readings import namespace


@dataclass(frozen=True)
class Inputs:
    """The first column is the response. An input of labels has `categories`, and a term for each but its baseline.

    `levels` has the positions of the categories that were fitted, the baseline first. Any other counts as missing.
    """

    categories: tuple[tuple[Hashable, ...] | None, ...]
    levels: tuple[tuple[int, ...] | None, ...]
    num_responses = 1

    @property
    def num_columns(self) -> int:
        return 1 + len(self.levels)

    def split(self, values: Any) -> tuple[Any, Any]:
        xp, terms = namespace(values), [values[..., :0]]
        for place, levels in enumerate(self.levels, 1):
            column = values[..., place, None]
            if levels is not None:
                marks = column == np.array(levels)
                column = xp.where(marks.any(-1, keepdims=True), marks[..., 1:], np.nan)
            terms.append(column)
        return values[..., :1], xp.concatenate(terms, -1)

    def terms(self, columns: Sequence[Hashable]) -> list[str]:
        return [
            term
            for name, labels, levels in zip(columns[1:], self.categories, self.levels, strict=True)
            for term in ([f"{name}={labels[level]}" for level in levels[1:]] if labels and levels else [str(name)])
        ]


@dataclass(frozen=True)
class Lags:
    """Every column is a response, and the terms are the steps before, latest first.

    The rows are sequences of these `lengths`, end to end. Without those, no row has a past.
    """

    order: int
    num_responses: int
    lengths: tuple[int, ...] | None = None

    @property
    def num_columns(self) -> int:
        return self.num_responses

    def ages(self, num_steps: int) -> Any:
        """Return how many steps of its sequence come before each."""
        return np.concatenate([np.arange(n) for n in self.lengths]) if self.lengths else np.zeros(num_steps, int)

    def split(self, values: Any) -> tuple[Any, Any]:
        xp, ages = namespace(values), self.ages(len(values)).reshape(-1, *[1] * (values.ndim - 1))
        lags = [xp.where(ages >= lag, xp.roll(values, lag, 0), np.nan) for lag in range(1, self.order + 1)]
        return values, xp.concatenate(lags, -1)

    def terms(self, columns: Sequence[Hashable]) -> list[str]:
        names = [f"{name} " for name in columns] if len(columns) > 1 else [""]
        return [f"{name}lag {lag}" for lag in range(1, self.order + 1) for name in names]


Design: TypeAlias = Inputs | Lags
