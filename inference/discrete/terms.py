"""A model's log density as one array of terms for each site, with nothing summed that need not be."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution, constraints
from numpyro.primitives import Messenger

Model = Callable[..., object]
BoundModel = Callable[[], object]
Values = Mapping[str, Array]
Message = dict[str, Any]
Trace = Mapping[str, Message]


def bind(model: Model, args: Sequence[object], kwargs: Mapping[str, object] | None) -> BoundModel:
    """Return the model with its arguments filled in."""
    return lambda: model(*args, **(kwargs or {}))


def run(model: BoundModel, values: Values) -> Trace:
    """Trace a model at the given values, out of sight of any enclosing handler."""
    with handlers.block(), handlers.seed(rng_seed=0):
        return dict(handlers.trace(handlers.substitute(model, data=dict(values))).get_trace())


def log_terms(trace: Trace) -> dict[str, Array]:
    """Return each sample site's log density element by element, with the user's scales but not a subsample's."""
    return {name: log_term(site, trace) for name, site in trace.items() if site["type"] == "sample"}


def log_term(site: Message, trace: Trace) -> Array:
    elements = without_events(site["fn"])
    term = jnp.asarray(elements.log_prob(site["value"]), float)
    if not site["is_observed"] and elements.support.is_discrete:
        # Elements may have different ranges, and with validation off nothing else rules out the excess.
        term = jnp.where(elements.support(site["value"]), term, -jnp.inf)
    if site["scale"] is None:
        return term
    scale = jnp.asarray(site["scale"] / prod(subsample_ratios(site, trace).values()))
    return term * scale.reshape(scale.shape + (1,) * (site["fn"].event_dim - elements.event_dim))


def without_events(distribution: Any) -> Any:
    """Undo `to_event`, whose sum over elements would hide that they are independent."""
    if type(distribution) not in (Independent, ExpandedDistribution, MaskedDistribution):
        return distribution
    inner = without_events(distribution.base_dist)
    opened = distribution.event_shape[: distribution.event_dim - inner.event_dim]
    if not opened:
        return distribution
    if type(distribution) is MaskedDistribution:
        mask = distribution._mask
        return inner.mask(mask if isinstance(mask, bool) else mask.reshape(mask.shape + (1,) * len(opened)))
    return inner.expand(distribution.batch_shape + opened)


def bare(distribution: Any) -> Any:
    """Return a distribution without what plates, masks and `to_event` have put around it."""
    is_wrapped = type(distribution) in (Independent, ExpandedDistribution, MaskedDistribution)
    return bare(distribution.base_dist) if is_wrapped else distribution


def is_real(support: Any) -> bool:
    """Say whether a support is the whole line in every element."""
    is_wrapped = isinstance(support, constraints.independent)
    return is_real(support.base_constraint) if is_wrapped else isinstance(support, type(constraints.real))


def subsample_ratios(site: Message, trace: Trace) -> dict[str, float]:
    """Return size / subsample size for each plate around a site that subsamples."""
    frames = [frame for frame in site["cond_indep_stack"] if frame.name in trace]
    ratios = {frame.name: trace[frame.name]["args"][0] / frame.size for frame in frames}
    return {name: ratio for name, ratio in ratios.items() if ratio != 1}


class without_subsampling(Messenger):
    """Wrap a model so that every plate visits all of its elements."""

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "plate":
            size = msg["args"][0]
            msg.update(args=(size, None), value=jnp.arange(size))
