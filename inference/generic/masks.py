"""Which elements of a model's sites `numpyro.handlers.mask` hides."""

from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution

from npbayes.arrays import Tensor
from npbayes.inference.discrete import Site
from npbayes.inference.discrete.links import abstract_value
from npbayes.inference.discrete.terms import BoundModel, Trace, Values, run, without_events


def masks_of(distribution: object) -> Iterator[Tensor | bool]:
    """Yield the masks around a distribution, each shaped to broadcast with its values."""
    while isinstance(distribution, ExpandedDistribution | Independent | MaskedDistribution):
        if isinstance(distribution, MaskedDistribution):
            mask = distribution._mask
            yield mask if isinstance(mask, bool) else mask.reshape(mask.shape + (1,) * distribution.event_dim)
        distribution = distribution.base_dist


def visit_constants(model: BoundModel, sites: Mapping[str, Site], visit: Callable[[Trace], None]) -> None:
    """Show `visit` a trace in which only what depends on a latent site is unknown."""

    def traced(values: Values) -> None:
        with jax.ensure_compile_time_eval():
            visit(run(model, values))

    jax.eval_shape(traced, {name: abstract_value(site) for name, site in sites.items() if site.kind != "observed"})


def term_masks(model: BoundModel, sites: Mapping[str, Site]) -> dict[str, np.ndarray]:
    """Return, for each site with masked terms, which of them count. A mask that a latent site sets hides no row."""
    found: dict[str, np.ndarray] = {}

    def visit(trace: Trace) -> None:
        for name, site in sites.items():
            elements = without_events(trace[name]["fn"])
            counts = np.ones(site.term_shape + (1,) * elements.event_dim, bool)
            for mask in masks_of(elements):
                counts &= True if isinstance(mask, jax.core.Tracer) else np.asarray(mask, bool)
            if not counts.all():
                found[name] = counts.reshape(site.term_shape)

    visit_constants(model, sites, visit)
    return found
