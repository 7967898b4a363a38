"""A checked request, from its first step to its `Fit`, and on from there when the fit is extended."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from npbayes.inference.chains import Runner
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.memory import check_draws
from npbayes.inference.options import NUTS, SVI, Engine, Schedule
from npbayes.inference.progress import Progress
from npbayes.inference.protocol import Draws, Problem
from npbayes.inference.result import Fit, Run
from npbayes.inference.svi import Summit, ascend
from npbayes.inference.team import Team


@dataclass(frozen=True)
class _Stage:
    """One problem's chains, as far as they have come."""

    problem: Problem
    runner: Runner
    progress: list[Progress]
    summit: Summit | None
    in_64_bits: bool


@dataclass(frozen=True)
class Job:
    engine: Engine
    reason: str
    schedule: Schedule
    seed: int
    progress_bar: bool
    checkpoint: Checkpoint | None

    def fit(self, problem: Problem) -> Fit:
        """Run as the checkpoint was begun, raising any truncation that binds, and then on to the length asked for."""
        first = replace(self.schedule, num_draws=self.checkpoint.first_num_draws) if self.checkpoint else self.schedule
        with self._working(jax.enable_x64.value or problem.needs_64_bits) as bar:
            while True:
                stage = self._begin(problem, first, bar)
                draws, run = self._run(stage, first, bar)
                if run.interrupted or not (larger := problem.enlarged(draws)):
                    break
                problem = larger
                if self.checkpoint:
                    self.checkpoint.stage += 1
            if first != self.schedule and not run.interrupted:
                draws, run = self._run(stage, self.schedule, bar)
        return self._result(stage, draws, run)

    def _extend(self, stage: _Stage, num_samples: int, progress_bar: bool) -> Fit:
        made = min(len(chain.draws) for chain in stage.progress)
        schedule = replace(self.schedule, num_draws=made + num_samples // self.schedule.thinning)
        check_draws(schedule, stage.progress[0].draws[0])
        job = replace(self, schedule=schedule, progress_bar=progress_bar)
        stage = replace(stage, progress=list(stage.progress))
        with job._working(stage.in_64_bits) as bar:
            draws, run = job._run(stage, schedule, bar)
        return job._result(stage, draws, run)

    @contextmanager
    def _working(self, in_64_bits: bool) -> Iterator[tqdm]:
        options: dict[str, Any] = {"desc": "compiling", "unit": "step", "dynamic_ncols": True, "mininterval": 0.2}
        with jax.enable_x64(in_64_bits), tqdm(disable=not self.progress_bar, **options) as bar:
            yield bar

    def _begin(self, problem: Problem, schedule: Schedule, bar: tqdm) -> _Stage:
        (ascent_seed, chain_seed), summit = np.random.SeedSequence(self.seed).spawn(2), None
        if isinstance(self.engine, SVI):
            ascent = problem.svi(self.engine)
            summit = ascend(ascent, self.engine.num_steps, ascent_seed, bar)
            sampler = ascent.sampler(summit.state, schedule)
        elif isinstance(self.engine, NUTS):
            sampler = problem.nuts(self.engine, schedule)
        else:
            sampler = problem.gibbs(self.engine, schedule)
        runner = Runner(sampler, chain_seed.spawn(schedule.num_chains), Team(self.engine.sharded).size > 1)
        progress = runner.restore(self._checkpoint_after(summit))
        if (made := max(schedule.num_draws, *(len(chain.draws) for chain in progress))) > self.schedule.num_draws:
            least = made * schedule.thinning
            raise ValueError(f"the checkpoint is from a longer run; give num_samples={least} or more, or another path")
        return _Stage(problem, runner, progress, summit, bool(jax.enable_x64.value))

    def _checkpoint_after(self, summit: Summit | None) -> Checkpoint | None:
        return None if summit and summit.interrupted else self.checkpoint  # those are not an unbroken run's draws

    def _run(self, stage: _Stage, schedule: Schedule, bar: tqdm) -> tuple[Draws, Run]:
        summit = stage.summit
        draws = stage.runner.run(schedule, stage.progress, bar, self._checkpoint_after(summit))
        num_draws = next(iter(draws.values())).shape[1]
        return draws, Run(
            method=self.engine.name,
            algorithm=stage.runner.sampler.algorithm,
            reason=self.reason,
            seed=self.seed,
            num_chains=schedule.num_chains,
            num_warmup=schedule.num_warmup,
            num_draws=num_draws,
            thinning=schedule.thinning,
            interrupted=num_draws < schedule.num_draws or bool(summit and summit.interrupted),
            settled=summit.settled if summit else None,
            steps=summit.steps if summit else [],
            bounds=summit.bounds if summit else [],
        )

    def _result(self, stage: _Stage, draws: Draws, run: Run) -> Fit:
        result = stage.problem.result(draws, run)
        result._go_on = partial(self._extend, stage)
        if not (report := result.diagnose()).ok:
            warnings.warn(report.warning, DiagnosticWarning, stacklevel=4)
        return result
