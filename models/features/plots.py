"""Pictures of a fitted feature model."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from npbayes.models.matrix.plots import chosen_kinds, heat_map

_MAX_IMAGES = 40
_MAX_ROWS = 300


def plot(
    features: pd.DataFrame,
    activations: Callable[[], pd.DataFrame],
    kind: str | None,
    shape: tuple[int, int] | None,
    ax: Axes | None,
) -> Figure:
    kinds, num_columns = chosen_kinds(kind, ("features", "activations"), ax), features.shape[1]
    if shape is not None and (np.shape(shape) != (2,) or np.prod(shape) != num_columns or ax is not None):
        raise ValueError(f"shape must be a height and a width whose product is {num_columns}, and takes no ax")

    def draw(name: str, ax: Axes) -> None:
        if name == "features":
            heat_map(ax, features, "Features", "column", "feature")
        else:
            _activations(ax, activations())

    if ax is not None:
        draw(kinds[0], ax)
        return ax.figure  # type: ignore[return-value]
    figure = plt.figure(figsize=(4 + 4 * len(kinds), 4.5), layout="constrained")
    for name, part in zip(kinds, figure.subfigures(1, len(kinds), squeeze=False)[0], strict=True):
        if name == "features" and shape is not None and len(features):
            _images(part, features[:_MAX_IMAGES], activations().mean(), shape)
        else:
            draw(name, part.subplots())
    return figure


def _activations(ax: Axes, activations: pd.DataFrame) -> None:
    """Sort the rows by which features they hold, so that common combinations show as blocks."""
    table = activations.iloc[:: -(-len(activations) // _MAX_ROWS)]
    order = np.lexsort(table.to_numpy().T[::-1] < 0.5) if table.shape[1] else slice(None)
    title = "Chance of holding each feature" + f" ({len(table)} of the rows)" * (len(table) < len(activations))
    heat_map(ax, table.iloc[order].T, title, "rows, sorted", "feature", signed=False)


def _images(part: SubFigure, features: pd.DataFrame, shares: pd.Series, shape: tuple[int, int]) -> None:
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
