"""What a report says of how each column was read."""

from collections.abc import Hashable, Sequence

import pandas as pd

from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import Categorical
from npbayes.priors.components.numeric import Numeric
from npbayes.priors.components.readings import Reading
from npbayes.priors.components.regression import Autoregressive, Regression

_MAX_NAMES_SHOWN = 8
_OVERRULING = (
    "To overrule that, give component=Numeric(read_as={column: 'plain', 'rating', 'rounded' or 'log'}), or Gaussian() "
    "to take every number as it stands."
)


def account(component: Component, columns: pd.Index) -> str:
    categories, sentences, has_readings = component.column_categories(columns), [], False
    for family, names in component.column_families(columns):
        if isinstance(family, Numeric):
            uppers, alike = (
                dict(family.column_bounds(pd.Index(names, tupleize_cols=False))),
                dict[str, list[Hashable]](),
            )
            for name, reading in zip(names, family.readings, strict=False):
                alike.setdefault(_described(reading), []).append(
                    f"{name} to {uppers[name]}" if name in uppers else name
                )
            sentences += [f"{text}: {_few(own)}." for text, own in alike.items()]
            has_readings |= set(alike) != {"Gaussian"}
        elif isinstance(family, Categorical):
            listed = ", ".join(f"{name} ({_listed(categories[name] or ())})" for name in names)
            sentences.append(f"Categorical: {listed}.")
        elif isinstance(family, Regression):
            sentences.append(f"Regression: {family.response} on {_few(_inputs(family))}.")
        elif isinstance(family, Autoregressive):
            sentences.append(f"Autoregressive of order {family.order}: {_few(names)}.")
        else:
            sentences.append(f"{type(family).__name__}: {_few(names)}.")
    return " ".join(sentences + [_OVERRULING] * has_readings)


def _inputs(family: Regression) -> list[Hashable]:
    """An input of labels comes with its baseline."""
    triples = zip(family.inputs, family.design.categories, family.design.levels, strict=True)
    return [f"{name} (against {labels[levels[0]]})" if labels and levels else name for name, labels, levels in triples]


def _described(reading: Reading) -> str:
    if reading.levels:
        return f"Rating from {reading.levels[0]} to {reading.levels[-1]}"
    ends = {"floor": reading.floor, "ceiling": reading.ceiling}
    if reading.is_coarse and None not in ends.values() and not (reading.knees or reading.spikes):
        return f"Rating from {reading.floor:g} to {reading.ceiling:g}"
    notes = ["censored"] * bool(reading.is_censored)
    if reading.knees:
        notes.append(f"on a log scale up to {float(f'{(reading.lowest or 0) + reading.knees[1]:.2g}'):g}")
    if reading.is_coarse:
        notes.append(f"rounded to {reading.step:g}")
    notes += [f"with a point mass at {at:g}" for at in reading.spikes or ()]
    notes += [f"with a {name} at {at:g}" for name, at in ends.items() if at is not None]
    if not notes and reading.lowest == 0:
        notes.append("drawn above 0")
    return ", ".join(["Gaussian", *notes])


def _listed(categories: tuple[Hashable, ...]) -> str:
    are_numbers = all(not isinstance(label, bool) and pd.notna(pd.to_numeric(label, "coerce")) for label in categories)
    are_alike = len({str(label).casefold() for label in categories}) < len(categories)
    return "numbers taken as categories: " * are_numbers + _few(categories) + "; some differ only in case" * are_alike


def _few(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
    return ", ".join(map(str, names[:_MAX_NAMES_SHOWN])) + more
