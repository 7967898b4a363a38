"""A model's log density at a point, which holds its discrete sites, and its continuous ones unconstrained."""

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.distributions.util import sum_rightmost

from npbayes.inference.discrete.terms import Message, Trace, Values, log_terms, without_events
from npbayes.inference.generic.compiling import traced_once
from npbayes.inference.generic.target import Target

Point = dict[str, Array]


class Density:
    """`terms` gives each site's term at a point, with the log Jacobian, and `values` the sites in their supports."""

    def __init__(self, target: Target, example: Values) -> None:
        self.target, self.example, self.sites = target, example, target.full.structure.sites
        self._all = traced_once(self._terms_and_values, example)

    def terms(self, point: Values, names: list[str] | None = None) -> dict[str, Array]:
        return self._all.part(
            lambda found: {name: found[0][name] for name in (self.sites if names is None else names)}
        )(point)

    def values(self, point: Values) -> dict[str, Array]:
        return self._all.part(lambda found: found[1])(point)

    def potential(self, point: Values) -> Array:
        return -sum((term.sum() for term in self.terms(point).values()), jnp.zeros(()))

    def trace(self, point: Values, key: Array | int = 0) -> Trace:
        """Run the model. A site that the point lacks is drawn from its prior."""

        def value(site: Message) -> Array | None:
            if site["type"] != "sample" or site["name"] not in point:
                return None
            is_continuous = self.sites[site["name"]].kind == "continuous"
            return biject_to(site["fn"].support)(point[site["name"]]) if is_continuous else point[site["name"]]

        with handlers.block(), handlers.seed(rng_seed=key):
            return dict(handlers.trace(handlers.substitute(self.target.full.model, substitute_fn=value)).get_trace())

    def _terms_and_values(self, point: Values) -> tuple[dict[str, Array], dict[str, Array]]:
        terms = log_terms(trace := self.trace(point))
        for name in self.target.continuous:
            transform = biject_to(without_events(trace[name]["fn"]).support)
            jacobian = jnp.asarray(transform.log_abs_det_jacobian(point[name], trace[name]["value"]))
            counts = self.target.layout.unmasked(name)  # a mask on all of a site only makes its prior flat
            terms[name] += sum_rightmost(jacobian, max(jacobian.ndim - counts.ndim, 0)) * (
                counts if counts.any() else 1
            )
        return terms, {name: jnp.asarray(trace[name]["value"]) for name in point}


def unconstrained(site: Message) -> Array:
    return jnp.asarray(biject_to(site["fn"].support).inv(site["value"]))


def chosen(is_new: Array, new: Values, old: Values) -> Point:
    return dict(jax.tree.map(lambda first, second: jnp.where(is_new, first, second), new, old))
