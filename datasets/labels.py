"""Columns of labels: telling them from numbers, and turning them into positions among their categories."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_NUMBER = r"[-+−]?[\d.,' ]*\d[\d.,' ]*"
_CURRENCY = r"[A-Z]{0,3}[$¢£¤¥฿₠-₿＄￥]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|Rs|Rp|kr)\.?"
_QUANTITY = re.compile(
    rf"[-+−(]?(?P<currency>{_CURRENCY})?\s*(?P<number>[-+−]?[.,]?\d(?:[\d.,'\s]*\d)?)\s*"
    r"(?P<unit>(?!st$|nd$|rd$|th$|[-+–.,:)])\D{1,16}?[23]?)?\)?"
)
_RANGE = re.compile(r"\d\D{0,4}(?:[-–]|\bto\b)\D{0,4}\d")
_MIN_DISTINCT_NAMES = 10


@dataclass(frozen=True)
class Verbatim:
    """A label that is meant as it is written, with its spaces and its case."""

    text: str


def labels_if_any(column: pd.Series, place: str) -> pd.Categorical | None:
    """Return the labels of a categorical or text column. Text that is mostly numbers, bare or not, has none."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return labels_of(column, place)
    if column.dtype.kind in "biufmMc":
        return None
    if pd.api.types.infer_dtype(column) in ("date", "datetime", "time", "timedelta", "period"):
        raise TypeError(f"{place} holds dates or times; convert it to real numbers or drop it")
    labels = labels_of(column, place)
    counts = pd.Series(labels).value_counts()
    text = pd.Series(counts.index.astype(str))
    numeric = (text.str.fullmatch(_NUMBER) | pd.to_numeric(text, errors="coerce").notna()).to_numpy(bool)
    numeric = numeric | _are_quantities(text.tolist())
    if 2 * counts[numeric].sum() >= counts.sum() or 2 * numeric.sum() > len(counts):
        return None
    if len(counts) >= _MIN_DISTINCT_NAMES and 2 * len(counts) > counts.sum():
        raise ValueError(
            f"{place} has {len(counts):,} different labels in {counts.sum():,} rows, so it looks like an identifier, a "
            "date or free text; drop it or make it the index, or insist by giving it the dtype 'category'"
        )
    refuse_case_variants(column, labels, place)
    return labels


def has_unit(text: str) -> bool:
    """Say whether text is a number with a currency or a unit, as in ``$1300``, ``13%`` and ``1300 kg``."""
    return bool((parts := _QUANTITY.fullmatch(text.strip())) and (parts["currency"] or parts["unit"]))


def refuse_case_variants(column: pd.Series, labels: pd.Categorical, place: str) -> None:
    """Refuse undeclared `labels` that differ only in case. They may be one label or, like Aa and AA, several."""
    spellings: dict[str, list[str]] = {}
    if not isinstance(column.dtype, pd.CategoricalDtype) and not labels.categories.map(_folded).is_unique:
        for label in dict.fromkeys(_plain(value) for value in column.unique() if isinstance(value, str)):
            spellings.setdefault(label.casefold(), []).append(label)
    if clashes := [" and ".join(map(repr, sorted(alike))) for alike in spellings.values() if len(alike) > 1]:
        raise ValueError(
            f"{place} holds labels that differ only in letter case: {'; '.join(clashes[:5])}. If they mean the same, "
            "join them with .str.lower(); if not, insist by giving it the dtype 'category'"
        )


def labels_of(column: pd.Series, place: str) -> pd.Categorical:
    """Return the labels without surrounding spaces, and blank ones as missing. Categories are sorted, unless given."""
    given = isinstance(column.dtype, pd.CategoricalDtype)
    positions, distinct = (column.cat.codes, column.cat.categories) if given else pd.factorize(column)
    labels = [_plain(value) for value in distinct.tolist()]
    if any(isinstance(label, float) and np.isinf(label) for label in labels):
        raise ValueError(f"{place} holds an infinite value, which is not a category")
    categories = list(dict.fromkeys(label for label in labels if label != ""))
    categories = categories if given else sorted(categories, key=_sort_key)
    places = {label: number for number, label in enumerate(categories)}
    codes = np.array([*(places.get(label, -1) for label in labels), -1])[positions]
    return pd.Categorical.from_codes(codes, pd.Index(categories, object))


def codes_of(labels: pd.Categorical, categories: Sequence[object]) -> tuple[NDArray[np.float64], list[Hashable]]:
    """Return each label's position, or NaN, and the labels that are not among the categories. "1" matches 1."""
    places = {_sort_key(label): number for number, label in enumerate(categories)}
    exact = {label: number for number, label in enumerate(categories)}
    found = [exact.get(label, places.get(_sort_key(label), np.nan)) for label in labels.categories]
    codes = np.array([*found, np.nan], float)[labels.codes]
    return codes, labels[np.isnan(codes)].dropna().unique().tolist()


def _are_quantities(labels: list[str]) -> NDArray[np.bool_]:
    """Mark numbers with units. Bands (18-25), classes (1A, 1B) and scales (1 poor, 2 fair) are labels."""
    found = np.array([has_unit(label) for label in labels], bool)
    parts = [match for label, own in zip(labels, found, strict=True) if own and (match := _QUANTITY.fullmatch(label))]
    numbers, units = {part["number"] for part in parts}, {(part["unit"] or "").casefold() for part in parts}
    are_labels = len(numbers) <= len(units) or {"a", "b"} <= units
    are_bands = not are_labels and 4 * sum(bool(_RANGE.search(label)) for label in labels) >= len(labels)
    return np.zeros_like(found) if are_labels or are_bands else found


def _folded(label: Hashable) -> str:
    return str(label).casefold()


def _plain(value: object) -> Any:
    if isinstance(value, Verbatim):
        return value.text
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]
    return unicodedata.normalize("NFC", str(value).strip())


def _sort_key(label: Hashable) -> tuple[bool, str | float]:
    number = pd.to_numeric(label, errors="coerce")
    return (True, str(label)) if pd.isna(number) else (False, float(number))
