"""What a mixture declares to the engines when its rows are many, come in batches, or are shared among processes."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
import pandas as pd

from npbayes.inference.declaration import Declaration, Problem
from npbayes.inference.kernels import Draws
from npbayes.inference.options import ENGINES, NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.result import Run
from npbayes.inference.serialization import decode, encode
from npbayes.models.mixture.declaration import check, has_large_draws, truncation_of
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.encoded import EncodedTable
from npbayes.models.mixture.gibbs.blocked_in_passes import BlockedGibbsInPasses
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.results.partial import PartialFit
from npbayes.models.mixture.rows.blocks import Layout, Rows
from npbayes.models.mixture.summaries.groups import engine_groups
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.stream import Stream
from npbayes.models.mixture.target import MAX_ROWS_FOR_GIBBS, Target
from npbayes.models.mixture.variational.proposals import Sample
from npbayes.models.mixture.variational.search_in_passes import Point, SearchInPasses

SAMPLE_ROWS = 65_536
_STICKS_FOR_THE_SEARCH = 256


@dataclass(frozen=True)
class Source:
    """`held` has this process's rows or, with a `stream`, a sample of them. Only the passes may run in `dtype`."""

    held: EncodedTable
    stream: Stream | None
    process_group: ProcessGroup
    dtype: type[np.floating]

    @cached_property
    def rows(self) -> Rows:
        num_rows = self.stream.num_rows if self.stream else self.held.num_rows
        layout = Layout.of(self.held.units, self.process_group, self.dtype, num_rows)
        if self.stream:
            return Rows.streamed(layout, partial(self.stream.values, self.held.component), num_rows)
        return Rows.held(layout, self.held.table.values)


ProblemInPasses = Problem[Mixture, Source]


def declare_in_passes(
    model: Mixture, data: EncodedTable, automatic: bool, stream: Stream | None, engine: Engine
) -> Declaration[Mixture, Source] | None:
    """Return None if this engine is to take all rows at once."""
    if not _needs_passes(data, stream, engine):
        return None
    if (process_group := ProcessGroup(engine.sharded)).size > 1:
        model, data = _as_in_first_process(model, data, process_group)
    needs_64_bits = jax.enable_x64.value or data.units.family.needs_64_bits
    source = Source(data, stream, process_group, np.float64 if needs_64_bits else np.float32)
    is_wide = has_large_draws(data)
    return Declaration(
        model=model,
        data=source,
        gibbs=_gibbs,
        svi=_svi,
        result=_result,
        identity=_identity,
        choose_method=lambda: (engine.name, ""),
        # So many rows leave little doubt about the parameters, and a draw of wide matrices is large.
        lengths={"gibbs": (100, 150 if is_wide else 500), "svi": (5, 25 if is_wide else 100)},
        truncation=truncation_of(model, automatic, lambda: source.rows.total, _STICKS_FOR_THE_SEARCH),
        options=("gibbs.sharded", "svi.sharded"),
        in_64_bits=ENGINES,
        check=lambda problem: check(problem.model, data, engine, problem.truncation),
        audits_by_gibbs=True,
        advice_on_svi=f"{'Load the rows, or a sample of them, and use' if stream else 'Use'} method='gibbs'.",
    )


def _needs_passes(data: EncodedTable, stream: Stream | None, engine: Engine) -> bool:
    if stream and not isinstance(engine, SVI):
        raise ValueError("only SVI reads batches or a memory-mapped array; use it, or load the rows with np.array")
    if isinstance(engine, SVI) and engine.batch_size:
        if stream or engine.sharded:
            raise ValueError("batched or sharded rows are fitted in whole passes; leave out batch_size")
        return False
    if isinstance(engine, Gibbs) and (engine.collapsed or data.has_latent_cells):
        if engine.sharded:
            raise ValueError(
                "sharded Gibbs is blocked, and takes no missing numbers or intervals; use SVI(sharded=True)"
            )
        return False
    is_large = data.num_rows > MAX_ROWS_FOR_GIBBS and engine.init is None
    return not isinstance(engine, NUTS) and (bool(stream) or engine.sharded or is_large)


def _as_in_first_process(
    model: Mixture, data: EncodedTable, process_group: ProcessGroup
) -> tuple[Mixture, EncodedTable]:
    """All processes must have one prior, though each resolved its own."""
    model, table = decode(json.loads(process_group.first_text(json.dumps(encode(model)))), model), data.table
    frame = pd.DataFrame(reading.labelled(table.values, data.component, table, table.rows))
    table = replace(reading.read_known(frame, model.conjugate), flat=table.flat)
    if process_group.first_text(names := repr(table.columns.tolist())) != names:
        raise ValueError(f"process {process_group.rank} has the columns {names}, which are not the first process's")
    return model, EncodedTable(model.conjugate, table, data.given)


def target_of(problem: ProblemInPasses, num_slots: int | None) -> Target:
    units, model = problem.data.held.units, problem.model
    no_rows, weights = np.zeros((1, units.dimension)), model.make_weights(problem.truncation)
    return Target.on_device(no_rows, units.family, model.hyperparameters, num_slots, weights)


def _gibbs(problem: ProblemInPasses, options: Gibbs, schedule: Schedule) -> BlockedGibbsInPasses:
    target, source = target_of(problem, problem.truncation if problem.model.has_ordered_sticks else None), problem.data
    search, table, optimum = _svi(problem, SVI()), source.held.table, problem.optimum
    start = partial(search.start, optimum if isinstance(optimum, Point) else None)
    num_rows = source.stream.num_rows if source.stream else len(table.values)
    return BlockedGibbsInPasses(target, source.rows, table.values, num_rows, start, options.sweeps_per_draw or 1)


def _svi(problem: ProblemInPasses, options: SVI) -> SearchInPasses:
    source = problem.data
    rows, table = source.rows, source.held.table
    size = min(
        len(table.values), SAMPLE_ROWS - SAMPLE_ROWS % rows.layout.size or SAMPLE_ROWS
    )  # whole blocks, if it can be
    places = np.random.default_rng(0).choice(len(table.values), size, replace=False)
    sample = Sample(table.values[places], table.rows.to_numpy()[places] if source.stream else places, rows.layout)
    sampled = rows if rows.total <= 2 * source.process_group.total(size) else Rows.held(rows.layout, sample.values)
    return SearchInPasses(target_of(problem, problem.truncation or _STICKS_FOR_THE_SEARCH), rows, sample, sampled)


def _result(problem: ProblemInPasses, draws: Draws, run: Run) -> MixtureFit:
    source, held = problem.data, problem.data.held
    table, places = held.given.restored(held.table), draws.pop("anchor_places")
    first, values, everyone = int(draws.pop("first_anchor")), draws.pop("anchor_values"), draws["assignment"]
    if source.stream:
        order = np.argsort(places)
        table, places = replace(table, values=values[order], rows=pd.Index(places[order])), np.argsort(order)
    else:
        places = held.given.places(places)
    own = draws | {"assignment": everyone[..., first : first + len(places)]}
    groups = engine_groups(
        own, table, places, problem.truncation_mode, 0.0, None if source.stream else held.given.originals
    )
    groups["raw"].attrs["num_rows"] = source.rows.total
    if not source.stream and source.process_group.size == 1:
        return MixtureFit(problem.model, groups, run)
    groups["raw"]["anchor_assignment"] = ("chain", "draw", "anchor"), everyone
    groups["raw"].attrs["streamed"] = int(bool(source.stream))
    return PartialFit(problem.model, groups, run, source.stream)


def _identity(problem: ProblemInPasses) -> object:
    held, stream = problem.data.held, problem.data.stream
    digests = [
        hashlib.sha256(values.tobytes()).hexdigest() for values in (stream.values(held.component) if stream else ())
    ]
    return encode(problem.model), problem.automatic, held.table.values, digests
