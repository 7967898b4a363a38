"""An estimate of a log marginal likelihood, with its error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp


class Evidence(NamedTuple):
    """The natural logarithm of the marginal likelihood, and its Monte Carlo standard error."""

    value: float
    standard_error: float

    @classmethod
    def of(cls, logs: NDArray[np.float64]) -> "Evidence":
        """Pool the logarithms of unbiased estimates. The jackknife's error grows if one of them outweighs the rest."""
        without_each = logsumexp(np.where(np.eye(len(logs), dtype=bool), -np.inf, logs), 1)
        return cls(float(logsumexp(logs) - np.log(len(logs))), float(np.sqrt(len(logs) - 1) * without_each.std()))
