"""How many directions of a draw stand above the noise. No rule here changes when the components are rotated.

`strengths` are relative to the edge that noise alone reaches, so the rank counts those over 1. `weakest` is the last
direction relative to the least that the data could detect at all (Baik, Ben Arous and Péché 2005). Over 1, the
truncation is too small. `left_out` is that direction's share of the variance, which bounds that of any beyond it.
"""

import numpy as np
from numpy.typing import ArrayLike

from npbayes.arrays import Floats
from npbayes.inference.diagnostics import Check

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


def of_matrix(left: Floats, right: Floats, noise: float, num_rows: int, num_cells: int) -> dict[str, ArrayLike]:
    """Set the singular values against the largest of the noise, σ·(√n + √p), over the root of the share observed."""
    n, p = num_rows, right.shape[1]
    squares, vectors = _eigenpairs(left @ left.T)
    root = vectors * np.sqrt(squares)
    values = _roots_of_eigenvalues(root.T @ (right @ right.T) @ root)[: min(n, p)]
    share, thinned = values[-1] ** 2 / (np.sum(values**2) + n * p * noise**2), noise * np.sqrt(n * p / num_cells)
    edge = thinned * (n**0.5 + p**0.5)
    return _findings(values / edge, values[-1] / thinned / (n * p) ** 0.25, share) | {"edge": edge}


def of_covariance(loadings: Floats, noise: Floats, num_cells: int) -> dict[str, ArrayLike]:
    """Count the eigenvalues of the covariance over (1 + √(p/n))², the largest that a sample of noise would have.

    Each column is in units of its spread given all the others. That depends on the covariance alone, so a factor that
    merely takes over one column's noise does not count. A small matrix has the same count (Sylvester's inertia).
    """
    white, aspect = loadings * (1 / noise), len(noise) / np.sqrt(num_cells)
    values, vectors = _eigenpairs(white @ white.T)
    turned = (vectors / np.sqrt(1 + values)).T @ white
    unexplained = np.maximum(1 - np.einsum("kj,kj->j", turned, turned), 1e-6)
    white *= ((1 + aspect) ** 2 / unexplained - 1) ** -0.5
    share = np.sum((vectors[:, 0] @ loadings) ** 2) / (np.vdot(loadings, loadings) + noise @ noise)
    return _findings(_roots_of_eigenvalues(white @ white.T), values[0] / aspect, float(share))


def _eigenpairs(gram: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(_finite(gram))
    return np.maximum(values, 0), vectors


def _roots_of_eigenvalues(gram: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(np.linalg.eigvalsh(_finite(gram))[::-1], 0)))


def _finite(gram: Floats) -> Floats:
    """LAPACK would raise on a draw that is not finite, which is for the report to tell."""
    return gram if np.isfinite(gram).all() else np.zeros_like(gram)


def _findings(strengths: Floats, weakest: float, share: float) -> dict[str, ArrayLike]:
    rank = np.int32(np.count_nonzero(strengths > 1))
    return {"rank": rank, "strengths": strengths, "weakest": weakest, "left_out": share}
