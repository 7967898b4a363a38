"""A model's arguments, and the forms in which it may be able to use them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.primitives import Messenger

from npbayes.inference.discrete.scans import scans_at_once
from npbayes.inference.discrete.terms import BoundModel, Message, Model

_MAX_USUAL_SIZE, _MIN_USUAL_SPREAD = 5e3, 1e-2


@dataclass(frozen=True)
class Arguments:
    args: tuple[object, ...]
    kwargs: Mapping[str, object]

    def copied(self) -> "Arguments":
        """Return arguments that later changes to the user's arrays and tables leave alone."""
        return self._map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray | pd.Series | pd.DataFrame) else leaf)

    def forms(self) -> Iterator["Arguments"]:
        """Yield the arguments as given, then with NumPy arrays for tables and lists, then with JAX arrays.

        No one form suits all models: NumPy's cannot be indexed by a latent site, nor JAX's set a plate's size.
        """
        yield self
        yield self._map(lambda leaf: _converted(leaf, np.asarray), _is_table)
        yield self._map(lambda leaf: _converted(leaf, jnp.asarray), _is_table)

    def bind(self, function: Model) -> BoundModel:
        """Return a model or guide that takes no arguments."""

        def bound() -> object:
            with _ObservedAsArrays(), scans_at_once():
                return function(*self.args, **self.kwargs)

        return bound

    def with_negatives_at(self, value: int) -> "Arguments | None":
        """Return the arguments with this value for each negative in their arrays of integers, or None if none is."""
        changed = []

        def change(leaf: object) -> object:
            if isinstance(leaf, pd.DataFrame):
                return leaf.apply(change)
            numbers = as_numbers(leaf) if hasattr(leaf, "__array__") else None
            if numbers is None or numbers.dtype.kind != "i" or not (numbers < 0).any():
                return leaf
            changed.append(lowered := np.where(numbers < 0, np.int32(value), numbers))
            return pd.Series(lowered, leaf.index, name=leaf.name) if isinstance(leaf, pd.Series) else lowered

        arguments = self._map(change)
        return arguments if changed else None

    def index_of(self, observed: np.ndarray) -> pd.Index | None:
        """Return the row labels of the pandas argument, or column of one, that holds these values."""
        for leaf in jax.tree.leaves((self.args, dict(self.kwargs))):
            columns = [column for _, column in leaf.items()] if isinstance(leaf, pd.DataFrame) else []
            for table in [leaf, *columns] if isinstance(leaf, pd.Series | pd.DataFrame) else []:
                if table.shape == observed.shape and (values := as_numbers(table)) is not None:
                    with np.errstate(invalid="ignore"):
                        if np.array_equal(values.astype(observed.dtype), observed, equal_nan=True):
                            return table.index
        return None

    def has_odd_scale(self) -> bool:
        """Say whether some array of numbers is far from the scale of 1 that samplers assume at first."""
        leaves = jax.tree.leaves((self.args, dict(self.kwargs)), _is_table)
        arrays = [
            part
            for leaf in leaves
            for part in ([c for _, c in leaf.items()] if isinstance(leaf, pd.DataFrame) else [leaf])
        ]
        for numbers in (as_numbers(array) for array in arrays if np.ndim(array)):
            finite = np.zeros(0) if numbers is None else numbers[np.isfinite(numbers)].astype(float)
            if finite.size and (np.abs(finite).max() > _MAX_USUAL_SIZE or 0 < finite.std() < _MIN_USUAL_SPREAD):
                return True
        return False

    def rows_index(self, size: int) -> pd.Index:
        """Return the row labels of the first pandas argument of this length, or else positions."""
        leaves = (*self.args, *self.kwargs.values())
        tables = (leaf for leaf in leaves if isinstance(leaf, pd.Series | pd.DataFrame) and len(leaf) == size)
        return next((table.index for table in tables), pd.RangeIndex(size))

    def _map(self, change: Callable[[object], object], is_leaf: Callable[[object], bool] | None = None) -> "Arguments":
        def visit(value: Any) -> Any:  # JAX's own map would sort the keys of a dict
            if type(value) is dict:
                return {key: visit(item) for key, item in value.items()}
            if type(value) in (list, tuple) and not (is_leaf and is_leaf(value)):
                return type(value)(map(visit, value))
            return change(value)

        return Arguments(visit(self.args), visit(dict(self.kwargs)))


def as_numbers(value: object) -> np.ndarray | None:
    """Return a table, list or array as a NumPy array with NaN for what is missing, if it holds only numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind != "O":
        return None
    cells = np.where(pd.isna(array), np.nan, array)
    return cells.astype(float) if all(isinstance(cell, int | float | np.number) for cell in cells.flat) else None


def _is_table(value: object) -> bool:
    return type(value) is list and as_numbers(value) is not None


def _converted(value: object, to_array: Callable[[np.ndarray], object]) -> object:
    if np.isscalar(value) or np.ma.is_masked(value) or not (isinstance(value, list) or hasattr(value, "__array__")):
        return value
    return value if (numbers := as_numbers(value)) is None else to_array(numbers)


class _ObservedAsArrays(Messenger):
    """Let ``obs=`` take a list, a column or a table."""

    def process_message(self, msg: Message) -> None:
        if msg["type"] != "sample" or not msg["is_observed"] or isinstance(msg["value"], jax.Array):
            return
        if np.ma.is_masked(msg["value"]):
            raise TypeError(f"site {msg['name']!r} observes a masked array; give the mask to `numpyro.handlers.mask`")
        if (numbers := as_numbers(msg["value"])) is None:
            raise TypeError(f"site {msg['name']!r} observes values that are not all numbers")
        msg["value"] = numbers
