"""What a fitted mixture's report says was found."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.inference.display import some
from npbayes.models.mixture.reading import account

if TYPE_CHECKING:
    from npbayes.models.mixture.clustered import ClusteredFit


def findings(fit: "ClusteredFit") -> tuple[str, dict[str, str], pd.DataFrame]:
    table, clusters = fit._table, fit.clusters()
    title = f"{type(fit.model).__name__} fitted to {some(fit._num_rows, 'row')} × {some(len(table.columns), 'column')}"
    if fit._row_groups is not None:
        title += f" in {some(fit._row_groups.max() + 1, 'group')}"
    if (missing := int(np.isnan(table.values).sum())) and len(table.rows) == fit._num_rows:
        title += f", with {some(missing, 'cell')} missing"
    lines = {"Columns": account(fit.model.component, table.columns), "Clusters": _clusters(fit, len(clusters))}
    if fit._raw.attrs["truncation"] == "infinite":  # `model` has a level, which the sampler did not use
        lines["Model"] = repr(fit.model._with(truncation="auto"))
    if fit._has_random_count:
        chances = pd.Series(fit._pooled("num_components")).value_counts(normalize=True)[:4]
        lines["Components"] = f"{', '.join(f'{k} ({p:.1%})' for k, p in chances.items())}, empty ones included."
    lines |= hyperparameter_lines(fit.model, fit._raw)
    return title, lines, clusters.loc[:, ~clusters.columns.str.startswith("sd[") | (len(table.columns) <= 2)]


def hyperparameter_lines(model: Any, raw: xr.Dataset) -> dict[str, str]:
    lines = {}
    for name in sorted(model._hyperparameters.priors):
        mean, low, high = (
            f"{float(f'{v:.2g}'):g}" for v in (raw[name].mean().item(), *np.quantile(raw[name], [0.05, 0.95]))
        )
        lines[name.replace("_", " ").capitalize()] = f"{mean} (90% interval {low} to {high})."
    return lines


def _clusters(fit: "ClusteredFit", num_found: int) -> str:
    draws = fit._pooled("num_clusters")
    low, high = np.quantile(draws, [0.05, 0.95], method="inverted_cdf")
    text = f"{num_found} in labels(). The draws hold {draws.mean():.1f} on average (90% interval {low} to {high})."
    if fit.model._has_labelled_sticks:
        text += " That count takes in short-lived small clusters, so it is no estimate of a true number."
    return text
