"""How long a fit runs when it is given no length: until its checks pass with a margin, or a budget of work is spent.

The chains are judged only at the end of a run, and each further run is at least twice as long. So there are few looks,
and a lucky one must clear twice the effective draws that the report asks for.
"""

import math
from dataclasses import replace

from npbayes.inference.diagnostics import GOAL_ESS, MAX_R_HAT_WHEN_WARM, MIN_ESS, Mixing
from npbayes.inference.options import Schedule

BUDGET = 2e11
"""The work of all chains, in the units of `MarkovKernel.work`. It comes to two or three minutes on two cores."""

_ENOUGH_ESS, _ENOUGH_R_HAT = 2 * MIN_ESS, 1.008
_MAX_GROWTH = 8  # a short run's ESS is too rough to plan further by
_HOPELESS = 3.0
_MIN_STEPS = 50


def affordable(schedule: Schedule, work: float) -> Schedule:
    """Shorten a first run to a quarter of the budget, as far as its draws can still give intervals."""
    share = min(BUDGET / 4 / work / schedule.num_chains / schedule.num_steps, 1)
    warmup, draws = (
        min(size, max(int(share * size), _MIN_STEPS)) for size in (schedule.num_warmup, schedule.num_draws)
    )
    return replace(schedule, num_warmup=warmup, num_draws=draws)


def warmer(schedule: Schedule, work: float) -> Schedule | None:
    """Return a schedule of twice the steps, or as many as the budget allows, with all those so far in its warm-up."""
    num_steps = min(2 * schedule.num_steps, int(BUDGET / schedule.num_chains / work))
    num_warmup = num_steps - schedule.num_draws * schedule.thinning
    return replace(schedule, num_warmup=num_warmup) if num_warmup >= schedule.num_steps else None


def longer(schedule: Schedule, found: Mixing, work: float, *, can_thin: bool, is_first: bool) -> Schedule | None:
    """Return a schedule that goes on from this one and keeps as many draws, or None to stop.

    The draws so far become warm-up, unless the chains agree and the kernel `can_thin` them.
    """
    total = schedule.num_chains * schedule.num_draws
    if math.isnan(found.ess) or (found.ess > min(_ENOUGH_ESS, 0.6 * total) and found.r_hat < _ENOUGH_R_HAT):
        return None
    is_warm = found.r_hat < MAX_R_HAT_WHEN_WARM
    num_warmup = schedule.num_warmup if is_warm and can_thin else schedule.num_steps
    most = int((BUDGET / schedule.num_chains / work - num_warmup) / (schedule.num_draws * schedule.thinning))
    if most < 1 + is_warm or (not is_first and (found.has_modes or MIN_ESS / found.ess > _HOPELESS * most)):
        return None
    wanted = math.ceil(min(GOAL_ESS, 0.8 * total) / found.ess)
    return replace(schedule, num_warmup=num_warmup, thinning=schedule.thinning * min(max(wanted, 2), _MAX_GROWTH, most))
