"""`fit` and `load`: from a model and its data, or from a file, to a result."""

import os
from functools import partial
from typing import Any, overload

from npbayes.inference import generic, serialization, stopping, storage
from npbayes.inference.checkpoint import Checkpoint
from npbayes.inference.declaration import Declaration, Problem
from npbayes.inference.discrete.terms import Model
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.job import Job
from npbayes.inference.kernels import Draws
from npbayes.inference.memory import check_draws
from npbayes.inference.options import ENGINES, NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.process_group import ProcessGroup
from npbayes.inference.result import Fit, Run
from npbayes.inference.runtime import entry_point
from npbayes.inference.zoo import Result, ZooModel
from npbayes.priors.checks import check_count


@overload
def fit(  # type: ignore[overload-overlap]
    model: ZooModel[Result],
    *args: object,
    method: str | Engine = "auto",
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    **kwargs: object,
) -> Result: ...


@overload
def fit(
    model: Model,
    *args: object,
    method: str | Engine = "auto",
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    **kwargs: object,
) -> GenericFit: ...


@entry_point
def fit(
    model: Model,
    *args: object,
    method: str | Engine = "auto",
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    **kwargs: object,
) -> Fit:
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
        The steps that each chain discards, and takes after those. With neither given, the chains run until the report
        passes with a margin or a budget of work is spent, and are thinned to the usual number of draws.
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
    declaration = _declare(model, args, kwargs)
    engine, reason = _choose(method, declaration)
    problem = declaration.under(engine)
    if checkpoint is not None and ProcessGroup(engine.sharded).size > 1:
        raise ValueError("a fit across several processes cannot keep a checkpoint; leave out checkpoint=")
    is_open_ended = num_warmup is None and num_samples is None

    def job(problem: Problem, reason: str, path: str | os.PathLike[str] | None, work: float | None = None) -> Job:
        usual_warmup, usual_draws = problem.declaration.lengths[problem.engine.name]
        schedule = Schedule(
            int(num_chains),
            int(usual_warmup if num_warmup is None else num_warmup),
            int(usual_draws if num_samples is None else num_samples // thinning),
            int(thinning),
        )
        schedule = stopping.affordable(schedule, work) if work and is_open_ended else schedule
        check_draws(schedule, {"any draw": 0.0})
        store = None if path is None else Checkpoint(path, problem.identity(), problem.engine, schedule, int(seed))
        return Job(reason, schedule, int(seed), progress_bar, store, is_open_ended and problem.engine.name != "svi")

    def finish(variational: Problem, optimum: object, draws: Draws) -> Fit | None:
        why = "SVI was tried first, and failed its check"
        if exact := variational.exact(optimum, declaration):
            return job(exact, why, checkpoint, exact.work(draws)).fit(exact)
        if declaration.affords_nuts(variational):
            exact = declaration.under(NUTS()).at(variational.truncation)
            return job(exact, why, checkpoint).fit(exact)
        return None

    if (
        reason
        and isinstance(engine, SVI)
        and (problem.declaration.audits_by_gibbs or declaration.affords_nuts(problem))
    ):
        return job(problem, reason, None).fit(problem, finish)  # a checkpoint is for the chains that may follow
    return job(problem, reason, checkpoint).fit(problem)


@overload
def load(path: str | os.PathLike[str], model: ZooModel[Result]) -> Result: ...  # type: ignore[overload-overlap]


@overload
def load(path: str | os.PathLike[str], model: Model) -> GenericFit: ...


@overload
def load(path: str | os.PathLike[str], model: None = None) -> Any: ...


@entry_point
def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """Open a fit written by `Fit.save`.

    Parameters
    ----------
    path
        The file. It holds no code, and none is run.
    model
        The model that was fitted. It is needed only if it was, or held, your own code. With a model from the zoo, an
        editor knows the fit's methods, and a fit of another kind of model is refused.
    """
    header, groups = storage.read(path)
    result: type[Fit] = serialization.class_named(header["result"])
    saved, given = header["model"].get("class"), serialization.name_of(type(model))
    if given and saved != given:
        raise ValueError(f"{os.fspath(path)!r} holds a fit of {saved or 'your own model'}, and not of {given}")
    loaded = result(serialization.decode(header["model"], model), groups, Run.from_header(header["run"]))
    loaded.continuation = partial(_run_again, loaded)
    return loaded


def _run_again(saved: Fit, num_samples: int, progress_bar: bool) -> Fit:
    """Each step has its own key, so a longer run from the same seed passes through the saved draws."""
    run = saved.run
    try:
        if lost := [name for name in ("guide", "init") if name in run.options]:
            raise ValueError(f"its file does not hold the {lost[0]}= of its engine")
        arguments, keywords = saved.fitted_arguments(), saved.fitted_keywords()
    except ValueError as error:
        raise ValueError(f"this saved fit cannot be extended: {error}. Fit again with a larger num_samples") from error
    model: Model = saved.model_as_given()
    longer = run.as_keywords()
    longer["method"] = ENGINES[run.method](**run.options)
    longer["num_samples"] += num_samples
    return fit(model, *arguments, **longer, progress_bar=progress_bar, **keywords)


def _declare(model: Model, args: tuple[object, ...], kwargs: dict[str, object]) -> Declaration:
    if isinstance(model, type):
        raise TypeError(f"model must be an instance: write {model.__name__}() and not {model.__name__}")
    if isinstance(model, ZooModel):
        return model.declare(*args, **kwargs)
    if callable(model):
        return generic.declare(model, args, kwargs)
    raise TypeError(f"model must come first, as in fit(DPMixture(), data); got {type(model).__name__}")


def _choose(method: str | Engine, declaration: Declaration) -> tuple[Engine, str]:
    if isinstance(method, Gibbs | NUTS | SVI):
        return method, ""
    if not isinstance(method, str) or method.lower() not in (*ENGINES, "auto"):
        raise ValueError(f"method must be 'auto', 'gibbs', 'nuts', 'svi', Gibbs(), NUTS() or SVI(), not {method!r}")
    name, reason = declaration.choose_method() if method.lower() == "auto" else (method.lower(), "")
    return ENGINES[name](), reason
