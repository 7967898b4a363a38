"""The Pólya tree with its data. Only the precision is left to an engine, and the rest is drawn exactly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.inference.groups import draws_dataset
from npbayes.inference.indexes import coordinate, encode_index
from npbayes.inference.intervals import blocks
from npbayes.inference.options import Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.inference.result import Run
from npbayes.inference.scalars import ScalarProblem, SliceGibbs, Target
from npbayes.inference.serialization import encode
from npbayes.models.polya.conjugate import Trees, draw_shifts, levels_at
from npbayes.models.polya.reading import quantiles
from npbayes.models.polya.result import PolyaFit


@dataclass(frozen=True)
class PolyaProblem(ScalarProblem):
    values: pd.Series
    unrounded: Floats

    def default_length(self, engine: Engine) -> tuple[int, int]:
        return {"gibbs": (20, 500), "nuts": (300, 750), "svi": (0, 500)}[engine.name]

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        algorithm = "Slice sampling of the precision, then exact draws of the shift and the tree"
        return SliceGibbs(self._target, options.sweeps_per_draw or 1, algorithm)

    def result(self, draws: Draws, run: Run) -> PolyaFit:
        statistics, rng = dict(draws), np.random.default_rng(run.seed)
        precision = statistics.pop("precision")
        statistics["shift"] = draw_shifts(rng, self._evidence, precision)
        trees = Trees(self.model._counts(self.unrounded), precision.ravel(), statistics["shift"].ravel())
        posterior = dict.fromkeys(self.model.hyperparameters.priors, precision)
        posterior["median"] = self._draw_medians(rng, trees).reshape(precision.shape)
        labels = {"rows": encode_index(self.values.index), "columns": encode_index(pd.Index([self.values.name]))}
        observed = xr.Dataset({"x": ("row", self.values.to_numpy())}, {"row": coordinate(self.values.index)}, labels)
        groups = {"posterior": draws_dataset(posterior), "sample_stats": draws_dataset(statistics)}
        return PolyaFit(self.model, groups | {"observed_data": observed}, run)

    def identity(self) -> Any:
        return encode(self.model), self.values.to_numpy()

    @cached_property
    def _evidence(self) -> Any:
        return self.model._evidence(self.unrounded)

    @property
    def _target(self) -> Target:
        return Target(self._evidence, self.model.hyperparameters)

    def _draw_medians(self, rng: np.random.Generator, trees: Trees) -> Floats:
        masses = (trees.subset(block).draw_masses(rng) for block in blocks(len(trees.shifts), 16 * 2**trees.depth))
        return quantiles(self.model.base, np.concatenate([levels_at(m, np.full(len(m), 0.5)) for m in masses]))
