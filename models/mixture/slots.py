"""Pytrees of arrays with the clusters on their first axis, such as sufficient statistics, on the host."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

Tree = TypeVar("Tree")
Index = ArrayLike | slice | tuple[slice, int | None]


def picked(tree: Tree, which: Index) -> Tree:
    found: Tree = jax.tree.map(lambda values: np.asarray(values)[which], tree)  # type: ignore[index]
    return found


def joined(parts: Sequence[Tree]) -> Tree:
    whole: Tree = jax.tree.map(lambda *values: np.concatenate(values), *parts)
    return whole


def padded(tree: Tree, size: int) -> Tree:
    longer: Tree = jax.tree.map(lambda a: np.pad(a, [(0, size - len(a))] + [(0, 0)] * (a.ndim - 1)), tree)
    return longer


def replaced(tree: Tree, places: Index, values: object) -> Tree:
    """Return a copy of the arrays with `values` at `places` along their first axis."""
    changed: Tree = jax.tree.map(np.array, tree)
    for old, new in zip(jax.tree.leaves(changed), jax.tree.leaves(values), strict=True):
        old[places] = new
    return changed
