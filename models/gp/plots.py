"""The picture of a fitted Gaussian process, one input at a time."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npbayes.arrays import Floats
from npbayes.datasets.tables import positions_of
from npbayes.inference.intervals import Interval
from npbayes.inference.style import COLOURS, column_name, finish
from npbayes.models.gp.reading import Data

_MAX_PANELS, _PANELS_ACROSS = 6, 3
_MAX_DOTS = 5000

Band = Callable[[Floats], Interval[pd.Series]]
"""From rows of inputs to a mean and its 90% interval."""


def plot(data: Data, curve: Band, new_rows: Band | None, columns: object, ax: Axes | None) -> Figure:
    """A classifier's `curve` is its probability, and it has no band for `new_rows`."""
    places = positions_of(columns, data.x.columns)[: _MAX_PANELS if columns is None else None]
    if not len(places) or (ax is not None and len(places) > 1):
        raise ValueError("columns must name at least one input, and just one if ax is given")
    axes = _panels(len(places)) if ax is None else [ax]
    for place, panel in zip(places, axes, strict=True):
        _panel(panel, data, curve, new_rows, place)
    if ax is None:
        legend = axes[0].get_legend_handles_labels()
        axes[0].figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    else:
        ax.legend(frameon=False, fontsize="small")
    return axes[0].figure  # type: ignore[return-value]


def _panels(count: int) -> list[Axes]:
    across, down = min(count, _PANELS_ACROSS), -(-count // _PANELS_ACROSS)
    figure = plt.figure(figsize=(7, 4.2) if count == 1 else (4 * across, 3.5 * down), layout="constrained")
    first = figure.add_subplot(down, across, 1)
    return [first, *(figure.add_subplot(down, across, place + 1, sharey=first) for place in range(1, count))]


def _panel(ax: Axes, data: Data, curve: Band, new_rows: Band | None, place: int) -> None:
    x = data.x.values[:, place]
    rows = np.tile(np.median(data.x.values, 0), (600 if len(data.x.columns) == 1 else 100, 1))
    rows[:, place] = grid = np.linspace(x.min(), x.max(), len(rows))
    shown = np.random.default_rng(0).permutation(len(x))[:_MAX_DOTS]
    if new_rows is not None:
        _band(ax, grid, new_rows(rows), 0.15, "90% of new rows")
    if data.classes is None:
        outcome = data.name
        ax.scatter(x[shown], data.y[shown], float(np.clip(2000 / len(x), 2, 14)), "0.3", linewidths=0, label="data")
    else:
        outcome = f"probability that {data.name} is {data.classes[1]}"
        ax.plot(x[shown], 1.06 * data.y[shown] - 0.03, "|", color="0.3", alpha=0.5, label="data")
    _band(ax, grid, found := curve(rows), 0.35, "90% band of the curve")
    ax.plot(grid, found.mean, color=COLOURS[0], linewidth=1.2, label="mean")
    name, title = data.x.columns[place], "Posterior curve" + ", others at their medians" * (len(data.x.columns) > 1)
    finish(ax, title, column_name(name), outcome)


def _band(ax: Axes, grid: Floats, found: Interval[pd.Series], alpha: float, label: str) -> None:
    ax.fill_between(grid, found.lower, found.upper, color=COLOURS[0], alpha=alpha, linewidth=0, label=label)
