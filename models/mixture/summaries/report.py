"""What a fitted mixture's report says was found."""

from typing import Protocol

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Bools, Ints
from npbayes.datasets.tables import Table
from npbayes.inference.display import some
from npbayes.inference.groups import pooled
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.result import Findings
from npbayes.models.mixture.summaries.posterior import MixtureDraws
from npbayes.models.mixture.tables.account import account

_SIZEABLE_SHARE = 0.1
_USUAL_SHARE = 0.1


class HasHyperparameters(Protocol):
    @property
    def hyperparameters(self) -> Hyperparameters: ...


def findings(draws: MixtureDraws, clusters: pd.DataFrame) -> Findings:
    table = draws.table
    title = (
        f"{type(draws.model).__name__} fitted to {some(draws.num_rows, 'row')} × {some(len(table.columns), 'column')}"
    )
    if draws.groups:
        title += f" in {some(len(draws.groups.names), 'group')}"
    if draws.fitted.sum() == draws.num_rows:
        title += missing_values(table, draws.filled)
    lines = {"Columns": account(draws.model.conjugate, table.columns), "Clusters": _clusters(draws, len(clusters))}
    if num_copies := int(np.sum(draws.filled & ~draws.fitted)):
        lines["Copies"] = (
            f"{some(num_copies, 'further row')} repeated others exactly, beyond what rounding explains. Such copies "
            "count once in the fit, and share their original's cluster. To count them all, give "
            "component=Numeric(keep_copies=True)."
        )
    if "num_components" in draws.scalars:
        chances = pd.Series(pooled(draws.raw["num_components"].values)).value_counts(normalize=True)[:4]
        lines["Components"] = f"{', '.join(f'{k} ({p:.1%})' for k, p in chances.items())}, empty ones included."
    lines |= hyperparameter_lines(draws.model, draws.raw)
    return title, lines, narrowed(clusters, len(table.columns))


def missing_values(table: Table, fitted: Bools) -> str:
    """Return the end of a title: the missing cells of the `fitted` rows, and how many empty rows were set aside."""
    missing, empty = int(np.isnan(table.only(fitted).values).sum()), int(np.sum(~fitted))
    text = f", with {some(missing, 'cell')} missing" if missing else ""
    return text + (f", not counting {some(empty, 'empty row')}" if empty else "")


def narrowed(parameters: pd.DataFrame, num_columns: int) -> pd.DataFrame:
    """Make a table fit the page: ``mean[x]`` becomes x under the heading mean, and many columns lose their ``sd``."""
    shown = parameters.loc[:, ~parameters.columns.str.startswith("sd[") | (num_columns <= 2)]
    parts = [name.removesuffix("]").split("[", 1) if "[" in name else ["", name] for name in shown.columns]
    return shown.set_axis(pd.MultiIndex.from_tuples(map(tuple, parts)), axis=1)


def hyperparameter_lines(model: HasHyperparameters, raw: xr.Dataset) -> dict[str, str]:
    lines = {}
    for name in sorted(model.hyperparameters.priors):
        mean, low, high = (
            f"{float(f'{v:.2g}'):g}" for v in (raw[name].mean().item(), *np.quantile(raw[name], [0.05, 0.95]))
        )
        lines[name.replace("_", " ").capitalize()] = f"{mean} (90% interval {low} to {high})."
    return lines


def unusual_count(counts: Ints, num_found: int, method: str, *, is_suspect: bool = False) -> str:
    """Return a sentence if few of the draws' `counts` are that of the point partition, which `method` gives.

    Short-lived clusters make most counts somewhat rare, so a minority is too few only if the count `is_suspect`.
    """
    if (share := np.mean(counts == num_found)) >= (0.5 if is_suspect else _USUAL_SHARE):
        return ""
    few = "None" if not share else "Under 1%" if share < 0.01 else f"Only {share:.0%}"
    text = f"{few} of the draws hold {num_found}, so that count is unusual"
    if np.median(counts) < num_found:
        return f"{text}: {method}() keeps apart some that a draw often joins."
    return f"{text}: {method}() joins those that are weak or short-lived. {method}(loss='binder') is finer."


def typical_num_large(assignments: Ints, share: float = _SIZEABLE_SHARE) -> int:
    """Return how many clusters a typical draw has with this `share` of the rows."""
    draws = assignments[spread_evenly(len(assignments), 100)]
    counts = [np.sum(np.bincount(draw) >= share * len(draw)) for draw in draws]
    return int(np.quantile(counts, 0.5, method="inverted_cdf"))


def _clusters(draws: MixtureDraws, num_found: int) -> str:
    counts = pooled(draws.raw["num_clusters"].values)
    low, high = np.quantile(counts, [0.05, 0.95], method="inverted_cdf")
    text = f"{num_found} in labels(). The draws hold {counts.mean():.1f} on average (90% interval {low} to {high})."
    if unusual := unusual_count(counts, num_found, "labels"):
        text += f" {unusual}"
    if (large := typical_num_large(pooled(draws.raw["assignment"].values))) > num_found:
        text += (
            f" A typical draw has {large} sizeable ones, which overlap so much that labels() joins some. Densities and "
            "scores use them all; see similarity(), or labels(loss='binder')."
        )
    elif draws.model.has_ordered_sticks:
        text += " The draws' count takes in short-lived small clusters, so it is no estimate of a true number."
    return text
