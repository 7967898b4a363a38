"""Rows that are exact copies of others, beyond what rounding explains."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy

from npbayes.arrays import Floats, Ints

_MAX_ROWS = 5000
_MIN_DISTINCT_ROWS = 20
_EXCESS = 3.0


def first_alike(values: Floats) -> Ints | None:
    """Return the first row that is equal to each, or None if all differ."""
    if not pd.Index(values[:, 0]).has_duplicates:
        return None
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values + 0.0), index=False).to_numpy()
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    return None if len(firsts) == len(values) else firsts[places]


def originals(values: Floats, exact_cells: Callable[[], Floats]) -> Ints | None:
    """Return the row of which each is a copy, or itself. Return None if rounding explains the equal rows.

    `exact_cells` returns those that could take any real value, and NaN elsewhere. Rows with none repeat by nature.
    """
    if (firsts := first_alike(values)) is None:
        return None
    measured = exact_cells()
    measured = measured[:, ~np.isnan(measured).all(0)]
    if not (can_differ := ~np.isnan(measured).all(1)).any():
        return None
    kinds, sizes = np.unique(firsts[can_differ], return_counts=True)
    counts = np.bincount(firsts)[firsts]
    if len(kinds) >= _MIN_DISTINCT_ROWS and (times := np.gcd.reduce(sizes)) > 1:  # the whole table, that many times
        order = np.argsort(firsts, kind="stable")
        starts, found = np.searchsorted(firsts[order], firsts[order]), np.empty_like(firsts)
        kept = np.where(counts % times, counts, counts // times)[order]
        found[order] = order[starts + (np.arange(len(order)) - starts) % kept]
        return found
    if measured.shape[1] > 1 and _are_too_many(measured[kinds], sizes.astype(float)):
        return np.where(can_differ, firsts, np.arange(len(values)))
    return None


def _are_too_many(distinct: Floats, sizes: Floats) -> bool:
    """Rounding makes about as many pairs of rows at neighbouring values as at equal ones, and copying does not."""
    ranks = pd.DataFrame(distinct).rank(method="dense").fillna(-10).to_numpy()
    chosen = np.random.default_rng(0).permutation(len(sizes))[:_MAX_ROWS]
    tree, share, sizes = scipy.spatial.KDTree(ranks[chosen]), len(chosen) / len(sizes), sizes[chosen]
    near = (tree.count_neighbors(tree, 2.5, np.inf, (sizes, sizes)) - sizes @ sizes) / share
    # A column has four values within two ranks, and further columns may follow from it.
    return len(sizes) >= _MIN_DISTINCT_ROWS and bool(sizes @ (sizes - 1) > _EXCESS * (near / 4 + 1))
