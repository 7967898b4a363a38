"""Slice sampling, for hyperparameters under any prior. It needs no tuning and no gradient."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from npbayes.arrays import Key

_WIDTH = 6.0
_MAX_TRIES = 40


def slice_step(key: Key, log_density: Callable[[Array], Array], position: Array) -> Array:
    """Move an unconstrained vector by shrinking a box around it (Neal 2003, section 5.1).

    Staying put after the last try keeps the step reversible.
    """
    uniforms = jax.random.uniform(key, (_MAX_TRIES + 2, len(position)))
    level = log_density(position) + jnp.log(uniforms[0, 0])
    lower = position - _WIDTH * uniforms[1]

    def attempt(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        row, _, _, lower, upper = carry
        point = lower + uniforms[row] * (upper - lower)
        height = log_density(point)
        below = point < position
        accepted = jnp.isfinite(height) & (height >= level)
        return row + 1, accepted, point, jnp.where(below, point, lower), jnp.where(below, upper, point)

    start: tuple[Array, ...] = (jnp.array(2), jnp.array(False), position, lower, lower + _WIDTH)
    _, accepted, point, *_ = jax.lax.while_loop(lambda c: ~c[1] & (c[0] < len(uniforms)), attempt, start)
    return jnp.where(accepted, point, position)
