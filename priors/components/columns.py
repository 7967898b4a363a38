"""A component that gives different columns different families."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from npbayes.priors.components.component import Cells, Component, as_frame
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.product import Product
from npbayes.priors.components.regression import Autoregressive
from npbayes.priors.components.units import Units


@dataclass(frozen=True, eq=False)
class Columns(Component):
    """A family for each column or group of columns. Within a cluster, the groups are independent.

    Parameters
    ----------
    families
        A mapping from a column's name, or a tuple of names, to a component. An array's columns are named by position.
        In a mixture, columns that are left out get the default family. A `Regression` goes under its response's name.
        Its inputs need no family, and may have one.
    order
        The table's columns. It is set from the data.

    Examples
    --------
    ``Columns({("height", "weight"): Gaussian(), "visits": Poisson(), "ward": Categorical()})``
    """

    families: Mapping[Hashable, Component]
    order: tuple[Hashable, ...] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.families, Mapping):
            raise TypeError(f"Columns takes a mapping from columns to families, not {self.families!r}")
        for key, family in self.families.items():
            if not isinstance(family, Component) or isinstance(family, Columns):
                raise TypeError(f"the family of {key!r} must be a conjugate one such as Gaussian(), not {family!r}")
        object.__setattr__(self, "families", dict(self.families))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Columns) and (self.families, self.order) == (other.families, other.order)

    def __hash__(self) -> int:
        return hash((*self.families, self.order))

    def resolve(self, data: Cells) -> Self:
        frame = as_frame(data)
        if left_out := self.unassigned(frame.columns):
            raise ValueError(f"Columns has no family for column {left_out[0]!r}")
        groups = self.column_families(frame.columns)
        _refuse_circles(groups)
        first = [family if family.given_columns else family.resolve(frame[names]) for family, names in groups]
        known = type(self)(dict(zip(self.families, first, strict=True))).column_categories(frame.columns)
        resolved = [
            family.resolve(_labelled_as(frame[names], known)) if family.given_columns else family
            for family, (_, names) in zip(first, groups, strict=True)
        ]
        return type(self)(dict(zip(self.families, resolved, strict=True)), tuple(frame.columns.tolist()))

    def unassigned(self, columns: pd.Index) -> list[Hashable]:
        taken = {name for _, names in self.column_families(columns) for name in names}
        return [name for name in columns.tolist() if name not in taken]

    def column_families(self, columns: pd.Index) -> list[tuple[Component, list[Hashable]]]:
        known = dict.fromkeys(columns.tolist())
        groups = [list(key) if isinstance(key, tuple) and key not in known else [key] for key in self.families]
        pairs = [
            (own, own.own_columns(names, columns)) for own, names in zip(self.families.values(), groups, strict=True)
        ]
        named = pd.Index([n for own, names in pairs for n in names if n not in own.given_columns], tupleize_cols=False)
        if named.has_duplicates:
            raise ValueError(f"Columns names {named[named.duplicated()].tolist()[0]!r} twice")
        return pairs

    def column_categories(self, columns: pd.Index) -> dict[Hashable, tuple[Hashable, ...] | None]:
        parts = (family.column_categories(pd.Index(names)) for family, names in self.column_families(columns))
        return {name: categories for part in parts for name, categories in part.items()}

    def column_bounds(self, columns: pd.Index) -> list[tuple[Hashable, Hashable]]:
        parts = self.column_families(columns)
        return [pair for family, names in parts for pair in family.column_bounds(pd.Index(names, tupleize_cols=False))]

    def make_units(self) -> Units:
        if self.order is None:
            raise ValueError("this Columns does not know the table's columns; call .resolve(data) first")
        places = {name: place for place, name in enumerate(self.order)}
        groups = self.column_families(pd.Index(self.order))
        parts = Product.flattened(
            [(tuple(places[name] for name in names), family.make_units()) for family, names in groups]
        ).parts
        if sum(isinstance(units, LinearUnits) for _, units in parts) > 1:
            parts = tuple((at, replace(u, is_alone=False) if isinstance(u, LinearUnits) else u) for at, u in parts)
        return Product(parts)


def _labelled_as(frame: pd.DataFrame, known: Mapping[Hashable, tuple[Hashable, ...] | None]) -> pd.DataFrame:
    """A table holds one position for each label, so an input must have the categories of its own family."""
    frame = frame.copy(deep=False)
    for name in frame.columns:
        if categories := known.get(name):
            frame[name] = pd.Categorical(frame[name]).set_categories(categories)
    return frame


def _refuse_circles(groups: list[tuple[Component, list[Hashable]]]) -> None:
    """The families make a joint distribution only if each response can be drawn after its inputs."""
    for place, (family, _) in enumerate(groups):
        for later, (other, names) in enumerate(groups):
            is_too_late = isinstance(other, Autoregressive) or (later > place and other.given_columns)
            shared = [name for name in names if name in family.given_columns and name not in other.given_columns]
            if is_too_late and shared:
                raise ValueError(
                    f"the input {shared[0]!r} is itself modelled by {type(other).__name__}; that works only for a "
                    "Regression that Columns lists earlier"
                )
