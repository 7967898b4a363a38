"""The stored draws of a hidden Markov model, with the paths and the states that are worked out from them."""

from functools import cached_property

import numpy as np

from npbayes.arrays import Ints
from npbayes.inference.groups import Groups
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.partitions.point import Loss
from npbayes.models.hmm import alignment
from npbayes.models.hmm.draws import HMMDraws
from npbayes.models.hmm.dynamics import autoregressions
from npbayes.models.hmm.moments import StepMoments
from npbayes.models.hmm.sequences import Series, lengths_of, with_lags
from npbayes.models.mixture.draws import atoms_of
from npbayes.models.mixture.summaries.clustering import Clustering
from npbayes.models.mixture.summaries.redrawing import missing_atoms
from npbayes.priors.components.component import Component
from npbayes.priors.components.units import Units

_STEPS_TO_SPEND = 2**25


def affordable(num_draws: int, num_steps: int) -> Ints:
    """Return the draws to use, if each costs as much as so many steps."""
    return spread_evenly(num_draws, max(_STEPS_TO_SPEND // max(num_steps, 1), 100))


class Stored:
    """What was past the storage budget is drawn again from the `seed`."""

    def __init__(self, groups: Groups, series: Series, component: Component, seed: int) -> None:
        self._groups, self._series, self._component, self._seed = groups, series, component, seed

    @cached_property
    def draws(self) -> HMMDraws:
        raw, values, lagged = self._groups["raw"], self._series.table.values, autoregressions(self._lagged_units)
        arrays = {str(name): a.values.reshape(-1, *a.shape[2:]) for name, a in raw.items() if "draw" in a.dims}
        arrays |= missing_atoms(raw, self._lagged_units, values, self._seed)
        counts = np.all([np.ones(len(values), bool), *(own.units.counts(values[:, own.places]) for own in lagged)], 0)
        return HMMDraws(self._component.make_units(), arrays, counts[raw["tracked_row"].values])

    @cached_property
    def paths(self) -> tuple[Ints, Ints]:
        """Some draws, and their whole paths."""
        series, stored = self._series, self.draws.arrays["assignment"]
        which, rng = affordable(len(self.draws), len(series.starts)), np.random.default_rng(self._seed)
        if stored.shape[1] == len(series.starts):
            return which, stored[which]
        if stored.shape[1] == series.fitted.sum():
            return which, self.draws.continued_paths(rng, which, series.fitted, series.starts)
        return which, self.draws.posterior_paths(rng, which, series.table.values, series.starts)

    def find_states(self, loss: Loss) -> Ints:
        return alignment.find_states(self.draws, *self._tracked, *self.paths, self._series.fitted, loss)

    @cached_property
    def aligned(self) -> Clustering:
        if "label" not in self._groups["raw"]:  # a saved fit keeps the states that its posterior is matched to
            self._groups["raw"] = self._groups["raw"].assign(label=("row", self.find_states("vi")))
        return Clustering(self.draws.emissions, *self._tracked, self._groups["raw"]["label"].values, by_rows=True)

    @property
    def step_moments(self) -> StepMoments:
        return StepMoments.of(self._lagged_units, atoms_of(self.draws.arrays), *self.paths, self._series.table.values)

    @property
    def num_lagged(self) -> int:
        """The number of columns that depend on their past."""
        return sum(len(part.places) for part in autoregressions(self._lagged_units))

    @cached_property
    def _lagged_units(self) -> Units:
        return with_lags(self._component.make_units(), lengths_of(self._series.starts))

    @property
    def _tracked(self) -> tuple[Ints, Ints]:
        """Each draw's states of the tracked steps, and those steps."""
        return self.draws.arrays["assignment"], self._groups["raw"]["tracked_row"].values
