"""A mixture with many rows: how they are laid out for the passes, and what of them the result keeps."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from npbayes.datasets.batches import Batches
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.protocol import Draws, MarkovKernel
from npbayes.inference.result import Run
from npbayes.inference.serialization import decode, encode
from npbayes.models.mixture.gibbs.blocked_in_passes import SWEEP, LargeGibbs
from npbayes.models.mixture.gibbs.state import Data
from npbayes.models.mixture.problem import MixtureProblem
from npbayes.models.mixture.results.clustered import ClusteredFit
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.results.partial import PartialFit
from npbayes.models.mixture.rows.blocks import Layout, Rows
from npbayes.models.mixture.summaries.groups import engine_groups
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.stream import Stream
from npbayes.models.mixture.target import MAX_ROWS_FOR_GIBBS, Target
from npbayes.models.mixture.variational.proposals import Sample
from npbayes.models.mixture.variational.search_in_passes import LargeAscent

_SAMPLE_ROWS = 65_536
_SEARCH_LEVEL = 256


@dataclass(frozen=True)
class ScalableProblem(MixtureProblem):
    """It hands over to `LargeProblem` when the rows are many or are to be sharded."""

    _advice_on_memory = "method='svi' with no batch_size works through the rows in blocks"

    def _hands_over(self, engine: Engine) -> bool:
        if isinstance(engine, Gibbs) and (engine.collapsed or self._has_gaussian_gaps()):
            if engine.sharded:
                raise ValueError("sharded Gibbs is blocked, and takes no missing numbers; use SVI(sharded=True)")
            return False
        in_passes = not isinstance(engine, NUTS) and not getattr(engine, "batch_size", None)
        return engine.sharded or (in_passes and self._num_rows > MAX_ROWS_FOR_GIBBS)

    def prepare(self, engine: Engine) -> Any:
        if not self._hands_over(engine):
            return super().prepare(engine)
        return LargeProblem(self.model, self.table, self.automatic, given=self.given).prepare(engine)


@dataclass(frozen=True)
class LargeProblem(MixtureProblem):
    """`table` has this process's rows or, with a `stream`, a sample of them. Only the passes may run in `dtype`."""

    stream: Stream | None = None
    process_group: Any = None
    dtype: Any = None
    needs_64_bits = True
    can_shard = True

    @classmethod
    def reading(cls, model: Any, batches: Batches) -> Self:
        stream = Stream.scanned(batches, _SAMPLE_ROWS)
        resolved, table = model._read(stream.sample)
        return cls(resolved, table, model.truncation == "auto", stream=stream)

    def choose_method(self) -> tuple[str, str]:
        return "svi", "the rows come in batches"

    def prepare(self, engine: Engine) -> Self:
        if self.stream and not isinstance(engine, SVI):
            raise ValueError("only SVI reads batches or a memory-mapped array; use it, or load the rows with np.array")
        return self._checked(engine)._shared(engine)

    def _shared(self, engine: Engine) -> Self:
        """Return the problem with the first process's prior, which all must have."""
        if isinstance(engine, SVI) and engine.batch_size:
            raise ValueError("batched or sharded rows are fitted in whole passes; leave out batch_size")
        process_group, model, table = ProcessGroup(engine.sharded), self.model, self.table
        if process_group.size > 1:
            model = decode(json.loads(process_group.first_text(json.dumps(encode(model)))), model)
            frame = pd.DataFrame(reading.labelled(table.values, self.model.component, table, table.rows))
            table = replace(reading.read_known(frame, model.component), flat=table.flat)
            if process_group.first_text(names := repr(table.columns.tolist())) != names:
                raise ValueError(
                    f"process {process_group.rank} has the columns {names}, which are not the first process's"
                )
        if self.automatic and isinstance(engine, SVI):
            model = model._with(truncation=max(model.truncation, _SEARCH_LEVEL))
        is_wide = jax.enable_x64.value or model.component.make_units().family.needs_64_bits
        return replace(
            self, model=model, table=table, process_group=process_group, dtype=np.float64 if is_wide else np.float32
        )

    def default_length(self, engine: Engine) -> tuple[int, int]:
        """So many rows leave little doubt about the parameters, and a draw of wide matrices is large."""
        is_wide = self._has_large_draws
        return (5, 25 if is_wide else 100) if isinstance(engine, SVI) else (100, 150 if is_wide else 500)

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        data = Data(self._target(), self._rows, self.table.values)
        sampler = LargeGibbs(data, self.svi(SVI()), SWEEP * (options.sweeps_per_draw or 1))
        sampler.anchors  # noqa: B018  found before the chains run side by side
        return sampler

    def svi(self, options: SVI) -> LargeAscent:  # type: ignore[override]
        layout, values = self._rows.layout, self.table.values
        size = min(len(values), _SAMPLE_ROWS - _SAMPLE_ROWS % layout.size or _SAMPLE_ROWS)  # whole blocks, if it can be
        places = np.random.default_rng(0).choice(len(values), size, replace=False)
        own = self.table.rows.to_numpy()[places] if self.stream else places
        sample = Sample(values[places], own, self._units, self.process_group, self.dtype)
        is_all = self._rows.total <= 2 * self.process_group.total(size)
        level = _SEARCH_LEVEL if self._infinite else self.model.truncation
        return LargeAscent(
            self._target_of(level), self._rows, sample, self._rows if is_all else Rows.held(layout, sample.values)
        )

    def result(self, draws: Draws, run: Run) -> ClusteredFit:
        places, first = draws.pop("anchor_places"), int(draws.pop("first_anchor"))
        (table, places), values, everyone = self._as_given(places), draws.pop("anchor_values"), draws["assignment"]
        if self.stream:
            order = np.argsort(places)
            table, places = replace(table, values=values[order], rows=pd.Index(places[order])), np.argsort(order)
        own = draws | {"assignment": everyone[..., first : first + len(places)]}
        groups, model = engine_groups(own, table, places, self._mode, 0.0), self._final_model(draws)
        groups["raw"].attrs["num_rows"] = self._num_rows
        if not self.stream and self.process_group.size == 1:
            return MixtureFit(model, groups, run)
        groups["raw"]["anchor_assignment"] = ("chain", "draw", "anchor"), everyone
        groups["raw"].attrs["streamed"] = int(bool(self.stream))
        return PartialFit(model, groups, run, self.stream)

    def identity(self) -> Any:
        batches = self.stream.values(self.model.component) if self.stream else ()
        return *super().identity(), [hashlib.sha256(values.tobytes()).hexdigest() for values in batches]

    @property
    def _num_rows(self) -> int:
        return self._rows.total

    @cached_property
    def _rows(self) -> Rows:
        num_rows = self.stream.num_rows if self.stream else len(self.table.values)
        layout = Layout.of(self._units, self.process_group, self.dtype, num_rows)
        if not self.stream:
            return Rows.held(layout, self.table.values)
        stream = self.stream
        return Rows.streamed(layout, lambda: stream.values(self.model.component), num_rows)

    def _target(self) -> Target:
        return self._target_of(self.model.truncation if self._has_ordered_slots else None)

    def _target_of(self, level: int | None) -> Target:
        return self._target_on(np.zeros((1, self._units.dimension)), level, self._units.family)
