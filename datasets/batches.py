"""Data too large for memory, as batches that can be read again for each pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

Batches = Callable[[], Iterable[Any]]

_CELLS_IN_A_SLICE = 2**21
_MARKS_OF_AN_ARRAY = "shape", "to_pandas", "__array__"


def batches_of(data: object) -> Batches | None:
    """Return a function that starts a pass over the batches, or None if the data are one piece in memory.

    That takes a memory-mapped array, a Parquet file or data set opened by PyArrow, a function that returns an iterator,
    a list of tables, or an object of the user's own that can be iterated again.
    """
    if isinstance(data, np.memmap):
        step = max(_CELLS_IN_A_SLICE * len(data) // max(data.size, 1), 1)
        return lambda: (np.asarray(data[start : start + step]) for start in range(0, len(data), step))
    if isinstance(data, Iterator):
        raise TypeError(
            f"data is a {type(data).__name__}, which can be read only once, and a fit needs several passes; give a "
            "function that makes it, as in lambda: pd.read_csv(path, chunksize=100_000)"
        )
    if isinstance(data, list | tuple):
        return data.__iter__ if data and all(map(_is_table, data)) else None
    if isinstance(data, Sequence | Mapping | set) or any(hasattr(data, name) for name in _MARKS_OF_AN_ARRAY):
        return None
    for method in ("iter_batches", "to_batches", "__iter__"):
        if hasattr(data, method):
            return getattr(data, method)  # type: ignore[no-any-return]
    return data if callable(data) else None


def check_same_length(found: int, first: int, unit: str) -> None:
    if found != first:
        raise ValueError(
            f"the batches held {first:,} {unit} at first and {found:,} later; each pass must read the same"
        )


def _is_table(part: object) -> bool:
    return isinstance(part, pd.DataFrame) or len(getattr(part, "shape", ())) == 2
