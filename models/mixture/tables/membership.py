"""Which group each row is in."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from npbayes.arrays import Bools, Ints
from npbayes.datasets.labels import codes_of, labels_of, refuse_case_variants
from npbayes.datasets.tables import by_position, read_frame
from npbayes.priors.components.component import Component
from npbayes.priors.components.product import Product
from npbayes.priors.components.units import Units

MAX_GROUPS = 2000


class RowGroups(NamedTuple):
    """`codes` has each row's position among the groups' `names`, or −1 for none."""

    codes: Ints
    names: pd.Index


def read_groups(groups: object, rows: pd.Index | None = None, filled: Bools | bool = True) -> RowGroups:
    """A row that is not `filled` may have no group."""
    if groups is None:
        raise TypeError("HDPMixture needs groups=: a label for each row, or the name of a column of the data")
    column = by_position(groups, read_frame(groups, "groups")[0].index if rows is None else rows, "groups")
    labels = labels_of(column, "groups").remove_unused_categories()
    refuse_case_variants(column, labels, "groups")
    if (stray := labels.isna() & filled).any():
        raise ValueError(f"groups has no label for row {column.index[stray].tolist()[0]!r}")
    if len(labels.categories) > MAX_GROUPS:
        raise ValueError(f"groups has {len(labels.categories):,} different labels, and the limit is {MAX_GROUPS:,}")
    return RowGroups(labels.codes.astype(np.int64), pd.Index(labels.categories.tolist(), name="group"))


def read_new_groups(groups: object, rows: pd.Index, names: pd.Index) -> Ints:
    """Return new rows' positions among the fitted `names`, or −1 for a new group. One label stands for all rows."""
    is_one = not pd.api.types.is_list_like(groups)
    column = by_position([groups] * len(rows) if is_one else groups, rows, "groups")
    codes, unknown = codes_of(labels_of(column, "groups"), names.tolist())
    if is_one and unknown:  # more likely a slip than a new group
        raise ValueError(f"{groups!r} is neither a fitted group nor a column; for a new group, leave it out")
    return np.nan_to_num(codes, nan=-1).astype(int)


def units_of(component: Component, groups: RowGroups | None) -> Units:
    """With groups even a lone family is a numbered part, since saved files name its atoms so."""
    units = component.make_units()
    return units if groups is None else Product.flattened([(tuple(range(units.dimension)), units)])
