"""`fit`: from a model and its data to a result, under any engine."""

import os
import warnings
from dataclasses import astuple, dataclass
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from npbayes.inference.chains import run_chains
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.generic import GenericProblem
from npbayes.inference.options import ENGINES, NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.protocol import Draws, Problem, ZooModel
from npbayes.inference.result import Run
from npbayes.inference.svi import ascend
from npbayes.inference.team import Team
from npbayes.priors.checks import check_count


def fit(
    model: Any,
    *args: Any,
    method: str | Engine = "auto",
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    **kwargs: Any,
) -> Any:
    """Fit a model to data.

    Parameters
    ----------
    model
        A model from the zoo, such as ``DPMixture()``, or your own NumPyro function.
    *args, **kwargs
        The model's arguments. For a mixture, the data.
    method
        ``"auto"``, ``"gibbs"``, ``"nuts"`` or ``"svi"``, or a `Gibbs`, `NUTS` or `SVI` object with options.
    num_chains
        They run side by side on the cores that there are. Under SVI they are sets of draws from one approximation.
    num_warmup, num_samples
        The steps that each chain discards, and takes after those. The defaults suit the model and the engine.
    thinning
        Keep every such step. As in NumPyro, that leaves ``num_samples // thinning`` draws. If `num_samples` is left
        out, the chains run longer and keep the usual number.
    seed
        The same seed gives the same draws.
    progress_bar
        Whether to show one.
    checkpoint
        A file that holds the chains as they run. The same call, made again, goes on from it.

    Returns
    -------
    Fit
        With the methods of the model's family. After Ctrl-C it holds the draws made so far.

    Warns
    -----
    DiagnosticWarning
        Once, if ``diagnose()`` is not ok.
    """
    for name, value, least in (("num_chains", num_chains, 1), ("thinning", thinning, 1), ("seed", seed, 0)):
        check_count(name, value, least)
    check_count("num_warmup", num_warmup, 0, optional=True)
    check_count("num_samples", num_samples, thinning, optional=True)
    problem = _bind(model, args, kwargs)
    engine, reason = _choose(method, problem)
    problem = problem.prepare(engine)
    _check_sharding(engine, problem, checkpoint)
    usual_warmup, usual_draws = problem.default_length(engine)
    schedule = Schedule(
        int(num_chains),
        int(usual_warmup if num_warmup is None else num_warmup),
        int(usual_draws if num_samples is None else num_samples // thinning),
        int(thinning),
    )
    settings = [repr(v) for v in vars(engine).values() if not callable(v)]
    identity = (problem.identity(), engine.name, settings, astuple(schedule), seed, jax.enable_x64.value)
    store = None if checkpoint is None else Checkpoint(checkpoint, identity)

    with (
        jax.enable_x64(jax.enable_x64.value or getattr(problem, "needs_64_bits", False)),
        tqdm(disable=not progress_bar, desc="compiling", unit="step", dynamic_ncols=True, mininterval=0.2) as bar,
    ):
        job = _Job(engine, reason, schedule, int(seed), bar, store)
        draws, run = job.run(problem)
        while not run.interrupted and (larger := problem.enlarged(draws)):
            if store:
                store.stage += 1
            problem = larger
            draws, run = job.run(problem)
    result = problem.result(draws, run)
    if not (report := result.diagnose()).ok:
        warnings.warn(report.warning, DiagnosticWarning, stacklevel=2)
    return result


def _bind(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Problem:
    if isinstance(model, type):
        raise TypeError(f"model must be an instance: write {model.__name__}() and not {model.__name__}")
    if isinstance(model, ZooModel):
        return model._bind(*args, **kwargs)
    if callable(model):
        return GenericProblem.of(model, args, kwargs)
    raise TypeError(f"model must come first, as in fit(DPMixture(), data); got {type(model).__name__}")


def _check_sharding(engine: Engine, problem: Problem, checkpoint: Any) -> None:
    if engine.sharded and not getattr(problem, "can_shard", False):
        raise ValueError("this model cannot be sharded under this engine; leave out sharded=True")
    if checkpoint is not None and Team(engine.sharded).size > 1:
        raise ValueError("a fit across several processes cannot keep a checkpoint; leave out checkpoint=")


def _choose(method: str | Engine, problem: Problem) -> tuple[Engine, str]:
    if isinstance(method, Gibbs | NUTS | SVI):
        return method, ""
    if not isinstance(method, str) or method.lower() not in (*ENGINES, "auto"):
        raise ValueError(f"method must be 'auto', 'gibbs', 'nuts', 'svi', Gibbs(), NUTS() or SVI(), not {method!r}")
    name, reason = problem.choose_method() if method.lower() == "auto" else (method.lower(), "")
    return ENGINES[name](), reason


@dataclass(frozen=True)
class _Job:
    engine: Engine
    reason: str
    schedule: Schedule
    seed: int
    bar: tqdm
    checkpoint: Checkpoint | None

    def run(self, problem: Problem) -> tuple[Draws, Run]:
        ascent_seed, chain_seed = np.random.SeedSequence(self.seed).spawn(2)
        summit, checkpoint = None, self.checkpoint
        if isinstance(self.engine, SVI):
            ascent = problem.svi(self.engine)
            summit = ascend(ascent, self.engine.num_steps, ascent_seed, self.bar)
            sampler = ascent.sampler(summit.state, self.schedule)
            checkpoint = None if summit.interrupted else checkpoint  # these are not an unbroken run's draws
        elif isinstance(self.engine, NUTS):
            sampler = problem.nuts(self.engine, self.schedule)
        else:
            sampler = problem.gibbs(self.engine, self.schedule)
        in_order = Team(self.engine.sharded).size > 1
        draws = run_chains(sampler, self.schedule, chain_seed, self.bar, checkpoint, in_order=in_order)
        num_draws = next(iter(draws.values())).shape[1]
        run = Run(
            method=self.engine.name,
            algorithm=sampler.algorithm,
            reason=self.reason,
            seed=self.seed,
            num_chains=self.schedule.num_chains,
            num_warmup=self.schedule.num_warmup,
            num_draws=num_draws,
            thinning=self.schedule.thinning,
            interrupted=num_draws < self.schedule.num_draws or bool(summit and summit.interrupted),
            settled=summit.settled if summit else None,
            steps=summit.steps if summit else [],
            bounds=summit.bounds if summit else [],
        )
        return draws, run
