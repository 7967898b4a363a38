"""One sequence or many, laid end to end as one table."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.datasets.frames import numpy_index
from npbayes.datasets.labels import Verbatim, labels_of, refuse_case_variants
from npbayes.datasets.leftovers import filled_rows
from npbayes.datasets.tables import aligned, by_position, read_frame, take_column

_TIMES = pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex


class Sequences(NamedTuple):
    """`starts` marks each sequence's first step. If there are `names`, they are the first level of the steps' index."""

    steps: pd.DataFrame | pd.Series
    starts: NDArray[np.bool_]
    names: pd.Index | None


def read_sequences(data: Any, sequences: object = None, argument: str = "data") -> Sequences:
    """Read a table or series, a list of them, or a long table whose `sequences` say which rows belong together."""
    if sequences is not None:
        names, parts = _split(*take_column(data, sequences, "sequences"), argument)
    elif _holds_sequences(data, argument):
        names, parts = pd.RangeIndex(len(data), name="sequence"), data
    else:
        names, parts = None, [data]
    places = [argument] if names is None else [f"sequence {name!r} of {argument}" for name in names]
    frames, flats = zip(*map(_read_steps, parts, places), strict=True)
    steps = frames[0] if names is None else pd.concat(_alike(frames, places), keys=names)
    starts = np.zeros(len(steps), bool)
    starts[np.cumsum([0, *map(len, frames[:-1])])] = True
    steps = _with_characters_kept(steps)
    return Sequences(steps.iloc[:, 0] if all(flats) else steps, starts, names)


def until_last_observation(filled: NDArray[np.bool_], starts: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark each sequence's steps up to its last `filled` one. Later steps say nothing about any parameter."""
    places = np.arange(len(starts))
    last = np.maximum.reduceat(np.where(filled, places, -1), np.flatnonzero(starts))
    return np.asarray(places <= last[np.cumsum(starts) - 1])


def continued(index: pd.Index, num_steps: int) -> pd.Index:
    """Return the labels of the steps after an evenly spaced index, and after any other their distances from it."""
    if frequency := _calendar_step(index):
        return pd.date_range(index[-1], periods=num_steps + 1, freq=frequency, name=index.name)[1:]
    if isinstance(index, pd.RangeIndex):
        return pd.RangeIndex(
            index[-1] + index.step, index[-1] + index.step * (num_steps + 1), index.step, name=index.name
        )
    if is_time(index) and len(index) > 1 and is_even(index):
        return pd.Index(
            [index[-1] + (index[1] - index[0]) * ahead for ahead in range(1, num_steps + 1)], name=index.name
        )
    return pd.RangeIndex(1, num_steps + 1, name="steps_ahead")


def is_time(index: pd.Index) -> bool:
    return isinstance(index, _TIMES) or (index.dtype.kind in "iuf" and index.is_monotonic_increasing)


def is_even(index: pd.Index) -> bool:
    """Say whether times are equally far apart, on the clock or on the calendar."""
    if len(index) < 3 or _calendar_step(index):
        return True
    distances = np.diff(index.asi8 if isinstance(index, _TIMES) else index.to_numpy(float))
    return bool(distances[0] > 0 and np.allclose(distances, distances[0], rtol=1e-6, atol=0))


def _calendar_step(index: pd.Index) -> str | None:
    with warnings.catch_warnings(action="ignore"):  # pandas says that the type will change, and either type serves
        return index.inferred_freq if isinstance(index, pd.DatetimeIndex) else None


def _holds_sequences(data: object, argument: str) -> bool:
    if not isinstance(data, list | tuple) or not data or not pd.api.types.is_list_like(data[0]):
        return False
    if isinstance(data[0], dict):  # records
        return False
    if all(isinstance(part, list | tuple) for part in data) and np.ndim(data[0]) == 1 and len(set(map(len, data))) == 1:
        raise ValueError(
            f"{argument} could be {len(data):,} sequences, or one sequence of {len(data):,} rows; pass a list of "
            f"arrays for the first, or np.array({argument}) for the second"
        )
    return True


def _split(data: object, sequences: object, argument: str) -> tuple[pd.Index, list[object]]:
    frame, flat = read_frame(data, argument)
    labels = labels_of(column := by_position(sequences, frame.index, "sequences"), "sequences")
    refuse_case_variants(column, labels, "sequences")
    if labels.isna().any() and (stray := labels.isna() & (filled_rows(frame) | labels.isna().all())).any():
        raise ValueError(f"sequences has no label for row {frame.index[stray].tolist()[0]!r}")
    names, parts = zip(*(frame.iloc[:, 0] if flat else frame).groupby(labels, observed=True, sort=False), strict=True)
    return pd.Index(names, name="sequence"), list(parts)


def _alike(frames: tuple[pd.DataFrame, ...], places: list[str]) -> list[pd.DataFrame]:
    """Match the columns to the first sequence's. Lone columns need no name in common."""
    columns = frames[0].columns
    for frame, place in zip(frames, places, strict=True):
        if frame.shape[1] != len(columns):
            raise ValueError(f"{place} has {frame.shape[1]} columns, and the first sequence {len(columns)}")
    ordered = frames if len(columns) == 1 else map(aligned, frames, [columns] * len(frames), places)
    return [frame.set_axis(columns, axis=1) for frame in ordered]


def _read_steps(data: object, place: str) -> tuple[pd.DataFrame, bool]:
    """An empty row is a missing step, unless it has no time either."""
    frame, flat = read_frame(data, place)
    if frame.index.nlevels == 1 and frame.index.hasnans and (kept := frame.index.notna() | filled_rows(frame)).any():
        frame = frame[kept]
    index = numpy_index(frame.index)
    if isinstance(index, _TIMES) and index.hasnans:
        raise ValueError(f"the row at position {index.isna().argmax()} of {place} has no time; drop it or give one")
    if isinstance(index, _TIMES) and not index.is_monotonic_increasing:
        raise ValueError(f"the times of {place} are not in order; use .sort_index(), or sequences= if it holds several")
    return frame, flat


def _with_characters_kept(steps: pd.DataFrame) -> pd.DataFrame:
    """In a sequence of single characters, a space is a symbol and not a blank cell, and a capital is no slip."""
    if steps.shape[1] > 1 or steps.dtypes.iloc[0].kind != "O":
        return steps
    symbols = steps.iloc[:, 0].dropna().unique()
    if not all(isinstance(symbol, str) and len(symbol) == 1 for symbol in symbols):
        return steps
    folded = [] if isinstance(steps.dtypes.iloc[0], pd.CategoricalDtype) else [symbol.casefold() for symbol in symbols]
    kept = {symbol: Verbatim(symbol) for symbol in symbols if symbol.isspace() or folded.count(symbol.casefold()) > 1}
    return steps.astype(object).map(lambda symbol: kept.get(symbol, symbol)) if kept else steps
