"""How many directions of a draw stand above the noise. No rule here changes when the components are rotated.

`strengths` are relative to the edge that noise alone reaches, so the rank counts those over 1. `weakest` is the last
direction relative to the least that the data could detect at all (Baik, Ben Arous and Péché 2005). Over 1, the
truncation is too small. `left_out` is that direction's share of the variance, which bounds that of any beyond it.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats
from npbayes.inference.diagnostics import Check
from npbayes.models.matrix.cells import Product

_MAX_SHARE_DETECTED = 0.1


def is_too_small(weakest: Floats) -> bool:
    return bool(np.mean(weakest > 1) > _MAX_SHARE_DETECTED)


def check_truncation(size: int, max_rank: int, automatic: bool, weakest: Floats, left_out: Floats) -> Check:
    if size >= max_rank:
        return Check("truncation", "ok", f"{size} allows every rank that the data can have.")
    found = f"the weakest of {size} directions has {100 * float(left_out.mean()):.2g}% of the variance"
    if not is_too_small(weakest):
        return Check("truncation", "ok", f"{found}, too little to detect, so it is large enough.")
    cap, advice = " at this engine's cap" * automatic, f"Try truncation={min(2 * size, max_rank)}."
    return Check("truncation", "failure", f"it is too small{cap}: {found}, so others may lie beyond. {advice}")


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
    merely takes over one column's noise does not count. A small matrix has the same count (Sylvester's inertia).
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
