"""What the feature models declare to the engines."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Key
from npbayes.inference.declaration import Declaration, Problem
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.result import Run
from npbayes.inference.truncation import Truncation
from npbayes.models.features import nuts, report, variational
from npbayes.models.features.definition import BuffetDefinition
from npbayes.models.features.gibbs import FeatureGibbs, State
from npbayes.models.features.result import FeatureFit
from npbayes.models.features.search import FIRST_SLOTS, FeatureSearch, RestartedSearch
from npbayes.models.features.target import Target
from npbayes.models.matrix.cells import dense_cells, floats, with_floats
from npbayes.models.matrix.data import MIN_TALL, MatrixData, read
from npbayes.models.matrix.declaration import Budget, Footprint, Request, affordable_sweeps, check_size, declare_shared
from npbayes.models.matrix.groups import engine_groups

FeatureProblem = Problem[BuffetDefinition, MatrixData]

MAX_FOR_NUTS, FIRST_FOR_NUTS = 10, 6
MAX_SUBSETS_FOR_NUTS = 2**22
MAX_AUTOMATIC_SLOTS = 256
_INFINITE_UNDER = ("gibbs", "svi")
_SPARE_STICKS = 10
_PILOT_SWEEPS = 100


def declare(given: BuffetDefinition, table: object) -> Declaration[BuffetDefinition, MatrixData]:
    model, data = read(given, table)
    truncation = Truncation(
        size=model.size,
        automatic=given.truncation == "auto",
        caps={"gibbs": sys.maxsize, "nuts": max(_max_for_nuts(data), FIRST_FOR_NUTS), "svi": MAX_AUTOMATIC_SLOTS},
        is_too_small=lambda size, draws: report.is_too_small(size, draws["num_features"]),
        sufficient=_sufficient,
        first={"nuts": FIRST_FOR_NUTS},
        infinite=_INFINITE_UNDER,
    )
    declared = declare_shared(model, data, _result, is_tall=_is_tall(data))
    return replace(declared, gibbs=_gibbs, nuts=_nuts, svi=_svi, truncation=truncation, check=_check)


def target_of(problem: FeatureProblem) -> Target:
    model, matrix, is_infinite = problem.model, problem.data.standard, problem.truncation is None
    cells, hyperparameters = dense_cells(matrix.dense()), with_floats(model.hyperparameters)
    return Target(cells, hyperparameters, floats(model.unit), model.weighted, is_infinite, matrix.density < 1)


def _sufficient(size: int | None, draws: Draws) -> int:
    """NUTS compiles for each size, so it goes straight to its cap."""
    return int(draws["num_features"].max()) + _SPARE_STICKS if size is None else MAX_FOR_NUTS


def _max_for_nuts(data: MatrixData) -> int:
    return min(MAX_FOR_NUTS, int(np.log2(MAX_SUBSETS_FOR_NUTS / data.matrix.shape[0])))


def _check(problem: FeatureProblem) -> None:
    check_size(problem)
    _budget(problem).check()
    if problem.engine.name == "nuts" and (size := problem.model.size) > _max_for_nuts(problem.data):
        raise ValueError(
            f"NUTS sums over all 2^{size} sets of features in a row, and with {problem.data.matrix.shape[0]:,} rows "
            f"can afford truncation={_max_for_nuts(problem.data)}; use that, or method='gibbs' or 'svi'"
        )


def _gibbs(problem: FeatureProblem, options: Gibbs, schedule: Schedule) -> MarkovKernel:
    (budget := _budget(problem)).check(schedule.num_chains)
    num_sweeps = affordable_sweeps(options, FIRST_SLOTS * int(np.prod(problem.data.matrix.shape)))
    return budget.keeping(_sweeps(problem, num_sweeps), schedule)


def _nuts(problem: FeatureProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:
    pilot = _sweeps(problem, _PILOT_SWEEPS)
    kernel = NUTSKernel(
        "NUTS with each row's features summed out",
        Partial(nuts.conditioned, with_floats(problem.model.prior), pilot.target.cells),
        Partial(nuts.describe, pilot.target),
        lambda key: nuts.sites_at(key, pilot.target, pilot.step(key, pilot.init(key))),
        options,
        schedule.num_warmup,
    )
    return _budget(problem).keeping(kernel, schedule)


def _svi(problem: FeatureProblem, options: SVI) -> RestartedSearch:
    target = target_of(problem)

    def sampler(q: variational.Approximation, schedule: Schedule) -> MarkovKernel:
        return _budget(problem).keeping(variational.draws(target, q, with_left=not _is_tall(problem.data)), schedule)

    return RestartedSearch(*_search_settings(problem, target), problem.data.log_jacobian, sampler)


def _result(problem: FeatureProblem, draws: Draws, run: Run) -> FeatureFit:
    return FeatureFit(problem.model, engine_groups(problem, draws, {"num_features": draws["num_features"]}), run)


def _sweeps(problem: FeatureProblem, num_sweeps: int) -> FeatureGibbs:
    target = target_of(problem)
    search = FeatureSearch(*_search_settings(problem, target))

    def start(key: Key) -> State:
        return variational.drawn_state(key, target, search.from_sample(np.random.default_rng(key))[0])

    return FeatureGibbs(target, start, num_sweeps)


def _search_settings(problem: FeatureProblem, target: Target) -> tuple[Target, Array, int, int]:
    model, size = problem.model, problem.truncation
    position = model.hyperparameters.position_near(noise_scale=model.unit / 2, feature_scale=model.unit / 2)
    return replace(target, infinite=True), floats(position), size or FIRST_SLOTS, size or MAX_AUTOMATIC_SLOTS


def _is_tall(data: MatrixData) -> bool:
    return data.matrix.shape[0] >= MIN_TALL


def _budget(problem: FeatureProblem) -> Budget[BuffetDefinition]:
    return Budget(problem, partial(_footprint, problem.data))


def _footprint(data: MatrixData, request: Request) -> Footprint:
    """The infinite process on a tall table starts with slots for little more than the features found."""
    (num_rows, num_columns), is_infinite = data.matrix.shape, request.automatic and request.engine in _INFINITE_UNDER
    num_slots = FIRST_SLOTS // 2 if is_infinite and _is_tall(data) else request.size
    return Footprint(num_rows * (8 * num_columns + 12 * num_slots), not (_is_tall(data) and request.engine == "svi"))
