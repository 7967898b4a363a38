"""How a mixture reads a table: which family takes each column, and the way between labels and numbers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.arrays import Bools, Floats
from npbayes.datasets.labels import codes_of, labels_of, refuse_case_variants
from npbayes.datasets.leftovers import filled_rows
from npbayes.datasets.tables import (
    GivenRows,
    Table,
    aligned,
    numbers_of,
    read_frame,
    read_observations,
    with_dtypes,
)
from npbayes.inference.runtime import warn
from npbayes.inference.serialization import has_own_code, registered
from npbayes.models.mixture.tables.families import with_defaults
from npbayes.priors.components.columns import Columns
from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import Bernoulli, Categorical, Multinomial, Poisson
from npbayes.priors.components.gaussian import Gaussian
from npbayes.priors.components.numeric import Censored, Numeric
from npbayes.priors.components.readings import Reading
from npbayes.priors.components.regression import Autoregressive, Linear, Regression
from npbayes.priors.components.student import StudentT

registered("Gaussian")(Gaussian)
registered("Poisson")(Poisson)
registered("Bernoulli")(Bernoulli)
registered("Categorical")(Categorical)
registered("Multinomial")(Multinomial)
registered("Columns")(Columns)
registered("Numeric")(Numeric)
registered("Reading")(Reading)
registered("Censored")(Censored)
registered("StudentT")(StudentT)
registered("Regression")(Regression)
registered("Autoregressive")(Autoregressive)

Model = TypeVar("Model")
Learner = Callable[[Any, Any, Callable[[], Floats]], Component]
"""From a Gaussian or a linear component as it was given, its first defaults and their rows, to better defaults."""


@dataclass(frozen=True)
class NewRows(Table):
    """`unseen` marks the cells that hold a label which the fit has not seen. Their `values` are missing."""

    unseen: Bools

    def log_chances_of_unseen(self, component: Component, num_fitted: int) -> Floats:
        """Return what each cell adds to the log density of the others: 0, unless it holds an unseen label.

        By Laplace's rule, the list of categories is incomplete with chance 1 / (rows + 2). The label then gets the
        chance of a listed category that no row has, in a cluster of all rows. No cluster gives a seen label less.
        """
        chances = np.ones(len(self.columns))
        for family, names in component.column_families(self.columns):
            for name, categories in family.column_categories(pd.Index(names, tupleize_cols=False)).items():
                like = family if isinstance(family, Categorical) else Categorical()
                each = like.concentration_for(size := len(categories or ()))
                chances[self.columns.get_loc(name)] = each / (num_fitted + each * size) / (num_fitted + 2)
        return np.where(self.unseen, np.log(chances), 0.0)


def read(
    data: object,
    component: Component | None,
    learn: Learner | None = None,
    *,
    counters: bool = False,
    starts: Bools | None = None,
) -> tuple[Component, Table]:
    """Return the resolved component and the table. `counters` allows columns that number the rows.

    If the rows are steps, `starts` marks each sequence's first.
    """
    frame, flat = read_observations(data)
    filled = filled_rows(frame)
    given = GivenRows(frame.index, filled if filled.any() else ~filled)
    frame = frame if given.kept.all() else frame[given.kept]  # empty rows have no say in the defaults
    component, labels = with_defaults(frame, component, counters)
    clean = _cleaned(frame, component, "data", labels)
    for name, declared in component.column_categories(frame.columns).items():
        if declared is None and name not in labels:
            refuse_case_variants(frame[name], clean[name].array, f"column {name!r} of data")
    component = _resolved(component, clean, learn, None if starts is None else _runs(starts, given.kept))
    values, unseen = _coded(clean, component)
    if unseen:
        raise ValueError(f"{unseen[0]}, which is not among the categories given to Categorical")
    if np.isnan(values).all():
        raise ValueError("data has no observed cells")
    kinds = (pd.api.types.infer_dtype(column) for _, column in frame.items())
    booleans = tuple(place for place, kind in enumerate(kinds) if kind == "boolean")
    return component, given.restored(Table(values, frame.index, frame.columns, flat, booleans=booleans))


def read_new(data: object, component: Component, columns: pd.Index, argument: str) -> NewRows:
    """Read new rows, with a warning of any label that the fit has not seen."""
    if len(columns) == 2 and component.column_bounds(columns) and (given := read_frame(data, argument))[1]:
        data = pd.DataFrame(dict.fromkeys(columns, given[0].iloc[:, 0]))  # exact values, such as a grid
    frame, flat = read_frame(aligned(data, columns, argument), argument)
    return read_aligned(frame.set_axis(columns, axis=1), component, argument, flat)


def read_known(frame: pd.DataFrame, component: Component) -> Table:
    """Read rows to fit, under a component that was resolved on other rows."""
    values, unseen = _coded(_checked(frame, component, "data"), component)
    if unseen:
        raise ValueError(f"{unseen[0]}, which the rows that set the prior lack; list it in Categorical(categories=)")
    return Table(values, frame.index, frame.columns, flat=False)


def read_aligned(frame: pd.DataFrame, component: Component, argument: str, flat: bool = False) -> NewRows:
    values, unseen = _coded(clean := _checked(frame, component, argument), component)
    if unseen:
        effect = "It tells nothing about the row's other cells, and scores below every label that the fit has seen"
        warn(f"in {argument}, {'; '.join(unseen)}, which the fit has not seen. {effect}")
    return NewRows(values, frame.index, frame.columns, flat, np.isnan(values) & clean.notna().to_numpy())


def labelled(
    values: Floats, component: Component, table: Table, rows: pd.Index | None = None, *, drawn: bool = False
) -> pd.DataFrame | pd.Series:
    """Return values in the form of the table, with labels in place of positions. `drawn` ones get their dtypes."""
    frame = pd.DataFrame(values, rows, table.columns)
    frame = with_dtypes(frame, table.values, table.booleans) if drawn else frame
    ratings = {
        name for own, names in component.column_families(table.columns) if isinstance(own, Numeric) for name in names
    }
    for name, categories in component.column_categories(table.columns).items():
        codes, labels = frame[name].astype(float).fillna(-1).to_numpy(int), pd.Series(categories)
        frame[name] = pd.Categorical.from_codes(codes, labels, True) if name in ratings else labels.reindex(codes).array
    return frame.iloc[:, 0] if table.flat else frame


def labelled_places(component: Component, columns: pd.Index) -> list[int]:
    """Return those of the modelled columns that hold labels."""
    groups = component.column_families(columns)
    modelled = {name for family, names in groups for name in names if name not in family.given_columns}
    return [columns.get_loc(name) for name in component.column_categories(columns) if name in modelled]


def as_fitted(model: Model, table: Table) -> Model:
    """Resolve a component that is the user's own code, which `load` may have been given as it was before the fit."""
    if not has_own_code(component := vars(model)["component"]):
        return model
    resolved = component.resolve(pd.DataFrame(labelled(table.values, component, table)))
    return replace(model, component=resolved)  # type: ignore[type-var]


def _runs(starts: Bools, kept: Bools) -> list[int]:
    """Return the lengths of the stretches of `kept` steps that no start and no other step interrupts."""
    firsts = (starts | ~np.roll(kept, 1))[kept]
    return [int(length) for length in np.diff(np.flatnonzero(np.append(firsts, True)))]


def _resolved(component: Component, clean: pd.DataFrame, learn: Learner | None, runs: list[int] | None) -> Component:
    groups, families = component.column_families(clean.columns), []
    if runs is None and any(isinstance(family, Autoregressive) for family, _ in groups):
        raise ValueError("a mixture's rows have no order, so Autoregressive is for HDPHMM; or give Regression the lags")
    lagged = [own.resolve(clean[names], runs) if isinstance(own, Autoregressive) else own for own, names in groups]
    resolved = _with_families(component, lagged).resolve(clean)
    for (given, names), (family, _) in zip(groups, resolved.column_families(clean.columns), strict=True):
        if learn and isinstance(given, Gaussian) and isinstance(family, Gaussian):
            family = learn(given, family, partial(family.latent_rows, clean[names]))
        elif learn and isinstance(given, Linear) and isinstance(family, Linear) and not given.is_resolved:
            family = learn(given, family, partial(family.complete_rows, clean[names], runs))
        families.append(family)
    return _with_families(resolved, families)


def _with_families(component: Component, families: list[Component]) -> Component:
    if isinstance(component, Columns):
        return replace(component, families=dict(zip(component.families, families, strict=True)))
    return families[0]


def _checked(frame: pd.DataFrame, component: Component, argument: str) -> pd.DataFrame:
    clean = _cleaned(frame, component, argument, {})
    for family, names in component.column_families(frame.columns):
        if isinstance(family, Numeric):
            family.check(clean[names])
        elif not isinstance(family, Gaussian | StudentT | Categorical):
            family.resolve(clean[names])  # which refuses values that it cannot take
    return clean


def _cleaned(
    frame: pd.DataFrame, component: Component, argument: str, known: dict[Hashable, pd.Categorical]
) -> pd.DataFrame:
    with_labels = component.column_categories(frame.columns)
    for lower, upper in component.column_bounds(frame.columns):
        frame = frame.copy(deep=False)
        frame[lower], frame[upper] = (
            frame[lower].mask(frame[lower] == -np.inf),
            frame[upper].mask(frame[upper] == np.inf),
        )
    columns = [
        known[name]
        if name in known
        else (labels_of if name in with_labels else numbers_of)(column, f"column {name!r} of {argument}")
        for name, column in frame.items()
    ]
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(frame.index).set_axis(frame.columns, axis=1)


def _coded(clean: pd.DataFrame, component: Component) -> tuple[NDArray[np.float64], list[str]]:
    """Return the values, and a phrase for each column that holds an unknown label."""
    categories, columns, unseen = component.column_categories(clean.columns), [], []
    for name, column in clean.items():
        values, unknown = codes_of(column.array, categories[name] or ()) if name in categories else (column, [])
        columns.append(np.asarray(values, float))
        unseen += [f"column {name!r} holds {label!r}" for label in unknown[:1]]
    return np.column_stack(columns), unseen
