"""Whether a variational fit's intervals can be trusted: against a short exact run, or by importance ratios."""

from collections.abc import Mapping

import numpy as np
from scipy.special import softmax

from npbayes.arrays import Floats
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import pooled
from npbayes.inference.options import Schedule

NAME = "approximation"
UNCHECKED = Check(
    NAME, "notice", "not checked against the exact posterior. Variational intervals tend to be too narrow."
)
NUM_PROBES = 100
"""A family is audited at about this many of its rows or cells."""

MIN_COVERAGE = 0.8
MIN_EFFICIENCY = 0.6
_BADLY_COVERED, _MAX_BADLY_COVERED = 0.5, 0.05
_BUDGET = 4e9  # in the units of `MarkovKernel.work`
_MIN_DRAWS, _MAX_DRAWS = 25, 250


def exact_schedule(work: float) -> Schedule:
    """A Gibbs step is as wide as a mean-field factor, so a few steps show that such a factor is too narrow."""
    length = int(np.clip(_BUDGET / work / 4, _MIN_DRAWS, _MAX_DRAWS))
    return Schedule(2, length, length, 1)


def against_exact(approximate: Mapping[str, Floats], exact: Mapping[str, Floats], advice: str) -> Check:
    """Count the exact draws within the 90% intervals. Both have label-free traces of shape (chain, draw, ...)."""
    shares = {name: _coverage(pooled(own), pooled(exact[name])) for name, own in approximate.items()}
    faults = [f"{fault} for {name}" for name, own in shares.items() if (fault := _fault(own))]
    lead = "of the draws of a short exact run, its 90% intervals hold"
    if faults:
        return Check(NAME, "failure", f"{lead} only {', '.join(faults)}. {advice}")
    found = ", ".join(f"{own.mean():.0%} for {name}" for name, own in shares.items())
    return Check(NAME, "ok", f"{lead} {found}. Only Gibbs has intervals for the count and the hyperparameters.")


def by_importance(log_ratios: Floats, advice: str) -> Check:
    """Judge log(posterior / approximation) at draws of the latter (Yao, Vehtari, Simpson and Gelman 2018).

    The efficiency is 1 / (1 + χ²), and no 90% interval's true probability is off by more than 0.3·χ.
    """
    weights = softmax(np.nan_to_num(log_ratios, nan=-np.inf))
    efficiency = 1 / (len(weights) * weights @ weights)
    found = f"as an importance sampler of the posterior it has an efficiency of {efficiency:.0%}"
    if efficiency > MIN_EFFICIENCY:
        return Check(NAME, "ok", f"{found}.")
    return Check(NAME, "failure", f"{found}; wanted above {MIN_EFFICIENCY:.0%}, so intervals may be wrong. {advice}")


def sizeable(weights: Floats, num_rows: int, most: int = 50) -> Floats:
    """Return the largest weights in order, with 0 for those as small as the short-lived clusters of an exact draw."""
    ordered = -np.sort(-np.pad(weights, [(0, 0), (0, 0), (0, most)]), -1)[..., :most]
    return np.where(ordered > max(0.01, min(10 / num_rows, 0.1)), ordered, 0.0)


def _coverage(approximate: Floats, exact: Floats) -> Floats:
    """Return each element's share. Those that are one constant throughout would dilute the others."""
    approximate, exact = (own.reshape(len(own), -1).astype(float) for own in (approximate, exact))
    low, high = np.quantile(approximate, [0.05, 0.95], 0, method="weibull")
    shares = np.mean((low <= exact) & (exact <= high), 0)
    varies = (low < high) | (shares < 1)
    return np.asarray(shares[varies] if varies.any() else np.ones(1))


def _fault(shares: Floats) -> str:
    if shares.mean() < MIN_COVERAGE:
        return f"{shares.mean():.0%}"
    return f"{shares.min():.0%} at worst" if np.mean(shares < _BADLY_COVERED) > _MAX_BADLY_COVERED else ""
