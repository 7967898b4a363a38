"""Clusters' parameters drawn from their conjugate posteriors, in NumPy.

They come from `RandomState`, whose stream is frozen. Saved fits rely on that, so the calls must keep their order.
"""

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.priors.components.additive import Kind
from npbayes.priors.components.linear import LinearFamily
from npbayes.priors.components.whitening import Whitening


def draw_gaussians(
    rng: np.random.RandomState, prior: Whitening, x: Floats, labels: Ints, size: int
) -> tuple[Floats, Floats]:
    """Draw means and precisions' roots from their normal-Wishart or normal-gamma posteriors. `x` is whitened."""
    precisions, centres, counts, scatters = gaussian_statistics(prior, x, labels, size)
    noise = rng.standard_normal(centres.shape) / np.sqrt(precisions)[:, None]
    roots = draw_roots(rng, prior, counts, scatters)
    return centres + (np.linalg.solve(roots.mT, noise[..., None])[..., 0] if roots.ndim == 3 else noise / roots), roots


def gaussian_statistics(prior: Whitening, x: Floats, labels: Ints, size: int) -> tuple[Floats, Floats, Ints, Floats]:
    """Return the means' posterior precisions and centres, then what each covariance gains in freedom and in scale."""
    is_matrix, counts = prior.structure in ("full", "tied"), np.bincount(labels, minlength=size)
    precisions, centres = prior.mean_precision + counts, np.zeros((size, prior.dimension))
    scatters = np.zeros((size, *[prior.dimension] * (1 + is_matrix)))
    for atom in np.flatnonzero(counts):
        rows = x[labels == atom]
        centres[atom] = rows.sum(0) / precisions[atom]
        rows = np.vstack([rows - centres[atom], np.sqrt(prior.mean_precision) * centres[atom]])
        scatters[atom] = rows.T @ rows if is_matrix else np.square(rows).sum(0)
    if prior.structure == "tied":
        counts, scatters = counts.sum(keepdims=True), scatters.sum(0, keepdims=True)
    if prior.structure == "spherical":
        counts, scatters = counts * prior.dimension, scatters.sum(1, keepdims=True)
    return precisions, centres, counts, scatters


def draw_roots(rng: np.random.RandomState, prior: Whitening, counts: Ints, scatters: Floats) -> Floats:
    if scatters.ndim == 3:
        return _wishart_roots(rng, prior.degrees_of_freedom + counts, scatters, scatters.shape[1])
    squares = rng.chisquare(prior.degrees_of_freedom + counts[:, None], scatters.shape)
    return np.asarray(np.maximum(np.sqrt(squares / (1 + scatters)), 1e-15))


def draw_frames(rng: np.random.RandomState, family: LinearFamily, x: Floats, labels: Ints, size: int) -> Floats:
    """Draw linear models' atoms from their matrix normal-Wishart posteriors. All rows of `x` must count."""
    counts, scatters = np.bincount(labels, minlength=size), np.zeros((size, family.width, family.width))
    for atom in np.flatnonzero(counts):
        scatters[atom] = (rows := x[labels == atom]).T @ rows
    return _wishart_roots(rng, family.degrees_of_freedom + counts, scatters, family.num_responses)


def draw_parameters(rng: np.random.RandomState, kind: Kind, arguments: Floats) -> Floats:
    """Draw from a gamma, a beta or a Dirichlet, keeping off the edge of its support."""
    limits = np.finfo(float)
    if kind == "gamma":
        return np.asarray(np.maximum(np.exp(_log_gammas(rng, arguments[..., 0])) / arguments[..., 1], limits.tiny))
    logs = _log_gammas(rng, arguments)
    gammas = np.exp(logs - logs.max(-1, keepdims=True))
    shares = np.maximum(gammas / gammas.sum(-1, keepdims=True), limits.tiny)
    return np.asarray(np.minimum(shares[..., 0], 1 - limits.eps) if kind == "beta" else shares)


def _log_gammas(rng: np.random.RandomState, shapes: Floats) -> Floats:
    """A gamma of small shape underflows, so scale one of shape + 1 (Marsaglia and Tsang 2000)."""
    return np.asarray(np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes)


def _wishart_roots(rng: np.random.RandomState, degrees_of_freedom: Floats, scatters: Floats, width: int) -> Floats:
    """Bartlett's decomposition, for the inverse scales I + `scatters`. Return the first `width` columns."""
    dimension = scatters.shape[1]
    identity, below = np.eye(dimension), np.tril_indices(dimension, -1, width)
    # A ridge at the size of rounding error keeps a very elongated scatter positive definite.
    scales = (identity + scatters) * (1 + 8 * np.finfo(float).eps * identity)
    squares = rng.chisquare(degrees_of_freedom[:, None] - np.arange(width))
    bartlett = np.maximum(np.sqrt(squares), 1e-15)[:, None] * identity[:, :width]
    bartlett[:, *below] = rng.standard_normal((len(scales), len(below[0])))
    # Factored in reverse order, a scale's inverse has a lower triangular root.
    return np.tril(np.linalg.solve(np.linalg.cholesky(scales[:, ::-1, ::-1])[:, ::-1, ::-1].mT, bartlett))
