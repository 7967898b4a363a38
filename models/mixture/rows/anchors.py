"""The few rows whose assignments are stored. They tie each draw's clusters to those of the others."""

import numpy as np
import pandas as pd

from npbayes.arrays import Floats, Ints
from npbayes.inference.kernels import Draws
from npbayes.inference.process_group import ProcessGroup
from npbayes.models.mixture.rows.blocks import Layout

_FAIR_ROWS = 3000
_ROWS_OF_A_CLUSTER = 20


def choose_anchors(labels: Ints, process_group: ProcessGroup) -> Ints:
    """From rows in a random order take the first, and enough further ones that no small cluster goes unseen."""
    rank_in_cluster = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    return np.flatnonzero(
        (np.arange(len(labels)) < _FAIR_ROWS // process_group.size) | (rank_in_cluster < _ROWS_OF_A_CLUSTER)
    )


def about_anchors(draws: Draws, layout: Layout, places: Ints, values: Floats) -> Draws:
    """Add this process's anchors, and where they begin among those of all. Store the atoms in the rows' precision."""
    first = sum(layout.process_group.gather(len(places))[: layout.process_group.rank])
    stored = {name: a.astype(layout.dtype) for name, a in draws.items() if name.startswith(("atom_", "weight", "rest"))}
    return draws | stored | {"anchor_places": places, "anchor_values": values, "first_anchor": np.array(first)}
