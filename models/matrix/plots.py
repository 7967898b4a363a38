"""The heat map that the matrix models' pictures share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from npbayes.inference.style import finish

_MAX_LABELS = 40


def heat_map(ax: Axes, table: pd.DataFrame, title: str, xlabel: str, ylabel: str, *, signed: bool = True) -> None:
    finish(ax, title, xlabel, ylabel)
    if table.empty:
        say_none(ax)
        return
    limit = np.abs(table.to_numpy()).max()
    style: dict[str, Any] = (
        {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit} if signed else {"cmap": "Blues", "vmin": 0, "vmax": 1}
    )
    image = ax.imshow(table.to_numpy(), aspect="auto", interpolation="nearest", **style)
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
        if len(labels) > _MAX_LABELS:
            axis.set_major_locator(MaxNLocator(integer=True))
            continue
        names = [str(label) for label in labels]
        turn = 90 * (axis is ax.xaxis and sum(map(len, names)) > 40)
        axis.set_ticks(range(len(names)), names, fontsize="small", rotation=turn, parse_math=False, usetex=False)


def say_none(ax: Axes) -> None:
    ax.text(0.5, 0.5, "nothing stands above the noise", ha="center", transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
