"""A component that is a user's NumPyro function. Its mixtures go through the generic engines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Distribution

from npbayes.arrays import Tensor
from npbayes.priors.supports import feasible_like

ComponentFunction = Callable[[], Distribution]


@dataclass(frozen=True)
class CodedAtoms:
    """`function` draws one cluster's parameters and returns its rows' distribution. `sites` has those of all."""

    function: ComponentFunction
    sites: dict[str, Array]

    @classmethod
    def of(cls, function: ComponentFunction, name: str, size: int) -> Self:
        with handlers.trace() as trace, numpyro.plate(name, size):
            rows = function()
        sites = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
        if not (isinstance(rows, Distribution) and sites):
            raise TypeError(
                "a component's function must draw its parameters by numpyro.sample, and return a distribution"
            )
        return cls(function, sites)

    def observed(self, z: ArrayLike, values: Tensor | None) -> tuple[Distribution, Tensor | None]:
        """Return the distribution of the rows in clusters `z`, with missing values masked, and those to observe."""
        with handlers.block(), handlers.substitute(data={name: value[z] for name, value in self.sites.items()}):
            rows = self.function()
        shape = rows.shape()[jnp.ndim(z) :]
        if values is None:
            return rows.to_event(len(shape) - rows.event_dim), None
        if (shape or (1,)) != values.shape[1:]:
            raise ValueError(f"the component's rows have the shape {shape}, and data has {values.shape[1]} columns")
        values = values.reshape(len(values), *shape)
        if not rows.event_dim:
            seen = ~jnp.isnan(values)
            values = jnp.where(seen, values, feasible_like(rows, jnp.asarray(values)))
            return rows.mask(seen).to_event(len(shape)), values.astype(int) if rows.is_discrete else values
        return rows, values
