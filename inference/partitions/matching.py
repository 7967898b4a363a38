"""Which of a draw's atoms make up each reported cluster."""

import numpy as np

from npbayes.arrays import Floats


def matched_shares(overlaps: Floats) -> Floats:
    """Return the share of each atom that goes to each cluster, from the rows they have in common.

    Both arrays are (draws, atoms, clusters). Each cluster takes the atom most like it by Jaccard's index, and every
    other atom goes whole to the cluster that holds most of its rows. An atom is divided only if it joins clusters: if
    several take it, or if it is more like another cluster than the one that takes it. Dividing every atom as its rows
    are would pull overlapping clusters together.
    """
    unions = overlaps.sum(2, keepdims=True) + overlaps.sum(1, keepdims=True) - overlaps
    likeness = overlaps / np.maximum(unions, 1)
    taken = np.arange(overlaps.shape[1])[:, None] == likeness.argmax(1, keepdims=True)
    homes = np.where(taken.any(2), likeness.argmax(2), overlaps.argmax(2))
    rows = overlaps * (taken | (np.arange(overlaps.shape[2]) == homes[..., None]))
    return np.asarray(rows / np.maximum(rows.sum(2, keepdims=True, dtype=float), 1))
