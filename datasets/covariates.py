"""Further columns for the rows of a fit, which its model never saw."""

import numpy as np
import pandas as pd

from npbayes.datasets.labels import labels_if_any
from npbayes.datasets.tables import by_position, numbers_of, read_frame

_EPOCH, _DAYS_IN_A_YEAR = 1970, 365.2425


def read_covariates(data: object, rows: pd.Index, argument: str, unit: str = "rows") -> pd.DataFrame:
    """Return a table with these `rows`, whose columns hold floats or are categorical. Dates become years.

    A pandas table that has all the rows' own labels is matched by those, and anything else by position.
    """
    frame, _ = read_frame(data, argument)
    if isinstance(data, pd.DataFrame | pd.Series) and (labels := _labels_in(frame.index, rows)) is not None:
        frame = frame.loc[labels].set_axis(rows)
    if len(frame) != len(rows):
        raise ValueError(f"{argument} must have a row for each of the {len(rows):,} {unit}, not {len(frame):,}")
    columns = [
        _read_column(by_position(column, rows, argument), f"column {name!r} of {argument}")
        for name, column in frame.items()
    ]
    return pd.DataFrame(dict(enumerate(columns))).set_axis(rows).set_axis(frame.columns, axis=1)


def _labels_in(index: pd.Index, rows: pd.Index) -> pd.Index | None:
    """Return the labels under which `index` has the rows. Those of several sequences also go by their steps' alone."""
    if rows.equals(pd.RangeIndex(len(rows))) or not index.is_unique:
        return None
    labels = rows.droplevel(0) if rows.nlevels == index.nlevels + 1 else rows
    return labels if labels.nlevels == index.nlevels and labels.is_unique and labels.isin(index).all() else None


def _read_column(column: pd.Series, place: str) -> pd.Categorical | np.ndarray:
    if column.isna().all():
        raise ValueError(f"{place} has no values; drop it")
    if column.dtype.kind == "M":
        days = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC", unit="s")) / np.timedelta64(1, "D")
        return np.asarray(_EPOCH + days.to_numpy(float, na_value=np.nan) / _DAYS_IN_A_YEAR)
    if pd.api.types.infer_dtype(column) == "boolean":
        return column.astype("boolean").to_numpy(float, na_value=np.nan)
    if (labels := labels_if_any(column, place)) is None:
        return numbers_of(column, place)
    return labels.as_ordered() if getattr(column.dtype, "ordered", False) else labels
