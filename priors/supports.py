"""The supports of NumPyro distributions."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution


def feasible_like(distribution: Distribution, prototype: Array) -> Array:
    """Return values in the support, to stand in for missing ones."""
    assert distribution.support is not None
    return jnp.asarray(distribution.support.feasible_like(prototype))


def in_support(distribution: Distribution, values: ArrayLike) -> ArrayLike:
    """A distribution that names no support allows everything."""
    return True if distribution.support is None else distribution.support(values)


def ends_of(distribution: Distribution) -> tuple[float | Array, float | Array]:
    return getattr(distribution.support, "lower_bound", -np.inf), getattr(distribution.support, "upper_bound", np.inf)
