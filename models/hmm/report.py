"""What a fitted hidden Markov model's report says: its findings, and the checks that are particular to it."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from npbayes.datasets.sequences import is_even, is_time
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import some
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.summaries.checks import check_ties, check_truncation
from npbayes.models.mixture.summaries.report import (
    hyperparameter_lines,
    missing_values,
    narrowed,
    typical_num_large,
    unusual_count,
)
from npbayes.models.mixture.tables.parts import gaussian_places
from npbayes.models.mixture.tables.reading import account

if TYPE_CHECKING:
    from npbayes.models.hmm.result import HMMFit

_MAX_SEQUENCES_CHECKED = 200
_REGIME_SHARE = 0.02
_MIN_REGIME_STEPS = 10


def sufficient_level(draws: Mapping[str, Any], level: int = 0, left_out: Any = 1.0) -> int:
    """Return a level that would not bind. Only the transitions that open a table can reach a new state."""
    top = {"concentration": draws["top_concentration"], "discount": 0}
    return levels.sufficient(np.mean(draws["num_tables"]), top, level, left_out)


def checks(fit: "HMMFit") -> Iterator[Check]:
    draws, left_out = fit._draws.arrays, fit.stored["sample_stats"]["left_out"].values.ravel()
    mode, level, visits = fit.truncation_mode, fit.model.truncation, draws["num_tables"].mean()
    yield check_truncation(mode, level, left_out, visits, lambda *known: sufficient_level(draws, *known), "visits")
    if places := gaussian_places(fit._draws.units):
        yield from check_ties(fit._table, places, fit.raw, "steps", "states")
    share = max(_REGIME_SHARE, _MIN_REGIME_STEPS / draws["assignment"].shape[1])
    has_lost_one = typical_num_large(draws["assignment"], share) > len(fit._states)
    if unusual := unusual_count(draws["num_states"], len(fit._states), "states", is_suspect=has_lost_one):
        yield Check("states", "notice", unusual[0].lower() + unusual[1:])
    all_times = (fit._times(part) for part in map(slice, fit._bounds[:_MAX_SEQUENCES_CHECKED], fit._bounds[1:]))
    if any(is_time(times) and not is_even(times) for times in all_times):
        advice = "Each row counts as one step, so keep missing times as rows of NaN, as .asfreq() does."
        yield Check("times", "notice", f"the index is unevenly spaced. {advice}")


def findings(fit: "HMMFit") -> tuple[str, dict[str, str], pd.DataFrame]:
    table, states, counts = fit._table, fit.emissions(), fit._draws.arrays["num_states"]
    title = f"HDPHMM fitted to {some(int(fit._fitted.sum()), 'step')} × {some(len(table.columns), 'column')}"
    title += "" if fit._names is None else f" in {some(len(fit._names), 'sequence')}"
    title += missing_values(table, fit._fitted)
    low, high = np.quantile(counts, [0.05, 0.95], method="inverted_cdf")
    lines = {
        "Columns": account(fit.model.component, table.columns),
        "States": f"{len(states)} in states(). The draws hold {counts.mean():.1f} on average (90% interval {low} to "
        f"{high}), short-lived ones included.",
    }
    states.insert(1, "dwell", fit.dwell_times()["dwell"])
    return title, lines | hyperparameter_lines(fit.model, fit.raw), narrowed(states, len(table.columns))
