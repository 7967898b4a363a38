"""Which family takes each column that the user has left to us."""

from collections.abc import Hashable
from dataclasses import replace

import pandas as pd

from npbayes.datasets.labels import labels_if_any, labels_of
from npbayes.datasets.tables import numbers_of, refuse_counters
from npbayes.priors.components.choosing import rating
from npbayes.priors.components.columns import Columns
from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import MAX_CATEGORIES, Bernoulli, Categorical
from npbayes.priors.components.numeric import CENSORED, Censored, Numeric
from npbayes.priors.components.regression import Autoregressive, Regression

Labels = dict[Hashable, pd.Categorical]

_MAX_CATEGORIES = 5
_MIN_ROWS_TO_TELL = 50


def with_defaults(frame: pd.DataFrame, component: Component | None, counters: bool) -> tuple[Component, Labels]:
    """Return a component for all the columns, and the labels that were read in choosing it."""
    if isinstance(component, Regression):
        component = Columns({component.response: component})
    elif isinstance(component, Autoregressive) and not component.is_resolved:
        component = _on_the_numbers(component, frame, counters)
    numeric, is_alone = Numeric(), not isinstance(component, Columns | Censored)
    if isinstance(component, Numeric) and not component.is_resolved:
        numeric, component = component, None
    if component is not None and is_alone:
        return component, {}
    given = dict(component.families) if isinstance(component, Columns) else {}
    censored = [own for own in (component, *given.values()) if isinstance(own, Censored)]
    families = {key: own for key, own in given.items() if not isinstance(own, Censored)}
    lowers, uppers = [own.lower for own in censored], [own.upper for own in censored]
    for name, owner in [(name, "Censored") for name in lowers + uppers] + [
        (n, "read_as") for n in numeric.read_as or ()
    ]:
        if name not in frame.columns:
            raise ValueError(f"{owner} names {name!r}, and the data's columns are {frame.columns.tolist()}")
    left_out = [name for name in Columns(families).unassigned(frame.columns) if name not in lowers + uppers]
    if not counters and frame.shape[1] > 1:
        unnamed = [name for name in left_out if name not in (numeric.read_as or ())]
        refuse_counters(frame[unnamed], "or insist by naming its family in component=")
    chosen, labels = _default_families(frame[left_out], numeric)
    if censored:
        names = chosen.pop(numeric, []) + lowers + uppers
        chosen[Numeric(read_as=dict.fromkeys(lowers, CENSORED))] = names
    if is_alone and len(chosen) == 1:
        return _with_levels(next(iter(chosen)), frame), labels
    whole = Columns(families | {tuple(names): family for family, names in chosen.items()})
    completed = [_with_levels(family, frame[names]) for family, names in whole.column_families(frame.columns)]
    return Columns(dict(zip(whole.families, completed, strict=True))), labels | _labelled_inputs(whole, frame)


def _on_the_numbers(component: Autoregressive, frame: pd.DataFrame, counters: bool) -> Component:
    """Booleans and labels are left to their defaults."""
    names = [
        name
        for name, column in frame.items()
        if pd.api.types.infer_dtype(column) != "boolean" and labels_if_any(column, f"column {name!r} of data") is None
    ]
    if not names:
        raise ValueError("Autoregressive takes columns of numbers, and the data have none")
    if not counters and frame.shape[1] > 1:
        refuse_counters(frame[names], "or insist by naming its family in Columns")
    return component if len(names) == frame.shape[1] else Columns({tuple(names): component})


def _labelled_inputs(component: Columns, frame: pd.DataFrame) -> Labels:
    """Find the inputs of new regressions that hold labels. One that has a family of its own is read as that says."""
    groups, labels = component.column_families(frame.columns), {}
    modelled = {name for family, names in groups for name in names if name not in family.given_columns}
    for family, _ in groups:
        if not isinstance(family, Regression) or family.is_resolved:
            continue
        if labels_if_any(frame[family.response], f"column {family.response!r} of data") is not None:
            raise ValueError(f"the response {family.response!r} holds labels; for classes, use DPRegression")
        for name in family.inputs:
            if name not in modelled and (found := labels_if_any(frame[name], f"column {name!r} of data")) is not None:
                labels[name] = found
    return labels


def _default_families(frame: pd.DataFrame, numeric: Numeric) -> tuple[dict[Component, list[Hashable]], Labels]:
    chosen: dict[Component, list[Hashable]] = {}
    labels = {}
    for name, column in frame.items():
        family, found = _default_family(column, f"column {name!r} of data")
        if name in (numeric.read_as or ()):
            family, found = None, None
        chosen.setdefault(family or numeric, []).append(name)
        if found is not None:
            labels[name] = found
    return chosen, labels


def _default_family(column: pd.Series, place: str) -> tuple[Component | None, pd.Categorical | None]:
    """Numbers and ratings get None."""
    if column.isna().all():
        raise ValueError(f"{place} has no values; drop it")
    if _is_ordered(column):
        return None, None
    if pd.api.types.infer_dtype(column) == "boolean":
        return Bernoulli(), None
    if (labels := labels_if_any(column, place)) is not None:
        return Categorical(), labels
    counts = (pd.Series(numbers_of(part, place)).nunique() for part in (column.head(1000), column))
    few = len(column) >= _MIN_ROWS_TO_TELL and all(count <= _MAX_CATEGORIES for count in counts)
    return Categorical() if few else None, None


def _is_ordered(column: pd.Series) -> bool:
    kind = column.dtype
    return isinstance(kind, pd.CategoricalDtype) and bool(kind.ordered) and 1 < len(kind.categories) <= MAX_CATEGORIES


def _with_levels(family: Component, frame: pd.DataFrame) -> Component:
    """Tell a `Numeric` that its ordered categoricals are ratings."""
    if not isinstance(family, Numeric) or family.is_resolved:
        return family
    read_as = dict(family.read_as or {})
    for name, column in frame.items():
        if _is_ordered(column) and read_as.get(name, "rating") == "rating":
            levels = tuple(labels_of(column, f"column {name!r} of data").categories.tolist())
            read_as[name] = replace(rating(0.0, len(levels) - 1.0), levels=levels)
    return replace(family, read_as=read_as)
