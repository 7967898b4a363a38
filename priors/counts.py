"""What a prior says about the number of clusters or features: host calculations in float64, for choosing one."""

import sys
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
import scipy

from npbayes.arrays import Floats
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.sticks import check_pitman_yor
from npbayes.priors.table_counts import table_count_pmf

_TERMS_ADDED_SINGLY = 30_000
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(100)


def expected_num_clusters(n: int, concentration: float, discount: float = 0.0) -> float:
    """Return the prior mean number of clusters among `n` rows, under a Dirichlet or Pitman-Yor process.

    It grows as concentration·log n without a discount, and as n^discount with one.
    """
    check_count("n", n)
    alpha, d = _pitman_yor_numbers(concentration, discount)
    if n == 0:
        return 0.0
    if d == 0:
        return 1 + _slowly_varying_sum(lambda i: alpha / (alpha + i), n - 1)
    # Each customer multiplies the mean of K + α/d by 1 + d/(α + i).
    log_growth = _slowly_varying_sum(lambda i: np.log1p(d / (alpha + i)), n - 1)
    return 1 + (alpha + d) * float(np.expm1(log_growth)) / d


def num_clusters_pmf(n: int, concentration: float, discount: float = 0.0) -> Floats:
    """Return the prior probability of each number of clusters among `n` rows, indexed by the count 0 … n.

    It is exact up to an absolute error of about 1e-30 in the tails. With a discount, the time grows as the square of
    the largest plausible count.
    """
    check_count("n", n)
    lowest, probabilities = table_count_pmf(n, *_pitman_yor_numbers(concentration, discount))
    return np.pad(probabilities, (lowest, n + 1 - lowest - len(probabilities)))


def truncation_for(error: float, concentration: float, discount: float = 0.0) -> int:
    """Return the smallest number of sticks that leaves an expected mass of at most `error` beyond them.

    With a discount that mass falls only as a power, so the answer can be astronomical. It stops at ``sys.maxsize``.
    """
    check_numbers(error=error)
    if not 0 < error < 1:
        raise ValueError(f"error must be above 0 and below 1, not {error}")
    alpha, d = _pitman_yor_numbers(concentration, discount)

    def is_enough(truncation: int) -> bool:
        log_mass = -_slowly_varying_sum(lambda k: np.log1p((1 - d) / (alpha + k * d)), truncation)
        return bool(log_mass <= np.log(float(error)) * (1 - 1e-14))  # Rounding must not break an exact tie.

    return bisect_left(range(sys.maxsize), True, lo=1, key=is_enough)


def concentration_for_clusters(n: int, num_clusters: float, discount: float = 0.0) -> float:
    """Return the concentration at which `n` rows fall into `num_clusters` clusters on average.

    With a discount the answer may be negative, as the Pitman-Yor process allows.
    """
    check_count("n", n, lowest=2)
    check_numbers(num_clusters=num_clusters)
    _, d = _pitman_yor_numbers(1.0, discount)
    if not 1 < num_clusters < n:
        raise ValueError(f"num_clusters must be above 1 and below n = {n}, not {num_clusters}")

    def concentration(log_excess: float) -> float:
        return float(max(np.exp(log_excess) - d, np.nextafter(-d, 1)))

    return concentration(
        scipy.optimize.brentq(lambda x: expected_num_clusters(n, concentration(x), d) - num_clusters, -100, 100)
    )


def expected_num_features(n: int, concentration: float) -> float:
    """Return the prior mean number of features among `n` rows of an Indian buffet process: concentration·H_n."""
    check_count("n", n)
    check_numbers(concentration=concentration)
    check_finite(concentration=concentration, positive=True)
    return float(concentration) * _slowly_varying_sum(np.reciprocal, n)


def num_features_pmf(n: int, concentration: float) -> Floats:
    """Return the prior probability of each number of features among `n` rows, indexed by the count.

    The count is Poisson and has no upper limit. The array ends where less than 1e-15 is left.
    """
    count = scipy.stats.poisson(expected_num_features(n, concentration))
    return np.asarray(count.pmf(np.arange(count.isf(1e-15) + 1)))


def concentration_for_features(n: int, num_features: float) -> float:
    """Return the concentration at which `n` rows of an Indian buffet process hold `num_features` on average."""
    check_count("n", n, lowest=1)
    check_numbers(num_features=num_features)
    check_finite(num_features=num_features, positive=True)
    return float(num_features) / expected_num_features(n, 1.0)


def _pitman_yor_numbers(concentration: float, discount: float) -> tuple[float, float]:
    check_numbers(concentration=concentration, discount=discount)
    check_pitman_yor(concentration, discount)
    return float(concentration), float(discount)


def _slowly_varying_sum(term: Callable[[Floats], Floats], count: int) -> float:
    """Return term(1) + … + term(count) in constant time, for terms that fall no faster than 1/i.

    The closed forms are differences of log-gammas, which cancel at a large concentration or a small discount.
    """
    head = min(count, _TERMS_ADDED_SINGLY)
    # Each later term is the integral over its unit interval, to 1e-10. The integrand is smooth in log i.
    half_width = np.log1p((count - head) / (head + 0.5)) / 2
    points = (head + 0.5) * np.exp(half_width * (1 + _NODES))
    return float(term(np.arange(1.0, head + 1)).sum() + half_width * (_NODE_WEIGHTS * points) @ term(points))
