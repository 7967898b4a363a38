"""Pictures of the clusters in a user's own model."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from npbayes.arrays import Floats, Ints
from npbayes.inference.generic.layout import public
from npbayes.inference.generic.partitions import Partition
from npbayes.inference.generic.plots import Panel
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.partitions.spread import similarity
from npbayes.inference.style import COLOURS

_MAX_POINTS = 5000
_MAX_COMPARED = 300
_MIN_DISTINCT = 6  # of a covariate worth an axis


def cluster_panels(partition: Partition, data: xr.Dataset, arguments: list[np.ndarray]) -> list[Panel]:
    """Return the data by cluster if the clusters are of rows, and the similarity of the units."""
    labels, rows = partition.labels().to_numpy(), partition.parts.rows
    own = [partial(_data, data[public(rows)], arguments, labels, partition.parts.is_sequence)] if rows else []
    return [*own, partial(_similarity, partition, labels)]


def _data(observed: xr.DataArray, arguments: list[np.ndarray], labels: Ints, is_sequence: bool, ax: Axes) -> None:
    values, name = observed.values.reshape(len(labels), -1).astype(float), str(observed.name)
    covariates = [
        each
        for each in arguments
        if each.shape == labels.shape
        and len(np.unique(each)) >= _MIN_DISTINCT
        and not np.allclose(each, values[:, 0], equal_nan=True)
    ]
    if is_sequence:
        points, names = np.c_[np.arange(len(labels)), values[:, 0]], ("step", name)
        ax.plot(*points.T, color="0.8", linewidth=0.5, zorder=0)
    elif values.shape[1] > 2:
        points, names = _principal(values), (f"first principal axis of {name}", "second")
    elif values.shape[1] == 2:
        points, names = values, (f"{name}[0]", f"{name}[1]")
    elif covariates:
        points, names = np.c_[covariates[0], values], ("first covariate", name)
    else:
        points, names = (
            np.c_[values, labels + np.random.default_rng(0).uniform(-0.3, 0.3, len(labels))],
            (name, "cluster"),
        )
        ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    shown = _some(labels, _MAX_POINTS)
    ax.scatter(points[shown, 0], points[shown, 1], s=10, c=np.take(COLOURS, labels[shown], mode="wrap"), linewidths=0)
    ax.set_title("by state" if is_sequence else "by cluster", fontsize="medium")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)


def _some(labels: Ints, limit: int) -> Ints:
    """Return unmasked units, with each cluster in proportion even if the rows take turns among them."""
    units = labels.argsort(kind="stable")[np.sum(labels < 0) :]
    return np.sort(units[spread_evenly(len(units), limit)])


def _principal(values: Floats) -> Floats:
    centred = np.nan_to_num(values - np.nanmean(values, 0))
    return np.asarray(centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T)


def _similarity(partition: Partition, labels: Ints, ax: Axes) -> None:
    units = _some(labels, _MAX_COMPARED)
    together = similarity(partition.assignments[:, units])
    own = np.sum(together * (labels[units] == labels[units, None]), 1)
    order = np.lexsort((-own, labels[units]))
    image = ax.imshow(together[order][:, order], vmin=0, vmax=1, cmap="Blues")
    ax.figure.colorbar(image, ax=ax, label="chance of sharing a cluster", shrink=0.8)
    ax.set(xticks=[], yticks=[], xlabel="units, sorted by cluster")
