"""Other libraries' tables as pandas ones with NumPy's dtypes, so that one reader serves them all."""

import sys
from typing import Any

import pandas as pd


def from_other_library(data: object) -> Any:
    """Return a Polars, Arrow or xarray table as a pandas one, and anything else as it is."""
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame | polars.DataFrame):
        return pd.DataFrame({column.name: _from_polars(column, polars) for column in data.lazy().collect()})
    if polars and isinstance(data, polars.Series):
        return _from_polars(data, polars)
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def with_numpy_dtypes(table: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Convert Arrow-backed columns. A dictionary becomes a categorical, which its dtype would not pass for."""
    if isinstance(table, pd.Series):
        return _from_arrow(table) if isinstance(table.dtype, pd.ArrowDtype) else table
    if not any(isinstance(dtype, pd.ArrowDtype) for dtype in table.dtypes):
        return table
    columns = (with_numpy_dtypes(column) for _, column in table.reset_index(drop=True).items())
    return pd.concat(columns, axis=1).set_axis(table.index).set_axis(table.columns, axis=1)


def numpy_index(index: pd.Index) -> pd.Index:
    """Convert an Arrow-backed index, so that times are known for times."""
    return pd.Index(_from_arrow(index.to_series())) if isinstance(index.dtype, pd.ArrowDtype) else index


def _from_arrow(column: pd.Series) -> pd.Series:
    return column.array.__arrow_array__().to_pandas(date_as_object=False).set_axis(column.index).rename(column.name)


def _from_polars(column: Any, polars: Any) -> pd.Series:
    """Polars' own `to_pandas` needs PyArrow."""
    values = column.to_list() if column.dtype.is_nested() else column.to_numpy()
    if column.dtype in (polars.Categorical, polars.Enum):
        values = pd.Categorical(values, column.dtype.categories.to_list() if column.dtype == polars.Enum else None)
    return pd.Series(values, name=column.name or None)
