"""Pictures of a fitted low-rank model."""

from collections.abc import Callable
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.arrays import Floats
from npbayes.inference.style import COLOURS, finish
from npbayes.models.matrix.plots import chosen_kinds, heat_map

_NUM_BEYOND_RANK = 8


class Spectrum(NamedTuple):
    """Draws of each direction's strength over the noise's largest. An SVD has that `edge` in the data's units too."""

    strengths: Floats
    rank: int
    edge: Floats | None


def plot(
    spectrum: Spectrum, loadings: Callable[[], pd.DataFrame], rotation: str, kind: str | None, ax: Axes | None
) -> Figure:
    kinds = chosen_kinds(kind, ("spectrum", "loadings"), ax)
    size = 5.5 * len(kinds), 4.8
    axes = [ax] if ax else plt.subplots(1, len(kinds), figsize=size, layout="constrained", squeeze=False)[1][0]
    for name, panel in zip(kinds, axes, strict=True):
        if name == "spectrum":
            _spectrum(panel, *spectrum)
        else:
            # An SVD has one scale for all columns, so its loadings are not correlations and may pass 1.
            what = "Standardised loadings" if spectrum.edge is None else "Loadings ÷ scale"
            heat_map(panel, loadings(), f"{what}, after {rotation}", "factor", "column")
    return axes[0].figure  # type: ignore[return-value]


def _spectrum(ax: Axes, strengths: Floats, rank: int, edge: Floats | None) -> None:
    edge, label = (np.ones(1), "strength, relative to the noise") if edge is None else (edge, "singular value")
    lower, middle, upper = np.quantile(strengths[:, : rank + _NUM_BEYOND_RANK] * edge, [0.05, 0.5, 0.95], 0)
    places = np.arange(len(middle))
    ax.errorbar(places, middle, [middle - lower, upper - middle], fmt="o", ms=4, color=COLOURS[0], label="90% interval")
    ax.axhline(edge.mean(), color=COLOURS[4], linestyle="--", linewidth=1, label="largest from noise alone")
    if upper[0] > 30 * edge.mean():
        ax.set_yscale("symlog", linthresh=edge.mean())
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    finish(ax, f"Most probable rank: {rank}", "direction", label)
