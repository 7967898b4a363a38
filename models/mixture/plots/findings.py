"""Pictures of what sets clusters or states apart, and of how surely they are there."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npbayes.inference.intervals import Interval
from npbayes.inference.style import COLOURS, column_name, finish, write_shares

_MAX_COLUMNS = 40
_MAX_CLUSTERS = 12
_INCHES_FOR_A_LINE = 0.24
_DARKEST = 2.0


def profiles(table: pd.DataFrame, columns: object, ax: Axes | None) -> Figure:
    """Only a mean whose interval leaves out the whole table's is coloured."""
    clusters, names = (table.index.get_level_values(level).unique() for level in (0, 1))
    mean, lower, upper, overall, difference = (
        table[name].to_numpy().reshape(len(clusters), -1)[:_MAX_CLUSTERS].T
        for name in ("mean", "lower", "upper", "overall", "difference")
    )
    shades = np.where((lower > overall) | (upper < overall), difference, 0)
    room = _MAX_COLUMNS if ax is None else max(int(_inches(ax) / 0.16), 4)
    shown = np.sort(np.argsort(-np.abs(shades).sum(1), kind="stable")[:room])
    if columns is not None:
        wanted = list(columns) if pd.api.types.is_list_like(columns) else [columns]  # type: ignore[call-overload]
        if not wanted or ((shown := names.get_indexer(wanted)) < 0).any():
            raise ValueError(f"columns must be among {names[:_MAX_COLUMNS].tolist()}, not {columns!r}")
    ax = ax or _axes(max(3.6 + 0.62 * mean.shape[1], 5.5), len(shown))
    shades, values = np.column_stack([shades, 0 * shades[:, 0]])[shown], np.column_stack([mean, overall[:, 0]])[shown]
    image = ax.imshow(shades, "RdBu_r", vmin=-_DARKEST, vmax=_DARKEST, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="difference from all rows, in sd", extend="both", aspect=30)
    for (row, place), value in np.ndenumerate(values):
        colour = "white" if abs(shades[row, place]) > 0.6 * _DARKEST else "black" if shades[row, place] else "0.4"
        text = "" if np.isnan(value) else _written(value, np.nanmax(np.abs(values[row])))
        ax.text(place, row, text, ha="center", va="center", color=colour, fontsize="x-small")
    ax.axvline(mean.shape[1] - 0.5, color="0.4", linewidth=0.8)
    ax.set_xticks(range(values.shape[1]), [*map(str, clusters[:_MAX_CLUSTERS]), "all"])
    _name_lines(ax, [column_name(name) for name in names[shown]])
    of_all = f", in {len(shown)} of {len(names):,} columns" * (len(shown) < len(names))
    largest = f" (the largest {_MAX_CLUSTERS} of {len(clusters):,})" * (len(clusters) > _MAX_CLUSTERS)
    finish(ax, f"Profiles{of_all}", f"{clusters.name}{largest}", "")
    return ax.figure  # type: ignore[return-value]


def importance(found: Interval[pd.Series], ax: Axes) -> None:
    mean, lower, upper = (own[: max(int(_inches(ax) / 0.16), 4)] for own in found)
    ax.barh(range(len(mean)), mean, color=COLOURS[5])
    ax.hlines(range(len(mean)), lower, upper, color="0.2", linewidth=1)
    _name_lines(ax, [column_name(name) for name in mean.index])
    ax.set(xlim=(0, 1), ylim=(len(mean) - 0.4, -0.6))
    finish(ax, "Importance, with 90% intervals", "share of the doubt about a row's cluster that the column removes", "")


def recurrence(found: pd.Series, sizes: np.ndarray, ax: Axes) -> None:
    shown = found[:_MAX_CLUSTERS]
    ax.barh(range(len(shown)), shown, color=COLOURS[0])
    _name_lines(ax, [f"{label} (n = {size:,})" for label, size in zip(shown.index, sizes, strict=False)])
    ax.set(xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6))
    finish(ax, "Recurrence", "share of the draws that have it", found.index.name)


def sensitivity(table: pd.DataFrame, ax: Axes | None) -> Figure:
    likeness = table.iloc[:, 4 : 4 + _MAX_CLUSTERS]
    ax = ax or _axes(max(4 + 0.55 * likeness.shape[1], 6), 1.3 * len(table))
    image = ax.imshow(likeness, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="best Jaccard index")
    write_shares(ax, likeness)
    ax.set_xticks(range(likeness.shape[1]))
    counts, flags = table.iloc[:, 0], np.where(table["ok"], "", ", not ok")
    _name_lines(ax, [f"{name} ({n} found{flag})" for name, n, flag in zip(table.index, counts, flags, strict=True)])
    finish(ax, "What survives other priors", table.columns[0].removesuffix("s"), "")
    return ax.figure  # type: ignore[return-value]


def _axes(width: float, num_lines: float) -> Axes:
    return plt.subplots(figsize=(width, max(1.1 + _INCHES_FOR_A_LINE * num_lines, 2.8)), layout="constrained")[1]


def _inches(ax: Axes) -> float:
    return float(ax.get_window_extent().height / ax.figure.dpi)


def _name_lines(ax: Axes, names: list[object]) -> None:
    ax.set_yticks(range(len(names)), list(map(str, names)), fontsize="small", parse_math=False, usetex=False)
    ax.tick_params(axis="y", length=0)


def _written(value: float, largest: float) -> str:
    """Write a line's numbers to the same place, which gives the largest three digits."""
    if largest and not 0.01 <= largest < 1e6:
        return f"{value:.2g}"
    places = int(np.clip(2 - np.floor(np.log10(largest or 1)), 0, 2 + (largest < 0.1)))
    return f"{value:z.{places}f}".replace("-", "−")
