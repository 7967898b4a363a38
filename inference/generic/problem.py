"""A user's model with its arguments: which engine suits it, and how long that runs."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

from npbayes.inference.discrete.terms import Model
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.ascent import GenericAscent
from npbayes.inference.generic.groups import make_groups
from npbayes.inference.generic.guides import Family
from npbayes.inference.generic.indexes import check_indexes
from npbayes.inference.generic.records import Recorder
from npbayes.inference.generic.refusals import check_engine, check_observed, refusal
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.generic.samplers import GenericGibbs, SummedNUTS
from npbayes.inference.generic.target import Target
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, MarkovKernel, Problem
from npbayes.inference.result import Run

_MAX_SWEEPS = 10
_ELEMENTS_PER_DRAW = 5_000


@dataclass(frozen=True)
class GenericProblem(Problem):
    """`family` is set by `prepare`, under SVI."""

    target: Target
    family: Family | None = None

    @classmethod
    def of(cls, function: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "GenericProblem":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Out-of-support")  # `check_observed` refuses these, and says where
            target = Target.of(function, Arguments(args, kwargs).copied())
            check_observed(target)
            check_indexes(target, 'Number groups from 0, or say what is meant with .at[index].get(mode="clip").')
        return cls(target)

    def choose_method(self) -> tuple[str, str]:
        reasons = {name: refusal(self.target, name) for name in ("gibbs", "nuts", "svi")}
        if not (self.target.discrete or reasons["nuts"]):
            return "nuts", "every latent site is continuous"
        if not reasons["gibbs"]:
            return "gibbs", "the model has discrete sites, and drawing them is exact and cheaper than summing them out"
        if not reasons["nuts"]:
            return "nuts", f"Gibbs cannot fit the model: {reasons['gibbs']}"
        if not reasons["svi"]:
            return "svi", f"no Markov chain can fit the model: {reasons['nuts']}"
        raise ValueError(f"no engine can fit this model: {'; and '.join(dict.fromkeys(map(str, reasons.values())))}")

    def prepare(self, engine: Engine) -> "GenericProblem":
        check_engine(self.target, engine)
        if not isinstance(engine, SVI):
            return self
        family = Family(self.target, engine.guide)
        family.check()
        return replace(self, family=family)

    def default_length(self, engine: Engine) -> tuple[int, int]:
        if isinstance(engine, SVI):
            return 0, 250
        return max(1000 // self._num_sweeps(engine), 200) if isinstance(engine, Gibbs) else 500, 1000

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        recorder = Recorder.within_budget(self.target, schedule)
        return GenericGibbs(recorder, self._num_sweeps(options), schedule.num_warmup, options.target_accept_prob)

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        return SummedNUTS(Recorder.within_budget(self.target, schedule), options, schedule.num_warmup)

    def svi(self, options: SVI) -> GenericAscent:
        return self._ascent

    def result(self, draws: Draws, run: Run) -> GenericFit:
        return GenericFit(self.target.function, make_groups(self.target, draws), run, self.target.given)

    def identity(self) -> Any:
        return list(self.target.layout.shapes), self.target.probe.identity(), self.family and self._ascent.identity()

    @cached_property
    def _ascent(self) -> GenericAscent:
        assert self.family, "call `prepare` first"
        return GenericAscent(self.family)

    def _num_sweeps(self, options: Gibbs) -> int:
        """Discrete and continuous sites hold each other back, so small models get more sweeps between draws."""
        size = sum(prod(self.target.layout.shapes[name].shape) for name in self.target.discrete)
        return options.sweeps_per_draw or (max(min(_ELEMENTS_PER_DRAW // size, _MAX_SWEEPS), 1) if size else 1)
