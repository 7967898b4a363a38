"""R-hat and effective sample size as Vehtari and others (2021) define them.

ArviZ has both, but importing it takes longer than a small fit. Draws have shape (chain, draw, ...).
"""

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

from npbayes.arrays import Floats


@np.errstate(all="ignore")  # a constant trace gives NaN
def r_hat(draws: Floats) -> Floats:
    """Return the rank-normalised split R-hat: the worse of those for location and for scale."""
    halves = _halves(draws)
    folded = np.abs(halves - np.median(halves, (0, 1)))
    return np.asarray(np.fmax(gelman_rubin(_normal_scores(halves)), gelman_rubin(_normal_scores(folded))))


@np.errstate(all="ignore")
def bulk_ess(draws: Floats) -> Floats:
    """Return the effective sample size of the rank-normalised split chains."""
    size = draws.shape[0] * draws.shape[1]
    # Strong anticorrelation makes the estimate huge or negative, so its reciprocal has a floor.
    return np.asarray(
        1 / np.maximum(1 / effective_sample_size(_normal_scores(_halves(draws))), 1 / (size * np.log10(size)))
    )


def _halves(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]], dtype=float)


def _normal_scores(draws: Floats) -> Floats:
    """Tied draws share their mean rank, which is a whole number or a half, so all scores come from one table."""
    size = draws.shape[0] * draws.shape[1]
    table, traces = ndtri((np.arange(2 * size + 1) / 2 + 1 / 8) / (size + 1 / 4)), draws.reshape(size, -1).T.copy()
    for trace in traces:
        order = trace.argsort()
        ordered = trace[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        trace[order] = np.where(np.isnan(ordered), np.nan, np.repeat(table[edges[:-1] + edges[1:]], np.diff(edges)))
    return traces.T.reshape(draws.shape)
