"""How a mixture reads a table: which family takes each column, and the way between labels and numbers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.arrays import Bools, Floats
from npbayes.datasets.labels import codes_of, labels_if_any, labels_of, refuse_case_variants
from npbayes.datasets.leftovers import filled_rows
from npbayes.datasets.tables import (
    GivenRows,
    Table,
    aligned,
    numbers_of,
    read_frame,
    read_observations,
    refuse_counters,
)
from npbayes.inference.runtime import warn
from npbayes.inference.serialization import has_own_code, registered
from npbayes.priors.components.columns import Columns
from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import Bernoulli, Categorical, Multinomial, Poisson
from npbayes.priors.components.gaussian import Gaussian

registered("Gaussian")(Gaussian)
registered("Poisson")(Poisson)
registered("Bernoulli")(Bernoulli)
registered("Categorical")(Categorical)
registered("Multinomial")(Multinomial)
registered("Columns")(Columns)

Model = TypeVar("Model")

_MAX_CATEGORIES = 5
_MIN_ROWS_TO_TELL = 50
_MAX_NAMES_SHOWN = 8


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
                assert isinstance(family, Categorical)
                each = family.concentration_for(size := len(categories or ()))
                chances[self.columns.get_loc(name)] = each / (num_fitted + each * size) / (num_fitted + 2)
        return np.where(self.unseen, np.log(chances), 0.0)


def read(data: object, component: Component | None, *, counters: bool = False) -> tuple[Component, Table]:
    """Return the resolved component and the table. `counters` allows columns that number the rows."""
    frame, flat = read_observations(data)
    filled = filled_rows(frame)
    given = GivenRows(frame.index, filled if filled.any() else ~filled)
    frame = frame if given.kept.all() else frame[given.kept]  # empty rows have no say in the defaults
    labels: dict[Hashable, pd.Categorical] = {}
    if component is None or isinstance(component, Columns):
        left_out = frame.columns.tolist() if component is None else component.unassigned(frame.columns)
        if not counters and frame.shape[1] > 1:
            refuse_counters(frame[left_out], "or insist by naming its family in component=")
        defaults, labels = _default_families(frame[left_out])
        if component is None and len(defaults) == 1:
            (component,) = defaults.values()
        else:
            component = Columns({**(component.families if component else {}), **defaults})
    clean = _cleaned(frame, component, "data", labels)
    for name, declared in component.column_categories(frame.columns).items():
        if declared is None and name not in labels:
            refuse_case_variants(frame[name], clean[name].array, f"column {name!r} of data")
    component = component.resolve(clean)
    values, unseen = _coded(clean, component)
    if unseen:
        raise ValueError(f"{unseen[0]}, which is not among the categories given to Categorical")
    if np.isnan(values).all():
        raise ValueError("data has no observed cells")
    return component, given.restored(Table(values, frame.index, frame.columns, flat))


def read_new(data: object, component: Component, columns: pd.Index, argument: str) -> NewRows:
    """Read new rows, with a warning of any label that the fit has not seen."""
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
    values: Floats, component: Component, table: Table, rows: pd.Index | None = None
) -> pd.DataFrame | pd.Series:
    """Return values in the form of the table, with labels in place of their positions."""
    frame = pd.DataFrame(values, rows, table.columns)
    for name, categories in component.column_categories(table.columns).items():
        codes, labels = frame[name].fillna(-1).to_numpy(int), pd.Series(categories)
        frame[name] = labels.reindex(codes).set_axis(frame.index)
    return frame.iloc[:, 0] if table.flat else frame


def labelled_places(component: Component, columns: pd.Index) -> list[int]:
    return [columns.get_loc(name) for name in component.column_categories(columns)]


def as_fitted(model: Model, table: Table) -> Model:
    """Resolve a component that is the user's own code, which `load` may have been given as it was before the fit."""
    if not has_own_code(component := vars(model)["component"]):
        return model
    resolved = component.resolve(pd.DataFrame(labelled(table.values, component, table)))
    return replace(model, component=resolved)  # type: ignore[type-var]


def account(component: Component, columns: pd.Index) -> str:
    """Say how each column was read."""
    categories, sentences = component.column_categories(columns), []
    for family, names in component.column_families(columns):
        listed = _few(names)
        if isinstance(family, Categorical):
            listed = ", ".join(f"{name} ({_listed(categories[name] or ())})" for name in names)
        sentences.append(f"{type(family).__name__}: {listed}.")
    return " ".join(sentences)


def _listed(categories: tuple[Hashable, ...]) -> str:
    are_numbers = all(not isinstance(label, bool) and pd.notna(pd.to_numeric(label, "coerce")) for label in categories)
    are_alike = len({str(label).casefold() for label in categories}) < len(categories)
    return "numbers taken as categories: " * are_numbers + _few(categories) + "; some differ only in case" * are_alike


def _few(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
    return ", ".join(map(str, names[:_MAX_NAMES_SHOWN])) + more


def _default_families(frame: pd.DataFrame) -> tuple[dict[Hashable, Component], dict[Hashable, pd.Categorical]]:
    """Return the families, and the labels that were read in choosing them."""
    chosen: dict[Component, list[Hashable]] = {}
    labels = {}
    for name, column in frame.items():
        family, found = _default_family(column, f"column {name!r} of data")
        chosen.setdefault(family, []).append(name)
        if found is not None:
            labels[name] = found
    return {tuple(names): family for family, names in chosen.items()}, labels


def _default_family(column: pd.Series, place: str) -> tuple[Component, pd.Categorical | None]:
    if column.isna().all():
        raise ValueError(f"{place} has no values; drop it")
    if pd.api.types.infer_dtype(column) == "boolean":
        return Bernoulli(), None
    if (labels := labels_if_any(column, place)) is not None:
        return Categorical(), labels
    counts = (pd.Series(numbers_of(part, place)).nunique() for part in (column.head(1000), column))
    few = len(column) >= _MIN_ROWS_TO_TELL and all(count <= _MAX_CATEGORIES for count in counts)
    return Categorical() if few else Gaussian(), None


def _checked(frame: pd.DataFrame, component: Component, argument: str) -> pd.DataFrame:
    clean = _cleaned(frame, component, argument, {})
    for family, names in component.column_families(frame.columns):
        if not isinstance(family, Gaussian | Categorical):
            family.resolve(clean[names])  # which refuses values that it cannot take
    return clean


def _cleaned(
    frame: pd.DataFrame, component: Component, argument: str, known: dict[Hashable, pd.Categorical]
) -> pd.DataFrame:
    with_labels = component.column_categories(frame.columns)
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
