"""How often each kind was seen, as users have it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from npbayes.datasets.leftovers import filled_rows
from npbayes.datasets.tables import read_observations, table_of

LARGEST_TOTAL = 1e12


def read_counts(counts: object) -> pd.Series:
    """Read a series, list, one-column table or mapping from kind to count. Kinds with a count of 0 are left out."""
    if isinstance(counts, Mapping) and all(np.ndim(value) == 0 for value in counts.values()):
        counts = pd.Series(list(counts.values()), pd.Index(list(counts), tupleize_cols=False), object)
    try:
        frame, flat = read_observations(counts, "counts")
        is_named = not isinstance(frame.index, pd.RangeIndex) and frame.index.to_flat_index().notna()
        kept = filled_rows(frame) | is_named  # a kind with a name and no count is no empty row
        table = table_of(frame[kept] if kept.any() else frame, flat, "counts", missing=False)
    except TypeError as error:
        raise TypeError(f"{error}. To count a list of kinds, use pandas.Series(kinds).value_counts()") from error
    if len(table.columns) > 1:
        raise ValueError(f"counts must be one column, with a row for each kind; it has {list(table.columns)}")
    values = pd.Series(table.values[:, 0], table.rows, name="count")
    if len(wrong := values[(values < 0) | (values % 1 != 0)]):
        raise ValueError(
            f"counts must be whole numbers from 0, and row {wrong.index.tolist()[0]!r} holds {wrong.iloc[0]}"
        )
    if not 0 < values.sum() <= LARGEST_TOTAL:
        raise ValueError(f"counts must add up to between 1 and {LARGEST_TOTAL:g}, not {values.sum():g}")
    if values.index.has_duplicates:
        twice = values.index[values.index.duplicated()].tolist()[0]
        raise ValueError(f"counts has more than one row for {twice!r}; add them with .groupby(level=0).sum()")
    return values[values > 0].astype(np.int64)
