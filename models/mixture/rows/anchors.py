"""The few rows whose assignments are stored. They tie each draw's clusters to those of the others."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from npbayes.arrays import Floats, Key
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.models.mixture.rows import clusters
from npbayes.models.mixture.rows.passes import Labels
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.variational import mean_field as variational
from npbayes.models.mixture.variational.proposals import Sample

if TYPE_CHECKING:
    from npbayes.models.mixture.variational.search_in_passes import Point

_FAIR_ROWS = 3000
_ROWS_OF_A_CLUSTER = 20


def choose_anchors(labels: Labels, process_group: ProcessGroup) -> Labels:
    """From rows in a random order take the first, and enough further ones that no small cluster goes unseen."""
    rank_in_cluster = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    return np.flatnonzero(
        (np.arange(len(labels)) < _FAIR_ROWS // process_group.size) | (rank_in_cluster < _ROWS_OF_A_CLUSTER)
    )


def about_anchors(draws: Draws, process_group: ProcessGroup, places: Labels, values: Floats, dtype: Any) -> Draws:
    """Add this process's anchors, and where they begin among those of all. Store the atoms as `dtype`."""
    first = sum(process_group.gather(len(places))[: process_group.rank])
    stored = {name: a.astype(dtype) for name, a in draws.items() if name.startswith(("atom_", "weight", "rest"))}
    return draws | stored | {"anchor_places": places, "anchor_values": values, "first_anchor": np.array(first)}


@dataclass(frozen=True)
class AnchoredDraws(MarkovKernel):
    """Draws from the approximation. Every process makes the same ones."""

    inner: variational.VariationalDraws
    pool: Sample
    chosen: Labels
    dtype: Any
    algorithm = "Variational inference in passes over blocks of rows, with merge, split and birth moves"

    @classmethod
    def of(
        cls, target: Target, point: "Point", pool: Sample, chosen: Labels, weights: Floats, dtype: Any
    ) -> MarkovKernel:
        level = target.truncation or 0
        width = min(clusters.width_for(len(weights)), level)
        weights = clusters.padded(pool.process_group.joined(weights.T).T, width)
        statistics, cumulative = clusters.padded(point.statistics, width), np.cumsum(weights, 0)
        others = clusters.padded(np.round(np.maximum(statistics.count - weights.sum(1), 0)), level)
        parts = target, (statistics, point.position, point.bound), cumulative / cumulative[-1], others
        target, state, *arrays = jax.device_put(jax.tree.map(lambda values: np.asarray(values, dtype), parts))
        draws = variational.VariationalDraws(target, variational.State(*state), arrays[0], arrays[1], cls.algorithm)
        return cls(draws, pool, chosen, dtype)

    def init(self, key: Key) -> Any:
        with jax.enable_x64(self.dtype == np.float64):
            return self.inner.init(key)

    def step(self, key: Key, state: Any) -> Any:
        with jax.enable_x64(self.dtype == np.float64):
            return self.inner.step(key, state)

    def record(self, key: Key, state: Any) -> dict[str, Any]:
        return self.inner.record(key, state)

    def complete(self, draws: Draws) -> Draws:
        pool = self.pool
        return about_anchors(draws, pool.process_group, pool.places[self.chosen], pool.values[self.chosen], self.dtype)
