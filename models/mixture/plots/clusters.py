"""Pictures of a fitted mixture."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from npbayes.arrays import Floats
from npbayes.inference.intervals import Interval, spread_evenly
from npbayes.inference.partitions.point import spread_out
from npbayes.inference.partitions.spread import similarity
from npbayes.inference.style import COLOURS, column_name, finish
from npbayes.models.mixture.plots import findings, heat_maps, lines
from npbayes.models.mixture.summaries.importance import importance
from npbayes.models.mixture.summaries.partitions import recurrence
from npbayes.models.mixture.summaries.posterior import MixtureDraws
from npbayes.models.mixture.summaries.prior import prior_counts
from npbayes.models.mixture.summaries.profiles import profiles
from npbayes.models.mixture.tables.parts import (
    censored_pairs,
    gaussian_places,
    interval_columns,
    linear_parts,
    readings_of,
)
from npbayes.priors.components.readings import Reading

Panel = Callable[[MixtureDraws, list[int], Axes], None]

_MAX_POINTS = 3000
_MAX_DRAWS = 100
_MAX_SIMILARITY_ROWS = 400


def plot(draws: MixtureDraws, kind: str | None, columns: object, ax: Axes | None) -> Figure:
    panels = _panels(draws)
    if kind is not None and kind not in panels:
        raise ValueError(f"kind must be one of {tuple(panels)}, not {kind!r}")
    if kind is None and ax is not None:
        raise ValueError(f"ax takes one picture, so kind must be one of {tuple(panels)}")
    if kind == "profiles":
        return findings.profiles(profiles(draws.partitions(), 0.9), columns, ax)
    is_of_lines = kind == "lines" or (kind is None and "lines" in panels and "clusters" not in panels)
    shown = lines.chosen_input(draws, columns) if is_of_lines else _choose_columns(draws, columns)
    if kind is None:
        figure, chosen = plt.figure(figsize=(10.5, 7.5), layout="constrained"), _most_telling(draws, list(panels))
        for name, one in figure.subplot_mosaic([[*chosen[:2]], [*(chosen[2:] * 2)[:2]]]).items():
            panels[str(name)](draws, shown, one)
        return figure
    height = np.clip(1.1 + 0.2 * len(draws.table.columns), 2.8, 9) if kind == "importance" else 4.2
    ax = ax or plt.subplots(figsize=(6, height), layout="constrained")[1]
    panels[kind](draws, shown, ax)
    return ax.figure  # type: ignore[return-value]


def _panels(draws: MixtureDraws) -> dict[str, Panel]:
    panels: dict[str, Panel] = {"clusters": _clusters, "density": _density} if gaussian_places(draws.units) else {}
    if linear_parts(draws.units):
        panels = {"lines": lines.lines, "coefficients": lines.coefficients} | panels
    panels |= {"profiles": _profiles} | ({"groups": heat_maps.groups} if draws.groups else {})
    return panels | {"count": _count, "similarity": _similarity, "importance": _importance, "recurrence": _recurrence}


def _most_telling(draws: MixtureDraws, kinds: list[str]) -> list[str]:
    """The profiles come in for columns that the picture of the clusters cannot show."""
    num_gaussian = len(gaussian_places(draws.units))
    has_others = min(num_gaussian, 2) + len(censored_pairs(draws.units)) < len(draws.table.columns)
    kinds = [kind for kind in kinds[:-2] if kind != "profiles" or has_others]
    return [kind for kind in kinds if kind != "density" or len(kinds) <= 4][:4]


def _profiles(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    findings.profiles(profiles(draws.partitions(), 0.9), None, ax)


def _importance(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    findings.importance(Interval(*importance(draws.partitions(), 0.9)), ax)


def _recurrence(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    partitions = draws.partitions()
    findings.recurrence(recurrence(partitions), partitions.sizes, ax)


def _choose_columns(draws: MixtureDraws, columns: object) -> list[int]:
    """Return the places of the Gaussian columns asked for, or of the two that best tell the clusters apart."""
    places = gaussian_places(draws.units)
    names = list(draws.table.columns[places])
    if columns is not None:
        wanted = list(columns) if isinstance(columns, list | tuple) and columns not in names else [columns]
        if not 1 <= len(wanted) <= 2 or any(name not in names for name in wanted):
            raise ValueError(f"columns must be one or two of {names}, not {columns!r}")
        return [places[names.index(name)] for name in wanted]
    if not places:
        return []
    values, labels = _shown(draws, draws.table.values)[:, places], draws.clustering.labels
    values = np.where(np.isnan(values), _means(draws)[labels], values)
    centres = np.array([values[labels == label].mean(0) for label in np.unique(labels)])
    labels = np.unique(labels, return_inverse=True)[1]  # a process may have no rows of some clusters
    total, within = (
        _with_ridge(np.atleast_2d(np.cov(rows.T, ddof=0)), values.var(0)) for rows in (values, values - centres[labels])
    )
    first = int(np.argmax(np.diag(total) / np.diag(within)))
    # The second column is judged by what it adds to the first.
    left = [np.diag(matrix) - matrix[first] ** 2 / matrix[first, first] for matrix in (total, within)]
    others = [column for column in range(len(names)) if column != first]
    return [places[i] for i in (first, *sorted(others, key=lambda column: -left[0][column] / left[1][column])[:1])]


def _shown(draws: MixtureDraws, values: Floats) -> Floats:
    """Put a censored value in the middle of its bounds, or at its only one."""
    values = values.copy()
    for lower, upper in censored_pairs(draws.units):
        values[:, lower] = (
            np.fmin(values[:, lower], values[:, upper]) + np.fmax(values[:, lower], values[:, upper])
        ) / 2
    return values


def _means(draws: MixtureDraws) -> Floats:
    return np.asarray(draws.posterior["mean"].values.mean((0, 1)))


def _with_ridge(covariance: Floats, variances: Floats) -> Floats:
    return np.asarray(covariance + np.diag(np.where(variances > 0, 1e-6 * variances, 1.0)))


def _name(draws: MixtureDraws, column: int) -> object:
    return column_name(draws.table.columns[column])


def _density(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    reading, values = readings_of(draws.units)[columns[0]], _shown(draws, draws.table.values)[:, columns[0]]
    values, predictive = values[~np.isnan(values)], draws.predictive.marginal(columns[0])
    ends = [*(reading.spikes or ()), *([] if reading.is_coarse else [reading.floor, reading.ceiling])]
    piles, count = [at for at in ends if at is not None], len(values)
    notes = [f"{np.mean(values == at):.0%} of the rows are at {at:g}" for at in piles]
    values = values[~np.isin(values, piles)]
    margin = 0.15 * np.ptp(values) or 3 * float(np.ptp(predictive.units.decode(np.array([[0.0], [1.0]]))))
    grid = np.linspace(values.min() - margin, values.max() + margin, 400)
    grid = grid if reading.is_coarse else grid[reading.clipped(grid) == grid]
    predictive = predictive.thinned(draws.scoring_draws) if reading.has_intervals else predictive
    mean, lower, upper = predictive.band(grid[:, None], 0.9).T / (2 * reading.half_step or 1)
    edges = _edges(values, int(np.clip(3 * np.sqrt(len(values)) / 2, 20, 80))) if np.ptp(values) else grid[[0, -1]]
    if not reading.is_censored:
        ax.stairs(np.histogram(values, edges)[0] / count / np.diff(edges), edges, fill=True, color="0.85", label="data")
    ax.fill_between(grid, lower, upper, color=COLOURS[0], alpha=0.25, linewidth=0, label="90% band")
    ax.plot(grid, mean, color=COLOURS[0], label="posterior mean")
    ax.set_xlim(grid[0], grid[-1])
    ax.legend(title="\n".join(notes) or None, frameon=False, fontsize="small", title_fontsize="small")
    finish(ax, "Density in a new group" if draws.groups else "Density", _name(draws, columns[0]), "density")


def _edges(values: Floats, bins: int) -> Floats:
    """Return bins a whole number of rounding steps wide, since others would show a false comb."""
    step = np.diff(np.unique(values)).min()
    width = step * np.ceil(np.ptp(values) / bins / step)
    return np.asarray(values.min() - step / 2 + width * np.arange(np.ceil((np.ptp(values) + step) / width) + 1))


def _clusters(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    rows = spread_out(np.arange(len(draws.table.rows)), _MAX_POINTS)
    (values, groups), labels = draws.rows(rows), draws.clustering.labels[rows]
    which = spread_evenly(draws.predictive.num_draws, _MAX_DRAWS if interval_columns(draws.units) else 10**9)
    certainty = draws.clustering.probabilities(values, groups, which)[np.arange(len(rows)), labels]
    values, readings = _shown(draws, values), [readings_of(draws.units)[column] for column in columns]
    for column, reading, set_scale in zip(columns, readings, (ax.set_xscale, ax.set_yscale), strict=False):
        values[:, column] += reading.half_step * np.random.default_rng(column).uniform(-0.7, 0.7, len(rows))
        if (
            reading.knees
            and np.nanmin(values[:, column]) > 0
            and np.nanmax(values[:, column]) > 30 * np.nanmin(values[:, column])
        ):
            set_scale("log")
    x, y = values[:, columns[0]], values[:, columns[1]] if len(columns) > 1 else certainty
    size = float(np.clip(6000 / len(rows), 4, 24))
    for label in range(labels.max() + 1):
        colour, name = COLOURS[label % len(COLOURS)], str(label) if label < len(COLOURS) else None
        ax.scatter(x[labels == label], y[labels == label], size, colour, linewidths=0, alpha=0.85, label=name)
    if len(columns) > 1:
        _outline(draws, columns, ax)
        if (unsure := certainty < 0.8).any():
            name = "under\n80% sure"
            ax.scatter(x[unsure], y[unsure], 1.6 * size, "none", edgecolors="0.1", linewidths=size / 25, label=name)
    else:
        ax.set_ylim(0, 1.04)
    ax.legend(title="cluster", frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    ylabel = _name(draws, columns[1]) if len(columns) > 1 else "probability of its cluster"
    finish(ax, "Clusters, with 90% regions" if len(columns) > 1 else "Clusters", _name(draws, columns[0]), ylabel)


def _outline(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    readings, limits = [readings_of(draws.units)[column] for column in columns], ax.axis()
    means, covariances = draws.clustering.latent_moments(columns, spread_evenly(draws.predictive.num_draws, _MAX_DRAWS))
    for label, covariance in enumerate(covariances):
        angles = np.linspace(0, 2 * np.pi, 100)
        circle = np.sqrt(-2 * np.log(0.1)) * np.stack([np.cos(angles), np.sin(angles)])
        outline = means[label, :, None] + np.linalg.cholesky(covariance) @ circle
        ax.plot(*map(Reading.value, readings, outline), color=COLOURS[label % len(COLOURS)], linewidth=1)
    if not all(reading.is_plain for reading in readings):  # the latent regions reach past what can be recorded
        ax.axis(limits)


def _count(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    posterior, found = draws.raw["num_clusters"].values.ravel(), draws.clustering.labels.max() + 1
    sizes = np.bincount(draws.groups.codes[draws.fitted]) if draws.groups else draws.fitted.sum(keepdims=True)
    limit = max(int(1.5 * np.quantile(posterior, 0.99)) + 1, 12)
    prior = prior_counts(draws.model, sizes, limit, infinite=draws.raw.attrs.get("truncation") == "infinite")
    counts = np.arange(1, limit + 1)
    shares = [np.bincount(each, minlength=limit + 1)[1 : limit + 1] / len(each) for each in (posterior, prior)]
    ax.bar(counts, shares[0], color=COLOURS[0], label="posterior")
    ax.plot(counts, shares[1], "o-", color="0.4", markersize=3, linewidth=1, label="prior")
    ax.axvline(found, color=COLOURS[1], linestyle="--", label=f"{found} in labels()")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    finish(ax, "Number of clusters", "occupied clusters", "probability")


def _similarity(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    num_rows = len(draws.table.rows)
    rows = spread_out(draws.clustering.tracked, _MAX_SIMILARITY_ROWS)
    matrix, labels = similarity(draws.assignments(rows)), draws.clustering.labels[rows]
    within = (matrix * (labels == labels[:, None])).sum(1)
    order = np.lexsort(
        (draws.table.values[rows, columns[0]] if len(columns) == len(draws.table.columns) == 1 else -within, labels)
    )
    image = ax.imshow(
        matrix[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1, interpolation="nearest", aspect="auto"
    )
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
    ax.set(xticks=[], yticks=[])
    shown = f"{len(rows):,} of {num_rows:,} rows" if len(rows) < num_rows else "rows"
    finish(ax, "Similarity", f"{shown}, in order of cluster", "")
