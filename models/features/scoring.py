"""New rows under a feature model, by annealed importance sampling over their coefficients (Neal 2001)."""

import zlib
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats
from npbayes.models.features.coefficients import Coefficients, pull_on
from npbayes.priors.compiling import jit

_TEMPERATURES = np.linspace(0, 1, 61) ** 4
_ROWS_AT_ONCE = 64


def annealed(
    kind: Coefficients, x: Floats, features: Floats, probabilities: Floats, noise: Floats
) -> Iterator[list[Floats]]:
    """Yield for a block of rows at a time the log weights, as (draw, row), and the coefficients, as (draw, row, slot).

    A weight's expectation is the row's density. A row's values seed its random numbers, so no other row matters.
    """
    for first in range(0, len(x), _ROWS_AT_ONCE):
        rows = x[first : first + _ROWS_AT_ONCE]
        padded = np.resize(np.where(np.isnan(rows), np.nan, rows).astype(np.float32), (_ROWS_AT_ONCE, x.shape[1]))
        seeds = np.array([zlib.crc32(row.data) for row in padded], np.uint32)
        yield [np.asarray(a)[:, : len(rows)] for a in _annealed(kind, seeds, padded, features, probabilities, noise)]


@partial(jit, static_argnums=0)
def _annealed(
    kind: Coefficients, seeds: Array, x: Array, features: Array, probabilities: Array, noise: Array
) -> tuple[Array, Array]:
    def for_row(seed: Array, row: Array, draw: tuple[Array, ...]) -> tuple[Array, Array]:
        number, features, probabilities, noise = draw
        seen, key = ~jnp.isnan(row), jax.random.fold_in(jax.random.key(seed), number)
        white, row = features * seen / noise, jnp.nan_to_num(row) / noise
        pulls, gram, logits = white @ row, white @ white.T, jax.scipy.special.logit(probabilities)

        def sweep(carry: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
            (left, log_weight), (heat, rise, logistic, normal) = carry, step

            def draw_one(k: Array, left: Array) -> Array:
                pull, square = pull_on(k, left, pulls, gram)
                slab = kind.slab(heat * pull, heat * square)
                return left.at[k].set(kind.drawn(slab, logits[k], logistic[k], normal[k]))

            left = jax.lax.fori_loop(0, len(left), draw_one, left)
            return (left, log_weight - rise * jnp.sum((row - left @ white) ** 2) / 2), None

        shape = len(_TEMPERATURES), len(features)
        randomness = (jnp.broadcast_to(each, shape) for each in kind.randomness(key, shape))
        heats = _TEMPERATURES.astype(features.dtype)  # JAX would reuse the precision that it first gave this array
        steps = jnp.asarray(heats), jnp.asarray(np.diff(_TEMPERATURES, append=1)), *randomness
        start = jnp.zeros(len(features), features.dtype), -seen.sum() * jnp.log(2 * jnp.pi * noise**2) / 2
        left, log_weight = jax.lax.scan(sweep, start, steps)[0]
        return log_weight, left

    draws = jnp.arange(len(noise)), features, probabilities, noise
    log_weights, left = jax.lax.map(lambda draw: jax.vmap(for_row, (0, 0, None))(seeds, x, draw), draws, batch_size=4)
    return log_weights, left
