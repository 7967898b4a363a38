"""Rows under a Gaussian factor model, with their scores and missing cells integrated out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import blocks
from npbayes.models.matrix.reconstruction import ColumnDraws


def conditionals(x: Floats, loadings: Floats, noise: Floats, offset: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield for each draw the rows' log densities and mean scores. Rows with one mask share the algebra."""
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


def log_densities(x: Floats, *draws: Floats) -> Floats:
    """Return the rows' log densities, averaged over the `draws`, which are as for `conditionals`."""
    parts = (x[block] for block in blocks(len(x), len(draws[0]) + 64 * x.shape[1]))
    totals = [logsumexp([density for density, _ in conditionals(part, *draws)], 0) for part in parts]
    return np.asarray(np.concatenate(totals) - np.log(len(draws[0])))


def mean_images(x: Floats, maps: Floats, *draws: Floats) -> Floats:
    """Return the rows' scores times `maps`, averaged over the draws. For complete rows that is one linear map."""
    (loadings, noise, offset), incomplete = (each.astype(float) for each in draws), np.isnan(x).any(1)
    pulls = (loadings / noise[:, None] ** 2).swapaxes(1, 2)
    images = np.linalg.solve(np.eye(loadings.shape[1]) + loadings @ pulls, maps)
    gain = np.tensordot(pulls, images, ((0, 2), (0, 1))) / len(maps)
    means: Floats = x @ gain - np.mean(offset[:, None] @ pulls @ images, 0)
    if incomplete.any():
        pairs = zip(conditionals(x[incomplete], *draws), maps, strict=True)
        means[incomplete] = sum(scores @ own for (_, scores), own in pairs) / len(maps)
    return means


def drawn_scores(rng: np.random.Generator, x: Floats, *draws: Floats) -> Iterator[Floats]:
    """Yield scores from their conditional in each draw: prior ones, moved by how far their own rows are from `x`."""
    for loadings, noise, offset in zip(*draws, strict=True):
        scores = rng.standard_normal((len(x), len(loadings)))
        misses = x - scores @ loadings - noise * rng.standard_normal(x.shape)
        yield scores + next(conditionals(misses, loadings[None], noise[None], offset[None]))[1]


class ConditionalScores(NamedTuple):
    """The rows of a tall standardised `table`, whose scores are worked out from the columns' draws when wanted."""

    table: Floats
    columns: ColumnDraws

    def draw(self, rng: np.random.Generator, rows: Ints) -> Floats:
        return np.array([scores.T for scores in drawn_scores(rng, self.table[rows], *self.columns)])

    def mean_signal(self, rows: Ints) -> Floats:
        products = mean_images(self.table[rows], self.columns.right, *self.columns)
        return np.asarray(products + self.columns.offset.mean(0, dtype=float))


def _patterns(seen: Bools) -> tuple[Floats, Ints]:
    if seen.all():
        return np.ones((1, seen.shape[1])), np.zeros(len(seen), int)
    codes = np.ascontiguousarray(np.packbits(seen, 1))  # whole rows of bytes sort far faster than columns of flags
    _, firsts, which = np.unique(codes.view(f"V{codes.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return seen[firsts].astype(float), which


def _grams(white: Floats, patterns: Floats) -> Floats:
    size = len(white)
    if len(patterns) < size:
        return np.asarray((patterns[:, None] * white) @ white.T)
    return (patterns @ (white[:, None] * white).reshape(size**2, -1).T).reshape(-1, size, size)


def _solved(precisions: Floats, which: Ints, pulls: Floats) -> Floats:
    """Solve once for all rows with the commonest pattern, and one by one for the rest."""
    if len(precisions) == 1:
        return np.asarray(pulls @ np.linalg.inv(precisions[0]))
    commonest, solved = np.bincount(which).argmax(), np.empty_like(pulls)
    usual = which == commonest
    solved[usual] = np.linalg.solve(precisions[commonest], pulls[usual].T).T
    solved[~usual] = np.linalg.solve(precisions[which[~usual]], pulls[~usual, :, None])[..., 0]
    return solved
