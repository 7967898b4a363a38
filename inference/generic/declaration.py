"""What any NumPyro function declares to the engines, from its trace alone."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from functools import partial
from math import prod
from typing import TypeVar

from npbayes.inference.declaration import Choice, Declaration, Problem
from npbayes.inference.discrete.terms import Model
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.gibbs.kernel import gibbs
from npbayes.inference.generic.groups import make_groups, truncation_checks
from npbayes.inference.generic.guides import Family
from npbayes.inference.generic.indexes import check_indexes
from npbayes.inference.generic.initial import Given
from npbayes.inference.generic.layout import Piece
from npbayes.inference.generic.records import Recorder
from npbayes.inference.generic.refusals import check_engine, check_observed, refusal
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.generic.samplers import SiteKernel, summed_nuts
from npbayes.inference.generic.target import Target
from npbayes.inference.generic.variational import Adam
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.options import ENGINES, NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.result import Run
from npbayes.inference.truncation import Truncation
from npbayes.priors.dirichlet_process import Sizes

M = TypeVar("M", bound=Model)

_MAX_SWEEPS = 10
_ELEMENTS_PER_DRAW = 5_000
_CAPS = {"gibbs": 640, "nuts": 160, "svi": 640}


@dataclass(frozen=True)
class Traces:
    """A model's arguments, and what has been made of them at each truncation."""

    arguments: Arguments
    _targets: dict[int | None, Target] = field(default_factory=dict)
    _optimisers: dict[int | None, Adam] = field(default_factory=dict)

    def target(self, model: Model, truncation: int | None = None) -> Target:
        if truncation not in self._targets:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Out-of-support")  # `check_observed` refuses these, and says where
                target = Target.of(model, self.arguments, Sizes(truncation) if truncation else None)
                check_observed(target)
                check_indexes(target, 'Number groups from 0, or say what is meant with .at[index].get(mode="clip").')
            self._targets[truncation] = target
        return self._targets[truncation]

    def keep(self, target: Target) -> int:
        """Keep a target under the truncation that its processes had, and return that."""
        self._targets[target.sizes.truncation] = target
        return target.sizes.truncation

    def optimiser(self, problem: "Traced", options: SVI) -> Adam:
        if problem.truncation not in self._optimisers:
            self._optimisers[problem.truncation] = Adam(Family(target_of(problem), options.guide), options.init)
        return self._optimisers[problem.truncation]


Traced = Problem[Model, Traces]


def declare(
    model: M,
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    *,
    result: Callable[[Traced, Draws, Run], GenericFit] | None = None,
    automatic: bool = False,
    kernel: Callable[[M], MarkovKernel | None] = lambda model: None,
) -> Declaration:
    """With `automatic`, the model is a dataclass whose truncation may grow. `kernel` may give Gibbs its own."""
    traces, size = Traces(Arguments(args, kwargs).copied()), vars(model)["truncation"] if automatic else None
    first = traces.target(model, size)
    if not automatic and _growing(first) and not (is_dataclass(model) and "truncation" in vars(model)):
        size = traces.keep(first)

    def is_too_small(size: int, draws: Draws) -> bool:
        target = traces.target(model, size)
        checks = zip(target.layout.pieces, truncation_checks(target, draws), strict=True)
        return any(check.status == "failure" and (automatic or piece in _growing(target)) for piece, check in checks)

    def gibbs_kernel(problem: Problem[M, Traces], options: Gibbs, schedule: Schedule) -> MarkovKernel:
        recorder = Recorder.within_budget(traces.target(problem.model, problem.truncation), schedule)
        if own := kernel(problem.model):
            return SiteKernel(own, recorder, options.sweeps_per_draw or 1)
        return gibbs(recorder, options, _num_sweeps(first, options), schedule.num_warmup)

    def with_sweeps(engine: Engine) -> Declaration | None:
        if not isinstance(engine, Gibbs):
            return None
        return replace(declared, lengths={"gibbs": (max(1000 // _num_sweeps(first, engine), 200), 1000)})

    has_kernel = kernel(model) is not None
    declared: Declaration = Declaration(
        model=model,
        data=traces,
        gibbs=gibbs_kernel,
        nuts=_nuts,
        svi=traces.optimiser,
        result=result or partial(make_result, GenericFit),
        identity=_identity,
        choose_method=lambda: ("gibbs", "the model has a kernel of its own") if has_kernel else _choose_method(first),
        lengths={"nuts": (500, 1000), "svi": (0, 250)},
        truncation=size and Truncation(size=size, automatic=True, caps=_CAPS, is_too_small=is_too_small),
        options=(
            "svi.guide",
            "svi.init",
            "nuts.init",
            *(() if has_kernel else ("gibbs.target_accept_prob", "gibbs.init")),
        ),
        check=partial(_check, has_kernel),
        variant=with_sweeps,
        advice_on_svi="Leave out method=, or give a richer guide, as in SVI(guide=AutoMultivariateNormal).",
    )
    return declared


def target_of(problem: Traced) -> Target:
    return problem.data.target(problem.model, problem.truncation)


def _growing(target: Target) -> list[Piece]:
    """Return the pieces of each `dirichlet_process` whose truncation is left to us."""
    labels = [piece.labels for piece in target.layout.pieces if piece.process and piece.process.is_automatic]
    return [piece for piece in target.layout.pieces if piece.labels in labels]


def _choose_method(target: Target) -> Choice:
    reasons = {name: refusal(target, name) for name in ENGINES}
    if not (target.discrete or reasons["nuts"]):
        return "nuts", "every latent site is continuous"
    if not reasons["gibbs"]:
        return "gibbs", "the model has discrete sites, and drawing them is exact and cheaper than summing them out"
    if not reasons["nuts"]:
        return "nuts", f"Gibbs cannot fit the model: {reasons['gibbs']}"
    if not reasons["svi"]:
        return "svi", f"no Markov chain can fit the model: {reasons['nuts']}"
    raise ValueError(f"no engine can fit this model: {'; and '.join(dict.fromkeys(map(str, reasons.values())))}")


def _check(has_kernel: bool, problem: Traced) -> None:
    if not (has_kernel and isinstance(problem.engine, Gibbs)):
        check_engine(target_of(problem), problem.engine)
        Given.of(target_of(problem), problem.engine.init)
    if isinstance(problem.engine, SVI):
        Family(target_of(problem), problem.engine.guide).check()


def _nuts(problem: Traced, options: NUTS, schedule: Schedule) -> MarkovKernel:
    return summed_nuts(Recorder.within_budget(target_of(problem), schedule), options, schedule.num_warmup)


def make_result(result_type: type[GenericFit], problem: Traced, draws: Draws, run: Run) -> GenericFit:
    target = target_of(problem)
    return result_type(problem.model, make_groups(target, draws), run, target.given)


def _identity(problem: Traced) -> object:
    target, engine = target_of(problem), problem.engine
    guide = problem.data.optimiser(problem, engine).identity() if isinstance(engine, SVI) else None
    version = "version 2" if isinstance(engine, Gibbs) else None  # whose states differ from those of version 1
    return list(target.layout.shapes), target.probe.identity(), guide or version


def _num_sweeps(target: Target, options: Gibbs) -> int:
    """Discrete and continuous sites hold each other back, so small models get more sweeps between draws."""
    size = sum(prod(target.layout.shapes[name].shape) for name in target.discrete)
    size = size and max(size, sum(prod(site.shape) for site in target.layout.observed()))
    return options.sweeps_per_draw or (max(min(_ELEMENTS_PER_DRAW // size, _MAX_SWEEPS), 1) if size else 1)
