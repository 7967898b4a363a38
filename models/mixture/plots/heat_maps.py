"""Pictures with a strip for each cluster: its profile in the columns that are not Gaussian, and its use by groups."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from npbayes.inference.style import finish, write_shares
from npbayes.models.mixture.summaries.parameters import parameter_labels
from npbayes.models.mixture.summaries.posterior import MixtureDraws

_MAX_NAMES = 24
_MAX_CLUSTERS = 15
_MAX_WRITTEN = (12, 6)


def profiles(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    """Probabilities are shown as they are, and other parameters as a share of their largest."""
    parts, is_scaled = [], False
    for name, labels in parameter_labels(draws.units, draws.table.columns).items():
        if draws.posterior[name].dims[-1] != "column":
            means = pd.DataFrame(draws.posterior[name].values.mean((0, 1))[:_MAX_CLUSTERS], columns=map(str, labels))
            is_scaled |= name != "probability"
            parts.append(means if name == "probability" else means.abs() / means.abs().max())
    table = pd.concat(parts, axis=1)
    telling = np.sort(np.argsort(-table.std(ddof=0).to_numpy())[:_MAX_NAMES])
    _draw(ax, table.iloc[:, telling].T, "probability, or share of the largest" if is_scaled else "probability", 1)
    finish(ax, "Profiles", "cluster", "")


def groups(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    assert draws.groups
    means = draws.clustering.weights("group_weight").mean(0)
    weights = pd.DataFrame(means[:, :_MAX_CLUSTERS], draws.groups.names)
    centred = weights.to_numpy() - weights.to_numpy().mean(0)
    _draw(ax, weights.iloc[np.argsort(np.linalg.svd(centred, full_matrices=False)[0][:, 0])], "weight", None)
    finish(ax, "Clusters in each group", "cluster", "groups, with similar ones together")


def _draw(ax: Axes, table: pd.DataFrame, meaning: str, highest: float | None) -> None:
    image = ax.imshow(table, cmap="Blues", vmin=0, vmax=highest, interpolation="nearest", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=meaning)
    if np.less_equal(table.shape, _MAX_WRITTEN).all():
        write_shares(ax, table, image.get_clim()[1])
    ax.set_xticks(range(table.shape[1]))
    names = [str(name) for name in table.index] if len(table) <= _MAX_NAMES else []
    ax.set_yticks(range(len(names)), names, fontsize="small", parse_math=False)
