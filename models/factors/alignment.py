"""Rotations that make the draws of the loadings comparable. Rotating the scores too leaves each product as it is."""

from typing import Literal

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.intervals import blocks

Rotation = Literal["varimax", "oblimin", "promax"]

_ROUNDS = 4
_MAX_STEPS = 1000
_MIN_SLOPE = 1e-4
_PROMAX_POWER = 4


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
    return np.asarray(_signed_and_sorted(turn, reference) @ turns)


def oblique_turns(loadings: Floats, rotation: Rotation) -> Floats:
    """Return for each draw of varimax loadings the matrix that makes them a pattern of correlated factors.

    Each draw is rotated by itself, from the solution for their mean, so that the correlations have a posterior too.
    """
    mean = loadings.mean(0, dtype=float)
    if len(mean) < 2:
        return np.ones((len(loadings), len(mean), len(mean)))
    if rotation == "promax":
        turn = _promax(mean)
        return np.asarray(np.round(_signed_and_sorted(turn, mean) @ np.linalg.inv(turn)) @ _promax(loadings))
    start = _signed_and_sorted(_oblimin(mean[None], np.eye(len(mean)))[0], mean)
    return np.concatenate([_oblimin(loadings[block], start) for block in blocks(len(loadings), 8 * mean.size)])


def _signed_and_sorted(turn: Floats, loadings: Floats) -> Floats:
    """Rearrange a turn so that the factors come largest first, with large loadings positive."""
    simple = turn @ loadings
    return np.asarray((turn * np.where(np.sum(simple**3, 1) < 0, -1, 1)[:, None])[np.argsort(-np.sum(simple**2, 1))])


def _promax(loadings: Floats) -> Floats:
    """Regress a power of the loadings on them, and give the factors a variance of 1 (Hendrickson and White 1964)."""
    target = loadings * np.abs(loadings) ** (_PROMAX_POWER - 1)
    turns = np.linalg.solve(loadings @ loadings.mT, loadings @ target.mT).mT
    return np.asarray(turns * np.linalg.norm(np.linalg.inv(turns), axis=-2)[..., None])


def _oblimin(loadings: Floats, start: Floats) -> Floats:
    """Minimise the products of a column's squared loadings, by gradient projection (Jennrich 2002).

    The search is over the turns' inverses, whose columns are the factors' axes, and have the length 1.
    """
    loadings = loadings / np.sqrt(np.mean(loadings**2, (1, 2), keepdims=True) * loadings.shape[1])
    axes, lengths = np.tile(np.linalg.inv(start), (len(loadings), 1, 1)), np.ones((len(loadings), 1, 1))
    values, slopes = _quartimin(axes, loadings)
    for _ in range(_MAX_STEPS):
        squares = np.sum(slopes**2, (1, 2))
        if not len(moving := np.flatnonzero(squares > _MIN_SLOPE**2)):
            break
        trial = axes[moving] - lengths[moving] * slopes[moving]
        trial /= np.linalg.norm(trial, axis=1, keepdims=True)
        value, slope = _quartimin(trial, loadings[moving])
        better = values[moving] - value > lengths[moving, 0, 0] * squares[moving] / 2
        axes[moving[better]], values[moving[better]], slopes[moving[better]] = (
            trial[better],
            value[better],
            slope[better],
        )
        lengths[moving] *= np.where(better, 1.5, 0.5)[:, None, None]
    return np.asarray(np.linalg.inv(axes))


def _quartimin(axes: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """Return the criterion, and the part of its gradient that keeps the axes' lengths."""
    turns = np.linalg.inv(axes)
    pattern = turns @ loadings
    squares = pattern**2
    others = (squares.sum(1, keepdims=True) - squares) / pattern.shape[2]
    gradient = -turns.mT @ ((pattern * others) @ pattern.mT)
    return np.sum(squares * others, (1, 2)) / 4, gradient - axes * np.sum(axes * gradient, 1, keepdims=True)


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
