"""`fit`: from a model and its data to a result, under any engine."""

import os
from typing import Any

import jax

from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.generic import GenericProblem
from npbayes.inference.job import Job
from npbayes.inference.memory import check_draws
from npbayes.inference.options import ENGINES, NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.protocol import Problem
from npbayes.inference.runtime import entry_point
from npbayes.inference.zoo import ZooModel
from npbayes.priors.checks import check_count


@entry_point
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
        A file that holds the chains as they run. The same call, made again, goes on from it, and so does one with
        another `num_samples`.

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
    if isinstance(engine, Gibbs) and engine.target_accept_prob and not isinstance(problem, GenericProblem):
        raise ValueError("this model's Gibbs sampler has no NUTS step; leave out target_accept_prob")
    problem = problem.prepare(engine)
    _check_sharding(engine, problem, checkpoint)
    usual_warmup, usual_draws = problem.default_length(engine)
    schedule = Schedule(
        int(num_chains),
        int(usual_warmup if num_warmup is None else num_warmup),
        int(usual_draws if num_samples is None else num_samples // thinning),
        int(thinning),
    )
    check_draws(schedule, {"any draw": 0.0})
    store = None if checkpoint is None else _checkpoint(checkpoint, problem, engine, schedule, int(seed))
    job = Job(engine, reason, schedule, int(seed), progress_bar, store)
    return job.fit(problem)


def _checkpoint(path: Any, problem: Problem, engine: Engine, schedule: Schedule, seed: int) -> Checkpoint:
    """The number of draws is no part of a run's identity, since a call may ask for more."""
    options = dict(vars(engine))
    if options.get("target_accept_prob", 0) is None:  # format 1's checkpoints of Gibbs have no such option
        del options["target_accept_prob"]
    settings = [repr(value) for value in options.values() if not callable(value)]
    lengths = schedule.num_chains, schedule.num_warmup, schedule.thinning
    identity = problem.identity(), engine.name, settings, lengths, seed, jax.enable_x64.value
    return Checkpoint(path, identity, schedule.num_draws)


def _bind(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Problem:
    if isinstance(model, type):
        raise TypeError(f"model must be an instance: write {model.__name__}() and not {model.__name__}")
    if isinstance(model, ZooModel):
        return model._bind(*args, **kwargs)
    if callable(model):
        return GenericProblem.of(model, args, kwargs)
    raise TypeError(f"model must come first, as in fit(DPMixture(), data); got {type(model).__name__}")


def _check_sharding(engine: Engine, problem: Problem, checkpoint: Any) -> None:
    if engine.sharded and not problem.can_shard:
        raise ValueError("this model cannot be sharded under this engine; leave out sharded=True")
    if checkpoint is not None and ProcessGroup(engine.sharded).size > 1:
        raise ValueError("a fit across several processes cannot keep a checkpoint; leave out checkpoint=")


def _choose(method: str | Engine, problem: Problem) -> tuple[Engine, str]:
    if isinstance(method, Gibbs | NUTS | SVI):
        return method, ""
    if not isinstance(method, str) or method.lower() not in (*ENGINES, "auto"):
        raise ValueError(f"method must be 'auto', 'gibbs', 'nuts', 'svi', Gibbs(), NUTS() or SVI(), not {method!r}")
    name, reason = problem.choose_method() if method.lower() == "auto" else (method.lower(), "")
    return ENGINES[name](), reason
