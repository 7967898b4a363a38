"""Rotations that make the draws of the loadings comparable. Rotating the scores too leaves each product as it is."""

import numpy as np

from npbayes.arrays import Floats

_ROUNDS = 4


def rotations(loadings: Floats, noise: Floats, rank: int) -> Floats:
    """Return for each draw `rank` orthonormal rows, which turn its loadings towards a shared varimax solution."""
    if not rank:
        return np.zeros((len(loadings), 0, loadings.shape[1]))
    # The first draw's strongest directions start it off. A plain SVD would favour the noisiest columns.
    reference = np.linalg.svd(loadings[0] / noise.mean(0), full_matrices=False)[0][:, :rank].T @ loadings[0]
    for _ in range(_ROUNDS):
        turns = _nearest_orthogonal(reference @ loadings.swapaxes(1, 2))
        reference = (turns @ loadings).mean(0, dtype=float)
    turn = _varimax(reference)
    simple = turn @ reference
    turn = (turn * np.where(np.sum(simple**3, 1) < 0, -1, 1)[:, None])[np.argsort(-np.sum(simple**2, 1))]
    return np.asarray(turn @ turns)


def _varimax(loadings: Floats) -> Floats:
    """Return the rotation under which the squared loadings of each factor vary most (Kaiser 1958)."""
    turn: Floats = np.eye(len(loadings))
    for _ in range(200):
        turned = turn @ loadings
        turn = _nearest_orthogonal(
            (turned * (turned**2 - np.mean(turned**2, 1, keepdims=True))) @ loadings.T + 1e-12 * turn
        )
    return turn


def _nearest_orthogonal(matrices: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return np.asarray(left @ right)
