"""The picture of a fitted Pólya tree."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npbayes.arrays import Floats
from npbayes.inference.intervals import Interval
from npbayes.inference.style import COLOURS, finish
from npbayes.models.polya.reading import locate

if TYPE_CHECKING:
    from npbayes.models.polya.result import PolyaFit

_FARTHEST_SPREADS = 4


def plot(fit: "PolyaFit") -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    x, name, grid = fit._values.to_numpy(), fit._values.name, _grid(fit)
    level, log_base = locate(fit.model.base, grid)
    heights, edges = np.histogram(fit._unrounded, int(np.clip(3 * np.sqrt(len(x)), 10, 100)), (grid[0], grid[-1]))
    left.stairs(heights / len(x) / np.diff(edges), edges, fill=True, color="0.85", label="data")
    right.plot(grid, np.searchsorted(np.sort(x), grid, "right") / len(x), color="0.5", linewidth=1)
    _band(left, grid, fit.density(grid, 0.9), np.exp(log_base))
    _band(right, grid, fit.cdf(grid, 0.9), level)
    left.legend(frameon=False, fontsize="small")
    label = name if isinstance(name, str) else "x"
    finish(left, "Density", label, "density")
    finish(right, "Distribution function", label, "probability")
    return figure


def _grid(fit: "PolyaFit") -> Floats:
    """Span the data, but not so far out in a heavy tail that the rest is squeezed."""
    x = fit._values if fit._values.nunique() > 1 else fit.sample(200)
    least, low, high, most = np.quantile(x, [0, 0.05, 0.95, 1])
    reach = _FARTHEST_SPREADS * (high - low) or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    first, last = np.clip([low - (high - low) / 12, high + (high - low) / 12], *fit.model._ends)
    return np.linspace(float(first), float(last), 400)


def _band(ax: Axes, grid: Floats, found: Interval, base: Floats) -> None:
    ax.fill_between(grid, found.lower, found.upper, color=COLOURS[0], alpha=0.25, linewidth=0, label="90% band")
    ax.plot(grid, found.mean, color=COLOURS[0], label="posterior mean")
    ax.plot(grid, base, "--", color=COLOURS[1], linewidth=1, label="base")
    ax.set_ylim(bottom=0)
