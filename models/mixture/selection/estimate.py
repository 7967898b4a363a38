"""An estimate of a log marginal likelihood, with its error."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from npbayes.arrays import Floats


class Evidence(NamedTuple):
    """The natural logarithm of the marginal likelihood, and its Monte Carlo standard error."""

    value: float
    standard_error: float

    @classmethod
    def of(cls, logs: Floats) -> "Evidence":
        """Pool the logarithms of unbiased estimates.

        The jackknife's error is too small when a rare high estimate has not turned up, so that of log-normal estimates
        stands in if it is larger.
        """
        count, without_each = len(logs), logsumexp(np.where(np.eye(len(logs), dtype=bool), -np.inf, logs), 1)
        log_normal = np.logaddexp(logs.var(ddof=1), np.log(count - 1)) - np.log(count)
        variance = max((count - 1) * without_each.var(), log_normal)
        return cls(float(logsumexp(logs) - np.log(count)), float(np.sqrt(variance)))
