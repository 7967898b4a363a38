"""The exact distribution of the number of tables in a Chinese restaurant, without a step for each customer.

With i customers at k tables, the next opens one with probability (α + d·k) / (α + i). For any bound λ ≥ α + d·k, that
is a chance λ / (α + i) of an offer, which is accepted with probability (α + d·k) / λ. Offers do not depend on the
count, so a long run of customers needs one step for each offer. Every term is positive, and nothing cancels.
"""

from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats

_NEGLIGIBLE = 1e-35
# By Bernstein's inequality, offers with a mean of half this many, or of any larger limit, pass it negligibly often.
_SAFE_OFFERS = 700
_TRIALS_IN_A_LEAF = 64


class CountPMF(NamedTuple):
    """The probabilities of the counts `lowest`, `lowest` + 1, …, outside which a distribution is negligible."""

    lowest: int
    probabilities: Floats


def table_count_pmf(n: int, concentration: float, discount: float) -> CountPMF:
    """Return the distribution of the number of tables after `n` customers."""
    pmf, seated = CountPMF(min(n, 1), np.ones(1)), 1
    if discount == 0 and n > 1:  # Every offer is accepted.
        return _add(pmf, _successes(concentration / (concentration + np.arange(1, n))))
    while seated < n:
        bound, run = _plan_run(pmf, seated, concentration, discount)
        offers = _successes(bound / (concentration + np.arange(seated, min(seated + run, n))))
        pmf, seated = _accept(pmf, offers, concentration / bound, discount / bound), seated + run
    return pmf


def _plan_run(pmf: CountPMF, seated: int, concentration: float, discount: float) -> tuple[float, int]:
    """Return a bound on α + d·k that is at most α + seated, and the number of customers for which it holds."""
    highest = pmf.lowest + len(pmf.probabilities) - 1
    room = int(min(_SAFE_OFFERS + highest // 4, seated / discount - highest))
    bound = concentration + discount * (highest + room)
    likely_run = int(room / 2 * (concentration + seated) / bound) if room >= _SAFE_OFFERS else 0
    return bound, max(room + 1, likely_run)


def _accept(pmf: CountPMF, offers: CountPMF, intercept: float, slope: float) -> CountPMF:
    """Return the distribution after some offers, each accepted at count k with probability intercept + slope·k."""
    offer_probabilities = np.pad(offers.probabilities, (offers.lowest, 0))
    current = np.pad(pmf.probabilities, (0, len(offer_probabilities) - 1))
    acceptance = np.minimum(intercept + slope * (pmf.lowest + np.arange(len(current) - 1)), 1.0)
    total = offer_probabilities[0] * current
    for probability in offer_probabilities[1:]:
        moved = current[:-1] * acceptance
        current[:-1] -= moved
        current[1:] += moved
        if probability:
            total += probability * current
    return _trim(pmf.lowest, total)


def _successes(chances: Floats) -> CountPMF:
    """Return the distribution of the number of successes in independent trials."""
    width = min(len(chances), _TRIALS_IN_A_LEAF)
    trials = np.pad(np.minimum(chances, 1.0), (0, -len(chances) % width)).reshape(-1, width).T.copy()
    leaves = np.zeros((width + 1, trials.shape[1]))
    leaves[0] = 1
    for done, chance in enumerate(trials, 1):
        moved = leaves[:done] * chance
        leaves[:done] -= moved
        leaves[1 : done + 1] += moved
    return _add_all(leaves.T)


def _add_all(rows: Floats) -> CountPMF:
    half = len(rows) // 2
    return _add(_add_all(rows[:half]), _add_all(rows[half:])) if half else CountPMF(0, rows[0])


def _add(first: CountPMF, second: CountPMF) -> CountPMF:
    return _trim(first.lowest + second.lowest, np.convolve(first.probabilities, second.probabilities))


def _trim(lowest: int, probabilities: Floats) -> CountPMF:
    (kept,) = np.nonzero(probabilities > _NEGLIGIBLE)
    return CountPMF(lowest + int(kept[0]), probabilities[kept[0] : kept[-1] + 1])
