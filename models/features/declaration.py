"""What the feature models declare to the engines."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from jax.tree_util import Partial

from npbayes.arrays import Floats, Key, Tensor
from npbayes.inference import univariate
from npbayes.inference.declaration import Choice, Declaration, Problem, gibbs_up_to
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.result import Run
from npbayes.inference.truncation import Truncation
from npbayes.models.features import nuts, report, variational
from npbayes.models.features.definition import BuffetDefinition
from npbayes.models.features.gibbs import FeatureGibbs
from npbayes.models.features.result import FeatureFit
from npbayes.models.features.search import TYPICAL_FEATURES, FeatureSearch, RestartedSearch
from npbayes.models.features.target import NAMES, Priors, State, Target
from npbayes.models.matrix.cells import dense_cells, with_floats
from npbayes.models.matrix.data import MIN_TALL, MatrixData, read
from npbayes.models.matrix.declaration import (
    MAX_CELLS_FOR_AUTO_GIBBS,
    Budget,
    Footprint,
    Request,
    affordable_sweeps,
    check_size,
    declare_shared,
)
from npbayes.models.matrix.groups import engine_groups

FeatureProblem = Problem[BuffetDefinition, MatrixData]

MAX_FOR_NUTS, FIRST_FOR_NUTS = 10, 6
MAX_SUBSETS_FOR_NUTS = 2**22
MAX_AUTOMATIC_FEATURES = 256
_INFINITE_UNDER = ("gibbs", "svi")
_SPARE_STICKS = 10
_PILOT_SWEEPS = 100


def declare(given: BuffetDefinition, table: object) -> Declaration[BuffetDefinition, MatrixData]:
    model, data = read(given, table)
    truncation = Truncation(
        size=model.size,
        automatic=given.truncation == "auto",
        caps={"gibbs": sys.maxsize, "nuts": max(_max_for_nuts(data), FIRST_FOR_NUTS), "svi": MAX_AUTOMATIC_FEATURES},
        is_too_small=lambda size, draws: report.is_too_small(size, draws["num_features"]),
        sufficient=_sufficient,
        first={"nuts": FIRST_FOR_NUTS},
        infinite=_INFINITE_UNDER,
    )
    declared = declare_shared(model, data, _result, partial(_choose_method, data))

    def identity(problem: FeatureProblem) -> object:
        """The checkpoints of an earlier sweep hold other states."""
        shared = declared.identity(problem)
        return (shared, "only the features in use") if problem.engine.name == "gibbs" else shared

    return replace(declared, gibbs=_gibbs, nuts=_nuts, svi=_svi, truncation=truncation, check=_check, identity=identity)


def target_of(problem: FeatureProblem) -> Target:
    model = problem.model
    return Target.of(problem.data.standard.dense(), model.unit, model.weighted, problem.truncation or 0)


def priors_of(model: BuffetDefinition) -> Priors:
    concentration, noise, feature_scale = (univariate.prior_of(getattr(model, name)) for name in NAMES)
    return concentration, noise, feature_scale


def _choose_method(data: MatrixData) -> Choice:
    num_cells = len(data.matrix.values)
    if _is_tall(data) and num_cells <= MAX_CELLS_FOR_AUTO_GIBBS:
        return "svi", f"Gibbs mixes slowly beyond {MIN_TALL:,} rows"
    return gibbs_up_to(num_cells, MAX_CELLS_FOR_AUTO_GIBBS, "cells")()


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
    num_sweeps = affordable_sweeps(options, TYPICAL_FEATURES * int(np.prod(problem.data.matrix.shape)))
    return budget.keeping(_sweeps(problem, num_sweeps), schedule)


def _nuts(problem: FeatureProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:
    pilot, learned = _sweeps(problem, _PILOT_SWEEPS), problem.model.hyperparameters.priors

    def start(key: Key) -> Mapping[str, Tensor]:
        state = pilot.step(key, pilot.init(key))
        values = {name: value for name, value in zip(NAMES, state.values, strict=True) if name in learned}
        return with_floats(nuts.sites_at(np.random.default_rng(key), pilot.target, state) | values)

    kernel = NUTSKernel(
        "NUTS with each row's features summed out",
        Partial(nuts.conditioned, with_floats(problem.model.prior), dense_cells(problem.data.standard.dense())),
        Partial(nuts.draw_subsets),
        start,
        options,
        schedule.num_warmup,
        partial(nuts.finish, pilot.target),
    )
    return _budget(problem).keeping(kernel, schedule)


def _svi(problem: FeatureProblem, options: SVI) -> RestartedSearch:
    target = target_of(problem)

    def sampler(q: variational.Approximation, schedule: Schedule) -> MarkovKernel:
        draws = variational.draws(target, priors_of(problem.model), q, with_left=not _is_tall(problem.data))
        return _budget(problem).keeping(draws, schedule)

    return RestartedSearch(*_search_settings(problem, target), problem.data.log_jacobian, sampler)


def _result(problem: FeatureProblem, draws: Draws, run: Run) -> FeatureFit:
    return FeatureFit(problem.model, engine_groups(problem, draws, {"num_features": draws["num_features"]}), run)


def _sweeps(problem: FeatureProblem, num_sweeps: int) -> FeatureGibbs:
    target = target_of(problem)
    search = FeatureSearch(*_search_settings(problem, target))

    def start(rng: np.random.Generator) -> State:
        return variational.drawn_state(rng, target, search.from_sample(rng)[0])

    return FeatureGibbs(target, search.priors, start, num_sweeps)


def _search_settings(problem: FeatureProblem, target: Target) -> tuple[Target, Priors, Floats, int]:
    """A hyperparameter starts in the middle of its prior's range if that rules out the usual start."""
    priors, usual = priors_of(problem.model), (1.0, target.unit / 2, target.unit / 2)
    values = [
        value if prior.low < value < prior.high else univariate.value_at(prior, 0.0)
        for prior, value in zip(priors, usual, strict=True)
    ]
    return target, priors, np.array(values), problem.truncation or MAX_AUTOMATIC_FEATURES


def _is_tall(data: MatrixData) -> bool:
    return data.matrix.shape[0] >= MIN_TALL


def _budget(problem: FeatureProblem) -> Budget[BuffetDefinition]:
    return Budget(problem, partial(_footprint, problem.data))


def _footprint(data: MatrixData, request: Request) -> Footprint:
    """Reckon with few features for the infinite process on a tall table, since only those in use take room."""
    (num_rows, num_columns), is_infinite = data.matrix.shape, request.automatic and request.engine in _INFINITE_UNDER
    size = TYPICAL_FEATURES // 2 if is_infinite and _is_tall(data) else request.size
    return Footprint(num_rows * (8 * num_columns + 12 * size), not (_is_tall(data) and request.engine == "svi"))
