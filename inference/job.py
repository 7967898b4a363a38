"""A checked request, from its first step to its `Fit`, and on from there when the fit is extended."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from tqdm import tqdm

from npbayes.inference import interrupts
from npbayes.inference.chains import Runner
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.declaration import Problem
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.kernels import Draws
from npbayes.inference.memory import check_draws
from npbayes.inference.options import SVI, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.progress import Progress
from npbayes.inference.result import Fit, Run
from npbayes.inference.runtime import warn
from npbayes.inference.variational import Optimum, optimize


@dataclass(frozen=True)
class _Stage:
    """One problem's chains, as far as they have come."""

    problem: Problem
    runner: Runner
    progress: list[Progress]
    optimum: Optimum | None
    in_64_bits: bool
    checkpoint: Checkpoint | None

    @property
    def num_draws(self) -> int:
        return min(len(chain.draws) for chain in self.progress)


@dataclass(frozen=True)
class Job:
    reason: str
    schedule: Schedule
    seed: int
    progress_bar: bool
    checkpoint: Checkpoint | None

    def fit(self, problem: Problem) -> Fit:
        with interrupts.handled():
            with self._working(jax.enable_x64.value or problem.needs_64_bits) as bar:
                outcome = self.grow(problem, bar)
            return self._result(*outcome)

    def grow(self, problem: Problem, bar: tqdm) -> tuple[_Stage, Draws, Run]:
        """Run as the checkpoint began, raising a truncation that is too small, and then to the length asked for."""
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
                return replace(self, checkpoint=None).grow(larger, bar)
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
        return job.resume(replace(stage, progress=list(stage.progress)))

    def resume(self, stage: _Stage) -> Fit:
        with interrupts.handled():
            with self._working(stage.in_64_bits) as bar:
                draws, run = self._run(stage, self.schedule, bar)
            return self._result(stage, draws, run)

    @contextmanager
    def _working(self, in_64_bits: bool) -> Iterator[tqdm]:
        bar = tqdm(desc="compiling", unit="step", dynamic_ncols=True, mininterval=0.2, disable=not self.progress_bar)
        with jax.enable_x64(in_64_bits), bar:
            yield bar

    def _begin(self, problem: Problem, schedule: Schedule, bar: tqdm) -> _Stage:
        (search_seed, chain_seed), optimum = np.random.SeedSequence(self.seed).spawn(2), None
        if isinstance(problem.engine, SVI):
            variational = problem.variational_kernel()
            optimum = optimize(variational, search_seed.generate_state(2), problem.engine.num_steps, bar)
            sampler = variational.draws(optimum.state, schedule)
        else:
            sampler = problem.markov_kernel(schedule)
        runner = Runner(sampler, chain_seed.spawn(schedule.num_chains), ProcessGroup(problem.engine.sharded).size > 1)
        # Draws from an interrupted optimisation are not an unbroken run's.
        checkpoint = None if optimum and optimum.interrupted else self.checkpoint
        return _Stage(problem, runner, runner.restore(checkpoint), optimum, bool(jax.enable_x64.value), checkpoint)

    def _run(self, stage: _Stage, schedule: Schedule, bar: tqdm) -> tuple[Draws, Run]:
        optimum = stage.optimum
        draws = stage.runner.run(schedule, stage.progress, bar, stage.checkpoint)
        num_draws = next(iter(draws.values())).shape[1]
        return draws, Run(
            method=stage.problem.engine.name,
            algorithm=stage.runner.sampler.algorithm,
            reason=self.reason,
            seed=self.seed,
            num_chains=schedule.num_chains,
            num_warmup=schedule.num_warmup,
            num_draws=num_draws,
            thinning=schedule.thinning,
            interrupted=num_draws < schedule.num_draws or bool(optimum and optimum.interrupted),
            converged=optimum.converged if optimum else None,
            steps=optimum.steps if optimum else [],
            elbos=optimum.elbos if optimum else [],
        )

    def _result(self, stage: _Stage, draws: Draws, run: Run) -> Fit:
        result = stage.problem.result(draws, run)
        result.continuation = partial(self._extend, stage)
        if not (report := result.diagnose()).ok:
            warn(report.warning, DiagnosticWarning)
        return result
