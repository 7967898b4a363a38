"""A component that gives different columns different families."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

from npbayes.priors.components.component import Cells, Component, as_frame
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Units


@dataclass(frozen=True, eq=False)
class Columns(Component):
    """A family for each column or group of columns. Within a cluster, the groups are independent.

    Parameters
    ----------
    families
        A mapping from a column's name, or a tuple of names, to a component. An array's columns are named by position.
        In a mixture, columns that are left out get the default family.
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
        resolved = [family.resolve(frame[names]) for family, names in self.column_families(frame.columns)]
        return type(self)(dict(zip(self.families, resolved, strict=True)), tuple(frame.columns.tolist()))

    def unassigned(self, columns: pd.Index) -> list[Hashable]:
        taken = {name for _, names in self.column_families(columns) for name in names}
        return [name for name in columns.tolist() if name not in taken]

    def column_families(self, columns: pd.Index) -> list[tuple[Component, list[Hashable]]]:
        known = dict.fromkeys(columns.tolist())
        groups = [list(key) if isinstance(key, tuple) and key not in known else [key] for key in self.families]
        named = pd.Index([name for names in groups for name in names], tupleize_cols=False)
        if absent := [name for name in named if name not in known]:
            raise ValueError(f"Columns names {absent[0]!r}, and the data's columns are {list(known)}")
        if named.has_duplicates:
            raise ValueError(f"Columns names {named[named.duplicated()].tolist()[0]!r} twice")
        return list(zip(self.families.values(), groups, strict=True))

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
        return Product.flattened(
            [(tuple(places[name] for name in names), family.make_units()) for family, names in groups]
        )
