"""Rows under a Gaussian factor model, with their scores and missing cells integrated out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npbayes.inference.intervals import blocks


def conditionals(
    x: NDArray[Any], loadings: NDArray[Any], noise: NDArray[Any], offset: NDArray[Any]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Yield for each draw the rows' log densities and mean scores. Rows with the same gaps share the algebra."""
    seen, size = ~np.isnan(x), loadings.shape[1]
    parts = [(block, *_patterns(seen[block])) for block in blocks(len(x), size**2)]
    for draw, spread, mean in zip(loadings, noise.astype(float), offset, strict=True):
        white, errors = draw / spread, np.where(seen, (x - mean) / spread, 0)
        scores, log_determinants = errors @ white.T, np.zeros(len(x))
        for block, patterns, which in parts:
            precisions = np.eye(size) + _grams(white, patterns)
            log_determinants[block] = np.linalg.slogdet(precisions)[1][which]
            scores[block] = _solved(precisions, which, scores[block])
        squares = np.sum((errors - seen * (scores @ white)) ** 2, 1) + np.sum(scores**2, 1)
        yield -(squares + log_determinants + seen @ np.log(2 * np.pi * spread**2)) / 2, scores


def _patterns(seen: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
    patterns, which = np.unique(seen, axis=0, return_inverse=True)
    return patterns.astype(float), which.ravel()


def _grams(white: NDArray[Any], patterns: NDArray[Any]) -> Any:
    size = len(white)
    if len(patterns) < size:
        return (patterns[:, None] * white) @ white.T
    return (patterns @ (white[:, None] * white).reshape(size**2, -1).T).reshape(-1, size, size)


def _solved(precisions: NDArray[Any], which: NDArray[Any], pulls: NDArray[Any]) -> NDArray[Any]:
    """Solve once for all rows with the commonest pattern, and one by one for the rest."""
    commonest, solved = np.bincount(which).argmax(), np.empty_like(pulls)
    usual = which == commonest
    solved[usual] = np.linalg.solve(precisions[commonest], pulls[usual].T).T
    solved[~usual] = np.linalg.solve(precisions[which[~usual]], pulls[~usual, :, None])[..., 0]
    return solved
