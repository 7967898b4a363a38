"""`HDPHMM`, and what it declares to the engines."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from npbayes.arrays import Bools, Ints
from npbayes.datasets.tables import GivenRows, Table
from npbayes.inference.declaration import Declaration, Problem, gibbs_up_to
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.memory import STORAGE_BUDGET, check_memory
from npbayes.inference.options import NUTS, STARTS, SVI, Gibbs, Schedule
from npbayes.inference.partitions.given import checked_labels
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode, registered
from npbayes.inference.truncation import Truncation
from npbayes.inference.variational import VariationalKernel
from npbayes.inference.zoo import ZooModel
from npbayes.models.hmm.definition import HMMDefinition
from npbayes.models.hmm.gibbs import PathGibbs
from npbayes.models.hmm.groups import engine_groups
from npbayes.models.hmm.nuts import forward_nuts
from npbayes.models.hmm.report import is_too_small, sufficient_truncation
from npbayes.models.hmm.result import HMMFit
from npbayes.models.hmm.sequences import Series, encoded_steps, lengths_of, windows, with_lags
from npbayes.models.hmm.variational import StructuredMeanField
from npbayes.models.mixture.loops.rows import rows_of
from npbayes.models.mixture.summaries.redrawing import without_large_atoms
from npbayes.models.mixture.tables.parts import linear_parts, refuse_far_rows
from npbayes.priors.components.units import Encoded, Units

MAX_STEPS = 5_000_000
MAX_STEPS_FOR_GIBBS = 100_000
_CAPS = {"gibbs": 500, "nuts": 40, "svi": 500}
_USUAL_STATES = 16
_MAX_SMALL_ATOM = 200  # numbers; tens of larger states would fill gigabytes in the usual number of draws
_NUM_WINDOWS, _WINDOW = 30, 100
_BYTES_FOR_A_STEP_AND_STATE = 56  # the seven arrays of a smoothing pass


@registered("HDPHMM")
@dataclass(frozen=True, eq=False, repr=False)
class HDPHMM(HMMDefinition, ZooModel[HMMFit]):
    """A hidden Markov model that learns its number of states: the sticky hierarchical Dirichlet process HMM.

    ::

        β ~ stick breaking(top_concentration)       π_j ~ Dirichlet(concentration·β + stickiness·δ_j)
        θ_k ~ the component's base measure          z_1 ~ Categorical(β)
        z_t ~ Categorical(π_{z_{t−1}})              x_t ~ component(θ_{z_t})

    Fit it to a series or a table with a row for each step, or to a list of them. For a long table that holds several
    sequences, ``fit(model, data, sequences=...)`` takes a label for each row or the name of a column. NaN is missing.

    Parameters
    ----------
    component
        As for `DPMixture`, but it must be conjugate. `Autoregressive` gives each state its own dynamics, and
        `Regression` its own line.
    stickiness
        The extra weight on staying in a state, in transitions. A number, which may be 0, or a prior to learn it under.
        By default LogNormal(2, 2.5), which allows both none and stays of thousands of steps.
    concentration
        How closely the rows of the transition matrix follow β. By default LogNormal(1, 1).
    top_concentration
        Larger means more states. By default Gamma(2, 2).
    truncation
        ``"auto"`` for the infinite process, or the most states.

    References
    ----------
    Teh, Jordan, Beal and Blei (2006); Fox, Sudderth, Jordan and Willsky (2011).
    """

    def declare(self, data: object = None, sequences: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("a sequence or a list of them", extra, unknown)
        model, series = self.read(data, sequences)
        component, size = model.resolved
        fitted = Data(series, series.table.only(series.fitted), series.starts[series.fitted], component.make_units())
        is_large = any(own.dimension * own.num_responses > _MAX_SMALL_ATOM for _, own, _ in linear_parts(fitted.units))
        return Declaration[HMMDefinition, Data](
            model=model,
            data=fitted,
            gibbs=_gibbs,
            nuts=_nuts,
            svi=_svi,
            result=_result,
            identity=lambda problem: (
                encode(problem.model),
                problem.automatic,
                fitted.table.values,
                fitted.starts,
                "version 2",
            ),
            choose_method=gibbs_up_to(len(fitted.starts), MAX_STEPS_FOR_GIBBS, "steps"),
            lengths={"gibbs": (300, 250 if is_large else 1000), "nuts": (300, 500), "svi": (5, 250)},
            truncation=Truncation(
                size=size,
                automatic=self.truncation == "auto",
                first={"svi": 100},
                caps=_CAPS,
                infinite=("gibbs",),
                is_too_small=lambda size, draws: is_too_small(draws),
                sufficient=_sufficient,
            ),
            options=STARTS,
            in_64_bits=tuple(_CAPS),
            check=_check,
            audits_by_gibbs=True,
        )


@dataclass(frozen=True)
class Data:
    """`table` and `starts` have only the fitted steps of the `series`."""

    series: Series
    table: Table
    starts: Bools
    units: Units

    @cached_property
    def encoded(self) -> Encoded:
        return encoded_steps(self.units, self.table.values, self.starts)

    @property
    def log_jacobian(self) -> float:
        return float(self.encoded.log_jacobian.sum())

    def tracked(self, count: int) -> Ints:
        """Return the steps whose states are stored: all, or a fair sample."""
        return np.sort(np.random.default_rng(0).permutation(len(self.starts))[:count])


HMMProblem = Problem[HMMDefinition, Data]


def _check(problem: HMMProblem) -> None:
    num_steps, size = len(problem.data.starts), problem.model.resolved[1]
    if num_steps > MAX_STEPS:
        raise ValueError(f"data has {num_steps:,} steps, and the limit is {MAX_STEPS:,}; fit a part of it")
    if size > _CAPS["gibbs"]:
        raise ValueError(f"truncation is at most {_CAPS['gibbs']}; for more, use truncation='auto' with Gibbs")
    if isinstance(problem.engine, Gibbs) and problem.engine.collapsed:
        raise ValueError("HDPHMM draws whole paths, and has no collapsed sampler; use Gibbs()")
    _first_path(problem)
    refuse_far_rows(problem.data.table, problem.data.units)
    states = _USUAL_STATES if problem.automatic else size
    num_bytes = _BYTES_FOR_A_STEP_AND_STATE * num_steps * states
    check_memory(f"{num_steps:,} steps × {states} states", num_bytes, "fit a part of the series")


def _first_path(problem: HMMProblem) -> Ints | None:
    init, fitted = problem.engine.init, problem.data.series.fitted
    return None if init is None else checked_labels(init, fitted.shape, problem.truncation or _CAPS["gibbs"], fitted)


def _gibbs(problem: HMMProblem, options: Gibbs, schedule: Schedule) -> MarkovKernel:
    num_paths = options.sweeps_per_draw or int(np.clip(6_000 // len(problem.data.starts), 1, 3))
    return replace(_sampler(problem), tracked=_tracked(problem.data, schedule), num_paths=num_paths)


def _nuts(problem: HMMProblem, options: NUTS, schedule: Schedule) -> MarkovKernel:

    gibbs = replace(_sampler(problem), tracked=_tracked(problem.data, schedule))
    steps, hyperparameters = problem.data.encoded, problem.model.hyperparameters
    return forward_nuts(steps, hyperparameters, gibbs, options, schedule.num_warmup)


def _svi(problem: HMMProblem, options: SVI) -> VariationalKernel:

    return StructuredMeanField(problem.data.encoded, _sampler(problem), partial(_tracked, problem.data))


def _sufficient(size: int | None, draws: Draws) -> int:
    if size is None:
        return max(sufficient_truncation(draws), int(draws["num_states"].max()))
    return sufficient_truncation(draws, size, 3 * draws["left_out"])  # a margin for the next draws


def _result(problem: HMMProblem, draws: Draws, run: Run) -> HMMFit:
    data, series = problem.data, problem.data.series
    tracked = GivenRows(series.table.rows, series.fitted).places(data.tracked(draws["assignment"].shape[-1]))
    groups = engine_groups(draws, series, tracked, problem.truncation_mode, data.log_jacobian)
    units = with_lags(data.units, lengths_of(series.starts))
    return HMMFit(problem.model, without_large_atoms(groups, units, series.table.values, run.seed), run)


def _tracked(data: Data, schedule: Schedule) -> Ints:
    return data.tracked(max(STORAGE_BUDGET // (2 * schedule.num_chains * schedule.num_draws), 1000))


def _sampler(problem: HMMProblem) -> PathGibbs:
    data, hyperparameters = problem.data, problem.model.hyperparameters

    def excerpt(rng: np.random.Generator) -> PathGibbs:
        steps, starts = windows(data.starts, _NUM_WINDOWS, _WINDOW, rng.random())
        family, x, _ = encoded_steps(data.units, data.table.values[steps], starts)
        return PathGibbs.of(rows_of(data.units, family, x), starts, hyperparameters, None, data.tracked(0))

    rows = rows_of(data.units, data.encoded.family, data.encoded.x)
    whole = PathGibbs.of(rows, data.starts, hyperparameters, problem.truncation, data.tracked(0))
    whole = replace(whole, first=_first_path(problem))
    return replace(whole, excerpt=excerpt) if len(data.starts) > 2 * _NUM_WINDOWS * _WINDOW else whole
