"""Tables as users have them, turned into checked arrays that remember their row and column labels."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.arrays import Ints
from npbayes.datasets.frames import from_other_library, with_numpy_dtypes
from npbayes.datasets.labels import has_unit
from npbayes.datasets.leftovers import refuse_totals

LARGEST_VALUE = 1e100
_MIN_ROWS_OF_A_COUNTER = 20
_MIN_ROWS_TO_TELL_A_HEADER = 5


class Labelled(Protocol):
    @property
    def columns(self) -> pd.Index: ...


@dataclass(frozen=True)
class Table:
    """Float64 `values` of shape (rows, columns), none infinite. `flat` says that they came as one series."""

    values: NDArray[np.float64]
    rows: pd.Index
    columns: pd.Index
    flat: bool
    booleans: tuple[int, ...] = field(default=(), kw_only=True)  # the places of columns that held those

    @property
    def filled(self) -> NDArray[np.bool_]:
        """Marks the rows that are not empty."""
        return np.asarray(~np.isnan(self.values).all(1))

    def only(self, kept: NDArray[np.bool_]) -> "Table":
        return self if kept.all() else replace(self, values=self.values[kept], rows=self.rows[kept])


@dataclass(frozen=True)
class GivenRows:
    """All the `rows` of a table, of which an engine sees only the `kept`. The others are empty, or copies.

    `originals` has the row of which each is a copy, or itself.
    """

    rows: pd.Index
    kept: NDArray[np.bool_]
    originals: Ints | None = None

    def restored(self, table: Table) -> Table:
        """Put the other rows back among the kept ones."""
        if self.kept.all():
            return table
        values = np.full((len(self.rows), len(table.columns)), np.nan)
        values[self.kept] = table.values
        return replace(table, values=values if self.originals is None else values[self.originals], rows=self.rows)

    def places(self, among_kept: Ints) -> NDArray[np.intp]:
        return np.asarray(np.flatnonzero(self.kept)[among_kept])


def read_table(data: object, argument: str = "data", *, missing: bool = False) -> Table:
    """Read a data frame, series, array, list or dict of columns. Errors call it `argument`.

    Missing cells become NaN if `missing` allows them.
    """
    return table_of(*read_frame(data, argument), argument, missing=missing)


def table_of(frame: pd.DataFrame, flat: bool, argument: str, *, missing: bool) -> Table:
    """Turn what `read_frame` returns into numbers."""
    columns = [numbers_of(column, f"column {name!r} of {argument}", missing) for name, column in frame.items()]
    return Table(np.column_stack(columns), frame.index, frame.columns, flat)


def read_frame(data: object, argument: str) -> tuple[pd.DataFrame, bool]:
    """Return the data as a pandas table with cells of any kind, and whether they came as one series."""
    labelled = _to_pandas(data, argument)
    flat = isinstance(labelled, pd.Series)
    frame = labelled.to_frame() if flat else labelled
    if 0 in frame.shape:
        hint = "; if it came from a file, check sep= and index_col=" * bool(len(frame))
        raise ValueError(f"{argument} is empty: it has {frame.shape[0]} rows and {frame.shape[1]} columns{hint}")
    if frame.columns.has_duplicates:
        raise ValueError(f"{argument} has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}")
    if frame.shape[1] == 1:
        _refuse_unsplit(frame, argument)
        _refuse_title(frame, argument)
    refuse_saved_index(frame, argument)
    return frame, flat


def read_observations(data: object, argument: str = "data") -> tuple[pd.DataFrame, bool]:
    """Read rows to fit, as `read_frame` does. Unlike rows to score, they may hold no totals."""
    frame, flat = read_frame(data, argument)
    refuse_totals(frame, argument)
    return frame, flat


def read_like(data: object, fitted: Labelled, argument: str, *, missing: bool = False) -> Table:
    """Read new rows for a fitted table."""
    return read_table(aligned(data, fitted.columns, argument), argument, missing=missing)


def aligned(data: object, columns: pd.Index, argument: str) -> pd.DataFrame | pd.Series:
    """Put new rows' columns in the fitted order: by name if both have names, and otherwise by position."""
    labelled = _to_pandas(data, argument)
    if isinstance(labelled, pd.Series) and len(columns) > 1:
        if _is_named(labelled.index) and set(columns) <= set(labelled.index):
            labelled = labelled.to_frame().T
        else:
            raise ValueError(f"{argument} must be a table with {len(columns)} columns; write one row as [row]")
    if isinstance(labelled, pd.DataFrame):
        absent = [name for name in columns if name not in labelled.columns]
        if _is_named(labelled.columns) and not absent:
            labelled = labelled[list(columns)]
        elif _is_named(labelled.columns) and _is_named(columns):
            raise ValueError(f"{argument} lacks the fitted column {absent[0]!r}; it has {list(labelled.columns)}")
        elif labelled.shape[1] != len(columns):
            raise ValueError(f"{argument} has {labelled.shape[1]} columns, and the fitted data {len(columns)}")
    return labelled


def refuse_counters(frame: pd.DataFrame, insist: str) -> None:
    """Refuse a named column of integers that numbers the rows, as a saved index does. Empty rows do not hide one."""
    for name, column in frame.items():
        is_whole = column.dtype.kind in "iu" or (column.dtype.kind == "f" and column.hasnans)
        if is_whole and isinstance(name, str) and column.count() >= _MIN_ROWS_OF_A_COUNTER:
            ordered = np.sort(column.dropna().to_numpy(float))
            if (np.diff(ordered) == 1).all():
                raise ValueError(
                    f"column {name!r} of data counts from {ordered[0]:.0f} to {ordered[-1]:.0f}, so it looks like an "
                    f"identifier; drop it or make it the index, {insist}"
                )


def refuse_saved_index(frame: pd.DataFrame, argument: str) -> None:
    """pandas and R write an index with no name. Once rows have been dropped, it would pass for a measurement."""
    if frame.shape[1] > 1 and str(frame.columns[0]) in ("Unnamed: 0", "") and frame.iloc[:, 0].dropna().is_unique:
        raise ValueError(
            f"column {frame.columns[0]!r} of {argument} had no name in its file, so it looks like a saved index; "
            "read the file with index_col=0, or give the column a name"
        )


def by_position(values: object, rows: pd.Index, argument: str) -> pd.Series:
    """Read one value for each of the rows. A series with another index is refused, since it could be out of order."""
    column, _ = read_frame(values, argument)
    if column.shape != (len(rows), 1):
        raise ValueError(f"{argument} must have one value for each of {len(rows):,} rows, not the shape {column.shape}")
    is_reordered = _is_named(column.index) and (_is_named(rows) or column.index.isin(rows).all())
    if is_reordered and not column.index.equals(rows):
        raise ValueError(f"{argument} has another index than the rows; align them, or pass {argument}.to_numpy()")
    return column.iloc[:, 0].set_axis(rows)


def take_column(data: object, labels: object, argument: str) -> tuple[object, object]:
    """If `labels` names a column, take it out of the data."""
    if not isinstance(labels, str):
        return data, labels
    frame, _ = read_frame(data, "data")
    if labels not in frame.columns:
        raise ValueError(f"{argument} names the column {labels!r}, and the data's columns are {list(frame.columns)}")
    return frame.drop(columns=labels), frame[labels]


def with_dtypes(
    drawn: pd.DataFrame, observed: NDArray[np.float64] | None = None, booleans: Sequence[int] = ()
) -> pd.DataFrame:
    """Make integers of the columns in which all that was drawn, and any `observed` values, are whole numbers."""
    values = drawn.to_numpy() if observed is None else np.vstack([drawn.to_numpy(), np.nan_to_num(observed[:1000])])
    places = np.flatnonzero(((values % 1 == 0) & (np.abs(values) < 2**53)).all(0))
    return drawn.astype({drawn.columns[place]: bool if place in booleans else np.int64 for place in places})


def positions_of(names: Any, columns: pd.Index) -> NDArray[np.int64]:
    """Return where one or several named columns are, or with None all of them."""
    if names is None:
        return np.arange(len(columns))
    names = list(names) if pd.api.types.is_list_like(names) else [names]
    if absent := [name for name in names if name not in columns]:
        raise ValueError(f"columns has {absent[0]!r}, which is not a fitted column")
    return np.asarray(columns.get_indexer(names))


def _refuse_unsplit(frame: pd.DataFrame, argument: str) -> None:
    """pandas splits such a file at any decimal commas, and takes all pieces of a line but the last as its index."""
    name, first = frame.columns[0], frame.index[0]
    in_index = "".join(map(str, first if isinstance(first, tuple) else [first]))
    if marks := set(";\t") & set(str(name)) & set(in_index + str(frame.iat[0, 0])):
        decimal = " and, if its numbers have commas, decimal=','" if _is_named(frame.index) else ""
        raise ValueError(f"{argument} has the one column {name!r}; read the file with sep={min(marks)!r}{decimal}")


def _refuse_title(frame: pd.DataFrame, argument: str) -> None:
    """Under a title of one piece, pandas takes all columns but the last as an index, with the header as a row."""
    if frame.dtypes.iloc[0].kind != "O" or any(frame.index.names) or len(frame) < _MIN_ROWS_TO_TELL_A_HEADER:
        return
    for level in map(frame.index[:_MIN_ROWS_TO_TELL_A_HEADER].get_level_values, range(frame.index.nlevels)):
        if isinstance(level[0], str) and pd.to_numeric(level, errors="coerce").isna().nonzero()[0].tolist() == [0]:
            raise ValueError(
                f"{argument} has the one column {frame.columns[0]!r}, and a header for its first row; if the file has "
                "a title, read it with pandas' skiprows="
            )


def _is_named(labels: pd.Index) -> bool:
    return not labels.equals(pd.RangeIndex(len(labels)))


def _to_pandas(data: object, argument: str) -> pd.DataFrame | pd.Series:
    data = from_other_library(data)
    if isinstance(data, pd.Categorical | pd.CategoricalIndex | pd.arrays.ArrowExtensionArray):
        data = pd.Series(data)  # NumPy would forget that the categories were declared
    if isinstance(data, pd.DataFrame | pd.Series):
        return with_numpy_dtypes(data)
    if data is None or isinstance(data, str | bytes | PathLike | set):
        hint = "; read a file with pandas first" if isinstance(data, str | PathLike) else ""
        raise TypeError(f"{argument} must be a table or an array, not {type(data).__name__}{hint}")
    if hasattr(data, "toarray"):
        raise TypeError(f"{argument} is a sparse matrix; pass {argument}.toarray()")
    if isinstance(data, dict):
        columns = {name: np.atleast_1d(v) if np.isscalar(v) else from_other_library(v) for name, v in data.items()}
        return with_numpy_dtypes(pd.DataFrame(columns))
    try:
        array = np.atleast_1d(data if isinstance(data, np.ma.MaskedArray) else np.asarray(data))
    except ValueError as error:
        raise ValueError(f"the rows of {argument} differ in length") from error
    if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
        array = np.array(data, object)  # NumPy would write numbers and missing cells among text as text
    if array.ndim > 2:
        raise ValueError(f"{argument} must have one or two dimensions, not the shape {array.shape}")
    if array.dtype.names or (array.size and isinstance(array.flat[0], dict)):
        return pd.DataFrame(data)
    return (pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)).infer_objects()


def numbers_of(column: pd.Series, place: str, missing: bool = True) -> NDArray[np.float64]:
    if column.dtype.kind in "mMc":
        raise TypeError(f"{place} holds {column.dtype} values; convert it to real numbers or drop it")
    if isinstance(column.dtype, pd.CategoricalDtype):
        raise TypeError(f"{place} is categorical, where numbers are needed; convert it or drop it")
    if column.dtype.kind not in "biuf":
        column = _parse_text(column, place)
    values: NDArray[np.float64] = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if not missing and (absent := np.isnan(values)).any():
        if len(values) > 1 and absent.all():  # dropping the rows would leave none
            raise ValueError(f"{place} has no values; drop it")
        raise ValueError(
            f"{place} has missing values ({absent.sum()} in all, the first in row {_first(column, absent)!r}), "
            "which are not supported; drop those rows with .dropna() or fill them in"
        )
    if (huge := np.abs(values) > LARGEST_VALUE).any():
        raise ValueError(
            f"{place} holds {values[huge][0]} in row {_first(column, huge)!r}; "
            f"values must be finite and within ±{LARGEST_VALUE:g}"
        )
    return values


def _parse_text(column: pd.Series, place: str) -> pd.Series:
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    unreadable = (numbers.isna() & column.notna() & (column.astype(str).str.strip() != "")).to_numpy()
    if not unreadable.any():
        return numbers
    value = column[unreadable].iloc[0]
    if re.fullmatch(r"[-+]?[0-9.,]*[0-9][0-9.,]*", text := str(value).strip()):
        advice = "read the file with pandas' decimal= or thousands= option"
    elif has_unit(text) or re.fullmatch(r"[(−－]?[\d.,．' ]*\d[-)]?", text):
        advice = (
            "the column has numbers held as text. Write them plainly, with no units, or, where labels are allowed, "
            "insist on labels by giving it the dtype 'category'"
        )
    elif numbers.notna().any() and unreadable.argmax() < numbers.notna().argmax():
        advice = "if the file has a title or a second header, read it with pandas' skiprows=, and otherwise na_values="
    elif numbers.notna().any():
        advice = "correct it, or read the file with pandas' na_values= option"
    else:
        advice = "only number columns can be used here, so drop it"
    raise TypeError(f"{place} holds {value!r} in row {_first(column, unreadable)!r}, which is not a number; {advice}")


def _first(column: pd.Series, found: NDArray[np.bool_]) -> object:
    return column.index[found][:1].tolist()[0]


def outcome_of(x: object, y: object, name: Hashable) -> object:
    """Return `y`, or without it the column of `x` that has the outcome's `name`."""
    if y is not None:
        return y
    if name not in (frame := read_frame(x, "x")[0]).columns:
        raise TypeError(f"give y, or a table that holds the column {name!r}")
    return frame[name]
