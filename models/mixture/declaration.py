"""What a mixture declares to the engines when its rows are in memory."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from npbayes.arrays import Ints
from npbayes.datasets.tables import Table
from npbayes.inference import generic
from npbayes.inference.declaration import Declaration, Problem, gibbs_up_to
from npbayes.inference.generic.declaration import Traced, target_of
from npbayes.inference.generic.groups import make_groups
from npbayes.inference.indexes import encode_index
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.memory import STORAGE_BUDGET, check_memory
from npbayes.inference.options import ENGINES, NUTS, STARTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.partitions.given import checked_labels
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode
from npbayes.inference.truncation import Truncation
from npbayes.models.mixture import truncation as sticks
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.encoded import EncodedTable
from npbayes.models.mixture.gibbs.choice import gibbs_kernel, pilot
from npbayes.models.mixture.nuts import summed_nuts
from npbayes.models.mixture.results.clustered import ClusteredFit
from npbayes.models.mixture.results.coded import CodedMixtureFit
from npbayes.models.mixture.summaries.groups import engine_groups
from npbayes.models.mixture.summaries.redrawing import without_large_atoms
from npbayes.models.mixture.tables.parts import gaussian_parts, refuse_far_rows
from npbayes.models.mixture.target import MAX_ROWS_FOR_GIBBS
from npbayes.models.mixture.variational.search import MixtureSearch

_FIRST_STICKS_FOR_SVI = 70
_USUAL_SLOTS = 16
_WIDEST_SMALL_MATRIX = 60
_BYTES_FOR_A_ROW_AND_SLOT = 32  # four float32 arrays in each of two chains

MixtureProblem = Problem[Mixture, EncodedTable]


def declare(
    model: Mixture,
    data: EncodedTable,
    automatic: bool,
    result_type: type[ClusteredFit],
    advice_on_memory: str = "fit a sample of the rows, or give a smaller truncation",
) -> Declaration[Mixture, EncodedTable]:
    """`model` is resolved, and `automatic` says that its truncation was left to us."""
    num_draws = 250 if has_large_draws(data) else 1000
    return Declaration(
        model=model,
        data=data,
        gibbs=_gibbs,
        nuts=_nuts,
        svi=_svi,
        result=partial(_result, result_type),
        identity=_identity,
        choose_method=gibbs_up_to(data.num_rows, MAX_ROWS_FOR_GIBBS, "rows"),
        lengths={"gibbs": (250, num_draws), "nuts": (500, num_draws), "svi": (10, 250)},
        truncation=truncation_of(model, automatic, lambda: data.num_rows, _FIRST_STICKS_FOR_SVI),
        options=("gibbs.collapsed", "svi.batch_size", *STARTS),
        in_64_bits=ENGINES if data.units.family.needs_64_bits or data.has_latent_cells else (),
        check=partial(_check_with_memory, advice_on_memory),
        audits_by_gibbs=True,
    )


def declare_coded(model: Mixture, table: Table) -> Declaration:
    """For a component that is the user's own function."""

    def result(problem: Traced, draws: Draws, run: Run) -> CodedMixtureFit:
        groups, empty = make_groups(target_of(problem), draws), np.flatnonzero(~table.filled).tolist()
        groups["observed_data"].attrs |= {"rows": encode_index(table.rows), "empty_rows": json.dumps(empty)}
        return CodedMixtureFit(model, groups, run, problem.data.arguments)

    return generic.declare(model, (table.values,), {}, result=result)


def truncation_of(model: Mixture, automatic: bool, num_rows: Callable[[], int], min_for_svi: int) -> Truncation:
    first = int(model.truncation)

    def sufficient(size: int | None, draws: Draws) -> int:
        if size is None:
            return max(first, model.sufficient_truncation(num_rows(), draws), int(draws["num_clusters"].max()))
        return model.sufficient_truncation(num_rows(), draws, size, 3 * draws["left_out"])  # a margin for new draws

    return Truncation(
        size=first,
        automatic=automatic,
        first={"svi": max(first, min_for_svi)},
        caps=sticks.CAPS,
        infinite=("gibbs",),
        is_too_small=lambda size, draws: sticks.is_too_small(num_rows(), draws["left_out"]),
        sufficient=sufficient,
    )


def has_large_draws(data: EncodedTable) -> bool:
    parts = [part.units for part in gaussian_parts(data.units)]
    return any(part.structure in ("full", "tied") and part.dimension > _WIDEST_SMALL_MATRIX for part in parts)


def check(model: Mixture, data: EncodedTable, engine: Engine, truncation: int | None) -> None:
    if (truncation or 0) > sticks.MAX_STICKS:
        raise ValueError(f"truncation is at most {sticks.MAX_STICKS:,}; for more, use truncation='auto' with Gibbs")
    if isinstance(engine, SVI) and engine.guide is not None:
        raise ValueError("a mixture has its own variational family and takes no guide; use SVI() without one")
    if isinstance(engine, Gibbs) and engine.collapsed and (reason := data.why_not_collapsed(model, truncation)):
        raise ValueError(f"collapsed Gibbs {reason}; use Gibbs()")
    refuse_far_rows(data.table, data.units)


def _check_with_memory(advice: str, problem: MixtureProblem) -> None:
    engine, num_rows, slots = problem.engine, problem.data.num_rows, problem.truncation or _USUAL_SLOTS
    check(problem.model, problem.data, engine, problem.truncation)
    _first_labels(problem)
    if isinstance(engine, Gibbs) and not problem.model.has_ordered_sticks:
        slots = _USUAL_SLOTS
    if not (isinstance(engine, Gibbs) and engine.collapsed):
        check_memory(f"{num_rows:,} rows × {slots} clusters", _BYTES_FOR_A_ROW_AND_SLOT * num_rows * slots, advice)


def _first_labels(problem: MixtureProblem) -> Ints | None:
    """Return those of ``init=``, for the rows as the engines see them."""
    if (init := problem.engine.init) is None:
        return None
    data, weights = problem.data, problem.model.make_weights(problem.truncation, problem.data.groups)
    limit = min(problem.truncation or data.num_rows, weights.max_clusters(data.num_rows))
    return checked_labels(init, data.given.kept.shape, limit, data.given.kept)[data.order]


def _identity(problem: MixtureProblem) -> object:
    """The chains' states were otherwise in checkpoints of version 1, with groups and under Gibbs."""
    data, identity = problem.data, (encode(problem.model), problem.automatic, problem.data.table.values)
    if data.groups:
        return *identity, data.groups.codes[data.given.kept], "version 2"
    return (*identity, "version 2") if isinstance(problem.engine, Gibbs) else identity


def _gibbs(problem: MixtureProblem, options: Gibbs, schedule: Schedule) -> MarkovKernel:
    return gibbs_kernel(
        problem.model, problem.data, problem.truncation, options, _num_tracked(schedule), _first_labels(problem)
    )


def _nuts(problem: MixtureProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:
    model, data, size = problem.model, problem.data, problem.truncation
    target, start = data.padded_target(model, size), partial(pilot, model, data, size, first=_first_labels(problem))
    return summed_nuts(target, start, options, schedule.num_warmup, _num_tracked(schedule))


def _svi(problem: MixtureProblem, options: SVI) -> MixtureSearch:
    target = problem.data.padded_target(problem.model, problem.truncation)
    return MixtureSearch(target, options.batch_size, problem.data.log_jacobian, _num_tracked, _first_labels(problem))


def _num_tracked(schedule: Schedule) -> int:
    """Return how many rows' assignments are stored."""
    return max(STORAGE_BUDGET // (2 * schedule.num_chains * schedule.num_draws), 1000)


def _result(result_type: type[ClusteredFit], problem: MixtureProblem, draws: Draws, run: Run) -> ClusteredFit:
    data = problem.data
    table, order = data.given.restored(data.table), data.given.places(data.order)
    groups = engine_groups(draws, table, order, problem.truncation_mode, data.log_jacobian, data.given.originals)
    groups = without_large_atoms(groups, data.units, table.values, run.seed)
    if data.groups:
        names = {"groups": encode_index(data.groups.names)}
        groups["constant_data"] = xr.Dataset({"group_of_row": ("row", data.groups.codes)}, attrs=names)
    return result_type(problem.model, groups, run)
