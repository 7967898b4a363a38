"""A first path for linear states. A step alone says little of its line, so the start joins whole stretches."""

import numpy as np
from scipy.special import multigammaln

from npbayes.arrays import Bools, Floats, Ints
from npbayes.models.mixture.loops.table import Prior

_MIN_LENGTH = 10
_MAX_STRETCHES = 200
_MAX_COLUMNS_IN_ALL = 6000  # of the stretches together, since a pair costs the cube of its own


def joined_stretches(rng: np.random.Generator, prior: Prior, x: Floats, starts: Bools, max_states: int) -> Ints:
    """Cut the steps into stretches. Join the best pair while that raises the evidence, or too many are left."""
    z, limit = (
        x[:, prior.dimension :][:, : prior.linear_width],
        min(_MAX_STRETCHES, _MAX_COLUMNS_IN_ALL // prior.linear_width),
    )
    length = max(_MIN_LENGTH, -(-len(z) // limit))
    is_first = (np.arange(len(z)) % length == rng.integers(length)) | (starts if starts.sum() <= limit else False)
    is_first[0] = True
    pieces = np.split(z, np.flatnonzero(is_first)[1:])
    totals = np.array([own.T @ own for own in pieces])
    counts = np.array([np.count_nonzero(own[:, prior.num_responses]) for own in pieces])
    homes, evidence = np.arange(len(pieces)), _log_evidence(prior, totals, counts)
    gains = np.full((len(pieces), len(pieces)), -np.inf)

    def weigh(k: int, others: Ints) -> None:
        together = _log_evidence(prior, totals[k] + totals[others], counts[k] + counts[others])
        gains[k, others] = together - evidence[k] - evidence[others]

    for k in range(1, len(pieces)):
        weigh(k, np.arange(k))
    while gains.max() >= 0 or len(np.unique(homes)) > max_states:
        gone, kept = divmod(int(gains.argmax()), len(gains))
        evidence[kept] += evidence[gone] + gains[gone, kept]
        totals[kept] += totals[gone]
        counts[kept] += counts[gone]
        homes[homes == gone] = kept
        gains[[gone, kept]] = gains[:, [gone, kept]] = -np.inf
        weigh(kept, np.setdiff1d(homes, kept))
    return np.asarray(np.unique(homes, return_inverse=True)[1][np.cumsum(is_first) - 1])


def _log_evidence(prior: Prior, totals: Floats, counts: Ints) -> Floats:
    """Without the terms that are the same for every partition."""
    size, freedom, matrices = prior.num_responses, prior.linear_freedom, totals + np.eye(prior.linear_width)
    whole, of_inputs = (np.linalg.slogdet(own)[1] for own in (matrices, matrices[:, size:, size:]))
    gammas = multigammaln((freedom + counts) / 2, size) - multigammaln(freedom / 2, size)
    return np.asarray(gammas - (size * of_inputs + (freedom + counts) * (whole - of_inputs)) / 2)
