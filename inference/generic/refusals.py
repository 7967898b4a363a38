"""What is refused before anything compiles: data that the model rules out, and engines that cannot fit it."""

from collections.abc import Iterator

import jax
import numpy as np

from npbayes.inference.discrete.terms import Message, Values, run
from npbayes.inference.generic.masks import masks_of
from npbayes.inference.generic.target import Target
from npbayes.inference.options import ENGINES, SVI, Engine, Gibbs


def refusal(target: Target, method: str) -> str | None:
    """Return why an engine cannot fit the model, or None if it can."""
    return target.written.structure.refusals[method] or next(_reasons(target, method), None)


def _reasons(target: Target, method: str) -> Iterator[str]:
    for name in target.layout.unsupported:
        yield f"site {name!r} is mutable, or is a parameter that is not one array"
    if not target.inputs:
        yield "the model has no latent site, so there is nothing to infer"
    if method != "svi":
        for name in target.layout.params:
            yield f"site {name!r} is a numpyro.param, which a Markov chain would never move unless it had a prior"
    if method != "gibbs" and len(target.inputs) == len(target.discrete):
        yield f"site {target.discrete[0]!r} is discrete, and the model has no continuous site"
    if method == "svi" and not target.is_summable:
        yield str(target.full.structure.refusals["svi"])


def check_engine(target: Target, engine: Engine) -> None:
    if reason := refusal(target, engine.name):
        others = " or ".join(f"method={name!r}" for name in ENGINES if not refusal(target, name))
        advice = f"Use {others}." if others else "No other engine can fit it either."
        raise ValueError(f"method={engine.name!r} cannot fit this model: {reason}. {advice}")
    if isinstance(engine, Gibbs) and engine.collapsed:
        raise ValueError("Gibbs(collapsed=True) is for the zoo's mixtures; use Gibbs() for your own model")
    if isinstance(engine, SVI) and engine.batch_size is not None:
        raise ValueError(
            "SVI(batch_size=) cannot tell which of your model's arrays hold rows; write numpyro.plate(name, size, "
            f"subsample_size={engine.batch_size}) in the model, index the data by it, and use SVI()"
        )


def check_observed(target: Target) -> None:
    """Refuse observed values that are not finite or lie outside a fixed support, unless they are masked."""

    def visit(values: Values) -> None:
        trace = run(target.full.model, values)
        with jax.ensure_compile_time_eval():
            for site in target.layout.observed():
                _check_site(trace[site.name], site.shape)

    jax.eval_shape(visit, target.abstract_inputs())


def _check_site(site: Message, shape: tuple[int, ...]) -> None:
    """What depends on a latent site is unknown here. The search for a start finds those faults."""
    masks = list(masks_of(site["fn"]))
    if any(isinstance(array, jax.core.Tracer) for array in (site["value"], *masks)):
        return
    value = np.broadcast_to(site["value"], shape)
    counted = np.all([np.ones(shape, bool), *(np.broadcast_to(mask, shape) for mask in masks)], 0)
    with np.errstate(over="ignore"):
        finite = np.isfinite(value.astype(jax.dtypes.canonicalize_dtype(float)))
    _refuse(site["name"], value, counted & ~finite, "is not finite. Drop it, or mask it with numpyro.handlers.mask")
    support = site["fn"].support
    while hasattr(support, "reinterpreted_batch_ndims"):
        support = support.base_constraint
    if not isinstance(inside := support(value), jax.core.Tracer):
        outside = ~np.asarray(inside) & counted.all(tuple(range(np.ndim(inside), len(shape))))
        _refuse(site["name"], value, outside, f"is outside the support of its distribution, {support}")


def _refuse(name: str, value: np.ndarray, wrong: np.ndarray, why: str) -> None:
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0])
        count = f" (the first of {wrong.sum():,})" if wrong.sum() > 1 else ""
        raise ValueError(f"site {name!r} observes {value[first]}{position(first)}{count}, which {why}")


def position(index: tuple[object, ...]) -> str:
    """Say where an element is in its site."""
    return f" at position {', '.join(map(str, index))}" if index else ""
