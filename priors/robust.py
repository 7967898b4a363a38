"""Wild cells, such as a slip of the keyboard or a 9999 for "missing", which must not set a default prior."""

import numpy as np

from npbayes.arrays import Bools, Floats

_MIN_VALUES = 10
_WIDTHS = 3.0


def wild(x: Floats, widths: float) -> Bools:
    """Mark up to three values at each end that lie this many `widths` of all the others beyond them. NaN is none."""
    found, seen = np.zeros(len(x), bool), x[~np.isnan(x)]
    if len(seen) < _MIN_VALUES:
        return found
    spare = min(1 + len(seen) // 50, 3)  # more than a few are a cluster
    low, high = np.partition(seen, [spare, -1 - spare])[[spare, -1 - spare]]
    return np.asarray((x < low - widths * (high - low)) | (x > high + widths * (high - low))) if high > low else found


def without_wild(values: Floats) -> Floats:
    """Return a table with its `wild` cells missing."""
    return np.where(np.column_stack([wild(column, _WIDTHS) for column in values.T]), np.nan, values)


def tamed(x: Floats) -> Floats:
    """Return a column with its `wild` values drawn in to the range of the others."""
    if not (is_wild := wild(x, _WIDTHS)).any():
        return x
    return np.asarray(np.clip(x, np.nanmin(x[~is_wild]), np.nanmax(x[~is_wild])))
