"""The picture of a fitted hidden Markov model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from npbayes.arrays import Floats, Ints
from npbayes.datasets.sequences import is_time
from npbayes.datasets.tables import positions_of
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.style import COLOURS, column_name, finish, write_shares
from npbayes.models.hmm.sequences import Series

Times = NDArray[np.number | np.datetime64]

_USUAL_COLUMNS = 3
_MAX_POINTS = 20_000
_MAX_LABELS = 30
_MAX_WRITTEN_STATES = 8
_OTHERS = "0.7"


@dataclass(frozen=True)
class Regimes:
    """Each step's state and chance of a change, the mean transitions, and each draw's count of states."""

    series: Series
    categories: Mapping[Hashable, Sequence[Hashable] | None]
    states: Ints
    changes: Floats
    transitions: Floats
    counts: Ints


def plot(found: Regimes, columns: object, part: slice) -> Figure:
    places = positions_of(columns, found.series.table.columns)[: _USUAL_COLUMNS if columns is None else None]
    layout: Any = [*([f"series {i}"] * 2 for i in range(len(places))), ["changes"] * 2, ["transitions", "count"]]
    heights = [*[2.8 if len(places) == 1 else 1.9] * len(places), 1.3, 3]
    figure, axes = plt.subplot_mosaic(
        layout, figsize=(10.5, sum(heights) + 0.8), height_ratios=heights, layout="constrained"
    )
    times, name = _times(found.series, part)
    for i, place in enumerate(places):
        _series(found, part, times, place, ax := axes[f"series {i}"])
        finish(ax, "" if i else "States", "", column_name(found.series.table.columns[place]))
        ax.sharex(axes["changes"])
        ax.tick_params(labelbottom=False)
    _legend(len(found.transitions), axes["series 0"])
    _changes(found, part, times, name, axes["changes"])
    _transitions(found.transitions, axes["transitions"])
    _count(found.counts, axes["count"])
    return figure


def moments(
    series: Series,
    means: Mapping[int, Sequence[Floats]],
    sds: Mapping[int, Sequence[Floats]],
    columns: object,
    part: slice,
) -> Figure:
    """`means` and `sds` have each step's posterior mean and the ends of its interval, by the column's place."""
    names = series.table.columns
    places = list(means)[:_USUAL_COLUMNS] if columns is None else positions_of(columns, names).tolist()
    if absent := [place for place in places if place not in means]:
        raise ValueError(f"column {names[absent[0]]!r} has no mean; columns may hold {names[list(means)].tolist()}")
    heights = [2.6, 1.3] if len(places) == 1 else [1.9, 1.1] * len(places)
    figure, axes = plt.subplots(
        len(heights), sharex=True, figsize=(10.5, sum(heights) + 0.8), height_ratios=heights, layout="constrained"
    )
    times, name = _times(series, part)
    shown = spread_evenly(len(times), _MAX_POINTS)
    for place, (above, below) in zip(places, axes.reshape(-1, 2), strict=True):
        values = series.table.values[part, place][shown]
        above.scatter(times[shown], values, np.clip(4000 / len(shown), 2, 14), "0.55", linewidths=0, label="observed")
        for ax, found, colour in ((above, means[place], COLOURS[0]), (below, sds[place], COLOURS[4])):
            mean, lower, upper = (own[part][shown] for own in found)
            ax.fill_between(times[shown], lower, upper, color=colour, alpha=0.25, linewidth=0, label="90% interval")
            ax.plot(times[shown], mean, color=colour, linewidth=np.clip(500 / len(shown), 0.6, 1.5), label="mean")
            _mark_starts(series, part, times, ax)
        below.set_ylim(0, 1.1 * below.get_ylim()[1])
        finish(above, "Mean of each step" if above is axes[0] else "", "", column_name(names[place]))
        finish(below, "Spread about it" if above is axes[0] else "", name if below is axes[-1] else "", "sd")
    axes[0].legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), fontsize="small", frameon=False, borderaxespad=0)
    _format_dates(times, axes[-1])
    return figure


def _mark_starts(series: Series, part: slice, times: Times, ax: Axes) -> None:
    for start in times[series.starts[part]][1:_MAX_LABELS]:
        ax.axvline(start, color="0.4", linewidth=0.8, linestyle=":")


def _format_dates(times: Times, ax: Axes) -> None:
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _times(series: Series, part: slice) -> tuple[Times, Hashable]:
    index = series.times(part)
    if series.starts[part].sum() > 1:
        return np.arange(len(index)), "step, with the sequences end to end"
    if not is_time(index) or isinstance(index, pd.TimedeltaIndex):
        return np.arange(len(index)), "step"
    times = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(times, pd.DatetimeIndex):
        return times.tz_localize(None).to_numpy(), index.name or "time"
    return times.to_numpy(), index.name or "step"


def _series(found: Regimes, part: slice, times: Times, place: int, ax: Axes) -> None:
    shown = spread_evenly(len(times), _MAX_POINTS)
    values, states = found.series.table.values[part, place][shown], found.states[part][shown]
    labels = found.categories.get(found.series.table.columns[place])
    if labels is None:
        ax.plot(times[shown], values, color="0.85", linewidth=0.6, zorder=1)
    elif len(labels) <= _MAX_LABELS:
        ax.set_yticks(range(len(labels)), map(str, labels), parse_math=False, fontsize=min(10, 170 / len(labels)))
        ax.set_ylim(-0.5, len(labels) - 0.5)
    colours = np.array([*COLOURS, _OTHERS])[np.minimum(states, len(COLOURS))]
    ax.scatter(times[shown], values, np.clip(6000 / len(shown), 2, 22), colours, linewidths=0, zorder=2)
    _mark_starts(found.series, part, times, ax)


def _legend(num_states: int, ax: Axes) -> None:
    entries = [*enumerate(COLOURS), ("others", _OTHERS)][:num_states]
    handles = [Line2D([], [], marker="o", linestyle="", color=colour, label=str(name)) for name, colour in entries]
    ax.legend(
        handles=handles,
        ncols=len(handles),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        fontsize="small",
        frameon=False,
        handletextpad=0,
        columnspacing=0.8,
        borderaxespad=0,
    )


def _changes(found: Regimes, part: slice, times: Times, name: Hashable, ax: Axes) -> None:
    firsts = spread_evenly(len(times), _MAX_POINTS)
    highest = np.maximum.reduceat(found.changes[part], firsts)
    ax.vlines(times[firsts], 0, highest, color="0.25", linewidth=np.clip(400 / len(firsts), 0.6, 3))
    ax.set_ylim(0, 1.02)
    _format_dates(times, ax)
    finish(ax, "Change of state", name, "probability")


def _transitions(matrix: Floats, ax: Axes) -> None:
    image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(matrix) > _MAX_WRITTEN_STATES:
        ax.figure.colorbar(image, ax=ax)
    else:
        write_shares(ax, matrix)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    finish(ax, "Transitions", "to state", "from state")


def _count(draws: Ints, ax: Axes) -> None:
    values, times = np.unique(draws, return_counts=True)
    ax.bar(values, times / len(draws), color=COLOURS[0])
    ax.set_xlim(values[0] - 1.5, values[-1] + 1.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, "States in a draw", "count, short-lived states included", "probability")
