"""A checked request, from its first step to its `Fit`, and on from there when the fit is extended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import jax
import numpy as np
from tqdm import tqdm

from npbayes.inference import audit, interrupts, stopping
from npbayes.inference.chains import Runner
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.declaration import Problem
from npbayes.inference.diagnostics import GOAL_ESS, Check, DiagnosticWarning
from npbayes.inference.kernels import Draws
from npbayes.inference.memory import check_draws
from npbayes.inference.options import SVI, Schedule, saved_options
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.progress import Progress
from npbayes.inference.result import Fit, Run
from npbayes.inference.runtime import warn
from npbayes.inference.variational import Optimum, VariationalKernel, optimize

Finish = Callable[[Problem, object, Draws], Fit | None]
"""Takes the variational problem, its optimum and its draws."""


@dataclass(frozen=True)
class _Stage:
    """One problem's chains, as far as they have come."""

    problem: Problem
    runner: Runner
    progress: list[Progress]
    optimum: Optimum | None
    in_64_bits: bool
    checkpoint: Checkpoint | None
    lengthened: Schedule | None = None
    result: Fit | None = None  # of these draws, if it has been made
    variational: VariationalKernel | None = None
    audit: Check | None = None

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
    is_open_ended: bool = False
    # The caller's setting, under which results are made.
    in_64_bits: bool = field(default_factory=lambda: bool(jax.enable_x64.value))

    def fit(self, problem: Problem, finish: Finish | None = None) -> Fit:
        """If a variational fit fails its audit, `finish` may return an exact one in its place."""
        with interrupts.handled():
            with self._working(jax.enable_x64.value or problem.needs_64_bits) as bar:
                stage, draws, run = self.grow(problem, bar)
                if stage.optimum and not run.interrupted:
                    stage, run = self._audited(stage, draws, run, bar)
            if finish and stage.optimum and run.audit and run.audit.status == "failure":
                return finish(stage.problem, stage.optimum.state, draws) or self._result(stage, draws, run)
            return self._result(stage, draws, run)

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
                    self.checkpoint.stage, self.checkpoint.lengthened = self.checkpoint.stage - 1, before[0].lengthened
                return before
            larger = None if run.interrupted else problem.enlarged(draws)
            if self.is_open_ended and not (larger or run.interrupted):
                if length != asked:
                    draws, run = self._run(stage, asked, bar)
                stage, draws, run = self._lengthen(stage, draws, run, bar)
                if run.interrupted or not (stage.lengthened and (larger := problem.enlarged(draws))):
                    return stage, draws, run
            if not larger:
                break
            before = replace(stage, result=None), draws, replace(run, interrupted=True)
            if interrupts.was_pressed():
                return before
            if length != first:  # the checkpoint's own run may yet decide otherwise
                return replace(self, checkpoint=None).grow(larger, bar)
            problem = larger
            if self.checkpoint:
                self.checkpoint.stage, self.checkpoint.lengthened = self.checkpoint.stage + 1, None
        if length != asked and not run.interrupted:
            draws, run = self._run(stage, asked, bar)
        return stage, draws, run

    def _audited(self, stage: _Stage, draws: Draws, run: Run, bar: tqdm) -> tuple[_Stage, Run]:
        assert stage.variational
        assert stage.optimum
        seed, state, check = np.random.SeedSequence([self.seed, 1]), stage.optimum.state, None
        try:
            interrupts.release()
            if (ratios := stage.variational.log_ratios(state, np.random.default_rng(seed))) is not None:
                check = audit.by_importance(ratios, stage.problem.declaration.advice_on_svi)
            elif exact := stage.problem.exact(state):
                with jax.enable_x64(self.in_64_bits):
                    stage = replace(stage, result=stage.problem.result(dict(draws), run))
                check = self._against(exact, stage, draws, bar)
        except KeyboardInterrupt:
            run = replace(run, interrupted=True)
        interrupts.hold()
        if stage.result:
            stage.result.run = replace(run, audit=check)
        return replace(stage, audit=check, variational=None), replace(run, audit=check)

    def _against(self, exact: Problem, stage: _Stage, draws: Draws, bar: tqdm) -> Check | None:
        assert stage.result
        with jax.enable_x64(self.in_64_bits or exact.needs_64_bits):
            schedule = audit.exact_schedule(exact.work(draws))
            job = replace(self, schedule=schedule, checkpoint=None)
            exact_draws, run = job._run(job._begin(exact, schedule, bar), schedule, bar)
        if run.interrupted:
            raise KeyboardInterrupt
        with jax.enable_x64(self.in_64_bits):
            traces = stage.result.audited(), exact.result(exact_draws, run).audited()
        return audit.against_exact(*traces, stage.problem.declaration.advice_on_svi)

    def _lengthen(self, stage: _Stage, draws: Draws, run: Run, bar: tqdm) -> tuple[_Stage, Draws, Run]:
        """Go on until the chains have mixed. After Ctrl-C, return the last run that was finished."""
        saved = self.checkpoint and self.checkpoint.saved_schedule(self.schedule)
        while True:
            if not saved:
                with jax.enable_x64(self.in_64_bits):
                    stage = replace(stage, result=stage.problem.result(dict(draws), run))
                    schedule = self._next_schedule(stage, draws, bar)
            if not (schedule := saved or schedule):
                return stage, draws, run
            try:
                following = None if interrupts.was_pressed() else self._rescheduled(stage, schedule, bool(saved))
                outcome = following and self._run(following, schedule, bar)
            except KeyboardInterrupt:
                following = outcome = None
            if not (following and outcome) or outcome[1].interrupted:
                return replace(stage, checkpoint=None, result=None), draws, replace(run, interrupted=True)
            stage, (draws, run), saved = following, outcome, None

    def _next_schedule(self, stage: _Stage, draws: Draws, bar: tqdm) -> Schedule | None:
        sampler, schedule, result = stage.runner.sampler, stage.lengthened or self.schedule, stage.result
        if result is None or (work := sampler.work(draws)) == np.inf:
            return None
        if (is_rising := result.is_still_rising()) is not None:
            longer = stopping.warmer(schedule, work) if is_rising else None
        else:
            found, can_thin = result.worst_mixing(), sampler.rescheduled(schedule) is sampler
            bar.set_postfix_str(f"{min(found.ess, 9999):,.0f} effective draws of {GOAL_ESS:,}", refresh=False)
            is_first = stage.lengthened is None and stage.problem.optimum is None  # so it may have started far away
            longer = stopping.longer(schedule, found, work, can_thin=can_thin, is_first=is_first)
        return None if longer is None or result.fails_for_good() else longer

    def _rescheduled(self, stage: _Stage, schedule: Schedule, is_saved: bool) -> _Stage:
        """Return the chains with those of their draws that the new schedule keeps."""
        before = stage.lengthened or self.schedule
        runner = replace(stage.runner, sampler=stage.runner.sampler.rescheduled(schedule))
        every = schedule.thinning // before.thinning
        kept = slice(every - 1, None, every) if schedule.num_warmup == before.num_warmup else slice(0)
        # A checkpoint's chains may have been taken further by a call that gave a length. Those start again.
        progress = [
            chain._replace(draws=chain.draws[kept]) if chain.step == before.num_steps else Progress()
            for chain in stage.progress
        ]
        if stage.checkpoint:
            stage.checkpoint.lengthened = schedule
        progress = runner.restore(stage.checkpoint) if is_saved else progress
        return replace(stage, runner=runner, progress=progress, lengthened=schedule, result=None)

    def _extend(self, stage: _Stage, num_samples: int, progress_bar: bool) -> Fit:
        before = stage.lengthened or self.schedule
        schedule = replace(before, num_draws=min(stage.num_draws, before.num_draws) + num_samples // before.thinning)
        check_draws(schedule, stage.progress[0].draws[0])
        job = replace(self, schedule=schedule, progress_bar=progress_bar)
        return job.resume(replace(stage, progress=list(stage.progress), lengthened=None))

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
        (search_seed, chain_seed), optimum, variational = np.random.SeedSequence(self.seed).spawn(2), None, None
        if isinstance(problem.engine, SVI):
            variational = problem.variational_kernel()
            optimum = optimize(variational, search_seed.generate_state(2), problem.engine.num_steps, bar)
            sampler = variational.draws(optimum.state, schedule)
        else:
            sampler = problem.markov_kernel(schedule)
        runner = Runner(sampler, chain_seed.spawn(schedule.num_chains), ProcessGroup(problem.engine.sharded).size > 1)
        # Draws from an interrupted optimisation are not an unbroken run's.
        checkpoint = None if optimum and optimum.interrupted else self.checkpoint
        progress, in_64_bits = runner.restore(checkpoint), bool(jax.enable_x64.value)
        return _Stage(problem, runner, progress, optimum, in_64_bits, checkpoint, variational=variational)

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
            audit=stage.audit,
            options=saved_options(stage.problem.engine),
        )

    def _result(self, stage: _Stage, draws: Draws, run: Run) -> Fit:
        result = stage.problem.result(draws, run) if stage.result is None else stage.result
        result.continuation = partial(self._extend, replace(stage, result=None))
        if not (report := result.diagnose()).ok:
            warn(report.warning, DiagnosticWarning)
        return result
