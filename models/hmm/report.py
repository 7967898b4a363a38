"""What a fitted hidden Markov model's report says: its findings, and the checks that are particular to it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.sequences import is_even, is_time
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import some
from npbayes.inference.groups import Groups
from npbayes.inference.kernels import Draws
from npbayes.inference.result import Findings
from npbayes.models.hmm.definition import HMMDefinition
from npbayes.models.hmm.draws import HMMDraws
from npbayes.models.hmm.sequences import Series, lengths_of, with_lags
from npbayes.models.mixture import truncation as sticks
from npbayes.models.mixture.summaries.checks import check_ties, check_truncation
from npbayes.models.mixture.summaries.report import (
    hyperparameter_lines,
    missing_values,
    narrowed,
    typical_num_large,
    unusual_count,
)
from npbayes.models.mixture.summaries.responses import check_lines
from npbayes.models.mixture.tables.account import account

_MAX_SEQUENCES_CHECKED = 200
_REGIME_SHARE = 0.02
_MIN_REGIME_STEPS = 10


def is_too_small(draws: Draws) -> bool:
    """Only the transitions that open a table can reach a new state."""
    return sticks.is_too_small(draws["num_tables"].mean(), draws["left_out"])


def sufficient_truncation(draws: Draws, size: int = 0, left_out: Floats | float = 1.0) -> int:
    top = {"concentration": draws["top_concentration"], "discount": np.zeros(())}
    return sticks.sufficient(float(draws["num_tables"].mean()), top, size, left_out)


def checks(groups: Groups, series: Series, fitted: HMMDraws, truncation: int, num_states: int) -> Iterator[Check]:
    draws, left_out = fitted.arrays, groups["sample_stats"]["left_out"].values.ravel()
    mode, visits = groups["raw"].attrs["truncation"], draws["num_tables"].mean()
    yield check_truncation(mode, truncation, left_out, visits, partial(sufficient_truncation, draws), "visits")
    yield from check_ties(series.table, fitted.units, groups["raw"], "steps", "states")
    yield from check_lines(
        with_lags(fitted.units, lengths_of(series.starts)), series.table.values, series.table.columns, "step"
    )
    share = max(_REGIME_SHARE, _MIN_REGIME_STEPS / draws["assignment"].shape[1])
    has_lost_one = typical_num_large(draws["assignment"], share) > num_states
    if unusual := unusual_count(draws["num_states"], num_states, "states", is_suspect=has_lost_one):
        yield Check("states", "notice", unusual[0].lower() + unusual[1:])
    all_times = (series.times(part) for part in map(slice, series.bounds[:_MAX_SEQUENCES_CHECKED], series.bounds[1:]))
    if any(is_time(times) and not is_even(times) for times in all_times):
        advice = "Each row counts as one step, so keep missing times as rows of NaN, as .asfreq() does."
        yield Check("times", "notice", f"the index is unevenly spaced. {advice}")


def findings(model: HMMDefinition, raw: xr.Dataset, series: Series, states: pd.DataFrame) -> Findings:
    table, counts = series.table, raw["num_states"].values
    title = f"HDPHMM fitted to {some(int(series.fitted.sum()), 'step')} × {some(len(table.columns), 'column')}"
    title += "" if series.names is None else f" in {some(len(series.names), 'sequence')}"
    title += missing_values(table, series.fitted)
    low, high = np.quantile(counts, [0.05, 0.95], method="inverted_cdf")
    lines = {
        "Columns": account(model.resolved[0], table.columns),
        "States": f"{len(states)} in states(). The draws hold {counts.mean():.1f} on average (90% interval {low} to "
        f"{high}), short-lived ones included.",
    }
    return title, lines | hyperparameter_lines(model, raw), narrowed(states, len(table.columns))
