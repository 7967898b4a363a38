"""A hidden Markov model with its data: which engine suits it, how long that runs, and when the truncation must grow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.datasets.sequences import until_last_observation
from npbayes.datasets.tables import GivenRows, Table
from npbayes.inference.memory import STORAGE_BUDGET, check_memory
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule, refuse_guide_and_batches
from npbayes.inference.protocol import Ascent, Draws, MarkovKernel, Problem
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode
from npbayes.models.hmm.groups import engine_groups
from npbayes.models.hmm.report import sufficient_level
from npbayes.models.hmm.result import HMMFit
from npbayes.models.hmm.target import State, Steps, Target
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.summaries.point_partition import by_size
from npbayes.models.mixture.summaries.redrawing import without_large_atoms
from npbayes.models.mixture.tables.parts import refuse_far_rows
from npbayes.priors.components.units import Encoded
from npbayes.priors.logspace import new_key

FIRST_LEVEL = 10
MAX_STEPS = 5_000_000
MAX_STEPS_FOR_GIBBS = 100_000
_CAPS = {"gibbs": 500, "nuts": 40, "svi": 500}
_SVI_LEVEL = 100
_PILOT_SWEEPS = 150
_USUAL_STATES = 16
_BYTES_FOR_A_STEP_AND_STATE = 56  # the seven arrays of a smoothing pass


@dataclass(frozen=True)
class HMMProblem(Problem):
    """`model` is resolved. `automatic` says that its truncation was left to us, and `engine` is set by `prepare`.

    `table` and `starts` lack the empty steps at the end of each sequence, which `given` and `given_starts` restore.
    The engines are imported when they are needed, since Numba loads slowly.
    """

    model: Any
    table: Table
    starts: NDArray[np.bool_]
    names: pd.Index | None
    automatic: bool
    given: GivenRows
    given_starts: NDArray[np.bool_]
    engine: str = "gibbs"
    needs_64_bits = True

    @classmethod
    def of(cls, model: Any, table: Table, starts: NDArray[np.bool_], names: pd.Index | None, automatic: bool) -> Self:
        kept = until_last_observation(table.filled, starts)
        return cls(model, table.only(kept), starts[kept], names, automatic, GivenRows(table.rows, kept), starts)

    def choose_method(self) -> tuple[str, str]:
        if len(self.starts) > MAX_STEPS_FOR_GIBBS:
            return "svi", f"Gibbs is slow beyond {MAX_STEPS_FOR_GIBBS:,} steps"
        return "gibbs", "it is exact, and fast at this size"

    def prepare(self, engine: Engine) -> Self:
        if len(self.starts) > MAX_STEPS:
            raise ValueError(f"data has {len(self.starts):,} steps, and the limit is {MAX_STEPS:,}; fit a part of it")
        if self.model.truncation > _CAPS["gibbs"]:
            raise ValueError(f"truncation is at most {_CAPS['gibbs']}; for more, use truncation='auto' with Gibbs")
        refuse_guide_and_batches(engine, self.model)
        if isinstance(engine, Gibbs) and engine.collapsed:
            raise ValueError("HDPHMM draws whole paths, and has no collapsed sampler; use Gibbs()")
        refuse_far_rows(self.table, self.model.component.make_units())
        states = _USUAL_STATES if self.automatic else self.model.truncation
        num_bytes = _BYTES_FOR_A_STEP_AND_STATE * len(self.starts) * states
        check_memory(f"{len(self.starts):,} steps × {states} states", num_bytes, "fit a part of the series")
        level = _SVI_LEVEL if self.automatic and isinstance(engine, SVI) else self.model.truncation
        return replace(self, model=replace(self.model, truncation=level), engine=engine.name)

    def default_length(self, engine: Engine) -> tuple[int, int]:
        return (5, 250) if isinstance(engine, SVI) else (300, 1000 if isinstance(engine, Gibbs) else 500)

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        from npbayes.models.hmm.gibbs import SWEEP, PathGibbs

        num_sweeps = options.sweeps_per_draw or int(np.clip(6_000 // len(self.starts), 1, 3))
        level = None if self.automatic else self.model.truncation
        return PathGibbs(self._target(level, self._tracked(schedule)), SWEEP + SWEEP[-1:] * (num_sweeps - 1))

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        from npbayes.models.hmm.marginal import ForwardNUTS

        target = self._target(self.model.truncation, self._tracked(schedule))
        return ForwardNUTS(target, options, schedule.num_warmup, self._pilot)

    def svi(self, options: SVI) -> Ascent:
        from npbayes.models.hmm.variational import PathAscent

        return PathAscent(self._target(self.model.truncation), self._pilot, self._log_jacobian, self._tracked)

    def enlarged(self, draws: Draws) -> Self | None:
        level, cap = self.model.truncation, _CAPS[self.engine]
        if not (self.automatic and level < cap and levels.binds(draws["num_tables"].mean(), draws["left_out"])):
            return None
        needed = sufficient_level(draws, level, 3 * draws["left_out"])  # a margin for the next draws
        return replace(self, model=replace(self.model, truncation=min(needed, cap)))

    def result(self, draws: Draws, run: Run) -> HMMFit:
        model, mode = self.model, "automatic" if self.automatic else "given"
        if self.automatic and self.engine == "gibbs":  # the NumPyro model needs a level, though the sampler did not
            needed = max(sufficient_level(draws), int(draws["num_states"].max()))
            model, mode = replace(model, truncation=min(needed, _CAPS["gibbs"])), "infinite"
        tracked = self.given.places(np.sort(self._order[: draws["assignment"].shape[-1]]))
        table = self.given.restored(self.table)
        groups = engine_groups(draws, table, self.given_starts, self.names, tracked, mode, self._log_jacobian)
        return HMMFit(model, without_large_atoms(groups, model.component.make_units(), table.values, run.seed), run)

    def identity(self) -> Any:
        return encode(self.model), self.automatic, self.table.values, self.starts

    @cached_property
    def _encoded(self) -> Encoded:
        return Encoded(*self.model.component.make_units().encode(self.table.values, fitted=True))

    @property
    def _log_jacobian(self) -> float:
        return float(self._encoded.log_jacobian.sum())

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.random.default_rng(0).permutation(len(self.starts))

    def _tracked(self, schedule: Schedule) -> NDArray[np.intp]:
        """Return the steps whose states are stored: all, or a fair sample."""
        return np.sort(self._order[: max(STORAGE_BUDGET // (2 * schedule.num_chains * schedule.num_draws), 1000)])

    def _target(self, truncation: int | None, tracked: Any = ()) -> Target:
        steps = Steps.on_device(self._encoded.x, self._encoded.family, self.starts)
        return Target(steps, self.model.hyperparameters, truncation, tracked)

    def _pilot(self, key: Key) -> State:
        """Return a state within the truncation, with the states in order of size, from a short Gibbs run."""
        from npbayes.models.hmm.gibbs import SWEEP, PathGibbs

        rng, level = np.random.default_rng(key), self.model.truncation
        free = PathGibbs(self._target(None), SWEEP)
        state = free.init(key)
        for _ in range(_PILOT_SWEEPS):
            state = free.step(new_key(rng), state)
        steps = free.target.steps if state.filled is None else free.target.steps._replace(x=state.filled)
        within = PathGibbs(replace(free.target, steps=steps, truncation=level), ())
        return within.state_at(np.minimum(by_size(state.path), level - 1), state.position)
