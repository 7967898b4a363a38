"""What a spreadsheet leaves among the data: empty rows, and rows of totals."""

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.arrays import Bools, Floats

_TOTAL = re.compile(
    r"(?i)\W*(?:(?:grand |sub\W?|column )?(?:totals?|totale|totaal|sum|summe|somme|suma)\b.*|all|overall|gesamt\w*"
    r"|итого|всего|合計|合计|总计|總計|합계|average|avg|mean)\W*"
)
_NUM_LAST_ROWS = 3  # averages or a note may follow the totals
_ROUNDING = 0.005  # totals are often taken before the cells are rounded
_MIN_TERMS = 4
_MIN_DISTINCT_TERMS = 10
_CONVINCING = 2


class _Likeness(NamedTuple):
    """How a cell compares with its column's others. `evidence` grows as a coincidence gets less likely."""

    is_sum: bool
    is_mean: bool
    is_far: bool
    evidence: int


def filled_rows(frame: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the rows that hold anything but missing values and blank text."""
    filled = np.zeros(len(frame), bool)
    for place in np.argsort([dtype.kind == "O" for dtype in frame.dtypes], kind="stable"):  # text is slow to look at
        cells = frame.iloc[:, place][~filled]
        found = cells.notna() & (cells.astype(str).str.strip() != "" if cells.dtype.kind == "O" else True)
        filled[~filled] = found.to_numpy(bool)
        if filled.all():
            break
    return filled


def without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """A table with no other rows is left for its reader to refuse."""
    filled = filled_rows(frame)
    return frame[filled] if filled.any() and not filled.all() else frame


@np.errstate(over="ignore", invalid="ignore")  # huge values have their own refusal
def refuse_totals(frame: pd.DataFrame, argument: str, earlier: Mapping[Hashable, float] | None = None) -> None:
    """Refuse a row that sums up the others: one of the last, the first, or one that is called a total.

    `earlier` has the columns' sums over any rows that came before the frame's.
    """
    frame = without_empty_rows(frame)
    called, last = _called_totals(frame), range(max(len(frame) - _NUM_LAST_ROWS, 0), len(frame))
    rows = list(dict.fromkeys([*np.flatnonzero(called)[:1].tolist(), *last, 0]))
    names, values = _numbers(frame, rows)
    before, finite = np.array([(earlier or {}).get(name, 0.0) for name in names]), np.isfinite(values)
    for row in rows:
        others = slice(row) if row else slice(1, None)
        totals = before + values[others].sum(0, where=finite[others])
        if not (called[row] or _is_near(values[row], totals).any()):
            continue
        columns = ((i, values[others, i][finite[others, i]]) for i in np.flatnonzero(finite[row]))
        cells = [_likeness(values[row, i], totals[i], terms) for i, terms in columns if np.count_nonzero(terms) > 1]
        is_trusted = called[row] and row in last
        agreeing = sum(cell.is_sum or cell.is_mean or (is_trusted and cell.is_far) for cell in cells)
        # Data are often sorted from the largest, so one column says little about a first row.
        evidence = sum(cell.evidence if row else min(cell.evidence, 1) for cell in cells)
        is_total = is_trusted or (called[row] and any(cell.is_sum for cell in cells)) or evidence >= _CONVINCING
        if is_total and agreeing and 2 * agreeing >= len(cells):
            raise ValueError(
                f"row {frame.index[[row]].tolist()[0]!r} of {argument} looks like the totals or averages of the rows "
                f"{'above' if row else 'below'} it; drop it, or if it is an observation, move it among the others"
            )


def _called_totals(frame: pd.DataFrame) -> NDArray[np.bool_]:
    called = np.zeros(len(frame), bool)
    levels = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
    for labels in (*levels, *(frame.iloc[:, i] for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O")):
        if labels.dtype.kind in "OU":
            codes, distinct = pd.factorize(labels.astype(str))
            called |= np.array([*(bool(_TOTAL.fullmatch(label)) for label in distinct.tolist()), False])[codes]
    return called


def _numbers(frame: pd.DataFrame, rows: list[int]) -> tuple[list[Hashable], NDArray[np.float64]]:
    """Return the columns of numbers, and those of text that has a number in one of the `rows`."""
    kinds = np.array([dtype.kind for dtype in frame.dtypes])
    numbers = frame.iloc[:, np.isin(kinds, list("iuf"))]
    text = {i: frame.iloc[:, i] for i in np.flatnonzero(kinds == "O")}
    parsed = {i: _parsed(column) for i, column in text.items() if np.isfinite(_parsed(column.iloc[rows])).any()}
    values = numbers.to_numpy(float, na_value=np.nan)
    names = [*numbers.columns, *frame.columns[list(parsed)]]
    return names, np.column_stack([values, *parsed.values()]) if parsed else values


def _parsed(column: pd.Series) -> NDArray[np.float64]:
    """A long sum is often written with commas between the thousands."""
    text = column.astype(str).str.replace(",", "")
    return np.asarray(pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan))


def _is_near(value: Floats | float, total: Floats | float) -> Bools:
    return np.abs(value - total) <= _ROUNDING * np.abs(total)


def _likeness(value: float, total: float, terms: NDArray[np.float64]) -> _Likeness:
    spread, largest = np.ptp(terms), np.abs(terms).max()
    is_mean = bool(spread > 0 and abs(value - terms.mean()) <= _ROUNDING * min(abs(value), 10 * spread))
    is_far = bool(abs(value) > 2 * largest)
    if not _is_near(value, total):
        return _Likeness(False, is_mean, is_far, 0)
    evidence = is_far * min(int(np.count_nonzero(terms)) // _MIN_TERMS, _CONVINCING)
    # Terms of both signs add up to little, so there only the digits tell.
    if abs(value - total) <= 1e-7 * abs(total) and len(np.unique(terms)) >= _MIN_DISTINCT_TERMS:
        evidence += 1 + int(terms.min() * terms.max() >= 0 or float(f"{value:.4g}") != value)
    return _Likeness(True, is_mean, is_far, evidence)
