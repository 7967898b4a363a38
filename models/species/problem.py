"""The species model with its counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.inference.groups import draws_dataset
from npbayes.inference.indexes import coordinate, encode_index
from npbayes.inference.options import Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.inference.result import Run
from npbayes.inference.scalars import ScalarProblem, SliceGibbs, Target
from npbayes.inference.serialization import encode
from npbayes.models.species.laws import Spectrum, Urn
from npbayes.models.species.result import SpeciesFit

_SLICE_STEPS = 3  # the parameters are correlated, so one update moves little


@dataclass(frozen=True)
class SpeciesProblem(ScalarProblem):
    counts: pd.Series

    def default_length(self, engine: Engine) -> tuple[int, int]:
        return {"gibbs": 50, "nuts": 500, "svi": 0}[engine.name], 1000

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        return SliceGibbs(
            self._target,
            options.sweeps_per_draw or _SLICE_STEPS,
            "Slice sampling of the concentration and the discount",
        )

    def result(self, draws: Draws, run: Run) -> SpeciesFit:
        statistics = dict(draws)
        parameters = {name: statistics.pop(name) for name in ("concentration", "discount")}
        urn = Urn(**parameters, total=self.counts.sum(), kinds=len(self.counts))
        posterior = {name: parameters[name] for name in sorted(self.model.hyperparameters.priors)}
        posterior["unseen_mass"] = urn.draw_unseen_mass(np.random.default_rng(run.seed))
        variables = {"count": ("kind", self.counts.to_numpy()), "num_kinds": ("sample", [len(self.counts)])}
        observed = xr.Dataset(
            variables, {"kind": coordinate(self.counts.index)}, {"kinds": encode_index(self.counts.index)}
        )
        groups = {"posterior": draws_dataset(posterior), "sample_stats": draws_dataset(statistics)}
        return SpeciesFit(self.model, groups | {"observed_data": observed}, run)

    def identity(self) -> Any:
        return encode(self.model), self.counts.to_numpy()

    @property
    def _target(self) -> Target:
        return Target(Spectrum.of(self.counts), self.model.hyperparameters)
