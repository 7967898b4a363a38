"""Blocked Gibbs (Ishwaran and James 2001), for any weights: sticks and atoms are drawn, and all rows move at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.partitions.point import by_size
from npbayes.models.mixture.gibbs import sweep
from npbayes.models.mixture.gibbs.kernel import MixtureGibbs
from npbayes.models.mixture.gibbs.split_merge import can_split
from npbayes.models.mixture.gibbs.state import State
from npbayes.models.mixture.target import Target
from npbayes.priors.components.units import Units


class BlockedGibbs(MixtureGibbs):
    """`pilot` takes a key, and labels the first rows in order of size."""

    def __init__(
        self, target: Target, units: Units, x: Floats, pilot: Callable[[Key], Ints], num_tracked: int, num_sweeps: int
    ) -> None:
        super().__init__(target, units, x, num_tracked)
        self._pilot, self._num_sweeps = pilot, num_sweeps
        parts = ["table counts"] * bool(self.target.num_groups) + ["split-merge moves"] * can_split(self.target)
        self.algorithm = self._named("Blocked Gibbs", *parts)

    def init(self, key: Key) -> State:
        """Give each row that the pilot left out its likeliest cluster."""
        rng, family, x = np.random.default_rng(key), self.rows.family, self.rows.x
        labels = np.minimum(self._pilot(key), (self.target.restaurant.truncation or len(x)) - 1).astype(np.int64)
        if len(labels) < len(x):
            sizes = np.bincount(labels)
            atoms: Any = family.draw_atoms(rng, x[: len(labels)], labels, len(sizes))
            labels = np.append(labels, (family.log_likelihoods(atoms, x) + np.log(sizes)).argmax(1)[len(labels) :])
        return self.state_at(by_size(labels), self.first_values(rng))

    def swept(self, rng: np.random.Generator, state: State) -> State:
        return (sweep.compiled_sweep if self.compiles else sweep.sweep)(rng, self.target, state, self._num_sweeps)

    def _work_of_sweeps(self, num_clusters: float) -> float:
        return self._work(num_clusters, self._num_sweeps, 0.6)
