"""The covariances and correlations of some columns, from draws of a factor model in standardised units."""

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.intervals import summarised


def from_covariances(covariances: Floats, places: Ints, interval: float | None, as_correlation: bool) -> list[Floats]:
    draws = covariances[:, places[:, None], places]
    if as_correlation:
        spreads = np.sqrt(np.diagonal(draws, 0, 1, 2))
        draws = draws / spreads[:, None] / spreads[..., None]
    return summarised(lambda block: draws[:, block], len(places), draws[:, 0].size, interval)


def from_loadings(
    loadings: Floats, noise: Floats, places: Ints, interval: float | None, as_correlation: bool
) -> list[Floats]:
    """A wide table's draws of the covariance are made a block of rows at a time, and its mean needs none."""
    loadings, noise = loadings[..., places], noise[:, places]
    spreads = np.sqrt(np.sum(loadings**2, 1) + noise**2) if as_correlation else np.ones_like(noise)
    loadings, noise = loadings / spreads[:, None], noise / spreads

    def draws_of(block: slice) -> Floats:
        shared = loadings[..., block].swapaxes(1, 2) @ loadings
        return np.asarray(shared + (places[block, None] == places) * noise[:, None] ** 2)

    if interval is not None:
        return summarised(draws_of, len(places), noise.size, interval)
    flat = loadings.reshape(-1, len(places))
    return [(flat.T @ flat).astype(float) / len(loadings) + (places[:, None] == places) * np.mean(noise**2, 0)]
