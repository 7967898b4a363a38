"""A user's function with its arguments, and what tracing it shows."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from npbayes.arrays import Key
from npbayes.inference.discrete import (
    ModelStructure,
    draw_discrete,
    inspect_model,
    pointwise_log_likelihood,
    sum_out,
    without_subsampling,
)
from npbayes.inference.discrete.links import abstract_value
from npbayes.inference.discrete.terms import BoundModel, Model, Values, log_terms, run
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.layout import Layout
from npbayes.inference.generic.likelihood import Likelihood
from npbayes.priors.dirichlet_process import Sizes


@dataclass(frozen=True)
class Bound:
    """A model that takes no arguments, and its description."""

    model: BoundModel
    structure: ModelStructure

    @classmethod
    def of(cls, model: BoundModel) -> "Bound":
        return cls(model, inspect_model(model, for_these_data=True))

    @property
    def summed(self) -> BoundModel:
        """The model with its discrete sites summed out."""
        return sum_out(self.model, self.structure)


@dataclass(frozen=True)
class Target:
    """`usable` is the form of the `given` arguments on which it runs. Unlike `full`, `written` may subsample."""

    function: Model
    given: Arguments
    usable: Arguments
    written: Bound
    sizes: Sizes

    @classmethod
    def of(cls, function: Model, given: Arguments, sizes: Sizes | None = None) -> "Target":
        errors: list[Exception] = []
        sizes = sizes or Sizes()
        for usable in given.forms():
            try:
                return cls(function, given, usable, Bound.of(sizes.in_force()(usable.bind(function))), sizes)
            except Exception as error:  # a user's code may refuse a form in any way
                errors.append(error)
        if str(errors[-1]) != str(errors[0]):
            errors[0].add_note(f"With its arguments as JAX arrays, the model raised {errors[-1]!r}")
        raise errors[0]

    @cached_property
    def full(self) -> Bound:
        subsamples = any(site.subsampled for site in self.written.structure.sites.values())
        return Bound.of(without_subsampling(self.written.model)) if subsamples else self.written

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.full.model, self.full.structure)

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood.of(self.layout, self.full.structure)

    @property
    def discrete(self) -> tuple[str, ...]:
        return self.full.structure.names("finite discrete")

    @property
    def continuous(self) -> tuple[str, ...]:
        return self.full.structure.names("continuous")

    @property
    def inputs(self) -> list[str]:
        """The sites whose values determine all others."""
        return [*self.continuous, *self.discrete, *self.layout.params]

    @property
    def is_summable(self) -> bool:
        return self.full.structure.refusals["svi"] is None

    def with_discrete(self, key: Key, values: Values) -> tuple[dict[str, Array], Array]:
        """Draw the discrete sites if `values` lacks them, and count a fault if they have no valid distribution."""
        if all(name in values for name in self.discrete):
            return dict(values), jnp.zeros((), jnp.int32)
        drawn = draw_discrete(key, self.full.model, self.full.structure, values)
        return {**values, **drawn.values}, (~drawn.valid).astype(jnp.int32)

    def sites(self, values: Values) -> dict[str, Array]:
        """Return the value of every site, given those of the inputs."""
        trace = run(self.full.model, values)
        return {name: jnp.broadcast_to(trace[name]["value"], like.shape) for name, like in self.layout.shapes.items()}

    def terms(self, values: Values) -> dict[str, Array]:
        return log_terms(run(self.full.model, values))

    def pointwise(self, values: Values) -> dict[str, Array]:
        return pointwise_log_likelihood(self.full.model, self.full.structure, values, factors=self.likelihood.factors)

    @cached_property
    def probe(self) -> Program[tuple[dict[str, Array], dict[str, Array]]]:
        """From the inputs to each site's terms, and to the observed data."""

        def probe(values: Values) -> tuple[dict[str, Array], dict[str, Array]]:
            sites = self.sites(values)
            return self.terms(values), {site.name: sites[site.name] for site in self.layout.observed()}

        return Program(probe, self.abstract_inputs(), seldom_run=True)

    def abstract_inputs(self) -> dict[str, ShapeDtypeStruct]:
        sites = self.full.structure.sites
        return {
            name: abstract_value(sites[name]) if name in sites else self.layout.shapes[name] for name in self.inputs
        }
