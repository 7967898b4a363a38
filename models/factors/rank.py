"""How many directions of a draw stand above the noise. No rule here changes when the components are rotated.

`strengths` are relative to the edge that noise alone reaches, so the rank counts those over 1. `weakest` is the last
direction relative to the least that the data could detect at all (Baik, Ben Arous and Péché 2005). Over 1, the
truncation binds. `left_out` is that direction's share of the variance, which bounds that of any beyond it.
"""

import jax.numpy as jnp
from jax import Array

from npbayes.models.matrix.definition import Product


def of_matrix(product: Product, num_rows: Array, num_cells: Array) -> dict[str, Array]:
    """Set the singular values against the largest of the noise, σ·(√n + √p), over the root of the share observed."""
    n, p = num_rows, float(product.right.shape[1])
    left, right = (jnp.linalg.qr(side.T, "r") for side in (product.left, product.right))
    values, noise = jnp.linalg.svd(left @ right.T, compute_uv=False), product.noise * jnp.sqrt(n * p / num_cells)
    edge = noise * (n**0.5 + p**0.5)
    share = values[-1] ** 2 / (jnp.sum(values**2) + n * p * product.noise**2)
    return _findings(values / edge, values[-1] / noise / (n * p) ** 0.25, share) | {"edge": edge}


def of_covariance(product: Product, num_cells: Array) -> dict[str, Array]:
    """Count the eigenvalues of the covariance over (1 + √(p/n))², the largest that a sample of noise would have.

    Each column is in units of its spread given all the others. That depends on the covariance alone, so a factor that
    merely takes over one column's noise does not count. By Sylvester's law, a small matrix has the same count.
    """
    white = product.right / product.noise
    aspect = jnp.sqrt(white.shape[1] ** 2 / num_cells)
    values, vectors = jnp.linalg.eigh(white @ white.T)
    values = jnp.maximum(values, 0)
    unexplained = jnp.maximum(1 - (1 / (1 + values)) @ (vectors.T @ white) ** 2, 1e-6)
    above = jnp.linalg.eigvalsh(white / ((1 + aspect) ** 2 / unexplained - 1) @ white.T)[::-1]
    share = jnp.sum((vectors[:, 0] @ product.right) ** 2) / (jnp.sum(product.right**2) + jnp.sum(product.noise**2))
    return _findings(jnp.sqrt(jnp.maximum(above, 0)), values[0] / aspect, share)


def _findings(strengths: Array, weakest: Array, share: Array) -> dict[str, Array]:
    return {
        "rank": jnp.sum(strengths > 1, dtype=jnp.int32),
        "strengths": strengths,
        "weakest": weakest,
        "left_out": share,
    }
