"""Pictures of a fitted low-rank model."""

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.inference.style import COLOURS, finish
from npbayes.models.matrix.plots import heat_map

if TYPE_CHECKING:
    from npbayes.models.factors.result import LowRankFit

_NUM_BEYOND_RANK = 8


def plot(fit: "LowRankFit", kind: str | None, ax: Axes | None) -> Figure:
    painters = {"spectrum": _spectrum, "loadings": _loadings}
    if kind not in (*painters, None) or (kind is None and ax is not None):
        raise ValueError(f"kind must be one of {tuple(painters)}, not {kind!r}")
    kinds = [kind] if kind else list(painters)
    axes = (
        [ax]
        if ax
        else plt.subplots(1, len(kinds), figsize=(5.5 * len(kinds), 4.8), layout="constrained", squeeze=False)[1][0]
    )
    for name, each in zip(kinds, axes, strict=True):
        painters[name](fit, each)
    return axes[0].figure  # type: ignore[return-value]


def _spectrum(fit: "LowRankFit", ax: Axes) -> None:
    draws, edge, label = (
        fit._spectrum()[:, : fit._rank + _NUM_BEYOND_RANK],
        np.ones(1),
        "strength, relative to the noise",
    )
    if "edge" in (statistics := fit.stored["sample_stats"]):
        edge, label = statistics["edge"].values.reshape(-1, 1) * fit.model.scale, "singular value"
    (lower, middle, upper), places = np.quantile(draws * edge, [0.05, 0.5, 0.95], 0), np.arange(draws.shape[1])
    ax.errorbar(places, middle, [middle - lower, upper - middle], fmt="o", ms=4, color=COLOURS[0], label="90% interval")
    ax.axhline(edge.mean(), color=COLOURS[4], linestyle="--", linewidth=1, label="largest from noise alone")
    if upper[0] > 30 * edge.mean():
        ax.set_yscale("symlog", linthresh=edge.mean())
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    finish(ax, f"Most probable rank: {fit._rank}", "direction", label)


def _loadings(fit: "LowRankFit", ax: Axes) -> None:
    # An SVD has one scale for all columns, so its loadings are not correlations and may pass 1.
    what = "Loadings ÷ scale" if "edge" in fit.stored["sample_stats"] else "Standardised loadings"
    heat_map(ax, fit._loadings(None, 1.0), f"{what}, after varimax", "factor", "column")
