"""What the Gaussian processes declare to the engines. Their truncation is the minimum number of centres in a basis."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Key
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.declaration import Choice, Declaration, Problem
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.normal import FullRankNormal
from npbayes.inference.nuts import NUTSKernel
from npbayes.inference.options import NUTS, SVI, Gibbs, Schedule
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode
from npbayes.inference.truncation import Truncation
from npbayes.models.gp.basis import Survey, max_automatic, survey
from npbayes.models.gp.definition import ProcessDefinition
from npbayes.models.gp.functions import Functions
from npbayes.models.gp.groups import engine_groups
from npbayes.models.gp.reading import Data
from npbayes.models.gp.report import MAX_LEFT_OUT
from npbayes.models.gp.result import GPClassificationFit, GPRegressionFit
from npbayes.models.gp.variational import full_rank_normal, normal_draws
from npbayes.models.gp.whitening import Whitening, whitened_model

_MAX_NUTS_COST = 8e6
_MAX_COST_AFTER_SVI = 4e7  # two or three minutes of NUTS on two cores
_CLASSIFIER_STEPS = 3  # under either engine, its draws take about this many times the evaluations
_SVI_DRAWS_COST = 2e9


@dataclass(frozen=True)
class Surveys:
    """The data, the kernel, and the basis and modes for each truncation. Each is found only when it is needed."""

    given: ProcessDefinition
    data: Data
    found: dict[int, Survey] = field(default_factory=dict)

    @cached_property
    def model(self) -> ProcessDefinition:
        return self.given.with_kernel(self.data)

    def at(self, min_centres: int | None) -> Survey:
        if (size := min_centres or 0) not in self.found:
            self.found[size] = survey(self.model.target(self.data), self.model.basis, size)
        return self.found[size]

    def draw_cost(self, min_centres: int | None = 0) -> float:
        return self.at(min_centres).target.cost * (_CLASSIFIER_STEPS if self.model.classifies else 1)

    def choose_method(self) -> Choice:
        if self.draw_cost() <= _MAX_NUTS_COST:
            return "nuts", "the data are few enough for it"
        return "svi", "NUTS would be slow at this size"

    def svi_length(self) -> tuple[int, int]:
        return 0, int(np.clip(_SVI_DRAWS_COST / self.draw_cost(), 50, 250))

    def is_too_small(self, size: int, draws: Draws) -> bool:
        found = self.at(size)
        can_grow = not isinstance(found.basis, str) and max(found.target.width, size) < max_automatic(len(self.data.y))
        return can_grow and Functions.of(found.target, draws).left_out_share() > MAX_LEFT_OUT

    def sufficient(self, size: int | None, draws: Draws) -> int:
        return 2 * max(self.at(size).target.width, size or 0)


ProcessProblem = Problem[ProcessDefinition, Surveys]


def declare(given: ProcessDefinition, x: object, y: object) -> Declaration[ProcessDefinition, Surveys]:
    data = Data.read(x, y, classifies=given.classifies)
    model = given.with_defaults(data)
    surveys = Surveys(given, data)
    return Declaration(
        model=model,
        data=surveys,
        nuts=_nuts,
        svi=_svi,
        result=_result,
        identity=lambda problem: (encode(surveys.model), data.x.values, data.y),
        choose_method=surveys.choose_method,
        lengths=defaultdict(surveys.svi_length, nuts=(200, 500)),
        truncation=Truncation(
            size=0,
            automatic=isinstance(model.basis, str),
            # Past the largest basis, the survey takes the exact process if it can.
            caps=dict.fromkeys(("gibbs", "nuts", "svi"), 2 * max_automatic(len(data.y))),
            is_too_small=surveys.is_too_small,
            sufficient=surveys.sufficient,
        ),
        in_64_bits=("nuts", "svi"),  # a smooth kernel's matrix is too close to singular for float32
        check=_check,
        affords_nuts=lambda problem: surveys.draw_cost(problem.truncation) <= _MAX_COST_AFTER_SVI,
        advice_on_svi="Use method='nuts'.",
    )


def _check(problem: ProcessProblem) -> None:
    name, engine = type(problem.model).__name__, problem.engine
    if isinstance(engine, Gibbs):
        raise ValueError(f"{name} has no discrete variables for Gibbs to draw; use method='nuts' or 'svi'")
    if isinstance(engine, SVI) and (engine.guide or engine.batch_size):
        raise ValueError(f"{name} takes neither a guide nor a batch_size; for speed, give it a smaller basis=")


def _nuts(problem: ProcessProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:
    _, target, modes = problem.data.at(problem.truncation)
    whitening, process = Whitening.at(target, modes[0]), target.process
    if not (process.priors or process.classifies):
        return normal_draws(whitening, "The posterior in closed form, since every hyperparameter is fixed")
    size = len(target.y if target.centres is None else target.centres)
    return NUTSKernel(
        "NUTS on the hyperparameters"
        + (" and the function" if process.classifies else ", with the function summed out"),
        Partial(whitened_model, jax.device_put(whitening)),
        Partial(_as_returned),
        partial(whitening.start, modes),
        options,
        schedule.num_warmup,
        guard=one_blas_thread,
        work_of_a_gradient=5e4 + len(target.y) * size * (30 + size / 10),
    )


def _as_returned(key: Key, draw: dict[str, Array]) -> dict[str, Array]:
    return draw


def _svi(problem: ProcessProblem, options: SVI) -> FullRankNormal:
    _, target, modes = problem.data.at(problem.truncation)
    return full_rank_normal(Whitening.at(target, modes[0]))


def _result(problem: ProcessProblem, draws: Draws, run: Run) -> GPRegressionFit | GPClassificationFit:
    found = problem.data.at(problem.truncation)
    model = replace(problem.data.model, basis=found.basis)
    groups = engine_groups(model.process, problem.data.data, draws, found.modes)
    return (GPClassificationFit if model.classifies else GPRegressionFit)(model, groups, run)
