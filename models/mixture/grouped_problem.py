"""The hierarchical mixture with its data and their groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from npbayes.arrays import Floats, Key
from npbayes.inference.indexes import encode_index
from npbayes.inference.options import Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.inference.result import Run
from npbayes.models.mixture.definition import DPMixture
from npbayes.models.mixture.gibbs.grouped import GroupedGibbs
from npbayes.models.mixture.problem import MixtureProblem
from npbayes.models.mixture.results.grouped import GroupedFit
from npbayes.models.mixture.tables.membership import with_groups
from npbayes.models.mixture.weights.hierarchical import Hierarchical


@dataclass(frozen=True)
class GroupedProblem(MixtureProblem):
    """`codes` has each given row's position among the groups' `names`."""

    codes: Any = None
    names: Any = None

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        num_sweeps = options.sweeps_per_draw or self._affordable_sweeps(5)
        return GroupedGibbs(self._target(), self._pilot, num_sweeps, self._num_tracked(schedule))

    def result(self, draws: Draws, run: Run) -> GroupedFit:
        membership = xr.Dataset({"group_of_row": ("row", self.codes)}, attrs={"groups": encode_index(self.names)})
        return GroupedFit(self._final_model(draws), self._groups(draws, run) | {"constant_data": membership}, run)

    @property
    def _values(self) -> Floats:
        return np.column_stack([self.table.values, self.codes[self.given.kept] if self.given else self.codes])

    @cached_property
    def _units(self) -> Any:
        return with_groups(self.model.component.make_units(), len(self.names))

    @cached_property
    def _pooled(self) -> MixtureProblem:
        return MixtureProblem(DPMixture(self.model.component, 1.0), self.table, automatic=True)

    def _process(self) -> Hierarchical:
        return Hierarchical(len(self.names))

    def _why_not_collapsed(self) -> str:
        return "does not take groups"

    def _pilot(self, key: Key) -> tuple[NDArray[Any], Any]:
        return self._pooled._pilot(key)[0], self.model.hyperparameters.start(np.random.default_rng(key))
