"""A mixture with its data: which sampler suits it, how long that runs, and when the truncation must grow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from npbayes.datasets.tables import Table
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, Key, Sampler
from npbayes.inference.result import STORAGE_BUDGET, Run
from npbayes.inference.serialization import encode
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.ascent import MixtureAscent
from npbayes.models.mixture.blocked import BlockedGibbs
from npbayes.models.mixture.groups import engine_groups
from npbayes.models.mixture.marginal import MarginalNUTS
from npbayes.models.mixture.point_partition import by_size
from npbayes.models.mixture.result import MixtureFit
from npbayes.models.mixture.target import Target
from npbayes.priors.components.gaussian import whitening
from npbayes.priors.components.whitening import Whitening

if TYPE_CHECKING:
    from npbayes.models.mixture.collapsed import CollapsedGibbs

MOST_ROWS_FOR_COLLAPSED = 5_000
MOST_ROWS_FOR_GIBBS = 50_000
_PILOT_ROWS = 1_000
_FARTHEST_ROW = 1e12


@dataclass(frozen=True)
class MixtureProblem:
    """`model` is resolved. `automatic` says that its truncation was left to us, and `engine` is set by `prepare`."""

    model: Any
    table: Table
    automatic: bool
    engine: str = "gibbs"

    def choose_method(self) -> tuple[str, str]:
        if len(self.table.values) > MOST_ROWS_FOR_GIBBS:
            return "svi", f"Gibbs is slow beyond {MOST_ROWS_FOR_GIBBS:,} rows"
        return "gibbs", "it is exact, and fast at this size"

    def prepare(self, engine: Engine) -> "MixtureProblem":
        level = self.model.truncation
        if level > levels.MOST_STICKS:
            raise ValueError(
                f"truncation is at most {levels.MOST_STICKS:,}; for more, use truncation='auto' with Gibbs"
            )
        if isinstance(engine, SVI) and engine.guide is not None:
            raise ValueError("a mixture has its own variational family and takes no guide; use SVI() without one")
        if isinstance(engine, Gibbs) and engine.collapsed and not self.automatic:
            raise ValueError("collapsed Gibbs is for the infinite process; use truncation='auto', or Gibbs()")
        if self.automatic:
            level = min(max(level, 70) if isinstance(engine, SVI) else level, levels.CAPS[engine.name])
        prepared = replace(self, model=replace(self.model, truncation=level), engine=engine.name)
        if (farthest := np.abs(prepared._x).max(0)).max() > _FARTHEST_ROW:
            raise ValueError(
                f"column {self.table.columns[farthest.argmax()]!r} has values over {_FARTHEST_ROW:g} prior scales from "
                "the prior mean; check for a wrong value, and that the component's prior is in the data's units"
            )
        return prepared

    def default_length(self, engine: Engine) -> tuple[int, int]:
        if isinstance(engine, SVI):
            return 10, 250
        wide = self._units.structure in ("full", "tied") and self._units.dimension > 60  # such draws are large
        return 500 if isinstance(engine, NUTS) else 250, 250 if wide else 1000

    def gibbs(self, options: Gibbs, schedule: Schedule) -> Sampler:
        suits_collapsed = self.automatic and len(self._x) <= MOST_ROWS_FOR_COLLAPSED
        num_sweeps = options.sweeps_per_draw
        if suits_collapsed if options.collapsed is None else options.collapsed:
            kept = self._num_tracked(schedule)
            sampler = self._collapsed(len(self._x), num_sweeps or self._affordable_sweeps(10), kept)
            sampler.compile_ahead()
            return sampler
        return BlockedGibbs(
            self._target(), self._pilot, num_sweeps or self._affordable_sweeps(5), self._num_tracked(schedule)
        )

    def nuts(self, options: NUTS, schedule: Schedule) -> Sampler:
        return MarginalNUTS(self._target(), options, schedule.num_warmup, self._pilot, self._num_tracked(schedule))

    def svi(self, options: SVI) -> MixtureAscent:
        return MixtureAscent(self._target(), options.batch_size, self._units.log_jacobian, self._num_tracked)

    def enlarged(self, draws: Draws) -> "MixtureProblem | None":
        level, cap, num_rows = self.model.truncation, levels.CAPS[self.engine], len(self._x)
        if not (self.automatic and level < cap and levels.binds(num_rows, draws["left_out"])):
            return None
        needed = levels.sufficient(num_rows, draws, level, 3 * draws["left_out"])  # with a margin for the next draws
        return replace(self, model=replace(self.model, truncation=min(needed, cap)))

    def result(self, draws: Draws, run: Run) -> MixtureFit:
        model = self.model
        if self._infinite:  # the NumPyro model still needs a level, so give it one that the posterior would not bind
            needed = max(model.truncation, levels.sufficient(len(self._x), draws), int(draws["num_clusters"].max()))
            model = replace(model, truncation=min(needed, levels.CAPS["gibbs"]))
        mode = "infinite" if self._infinite else "automatic" if self.automatic else "given"
        log_jacobian = len(self._x) * self._units.log_jacobian
        return MixtureFit(model, engine_groups(draws, self.table, self._order, mode, log_jacobian), run)

    def identity(self) -> Any:
        return encode(self.model), self.automatic, self.table.values

    @property
    def _infinite(self) -> bool:
        return self.automatic and self.engine == "gibbs"

    @cached_property
    def _units(self) -> Whitening:
        return whitening(self.model.component)

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """A fixed shuffle, after which any run of rows is a fair sample even of sorted data."""
        return np.random.default_rng(0).permutation(len(self.table.values))

    @cached_property
    def _x(self) -> NDArray[Any]:
        return self._units.whiten(self.table.values[self._order])

    def _target(self) -> Target:
        return self._target_on(self._x, None if self._infinite else self.model.truncation)

    def _target_on(self, x: NDArray[Any], truncation: int | None) -> Target:
        target: Any = Target(x, self._units.family, self.model._hyperparameters, truncation)  # type: ignore[arg-type]
        return Target(
            **vars(jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, jnp.result_type(float))), target))
        )

    def _num_tracked(self, schedule: Schedule) -> int:
        """Return how many rows' assignments are stored."""
        return max(STORAGE_BUDGET // (2 * schedule.num_chains * schedule.num_draws), 1000)

    def _affordable_sweeps(self, most: int) -> int:
        num_rows, dimension = self._x.shape
        row_cost = 1 + (dimension**2 / 40 if self._units.structure == "full" else dimension / 20)
        return int(np.clip(10_000 / (num_rows * row_cost), 1, most))

    def _collapsed(self, num_rows: int, num_sweeps: int, num_tracked: int) -> "CollapsedGibbs":
        from npbayes.models.mixture.collapsed import SWEEP, CollapsedGibbs  # Numba loads slowly

        x = self._x[:num_rows]
        return CollapsedGibbs(self._target_on(x, None), self._units, x, SWEEP * num_sweeps, num_tracked)

    def _pilot(self, key: Key) -> tuple[NDArray[Any], Any]:
        """Return labels in order of size for the first rows, and the hyperparameters, from a short Gibbs run."""
        sampler = self._collapsed(_PILOT_ROWS, 10, _PILOT_ROWS)
        state = sampler.init(key)
        for step_key in np.random.default_rng(key).integers(2**32, size=(3, 2), dtype=np.uint32):
            state = sampler.step(step_key, state)
        return by_size(state.labels), state.position
