"""The hard HDP (Kulis and Jordan 2012), which lowers Σ‖x − μ‖² + penalty·clusters + local_penalty·local clusters.

A local cluster is a group's share of a cluster. Two in one group that share a centre would cost more than one, so the
labels alone are the state.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.models.small_variance.descent import refuse_beyond
from npbayes.models.small_variance.dp_means import MAX_CLUSTERS, Clusters, DPMeans
from npbayes.models.small_variance.nearest import Rows, distances


@dataclass(frozen=True)
class HDPMeans:
    """`groups` numbers each row's group from 0. A pass takes the groups in turn, and then moves the centres."""

    rows: Rows
    groups: Ints
    penalty: float
    local_penalty: float

    def start(self, rng: np.random.Generator, number: int) -> Clusters:
        return DPMeans(self.rows, self.penalty + self.local_penalty).start(rng, number)

    def step(self, rng: np.random.Generator, state: Clusters) -> Clusters:
        centres, places = state.merged(self.penalty)
        labels = places[state.labels]
        for members in self._members:
            values = self.rows.values[members]
            own, centres = self._assign_rows(rng, values, np.unique(labels[members]), centres)
            labels[members], centres = self._assign_local_clusters(Clusters.of(values, own), np.unique(own), centres)
        return Clusters.of(self.rows.values, labels)

    def objective(self, state: Clusters) -> float:
        penalties = self.penalty * len(state.sizes) + self.local_penalty * np.count_nonzero(self.sizes_by_group(state))
        return float(state.squared_error(self.rows) + penalties)

    def sizes_by_group(self, state: Clusters) -> Ints:
        """Return the rows of each group in each cluster."""
        shape = len(self._members), len(state.sizes)
        return np.bincount(self.groups * shape[1] + state.labels, minlength=shape[0] * shape[1]).reshape(shape)

    @cached_property
    def _members(self) -> list[Ints]:
        return np.split(np.argsort(self.groups, kind="stable"), np.cumsum(np.bincount(self.groups))[:-1])

    def _assign_rows(
        self, rng: np.random.Generator, values: Floats, used: Ints, centres: Floats
    ) -> tuple[Ints, Floats]:
        """Give a group's rows the nearest centre that it uses, once it has taken up any that one row would pay for."""
        squares = distances(values, centres)
        here, anywhere = squares[:, used].min(1), squares.min(1)
        while len(keen := np.flatnonzero(here > self.local_penalty + np.minimum(anywhere, self.penalty))):
            row = values[rng.choice(keen), None]
            place, centres = self._choose(row, distances(row, centres)[0], self.penalty, centres)
            added, used = distances(values, centres[place, None])[:, 0], np.append(used, place)
            here, anywhere = np.minimum(here, added), np.minimum(anywhere, added)
        return used[distances(values, centres[used]).argmin(1)], centres

    def _assign_local_clusters(self, local: Clusters, places: Ints, centres: Floats) -> tuple[Ints, Floats]:
        """Move each of a group's local clusters as a whole. One that joins another of them saves its local penalty."""
        sizes, means = local.sizes, local.centres
        for number in range(len(places)):
            together = places == places[number]
            size = sizes[together].sum()
            mean = (sizes[together] @ means[together] / size)[None]
            costs = size * distances(mean, centres)[0] + self.local_penalty
            costs[places[~together]] -= self.local_penalty
            places[together], centres = self._choose(mean, costs, self.penalty + self.local_penalty, centres)
        return places[local.labels], centres

    def _choose(self, point: Floats, costs: Floats, cost_of_new: float, centres: Floats) -> tuple[int, Floats]:
        """Return the cheapest centre, which may be a new one at `point`, and all centres."""
        if costs.min() <= cost_of_new:
            return int(costs.argmin()), centres
        refuse_beyond(MAX_CLUSTERS, len(centres) + 1, "clusters", self.penalty)
        return len(centres), np.vstack([centres, point])
