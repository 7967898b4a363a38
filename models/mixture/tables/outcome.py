"""A regression's inputs and outcome as one table, whose last column is the outcome."""

from collections.abc import Hashable

import pandas as pd

from npbayes.datasets.tables import by_position, read_frame
from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import Bernoulli


def with_outcome(x: object, y: object) -> pd.DataFrame:
    if y is None:
        raise TypeError("DPRegression is fitted to inputs and an outcome, as in fit(DPRegression(), x, y)")
    frame, _ = read_frame(x, "x")
    outcome = by_position(y, frame.index, "y")
    name = outcome.name if isinstance(outcome.name, str) else "y"
    if name in frame.columns:
        raise ValueError(f"x has a column {name!r}, which is the outcome's name; drop or rename it")
    return frame.assign(**{name: outcome.array})


def classes_of(component: Component, columns: pd.Index) -> tuple[Hashable, ...]:
    """Return the outcome's classes. A number has none."""
    family = next(family for family, names in component.column_families(columns) if columns[-1] in names)
    if isinstance(family, Bernoulli):
        return False, True
    return component.column_categories(columns).get(columns[-1]) or ()
