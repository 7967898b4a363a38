"""The logarithm and the exponential that the loops use agree with the C library's."""

import numpy as np

from npbayes.inference.loops import njit
from npbayes.models.mixture.loops.densities import quick_exp, quick_log


@njit()
def logs_and_back(x):
    found = np.empty((2, len(x)))
    for i in range(len(x)):
        found[0, i], found[1, i] = quick_log(x[i]), quick_exp(-x[i])
    return found


def test_fifteen_digits():
    x = np.concatenate([np.geomspace(1e-100, 1e100, 2001), 1 + np.linspace(-0.5, 0.5, 2001) ** 5])
    logs, exponentials = logs_and_back(x)
    np.testing.assert_allclose(logs, np.log(x), rtol=1e-15)
    np.testing.assert_allclose(exponentials, np.exp(-x), rtol=1e-14, atol=1e-199)
