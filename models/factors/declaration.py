"""What the low-rank models declare to the engines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpyro
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Key
from npbayes.datasets.matrices import Matrix
from npbayes.inference.declaration import Choice, Declaration, Problem, gibbs_up_to
from npbayes.inference.hyperparameters import Values
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.result import Run
from npbayes.inference.truncation import Truncation
from npbayes.models.factors import hamiltonian, rank, svd_sweep
from npbayes.models.factors.definition import FactorDefinition, LowRankDefinition
from npbayes.models.factors.draws import completed
from npbayes.models.factors.gibbs import gibbs_of
from npbayes.models.factors.layout import Layout
from npbayes.models.factors.result import FactorFit, SVDFit
from npbayes.models.factors.starting import Starts, has_complete_rows
from npbayes.models.factors.target import target_of, with_log_likelihood
from npbayes.models.factors.variational import MeanField
from npbayes.models.matrix.cells import MIN_DENSITY, Cells, Product, log_likelihood, with_floats
from npbayes.models.matrix.data import MIN_TALL, MatrixData, read
from npbayes.models.matrix.declaration import (
    MAX_CELLS_FOR_AUTO_GIBBS,
    WORK_FOR_A_PRODUCT,
    Budget,
    Footprint,
    Request,
    affordable_sweeps,
    check_size,
    declare_shared,
)
from npbayes.models.matrix.definition import Prior
from npbayes.models.matrix.groups import engine_groups

LowRankProblem = Problem[LowRankDefinition, MatrixData]

CAPS = {"gibbs": 160, "nuts": 40, "svi": 320}
_PILOT_SWEEPS = 300
_MAX_SWEEPS = 10


def declare(given: LowRankDefinition, table: object) -> Declaration[LowRankDefinition, MatrixData]:
    model, data = read(given, table)
    truncation = Truncation(
        size=model.size,
        automatic=given.truncation == "auto",
        caps={engine: min(cap, *data.matrix.shape) for engine, cap in CAPS.items()},
        is_too_small=lambda size, draws: rank.is_too_small(draws["weakest"]),
    )
    declared = declare_shared(model, data, _result, _choice(data.matrix))
    return replace(declared, gibbs=_gibbs, nuts=_nuts, svi=_svi, truncation=truncation, check=_check)


def conditioned(prior: Prior, cells: Cells) -> tuple[Product, Values]:
    """Run the model's definition on standardised cells, whose log-likelihood enters as one sum."""
    product, values = prior.sample(*cells.shape)
    numpyro.factor("x", log_likelihood(cells, product))
    return product, values


def _choice(matrix: Matrix) -> Callable[[], Choice]:
    if not _is_tall(matrix):
        return gibbs_up_to(len(matrix.values), MAX_CELLS_FOR_AUTO_GIBBS, "cells")
    num_cells = len(matrix.values) - matrix.num_complete_rows * matrix.shape[1]
    return gibbs_up_to(num_cells, MAX_CELLS_FOR_AUTO_GIBBS, "cells in incomplete rows")


def _check(problem: LowRankProblem) -> None:
    check_size(problem)
    _budget(problem).check()


def _gibbs(problem: LowRankProblem, options: Gibbs, schedule: Schedule) -> MarkovKernel:
    (budget := _budget(problem)).check(schedule.num_chains)
    sweeps, keeps_left = partial(affordable_sweeps, options, max_sweeps=_MAX_SWEEPS), not _is_tall(problem.data.matrix)
    cost, beside = _costs(problem)
    work = 4e5 + sweeps(cost) * (3e4 + WORK_FOR_A_PRODUCT * cost) + beside
    return budget.keeping(gibbs_of(problem.model, problem.data.standard, sweeps, keeps_left), schedule, work)


def _costs(problem: LowRankProblem) -> tuple[float, float]:
    """Return the multiplications in a sweep, and the work of the rest of a step.

    The SVD's trajectories come with a pass over the cells, and its record draws the long side of the packed columns.
    """
    matrix, size = problem.data.matrix, problem.model.size
    if isinstance(problem.model, FactorDefinition):
        return size * _footprint(problem, Request("gibbs", 0, False)).working / 6, hamiltonian.work(*matrix.shape, size)
    layout = Layout(matrix, size)
    beside = 0.0 if _is_tall(matrix) else size * layout.num_saved / 2
    if gliding := hamiltonian.work(max(matrix.shape), min(matrix.shape), size):
        beside += svd_sweep.num_rounds(layout.num_swept, matrix.shape, size) * gliding + size * layout.num_swept
    return size * layout.num_swept, beside


def _nuts(problem: LowRankProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:
    model, standard = problem.model, problem.data.standard
    cells, pilot = target_of(model, standard).cells, gibbs_of(model, standard, lambda cost: _PILOT_SWEEPS)
    kernel = NUTSKernel(
        "Non-centred NUTS",
        Partial(conditioned, with_floats(model.prior), cells),
        Partial(_describe, cells),
        lambda key: with_floats(pilot.sites(key)),
        options,
        schedule.num_warmup,
        finish=lambda key, draw: completed(model, standard, draw),
    )
    return _budget(problem).keeping(kernel, schedule)


def _describe(cells: Cells, key: Key, returned: tuple[Product, Values]) -> dict[str, Array]:
    return with_log_likelihood(cells, *returned)


def _svi(problem: LowRankProblem, options: SVI) -> MeanField:
    model, data, condenses = problem.model, problem.data, _condenses(problem, "svi")
    target, starts = target_of(model, data.standard, condenses), Starts(model, data.standard)
    return MeanField(target, starts, data, condenses, _budget(problem).keeping)


def _result(problem: LowRankProblem, draws: Draws, run: Run) -> SVDFit | FactorFit:
    posterior: dict[str, object] = {"rank": draws["rank"]}
    if not isinstance(problem.model, FactorDefinition):
        return SVDFit(problem.model, engine_groups(problem, draws, posterior), run)
    posterior["noise_scale"] = ("column",), draws["column_noise"] * problem.data.units.scale
    return FactorFit(problem.model, engine_groups(problem, draws, posterior), run)


def _is_tall(matrix: Matrix) -> bool:
    """Most rows must be complete, since each pattern of missing cells needs its own algebra to give scores."""
    return has_complete_rows(matrix, MIN_TALL) and 2 * matrix.num_complete_rows >= matrix.shape[0]


def _condenses(problem: LowRankProblem, engine: str) -> bool:
    return engine != "nuts" and _is_tall(problem.data.matrix)


def _budget(problem: LowRankProblem) -> Budget[LowRankDefinition]:
    return Budget(problem, partial(_footprint, problem))


def _footprint(problem: LowRankProblem, request: Request) -> Footprint:
    matrix, (num_rows, num_columns) = problem.data.matrix, problem.data.matrix.shape
    if _condenses(problem, request.engine):
        num_rows += 2 * num_columns - matrix.num_complete_rows
    is_listed = problem.model.takes_sparse and matrix.density < MIN_DENSITY
    num_cells = len(matrix.values) if is_listed else num_rows * num_columns
    keeps_left = request.engine == "nuts" or not _is_tall(matrix)
    return Footprint(6 * num_cells + 8 * request.size * (num_rows + num_columns), keeps_left)
