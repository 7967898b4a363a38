"""A feature model with its data: its three engines, and how many slots each gets."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from jax.tree_util import Partial

from npbayes.arrays import Key
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.inference.result import Run
from npbayes.models.features import marginal
from npbayes.models.features.gibbs import FeatureGibbs, State
from npbayes.models.features.result import FeatureFit, binds
from npbayes.models.features.search import FIRST_SLOTS, FeatureAscent, Search
from npbayes.models.features.target import Target
from npbayes.models.features.variational import Approximation, Summary, drawn_state
from npbayes.models.matrix.cells import dense_cells, floats
from npbayes.models.matrix.keeping import independent_steps, nuts_steps
from npbayes.models.matrix.problem import MIN_TALL, MatrixProblem, affordable_sweeps
from npbayes.priors.compiling import jit

MAX_FOR_NUTS, FIRST_FOR_NUTS = 10, 6
MAX_SUBSETS_FOR_NUTS = 2**22
MAX_AUTOMATIC_SLOTS = 256
_SPARE_STICKS = 10
_PILOT_SWEEPS = 100


@dataclass(frozen=True)
class FeatureProblem(MatrixProblem):
    def prepare(self, engine: Engine) -> Self:
        problem = super().prepare(engine)
        if not isinstance(engine, NUTS):
            return problem
        problem = problem._at(FIRST_FOR_NUTS) if self.automatic else problem
        if (level := problem.model.truncation) > self._most_for_nuts:
            raise ValueError(
                f"NUTS sums over all 2^{level} sets of features in a row, and with {self.matrix.shape[0]:,} rows can "
                f"afford truncation={self._most_for_nuts}; use that, or method='gibbs' or 'svi'"
            )
        return problem

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        self._check_memory(schedule.num_chains)
        num_sweeps = affordable_sweeps(options, FIRST_SLOTS * self._target.cells.values.size)
        kernel = FeatureGibbs(self._target, self._first_state, num_sweeps)
        return self._keeping(kernel, schedule, "Gibbs over all rows at once, with births, deaths and untangling moves")

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        target, pilot = self._target, FeatureGibbs(self._target, None, _PILOT_SWEEPS)
        joint = Partial(partial(marginal.marginal_model, self.model), target)
        kernel = NUTSKernel(
            joint, Partial(partial(marginal.describe, self.model), target), options, schedule.num_warmup
        )
        steps = nuts_steps(kernel, lambda key: marginal.sites_at(key, target, pilot.step(key, self._first_state(key))))
        return self._keeping(steps, schedule, "NUTS with each row's features summed out")

    def svi(self, options: SVI) -> FeatureAscent:
        def sampler(state: Approximation, schedule: Schedule) -> MarkovKernel:
            algorithm, target = "Mean-field coordinate ascent, with a search from several starts", self._target
            if self._keeps_left:
                return self._keeping(independent_steps(partial(_variational_draw, target, state)), schedule, algorithm)
            steps = independent_steps(partial(_summary_draw, _summary(target, state), target=target))
            return self._keeping(steps, schedule, algorithm, **_law_of_rows(state, target.weighted))

        return FeatureAscent(self._search, sampler, self._log_jacobian)

    def enlarged(self, draws: Draws) -> Self | None:
        level = self.model.truncation
        if (
            self.automatic
            and self.engine == "nuts"
            and level < self._most_for_nuts
            and binds(draws["num_features"], level)
        ):
            return self._at(self._most_for_nuts)
        return None

    def result(self, draws: Draws, run: Run) -> FeatureFit:
        model, mode = self.model, "automatic" if self.automatic else "given"
        if self._infinite:  # the NumPyro model still needs a level
            level = int(draws["num_features"].max()) + _SPARE_STICKS
            model = replace(model, truncation=level if self.engine == "gibbs" else min(level, MAX_AUTOMATIC_SLOTS))
            mode = "infinite" if self.engine == "gibbs" else mode
        return FeatureFit(model, self._groups(draws, {"num_features": draws["num_features"]}, mode), run)

    @property
    def _is_tall(self) -> bool:
        return self.matrix.shape[0] >= MIN_TALL

    @property
    def _keeps_left(self) -> bool:
        return not (self._is_tall and self.engine == "svi")

    def _working_numbers(self) -> float:
        """The infinite process on a tall table starts with slots for little more than the features found."""
        num_slots = FIRST_SLOTS // 2 if self._infinite and self._is_tall else self.model.truncation
        return float(self.matrix.shape[0] * (8 * self.matrix.shape[1] + 12 * num_slots))

    @property
    def _infinite(self) -> bool:
        return self.automatic and self.engine != "nuts"

    @property
    def _most_for_nuts(self) -> int:
        return min(MAX_FOR_NUTS, int(np.log2(MAX_SUBSETS_FOR_NUTS / self.matrix.shape[0])))

    @cached_property
    def _target(self) -> Target:
        priors, unit = floats((self.model.hyperparameters, self.model.scale))
        cells = dense_cells(self._standard.dense())
        return Target(cells, priors, unit, self.model._weighted, self._infinite, self.matrix.density < 1)

    @cached_property
    def _search(self) -> Search:
        position = self.model.hyperparameters.position_near(
            noise_scale=self.model.scale / 2, feature_scale=self.model.scale / 2
        )
        slots = (FIRST_SLOTS, MAX_AUTOMATIC_SLOTS) if self._infinite else (self.model.truncation,) * 2
        return Search(replace(self._target, infinite=True), position, *slots)

    def _first_state(self, key: Key) -> State:
        return _drawn_state(key, self._target, self._search.from_sample(np.random.default_rng(key))[0])

    def _at(self, level: int) -> Self:
        return replace(self, model=replace(self.model, truncation=level))


_drawn_state, _summary, _summary_draw = jit(drawn_state), jit(Summary.of), jit(Summary.draw)


def _law_of_rows(q: Approximation, weighted: bool) -> dict[str, Any]:
    """Return the slots in use, in the order of a draw's. With none in use, a draw has one empty slot."""
    used = np.asarray(q.chances).any(1)
    slots = np.flatnonzero(used) if used.any() else [0]
    law = {"chances": q.chances} | ({"weights": q.weights, "variances": q.variances} if weighted else {})
    return {name: np.asarray(values)[slots] for name, values in law.items()}


@jit
def _variational_draw(target: Target, q: Approximation, key: Key) -> dict[str, Any]:
    state = drawn_state(key, target, q)
    return target.describe(state.left, state.right, state.logits, state.position)
