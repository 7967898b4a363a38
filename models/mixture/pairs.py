"""What the split-merge moves that run in NumPy share: picking two rows, and writing two clusters back."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def neighbours(rng: np.random.Generator, x: NDArray[Any]) -> NDArray[np.int64]:
    """Pick a row, and the nearest of 1, 4 or 16 others. The partition plays no part, so this needs no correction."""
    first = rng.integers(len(x))
    others = (first + rng.integers(1, max(len(x), 2), 4 ** rng.integers(3))) % len(x)
    return np.array([first, others[np.square(x[others] - x[first]).sum(1).argmin()]])


def replaced(tree: Any, places: Any, values: Any) -> Any:
    """Return a copy of the arrays with `values` at `places` along their first axis."""
    changed = jax.tree.map(np.array, tree)
    for old, new in zip(jax.tree.leaves(changed), jax.tree.leaves(values), strict=True):
        old[places] = new
    return changed
