"""What the split-merge moves that run in NumPy share: picking two rows, and writing two clusters back."""

import jax
import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.models.mixture.slots import Index, Tree


def neighbours(rng: np.random.Generator, x: Floats) -> Ints:
    """Pick a row, and the nearest of 1, 4 or 16 others. The partition plays no part, so this needs no correction."""
    first = rng.integers(len(x))
    others = (first + rng.integers(1, max(len(x), 2), 4 ** rng.integers(3))) % len(x)
    return np.array([first, others[np.square(x[others] - x[first]).sum(1).argmin()]])


def replaced(tree: Tree, places: Index, values: object) -> Tree:
    """Return a copy of the arrays with `values` at `places` along their first axis."""
    changed: Tree = jax.tree.map(np.array, tree)
    for old, new in zip(jax.tree.leaves(changed), jax.tree.leaves(values), strict=True):
        old[places] = new
    return changed
