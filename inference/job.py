"""A checked request, from its first step to its `Fit`, and on from there when the fit is extended."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from npbayes.inference import interrupts
from npbayes.inference.chains import Runner
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.memory import check_draws
from npbayes.inference.options import NUTS, SVI, Engine, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.progress import Progress
from npbayes.inference.protocol import Draws, Problem
from npbayes.inference.result import Fit, Run
from npbayes.inference.runtime import warn
from npbayes.inference.svi import Summit, ascend


@dataclass(frozen=True)
class _Stage:
    """One problem's chains, as far as they have come."""

    problem: Problem
    runner: Runner
    progress: list[Progress]
    summit: Summit | None
    in_64_bits: bool
    checkpoint: Checkpoint | None

    @property
    def num_draws(self) -> int:
        return min(len(chain.draws) for chain in self.progress)


@dataclass(frozen=True)
class Job:
    engine: Engine
    reason: str
    schedule: Schedule
    seed: int
    progress_bar: bool
    checkpoint: Checkpoint | None

    def fit(self, problem: Problem) -> Fit:
        with interrupts.handled():
            with self._working(jax.enable_x64.value or problem.needs_64_bits) as bar:
                outcome = self._grow(problem, bar)
            return self._result(*outcome)

    def _grow(self, problem: Problem, bar: tqdm) -> tuple[_Stage, Draws, Run]:
        """Run as the checkpoint was begun, raising any truncation that binds, and then to the length asked for."""
        asked, before = self.schedule, None
        first = replace(asked, num_draws=self.checkpoint.first_num_draws) if self.checkpoint else asked
        while True:
            try:
                interrupts.release()
                stage = self._begin(problem, first, bar)
                length = asked if max(asked.num_draws, stage.num_draws) < first.num_draws else first
                draws, run = self._run(stage, length, bar)
            except KeyboardInterrupt:
                if before is None:
                    raise
                if self.checkpoint:
                    self.checkpoint.stage -= 1
                return before
            if run.interrupted or not (larger := problem.enlarged(draws)):
                break
            before = stage, draws, replace(run, interrupted=True)
            if interrupts.was_pressed():
                return before
            if length != first:  # the checkpoint's own run may yet decide otherwise
                return replace(self, checkpoint=None)._grow(larger, bar)
            problem = larger
            if self.checkpoint:
                self.checkpoint.stage += 1
        if length != asked and not run.interrupted:
            draws, run = self._run(stage, asked, bar)
        return stage, draws, run

    def _extend(self, stage: _Stage, num_samples: int, progress_bar: bool) -> Fit:
        made = min(stage.num_draws, self.schedule.num_draws)
        schedule = replace(self.schedule, num_draws=made + num_samples // self.schedule.thinning)
        check_draws(schedule, stage.progress[0].draws[0])
        job = replace(self, schedule=schedule, progress_bar=progress_bar)
        stage = replace(stage, progress=list(stage.progress))
        with interrupts.handled():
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
        runner = Runner(sampler, chain_seed.spawn(schedule.num_chains), ProcessGroup(self.engine.sharded).size > 1)
        # Draws from an interrupted optimisation are not an unbroken run's.
        checkpoint = None if summit and summit.interrupted else self.checkpoint
        return _Stage(problem, runner, runner.restore(checkpoint), summit, bool(jax.enable_x64.value), checkpoint)

    def _run(self, stage: _Stage, schedule: Schedule, bar: tqdm) -> tuple[Draws, Run]:
        summit = stage.summit
        draws = stage.runner.run(schedule, stage.progress, bar, stage.checkpoint)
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
            warn(report.warning, DiagnosticWarning)
        return result
