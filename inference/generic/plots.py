"""Pictures of a fit of a user's own model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.inference.intervals import spread_evenly
from npbayes.inference.result import Run

_MAX_OBSERVED = 2
_MAX_PANELS = 9
_MAX_ELEMENTS = 100
_MAX_BINS = 40


Panel = Callable[[Axes], None]


def plot(
    first: list[Panel],
    shown: xr.Dataset,
    log_likelihood: np.ndarray,
    data: xr.Dataset,
    replicates: xr.Dataset,
    run: Run,
) -> Figure:
    panels: list[Panel] = [
        *first,
        *(partial(_replicates, data[name], replicates) for name in list(data)[:_MAX_OBSERVED]),
    ]
    if run.method == "svi":
        panels.append(partial(_bound, run))
    elif log_likelihood.any():
        panels.append(partial(_trace, log_likelihood))
    sites = sorted(shown.values(), key=lambda draws: draws.ndim > 2)
    panels += [partial(_histogram if draws.ndim == 2 else _intervals, draws) for draws in sites if draws.size]
    panels = panels[:_MAX_PANELS]
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = plt.figure(figsize=(3.5 * columns, 2.8 * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, number)
        ax.spines[["top", "right"]].set_visible(False)
        panel(ax)
    return figure


def _edges(values: np.ndarray) -> np.ndarray:
    """Return bins over the bulk of the values, which whole numbers fill evenly."""
    values = values[np.isfinite(values)].astype(float)
    low, high = np.quantile(values, [0.002, 0.998], method="nearest") if values.size else (0.0, 0.0)
    if (values == values.round()).all():
        width = np.ceil((high - low + 1) / _MAX_BINS)
        return np.asarray(np.arange(low - 0.5, high + width, width))
    return np.histogram_bin_edges([low, high], int(np.clip(2 * np.sqrt(values.size), 8, _MAX_BINS)))


def _replicates(observed: xr.DataArray, replicates: xr.Dataset, ax: Axes) -> None:
    edges = _edges(observed.values.ravel())
    counts = np.histogram(observed.values.astype(float), edges)[0]
    ax.stairs(counts, edges, color="k", zorder=3, label="data")
    if observed.name in replicates:
        drawn = replicates[observed.name].values.reshape(-1, observed.size)[:, observed.notnull().values.ravel()]
        low, high = np.quantile([np.histogram(each.astype(float), edges)[0] for each in drawn], [0.05, 0.95], axis=0)
        ax.stairs(high, edges, baseline=low, fill=True, color="C0", alpha=0.45, label="90% of replicates")
        ax.set_ylim(0, 1.25 * max(high.max(), counts.max(), 1))
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper center")
    ax.set_xlabel(str(observed.name), parse_math=False)
    ax.set_ylabel("count")


def _trace(log_likelihood: np.ndarray, ax: Axes) -> None:
    ax.plot(log_likelihood.T, linewidth=0.5, alpha=0.7)
    ax.set(xlabel="draw", ylabel="log-likelihood, by chain")


def _bound(run: Run, ax: Axes) -> None:
    ax.plot(run.steps, run.elbos, ".-")
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.set(xlabel="step", ylabel="best ELBO so far")


def _histogram(draws: xr.DataArray, ax: Axes) -> None:
    values, label = draws.values.astype(float), str(draws.name)
    if (values > 0).mean() > 0.5 and values.min() >= 0 and values.max() > 1e3 * np.median(values):
        values, label = np.log10(np.maximum(values, values[values > 0].min())), f"log₁₀ {label}"
    edges = _edges(values.ravel())
    for chain in values:
        ax.stairs(np.histogram(chain, edges)[0] / len(chain), edges)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=draws.dtype.kind in "iu", min_n_ticks=1))
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylabel("share of draws, by chain")


def _intervals(draws: xr.DataArray, ax: Axes) -> None:
    elements: Any = draws.values.reshape(draws.sizes["chain"] * draws.sizes["draw"], -1).astype(float)
    shown = spread_evenly(elements.shape[1], _MAX_ELEMENTS)
    low, middle, high = np.quantile(elements[:, shown], [0.05, 0.5, 0.95], axis=0)
    ax.errorbar(shown, middle, [middle - low, high - middle], fmt="o", markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    cut = f" ({len(middle)} of {elements.shape[1]:,})" if elements.shape[1] > len(middle) else ""
    ax.set_xlabel(" × ".join(map(str, draws.dims[2:])) + cut, parse_math=False)
    ax.set_ylabel(f"{draws.name}, 90% interval", parse_math=False)
