"""The picture of how much each group uses each cluster."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from npbayes.inference.style import finish, write_shares
from npbayes.models.mixture.summaries.posterior import MixtureDraws

_MAX_NAMES = 24
_MAX_CLUSTERS = 15
_MAX_WRITTEN = (12, 6)


def groups(draws: MixtureDraws, columns: list[int], ax: Axes) -> None:
    assert draws.groups
    means = draws.clustering.weights("group_weight").mean(0)
    weights = pd.DataFrame(means[:, :_MAX_CLUSTERS], draws.groups.names)
    centred = weights.to_numpy() - weights.to_numpy().mean(0)
    table = weights.iloc[np.argsort(np.linalg.svd(centred, full_matrices=False)[0][:, 0])]
    image = ax.imshow(table, cmap="Blues", vmin=0, interpolation="nearest", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="weight")
    if np.less_equal(table.shape, _MAX_WRITTEN).all():
        write_shares(ax, table, image.get_clim()[1])
    ax.set_xticks(range(table.shape[1]))
    names = [str(name) for name in table.index] if len(table) <= _MAX_NAMES else []
    ax.set_yticks(range(len(names)), names, fontsize="small", parse_math=False)
    finish(ax, "Clusters in each group", "cluster", "groups, with similar ones together")
