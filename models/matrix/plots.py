"""The heat map that the matrix models' pictures share."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from npbayes.inference.style import finish

_MAX_LABELS = 40


def heat_map(ax: Axes, table: pd.DataFrame, title: str, xlabel: str, ylabel: str, *, signed: bool = True) -> None:
    finish(ax, title, xlabel, ylabel)
    if table.empty:
        ax.text(0.5, 0.5, "nothing stands above the noise", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    limit = np.abs(table.to_numpy()).max()
    colours, low, high = ("RdBu_r", -limit, limit) if signed else ("Blues", 0, 1)
    image = ax.imshow(table.to_numpy(), colours, aspect="auto", interpolation="nearest", vmin=low, vmax=high)
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        if len(labels) > _MAX_LABELS:
            axis.set_major_locator(MaxNLocator(integer=True))
            continue
        names = [str(label) for label in labels]
        turn = 90 * (axis is ax.xaxis and sum(map(len, names)) > 40)
        axis.set_ticks(range(len(names)), names, fontsize="small", rotation=turn, parse_math=False, usetex=False)


def chosen_kinds(kind: str | None, kinds: tuple[str, ...], ax: Axes | None) -> tuple[str, ...]:
    """Return the pictures to draw: all by default, which takes a figure of their own."""
    if kind not in (*kinds, None) or (kind is None and ax is not None):
        raise ValueError(f"kind must be one of {kinds}, not {kind!r}")
    return (kind,) if kind else kinds
