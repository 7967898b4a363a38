"""A mixture with its data: which sampler suits it, how long that runs, and when the truncation must grow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from npbayes.arrays import Floats, Key
from npbayes.datasets.tables import GivenRows, Table
from npbayes.inference.groups import Groups
from npbayes.inference.memory import STORAGE_BUDGET, check_memory
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel, Problem
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.gibbs.blocked import BlockedGibbs
from npbayes.models.mixture.nuts import MarginalNUTS
from npbayes.models.mixture.results.clustered import ClusteredFit
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.starts import scattered_start
from npbayes.models.mixture.summaries.groups import engine_groups
from npbayes.models.mixture.summaries.point_partition import by_size
from npbayes.models.mixture.summaries.redrawing import without_large_atoms
from npbayes.models.mixture.tables.parts import gaussian_parts, gaussian_places, refuse_far_rows
from npbayes.models.mixture.target import MAX_ROWS_FOR_GIBBS, Target
from npbayes.models.mixture.variational.search import MixtureAscent
from npbayes.models.mixture.weights.sticks import Sticks
from npbayes.priors.components.family import Family
from npbayes.priors.components.units import Encoded
from npbayes.priors.logspace import new_key

if TYPE_CHECKING:
    from npbayes.models.mixture.gibbs.collapsed import CollapsedGibbs

MAX_ROWS_FOR_COLLAPSED = 5_000
_PILOT_ROWS = 1_000
_USUAL_SLOTS = 16
_WIDEST_SMALL_MATRIX = 60
_BYTES_FOR_A_ROW_AND_SLOT = 32  # four float32 arrays in each of two chains


@dataclass(frozen=True)
class MixtureProblem(Problem):
    """`model` is resolved. `automatic` says that its truncation was left to us, and `engine` is set by `prepare`.

    An empty row says nothing, so `table` has none. `given` puts them back in the result, as untracked rows.
    """

    model: Any
    table: Table
    automatic: bool
    engine: str = "gibbs"
    given: GivenRows | None = None
    _advice_on_memory = "fit a sample of the rows, or give a smaller truncation"

    @classmethod
    def of(cls, model: Any, table: Table, automatic: bool, **fields: Any) -> Self:
        given = GivenRows(table.rows, table.filled)
        return cls(model, table.only(given.kept), automatic, given=given, **fields)

    def choose_method(self) -> tuple[str, str]:
        if len(self.table.values) > MAX_ROWS_FOR_GIBBS:
            return "svi", f"Gibbs is slow beyond {MAX_ROWS_FOR_GIBBS:,} rows"
        return "gibbs", "it is exact, and fast at this size"

    @property
    def needs_64_bits(self) -> bool:
        return self._encoded.family.needs_64_bits

    def prepare(self, engine: Engine) -> Self:
        prepared = self._checked(engine)
        if not (isinstance(engine, Gibbs) and engine.collapsed):
            slots = prepared.model.truncation if prepared._has_ordered_slots else _USUAL_SLOTS
            num_bytes = _BYTES_FOR_A_ROW_AND_SLOT * self._num_rows * slots
            check_memory(f"{self._num_rows:,} rows × {slots} clusters", num_bytes, self._advice_on_memory)
        return prepared

    def _checked(self, engine: Engine) -> Self:
        level = self.model.truncation
        if level > levels.MAX_STICKS:
            raise ValueError(f"truncation is at most {levels.MAX_STICKS:,}; for more, use truncation='auto' with Gibbs")
        if isinstance(engine, SVI) and engine.guide is not None:
            raise ValueError("a mixture has its own variational family and takes no guide; use SVI() without one")
        if self.automatic:
            level = min(max(level, 70) if isinstance(engine, SVI) else level, levels.CAPS[engine.name])
        prepared = replace(self, model=self.model._with(truncation=level), engine=engine.name)
        if isinstance(engine, Gibbs) and engine.collapsed and (reason := prepared._why_not_collapsed()):
            raise ValueError(f"collapsed Gibbs {reason}; use Gibbs()")
        refuse_far_rows(self.table, self._units)
        return prepared

    def default_length(self, engine: Engine) -> tuple[int, int]:
        if isinstance(engine, SVI):
            return 10, 250
        return 500 if isinstance(engine, NUTS) else 250, 250 if self._has_large_draws else 1000

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        num_sweeps, num_rows, kept = options.sweeps_per_draw, len(self._x), self._num_tracked(schedule)
        suits_collapsed = num_rows <= MAX_ROWS_FOR_COLLAPSED and not self._why_not_collapsed()
        if suits_collapsed if options.collapsed is None else options.collapsed:
            sampler = self._collapsed(num_rows, num_sweeps or self._affordable_sweeps(10), kept)
            sampler.compile_ahead()
            return sampler
        return BlockedGibbs(self._target(), self._pilot, num_sweeps or self._affordable_sweeps(5), kept)

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        return MarginalNUTS(self._target(), options, schedule.num_warmup, self._pilot, self._num_tracked(schedule))

    def svi(self, options: SVI) -> MixtureAscent:
        return MixtureAscent(self._target(), options.batch_size, self._log_jacobian, self._num_tracked)

    def enlarged(self, draws: Draws) -> Self | None:
        level, cap, num_rows = self.model.truncation, levels.CAPS[self.engine], self._num_rows
        if self._infinite or not (self.automatic and level < cap and levels.binds(num_rows, draws["left_out"])):
            return None
        needed = self.model._sufficient(num_rows, draws, level, 3 * draws["left_out"])  # a margin for the next draws
        return replace(self, model=self.model._with(truncation=min(needed, cap)))

    def result(self, draws: Draws, run: Run) -> ClusteredFit:
        return MixtureFit(self._final_model(draws), self._groups(draws, run), run)

    def identity(self) -> Any:
        return encode(self.model), self.automatic, self._values

    def _final_model(self, draws: Draws) -> Any:
        """The NumPyro model needs a level even if the sampler did not, so give it one that would not bind."""
        if not self._infinite:
            return self.model
        needed = self.model.truncation, self.model._sufficient(self._num_rows, draws), int(draws["num_clusters"].max())
        return self.model._with(truncation=min(max(needed), levels.CAPS["gibbs"]))

    def _groups(self, draws: Draws, run: Run) -> Groups:
        table, order = self._as_given(self._order)
        groups = engine_groups(draws, table, order, self._mode, self._log_jacobian)
        return without_large_atoms(groups, self._units, table.values, run.seed)

    def _as_given(self, places: NDArray[Any]) -> tuple[Table, NDArray[Any]]:
        """Return the table with its empty rows, and these `places` of its other rows among all."""
        return (self.given.restored(self.table), self.given.places(places)) if self.given else (self.table, places)

    @property
    def _mode(self) -> str:
        return "infinite" if self._infinite else "automatic" if self.automatic else "given"

    @property
    def _num_rows(self) -> int:
        return len(self.table.values)

    @property
    def _has_large_draws(self) -> bool:
        parts = [part.units for part in gaussian_parts(self._units)]
        return any(part.structure in ("full", "tied") and part.dimension > _WIDEST_SMALL_MATRIX for part in parts)

    def _has_gaussian_gaps(self) -> bool:
        return bool(np.isnan(self.table.values.min(0)[gaussian_places(self._units)]).any())

    @property
    def _infinite(self) -> bool:
        return self.automatic and self.engine == "gibbs"

    @property
    def _has_ordered_slots(self) -> bool:
        return self.engine != "gibbs" or (self.model._has_labelled_sticks and not self.automatic)

    @property
    def _values(self) -> Floats:
        return self.table.values

    @cached_property
    def _units(self) -> Any:
        return self.model.component.make_units()

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """A fixed shuffle, after which any run of rows is a fair sample even of sorted data."""
        return np.random.default_rng(0).permutation(len(self.table.values))

    @cached_property
    def _encoded(self) -> Encoded:
        return Encoded(*self._units.encode(self._values[self._order], fitted=True))

    @property
    def _x(self) -> Floats:
        return self._encoded.x

    @property
    def _log_jacobian(self) -> float:
        return float(self._encoded.log_jacobian.sum())

    def _process(self) -> Sticks:
        return self.model._process(None if self._infinite else self.model.truncation)  # type: ignore[no-any-return]

    def _target(self) -> Target:
        return self._target_on(self._x, self.model.truncation if self._has_ordered_slots else None)

    def _target_on(self, x: NDArray[Any], truncation: int | None, family: Family | None = None) -> Target:
        parts = x, family or self._encoded.family, self.model.hyperparameters, self._process()
        rows, own, priors, process = jax.tree.map(
            lambda leaf: jax.device_put(np.asarray(leaf, jnp.result_type(float))), parts
        )
        return Target(rows, own, priors, truncation, process)

    def _num_tracked(self, schedule: Schedule) -> int:
        """Return how many rows' assignments are stored."""
        return max(STORAGE_BUDGET // (2 * schedule.num_chains * schedule.num_draws), 1000)

    def _affordable_sweeps(self, most: int) -> int:
        full = [len(part.places) for part in gaussian_parts(self._units) if part.units.structure == "full"]
        row_cost = 1 + sum(size**2 for size in full) / 40 + (self._units.dimension - sum(full)) / 20
        return int(np.clip(10_000 / (len(self._x) * row_cost), 1, most))

    def _why_not_collapsed(self) -> str | None:
        if self._has_ordered_slots:
            return "is for the infinite process, so it needs truncation='auto'"
        if not self._suits_the_loop:
            return "takes one Gaussian, and families whose posterior is a gamma, a beta or a Dirichlet"
        return None

    @cached_property
    def _suits_the_loop(self) -> bool:
        from npbayes.models.mixture.gibbs.collapsed_rows import can_collapse  # Numba loads slowly

        return can_collapse(self._units)

    def _collapsed(self, num_rows: int, num_sweeps: int, num_tracked: int) -> "CollapsedGibbs":
        from npbayes.models.mixture.gibbs.collapsed import SWEEP, CollapsedGibbs

        x = self._x[:num_rows]
        return CollapsedGibbs(self._target_on(x, None), self._units, x, SWEEP * num_sweeps, num_tracked)

    def _pilot(self, key: Key) -> tuple[NDArray[Any], Any]:
        """Return labels in order of size for the first rows, and the hyperparameters, from a short Gibbs run."""
        rng = np.random.default_rng(key)
        sampler: Any
        if self._suits_the_loop:
            sampler, num_steps = self._collapsed(_PILOT_ROWS, 10, _PILOT_ROWS), 3
            state = sampler.init(key)
        else:
            target = self._target_on(self._x[:_PILOT_ROWS], None)
            labels = scattered_start(rng, target.features(), min(10, target.process.most_clusters(len(target.x))))
            sampler, num_steps = BlockedGibbs(target, self._pilot, 10, _PILOT_ROWS), 10
            state = sampler.state_at(labels, target.hyperparameters.start(rng))
        for step_key in new_key(rng, num_steps):
            state = sampler.step(step_key, state)
        return by_size(np.asarray(getattr(state, "partition", state).labels)), np.asarray(state.position)
