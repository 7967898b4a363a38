"""Sums over many rows. In float32, XLA's products of a vector and its scatters lose 1% over ten million terms."""

import jax
import jax.numpy as jnp
from jax import Array

_ROWS_AT_ONCE = 4096
_TERMS_AT_ONCE = 1024


def over_rows(left: Array, right: Array) -> Array:
    """Return `left` @ `right` as a sum of the products of chunks of rows. XLA adds those pairwise."""
    num_chunks = len(right) // _ROWS_AT_ONCE
    if num_chunks < 2:
        return left @ right

    def product(first: Array) -> Array:
        sides = ((left, -1), (right, 0))
        return jnp.matmul(*(jax.lax.dynamic_slice_in_dim(side, first, _ROWS_AT_ONCE, axis) for side, axis in sides))

    end = num_chunks * _ROWS_AT_ONCE
    return jnp.sum(jax.lax.map(product, jnp.arange(0, end, _ROWS_AT_ONCE)), 0) + left[..., end:] @ right[end:]


def by_group(values: Array, groups: Array, num_groups: int) -> Array:
    """Sum each group's values, in chunks that hold about a thousand for each group."""
    size = _TERMS_AT_ONCE * num_groups
    if len(values) <= size:
        return jax.ops.segment_sum(values, groups, num_groups)
    places = jnp.arange(len(values)) // size * num_groups + groups
    return jax.ops.segment_sum(values, places, -(-len(values) // size) * num_groups).reshape(-1, num_groups).sum(0)
