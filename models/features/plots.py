"""Pictures of a fitted feature model."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from npbayes.models.matrix.plots import heat_map

if TYPE_CHECKING:
    from npbayes.models.features.result import FeatureFit

_KINDS = ("features", "activations")
_MAX_IMAGES = 40
_MAX_ROWS = 300


def plot(fit: "FeatureFit", kind: str | None, shape: tuple[int, int] | None, ax: Axes | None) -> Figure:
    if kind not in (*_KINDS, None) or (kind is None and ax is not None):
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    if shape is not None and (np.shape(shape) != (2,) or np.prod(shape) != fit._matrix.shape[1] or ax is not None):
        raise ValueError(f"shape must be a height and a width whose product is {fit._matrix.shape[1]}, and takes no ax")
    if ax is not None:
        (_features if kind == "features" else _activations)(fit, ax)
        return ax.figure  # type: ignore[return-value]
    kinds = [kind] if kind else _KINDS
    figure = plt.figure(figsize=(4 + 4 * len(kinds), 4.5), layout="constrained")
    for name, part in zip(kinds, figure.subfigures(1, len(kinds), squeeze=False)[0], strict=True):
        if name == "features" and shape is not None and len(fit._index):
            _images(fit, shape, part)
        else:
            (_features if name == "features" else _activations)(fit, part.subplots())
    return figure


def _features(fit: "FeatureFit", ax: Axes) -> None:
    heat_map(ax, fit.features(), "Features", "column", "feature")


def _activations(fit: "FeatureFit", ax: Axes) -> None:
    """Sort the rows by which features they hold, so that common combinations show as blocks."""
    table = fit.activations()
    table = table.iloc[:: -(-len(table) // _MAX_ROWS)]
    order = np.lexsort(table.to_numpy().T[::-1] < 0.5) if table.shape[1] else slice(None)
    title = "Chance of holding each feature" + f" ({len(table)} of the rows)" * (len(table) < fit._matrix.shape[0])
    heat_map(ax, table.iloc[order].T, title, "rows, sorted", "feature", signed=False)


def _images(fit: "FeatureFit", shape: tuple[int, int], part: Any) -> None:
    features, shares = fit.features()[:_MAX_IMAGES], fit.activations().mean()
    num_rows, limit = max(round(np.sqrt(len(features) / 1.5)), 1), np.abs(features.to_numpy()).max()
    axes = part.subplots(
        num_rows, -(-len(features) // num_rows), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for (k, feature), ax in zip(features.iterrows(), axes.flat, strict=False):
        image = ax.imshow(feature.to_numpy().reshape(shape), cmap="RdBu_r", vmin=-limit, vmax=limit)
        ax.set_title(f"{k}: {shares[k]:.0%}", fontsize="small", pad=2)
    for ax in axes.flat[len(features) :]:
        ax.set_visible(False)
    part.colorbar(image, ax=axes, shrink=0.8)
    title = "Features" if len(features) == len(shares) else f"{len(features)} of {len(shares)} features"
    part.suptitle(f"{title}, with their shares of the rows", x=0.02, ha="left", fontsize="medium", fontweight="bold")
