"""A row of the figures' page, and whether it meets its target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

LINEAR = 12  # the most that ten times the data may cost, and count as linear growth
MET, MISSED = "met", "**missed**"


class Figure(NamedTuple):
    what: str
    ours: str
    peer: str = ""
    result: str = ""


def judged(found: str, target: str, is_met: bool) -> str:
    return f"{found}{'; ' if found else ''}target {target}: {MET if is_met else MISSED}"


def at_least(value: float, target: float, form: str = "× {:.1f}") -> str:
    return judged(form.format(value), f"≥ {target:g}", value >= target)


def at_most(value: float, target: float, form: str = "× {:.2f}") -> str:
    return judged(form.format(value), f"≤ {target:g}", value <= target)


def compared_scores(what: str, ours: Sequence[float], theirs: Sequence[float], is_target: bool = True) -> Figure:
    """Set two scores of the same held-out rows side by side, with the standard error of their difference."""
    gains = np.subtract(ours, theirs)
    found = f"{gains.mean():+.3f} ± {stats.sem(gains):.3f}"
    result = judged(found, "≥ 0", gains.mean() >= 0) if is_target else found
    return Figure(what, f"{np.mean(ours):.3f}", f"{np.mean(theirs):.3f}", result)


def verdict(fit) -> str:
    return "report ok" if fit.diagnose().ok else "report not ok"
