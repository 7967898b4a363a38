"""The outcome of a simulation test."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from npbayes.arrays import Floats

FALSE_ALARM_RATE = 0.001


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Whether a sampler passed. A right one fails about one run in a thousand.

    Attributes
    ----------
    scores
        For each statistic, how many standard errors the sampler's ``location`` and ``spread`` lie above the truth.
    limit
        The largest score that passes, allowing for their number.
    ranks
        For each statistic and simulation, a rank from 0 to 1: of a chain's last state among draws from the prior, or
        of the true value among draws from the posterior. Their histogram is flat for a right sampler.
    """

    scores: pd.DataFrame
    limit: float
    ranks: pd.DataFrame

    @property
    def ok(self) -> bool:
        """Whether every score is within the limit."""
        return bool((self.scores.abs() <= self.limit).all(axis=None))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        title = f"{'Passed' if self.ok else 'FAILED'}: scores must lie within ±{self.limit:.1f} standard errors."
        return f"{title}\n{self.scores.round(1).to_string()}"


def judge(scores: Mapping[str, object], ranks: Mapping[str, Floats]) -> Verdict:
    """Set the limit by Bonferroni's rule. Each score is a t statistic over the independent simulations."""
    table, simulations = pd.DataFrame(scores, ["location", "spread"]).T, pd.DataFrame(ranks)
    return Verdict(table, float(stdtrit(len(simulations) - 1, 1 - FALSE_ALARM_RATE / 2 / table.size)), simulations)


def moments(ranks: Floats) -> Floats:
    """Return, on a new first axis, terms for location and spread that have mean 0 and variance 1 for uniform ranks."""
    centred = 2 * ranks - 1
    return np.stack([np.sqrt(3) * centred, np.sqrt(5) * (3 * centred**2 - 1) / 2])


def rank_among(rng: np.random.Generator, reference: Floats, values: Floats) -> Floats:
    """Return ranks from 0 to 1, with ties broken at random. A NaN anywhere gives NaN, which fails."""
    below, up_to = (np.searchsorted(np.sort(reference), values, side) for side in ("left", "right"))
    ranks = (below + rng.random(np.shape(values)) * (up_to - below + 1)) / (len(reference) + 1)
    return np.where(np.isnan(values) | np.isnan(reference).any(), np.nan, ranks)
