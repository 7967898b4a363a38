"""The look that all pictures share."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b52ab", "#8c6d31", "#b5bd00", "#555555"]


def finish(ax: "Axes", title: str, xlabel: Hashable, ylabel: Hashable) -> None:
    """Label the axes. The labels may be users' text, so they are never read as mathematics."""
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set_xlabel(str(xlabel), parse_math=False, usetex=False)
    ax.set_ylabel(str(ylabel), parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)


def write_shares(ax: "Axes", shares: object, darkest: float = 1.0) -> None:
    """Write each cell's value on a small heat map in blues, whose darkest shade stands for `darkest`."""
    for (row, column), share in np.ndenumerate(np.asarray(shares)):
        colour = "white" if share > 0.6 * darkest else "black"
        ax.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour, fontsize="small")


def column_name(column: Hashable) -> Hashable:
    """Return a column's own name, or words for its position in an array."""
    return f"column {column}" if isinstance(column, int | np.integer) else column
