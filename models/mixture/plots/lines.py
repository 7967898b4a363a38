"""Pictures of a mixture of regressions: each cluster's line among its rows, and its coefficients."""

import numpy as np
from matplotlib.axes import Axes

from npbayes.inference.groups import pooled
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.partitions.point import spread_out
from npbayes.inference.style import COLOURS, column_name, finish
from npbayes.models.mixture.summaries.posterior import MixtureDraws
from npbayes.models.mixture.tables.parts import linear_parts

_MAX_POINTS = 3000
_MAX_DRAWS = 500
_MAX_TERMS = 12
_MIN_ROWS = 3  # a smaller cluster's line is the prior's


def chosen_input(draws: MixtureDraws, column: object) -> list[int]:
    inputs = {draws.table.columns[place]: place for place in linear_parts(draws.units)[0].places[1:]}
    if column is not None and column not in list(inputs):
        raise ValueError(f"columns must be one of the inputs {list(inputs)}, not {column!r}")
    return [place for name, place in inputs.items() if name == column]


def lines(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    """The first regression against one input. Each cluster's line holds the other terms at its own rows' means."""
    part, table = linear_parts(draws.units)[0], draws.table
    categories = draws.model.conjugate.column_categories(table.columns)
    inputs = sorted(part.places[1:], key=lambda place: (place not in columns, table.columns[place] in categories))
    own, labels = part.places.index(inputs[0]), categories.get(table.columns[inputs[0]])
    rows = spread_out(np.flatnonzero(part.units.counts(table.values[:, part.places])), _MAX_POINTS)
    coefficients = pooled(draws.posterior["coefficient"].values)[..., : part.units.num_terms + 1]
    coefficients = coefficients[spread_evenly(len(coefficients), _MAX_DRAWS)]
    for cluster in np.unique(draws.clustering.labels[rows]):
        values = table.values[rows[draws.clustering.labels[rows] == cluster]][:, part.places]
        colour, name = COLOURS[cluster % len(COLOURS)], str(cluster) if cluster < len(COLOURS) else None
        x = values[:, own] + bool(labels) * np.random.default_rng(cluster).uniform(-0.15, 0.15, len(values))
        ax.scatter(
            x, values[:, 0], float(np.clip(4000 / len(rows), 3, 20)), colour, linewidths=0, alpha=0.6, label=name
        )
        if len(values) >= _MIN_ROWS:
            grid = np.unique(values[:, own]) if labels else np.linspace(x.min(), x.max(), 30)
            moved = np.where(np.arange(values.shape[1]) == own, grid[:, None, None], values)
            found = (
                coefficients[:, cluster, :1]
                + coefficients[:, cluster, 1:] @ part.units.design.split(moved)[1].mean(1).T
            )
            ax.fill_between(grid, *np.quantile(found, [0.05, 0.95], 0), color=colour, alpha=0.25, linewidth=0)
            ax.plot(grid, found.mean(0), color=colour)
    if labels:
        ax.set_xticks(range(len(labels)), map(str, labels), parse_math=False)
    ax.legend(title="cluster", frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    names = (column_name(table.columns[place]) for place in (inputs[0], part.places[0]))
    finish(ax, "Lines, with 90% bands", *names)


def coefficients(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    """The first regression's slopes on one scale: for a number not just 0 or 1, the change with one sd of it."""
    part, table = linear_parts(draws.units)[0], draws.table
    size, names = min(part.units.num_terms, _MAX_TERMS), table.columns[part.places].tolist()
    is_binary = np.isin(np.nan_to_num(table.values[:, part.places]), (0, 1)).all(0)
    terms, numbers = part.units.design.terms(names)[:size], set(map(str, table.columns[part.places][~is_binary]))
    steps = np.where([term in numbers for term in terms], np.linalg.norm(part.units.spread[:size], axis=1), 1)
    slopes = pooled(draws.posterior["coefficient"].values)[..., 1 : size + 1] * steps
    sizes = np.bincount(draws.clustering.labels)[: len(COLOURS)]
    shown = np.flatnonzero(sizes >= min(_MIN_ROWS, sizes.max()))
    ax.axvline(0, color="0.7", linewidth=0.8)
    for place, cluster in enumerate(shown):
        heights = np.arange(size) + 0.6 * ((place + 0.5) / len(shown) - 0.5)
        ax.hlines(heights, *np.quantile(slopes[:, cluster], [0.05, 0.95], 0), color=COLOURS[cluster])
        ax.plot(slopes[:, cluster].mean(0), heights, "o", color=COLOURS[cluster], markersize=4, label=str(cluster))
    ticks = [f"{term}\n+{step:.2g}" if term in numbers else term for term, step in zip(terms, steps, strict=True)]
    ax.set_yticks(range(size), ticks, parse_math=False, fontsize="small")
    ax.set_ylim(size - 0.5, -0.5)
    ax.legend(title="cluster", frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    finish(ax, "Coefficients, with 90% intervals", f"change in {column_name(names[0])}", "")
