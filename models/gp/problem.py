"""A Gaussian process with its data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from npbayes.inference.groups import draws_dataset, pooled
from npbayes.inference.nuts import STATISTICS
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule, refuse_guide_and_batches
from npbayes.inference.protocol import Draws, MarkovKernel, Problem
from npbayes.inference.result import Run
from npbayes.inference.serialization import encode
from npbayes.models.gp.ascent import ProcessAscent
from npbayes.models.gp.basis import Survey, largest_automatic, survey
from npbayes.models.gp.checks import MAX_LEFT_OUT, missed_peak
from npbayes.models.gp.engines import Normal, NormalDraws, ProcessNUTS
from npbayes.models.gp.functions import Functions, hyperparameter_group
from npbayes.models.gp.peaks import spread_at, unpack
from npbayes.models.gp.reading import Data
from npbayes.models.gp.result import GPClassificationFit, GPRegressionFit

_MAX_NUTS_COST = 8e6
_CLASSIFIER_STEPS = 3  # under either engine, its draws take about this many times the evaluations
_SVI_DRAWS_COST = 2e9


@dataclass(frozen=True)
class ProcessProblem(Problem):
    model: Any
    data: Data
    least_centres: int = 0
    needs_64_bits = True  # a smooth kernel's matrix is too close to singular for float32

    def choose_method(self) -> tuple[str, str]:
        if self._draw_cost <= _MAX_NUTS_COST:
            return "nuts", "the data are few enough for it"
        return "svi", "NUTS would be slow at this size"

    def prepare(self, engine: Engine) -> "ProcessProblem":
        name = type(self.model).__name__
        if isinstance(engine, Gibbs):
            raise ValueError(f"{name} has no discrete variables for Gibbs to draw; use method='nuts' or 'svi'")
        refuse_guide_and_batches(engine, self.model, "for speed, give it a smaller basis=")
        return self

    def default_length(self, engine: Engine) -> tuple[int, int]:
        if isinstance(engine, NUTS):
            return 200, 500
        return 0, int(np.clip(_SVI_DRAWS_COST / self._draw_cost, 50, 250))

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel:
        raise TypeError("prepare() refuses Gibbs")

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel:
        process = self.model._process
        if not (process.priors or process.classifies):
            return NormalDraws(self._normal(), "The posterior in closed form, since every hyperparameter is fixed")
        return ProcessNUTS(self._normal(), self._survey.peaks, options, schedule.num_warmup)

    def svi(self, options: SVI) -> ProcessAscent:
        return ProcessAscent(self._normal())

    def enlarged(self, draws: Draws) -> "ProcessProblem | None":
        centres, is_automatic = self._survey.basis, isinstance(self.model.basis, str)
        if isinstance(centres, str) or not is_automatic:
            return None
        size = max(len(centres), self.least_centres)
        if size >= largest_automatic(len(self.data.y)):
            return None
        functions = Functions.of(self._survey.target, draws)
        return replace(self, least_centres=2 * size) if functions.left_out_share() > MAX_LEFT_OUT else None

    def result(self, draws: Draws, run: Run) -> GPRegressionFit | GPClassificationFit:
        model = replace(self.model, basis=self._survey.basis)
        process, shape = model._process, next(iter(draws.values())).shape[:2]
        values = process.relabelled({name: pooled(draws[name]) for name in process.priors})
        fixed = () if values else process.parameters.items()
        shown = values or {name: np.repeat([value], np.prod(shape), 0) for name, value in fixed}
        posterior = hyperparameter_group(process, shown, shape, self.data.x.columns)
        posterior.attrs["missed_peak"] = missed_peak(process, values, self._peaks())
        groups = self.data.groups() | {"posterior": posterior}
        if statistics := {name: draws[name] for name in (*STATISTICS, "total_log_likelihood") if name in draws}:
            groups["sample_stats"] = draws_dataset(statistics)
        if not process.classifies:
            return GPRegressionFit(model, groups, run)
        groups["latent"] = draws_dataset({"weights": (("basis_function",), draws["weights"])})
        return GPClassificationFit(model, groups, run)

    def identity(self) -> Any:
        return encode(self.model), self.data.x.values, self.data.y

    @cached_property
    def _survey(self) -> Survey:
        return survey(self.model._target(self.data), self.model.basis, self.least_centres)

    @property
    def _draw_cost(self) -> float:
        target = self._survey.target
        return target.cost * (_CLASSIFIER_STEPS if target.process.classifies else 1)

    def _normal(self) -> Normal:
        peak = self._survey.peaks[0]
        target = self._survey.target._replace(sites=peak.sites)
        return Normal(target, peak.position, spread_at(target, peak.position))

    def _peaks(self) -> list[tuple[float, Any]]:
        with jax.enable_x64(True):
            return [(p.height, jax.device_get(unpack(self.model._process, p.position)[0])) for p in self._survey.peaks]
