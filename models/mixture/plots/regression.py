"""The picture of an outcome against one input."""

from collections.abc import Hashable

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npbayes.inference.style import COLOURS, finish
from npbayes.models.mixture.summaries.conditional import class_probabilities, conditionals
from npbayes.models.mixture.summaries.posterior import MixtureDraws
from npbayes.models.mixture.tables.outcome import classes_of
from npbayes.models.mixture.tables.parts import gaussian_places


def inputs(draws: MixtureDraws) -> list[Hashable]:
    return [
        draws.table.columns[place] for place in gaussian_places(draws.units) if place < len(draws.table.columns) - 1
    ]


def curve(draws: MixtureDraws, column: object, ax: Axes | None) -> Figure:
    names, table = inputs(draws), draws.table
    if not names or (column is not None and column not in names):
        raise ValueError(f"columns must be one of the Gaussian inputs {names}, not {column!r}")
    classes = classes_of(draws.model.conjugate, table.columns)
    name = names[0] if column is None else column
    x, y = table.values[:, table.columns.get_loc(name)], table.values[:, -1]
    rows = np.full((120, len(table.columns)), np.nan)
    rows[:, table.columns.get_loc(name)] = grid = np.linspace(np.nanmin(x), np.nanmax(x), len(rows))
    ax = ax or plt.subplots(figsize=(7, 4.2), layout="constrained")[1]
    if classes:
        for number, (label, chances) in enumerate(
            zip(classes, class_probabilities(draws.predictive, rows, len(classes)).T, strict=True)
        ):
            colour = COLOURS[number % len(COLOURS)]
            ax.plot(grid, chances, color=colour, label=f" {label}")  # a label that began with _ would be left out
            ax.plot(x[y == number], np.full(np.sum(y == number), -0.03 * (number + 1)), "|", color=colour)
    else:
        found = np.array(
            [
                [each.mean(), *map(each.quantile, (0.05, 0.25, 0.75, 0.95))]
                for each in conditionals(draws.predictive, rows)
            ]
        )
        ax.fill_between(grid, found[:, 1], found[:, 4], color=COLOURS[0], alpha=0.15, linewidth=0, label="90% of rows")
        ax.fill_between(grid, found[:, 2], found[:, 3], color=COLOURS[0], alpha=0.3, linewidth=0, label="50% of rows")
        ax.scatter(x, y, float(np.clip(2000 / len(x), 2, 14)), "0.25", linewidths=0, label="data")
        ax.plot(grid, found[:, 0], color=COLOURS[0], label="mean")
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
    outcome = f"probability of {table.columns[-1]}" if classes else table.columns[-1]
    finish(ax, "Predictive distribution", name if isinstance(name, str) else f"column {name}", outcome)
    return ax.figure  # type: ignore[return-value]
