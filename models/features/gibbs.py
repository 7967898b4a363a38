"""The feature models' sweep as a kernel for the runner."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npbayes.arrays import Key
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.models.features.sweep import swept
from npbayes.models.features.target import Priors, State, Target, describe


@dataclass(frozen=True)
class FeatureGibbs(MarkovKernel[State]):
    target: Target
    priors: Priors
    start: Callable[[np.random.Generator], State]
    sweeps_per_draw: int
    algorithm: str = "Gibbs over all rows at once, with births, deaths and untangling moves"

    def init(self, key: Key) -> State:
        return self.start(np.random.default_rng(key))

    def step(self, key: Key, state: State) -> State:
        return swept(np.random.default_rng(key), self.target, self.priors, state, self.sweeps_per_draw)

    def record(self, key: Key, state: State) -> Record:
        return describe(self.target, state.left, state.right, state.logits, state.values)

    def work(self, draws: Draws) -> float:
        (num_rows, width), size = self.target.cells.shape, 8 + float(draws["num_features"].mean())
        return float(2e5 + self.sweeps_per_draw * (3e4 + num_rows * size * (40 + 0.35 * width)))
