"""The picture of a fitted Pólya tree."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpyro.distributions import Distribution

from npbayes.arrays import Floats
from npbayes.inference.intervals import Interval
from npbayes.inference.style import COLOURS, finish
from npbayes.models.polya.bases import locate

_FARTHEST_SPREADS = 4


def plot(
    values: pd.Series, unrounded: Floats, base: Distribution, grid: Floats, density: Interval, cdf: Interval
) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    x, name = values.to_numpy(), values.name
    level, log_base = locate(base, grid)
    heights, edges = np.histogram(unrounded, int(np.clip(3 * np.sqrt(len(x)), 10, 100)), (grid[0], grid[-1]))
    left.stairs(heights / len(x) / np.diff(edges), edges, fill=True, color="0.85", label="data")
    right.plot(grid, np.searchsorted(np.sort(x), grid, "right") / len(x), color="0.5", linewidth=1)
    _band(left, grid, density, np.exp(log_base))
    _band(right, grid, cdf, level)
    left.legend(frameon=False, fontsize="small")
    label = name if isinstance(name, str) else "x"
    finish(left, "Density", label, "density")
    finish(right, "Distribution function", label, "probability")
    return figure


def grid_for(x: pd.Series, ends: tuple[float, float]) -> Floats:
    """Span the data, but not so far out in a heavy tail that the rest is squeezed."""
    least, low, high, most = np.quantile(x, [0, 0.05, 0.95, 1])
    reach = _FARTHEST_SPREADS * (high - low) or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    first, last = np.clip([low - (high - low) / 12, high + (high - low) / 12], *ends)
    return np.linspace(float(first), float(last), 400)


def _band(ax: Axes, grid: Floats, found: Interval, base: Floats) -> None:
    ax.fill_between(grid, found.lower, found.upper, color=COLOURS[0], alpha=0.25, linewidth=0, label="90% band")
    ax.plot(grid, found.mean, color=COLOURS[0], label="posterior mean")
    ax.plot(grid, base, "--", color=COLOURS[1], linewidth=1, label="base")
    ax.set_ylim(bottom=0)
