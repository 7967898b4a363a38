"""R-hat and effective sample size as Vehtari and others (2021) define them.

ArviZ has both, but importing it takes longer than a small fit. Draws have shape (chain, draw, ...).
"""

import numpy as np
import pandas as pd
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
    size = draws.shape[0] * draws.shape[1]
    ranks = pd.DataFrame(draws.reshape(size, -1)).rank().to_numpy()
    return np.asarray(ndtri((ranks - 3 / 8) / (size + 1 / 4)).reshape(draws.shape))
