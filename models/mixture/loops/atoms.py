"""Clusters' parameters, and their conjugate draws in Numba.

Rows are as `table` has them. Atoms have the clusters on their last axis.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.table import DIAGONAL, FULL, RATE, SPHERICAL, TOTAL, Prior

_TINY = float(np.finfo(float).tiny)
_RIDGE = 1 + 8 * float(np.finfo(float).eps)  # keeps a very elongated scatter positive definite


class Atoms(NamedTuple):
    """(x − mean)·root is standard normal. `root` is lower triangular, or is one column that holds its diagonal.

    `parameters` has a chance for each share and a rate for each shape among the gamma functions' arguments.
    `frame` is a regression's, as `LinearFamily` has it.
    """

    mean: Floats
    root: Floats
    parameters: Floats
    frame: Floats


@jitable()
def draw_log_gamma(rng: np.random.Generator, shape: float) -> float:
    """A gamma of small shape underflows, so scale one of shape + 1 (Marsaglia and Tsang 2000)."""
    drawn = math.log(max(rng.standard_gamma(shape if shape > 1 else shape + 1), _TINY))
    return drawn if shape > 1 else drawn - rng.standard_exponential() / max(shape, 1e-300)


@jitable()
def draw_dirichlet(rng: np.random.Generator, shapes: Floats) -> None:
    """Replace the shapes by the draw."""
    highest, total = -np.inf, 0.0
    for i in range(len(shapes)):
        shapes[i] = draw_log_gamma(rng, shapes[i])
        highest = max(highest, shapes[i])
    for i in range(len(shapes)):
        shapes[i] = math.exp(shapes[i] - highest)
        total += shapes[i]
    for i in range(len(shapes)):
        shapes[i] /= total


@njit()
def draw_atoms(rng: np.random.Generator, prior: Prior, x: Floats, labels: Ints, size: int) -> Atoms:
    """Draw `size` clusters from their normal-Wishart or normal-gamma, gamma and Dirichlet posteriors."""
    dimension, width = prior.dimension, prior.root_width
    mean, root, frame = (
        np.zeros((dimension, size)),
        np.zeros((dimension, width, size)),
        _draw_frames(rng, prior, x, labels, size),
    )
    atoms = Atoms(mean, root, np.zeros((len(prior.kinds), size)), frame)
    counts, sums, scatters = _statistics(prior, x, labels, size, width)
    for k in range(size):
        if prior.is_tied and k:
            for d in range(dimension):
                for e in range(width):
                    atoms.root[d, e, k] = atoms.root[d, e, 0]
        else:
            _draw_root(rng, prior, len(x) if prior.is_tied else counts[k], scatters, k, atoms.root)
        precision = prior.mean_precision + counts[k]
        for d in range(dimension - 1, -1, -1):
            noise = rng.standard_normal() / math.sqrt(precision)
            for e in range(d + 1, width):
                noise -= atoms.root[e, d, k] * atoms.mean[e, k]
            atoms.mean[d, k] = noise / atoms.root[d, min(d, width - 1), k]
        for d in range(dimension):
            atoms.mean[d, k] += sums[k, d] / precision
        _draw_parameters(rng, prior, sums[k, dimension + prior.linear_width :], k, atoms.parameters)
    return atoms


@jitable()
def _draw_frames(rng: np.random.Generator, prior: Prior, x: Floats, labels: Ints, size: int) -> Floats:
    """A matrix normal-Wishart draw is the responses' columns of a Wishart root for responses and inputs together."""
    first, width = prior.dimension, prior.linear_width
    frames, counts, scatters = (
        np.zeros((width, prior.num_responses, size)),
        np.zeros(size),
        np.zeros((size, width, width)),
    )
    for i in range(len(x) if width else 0):
        counts[labels[i]] += x[i, first + prior.num_responses] != 0
        for d in range(width):
            for e in range(d + 1):
                scatters[labels[i], d, e] += x[i, first + d] * x[i, first + e]
    for k in range(size if width else 0):
        _draw_wishart_root(rng, prior.linear_freedom + counts[k], scatters[k], k, frames)
    return frames


@jitable()
def _statistics(prior: Prior, x: Floats, labels: Ints, size: int, width: int) -> tuple[Ints, Floats, Floats]:
    """Return each cluster's rows, its columns' sums, and what it adds to the scale. Tied ones add to the first's."""
    dimension = prior.dimension
    counts, sums = np.zeros(size, np.int64), np.zeros((size, x.shape[1]))
    scatters, residual = np.zeros((1 if prior.is_tied else size, dimension, width)), np.zeros(dimension)
    for i in range(len(x)):
        counts[labels[i]] += 1
        for column in range(x.shape[1]):
            sums[labels[i], column] += x[i, column]
    for i in range(-size, len(x) if dimension else 0):  # the prior's mean counts as a row of each cluster
        k, weight = (i + size, prior.mean_precision) if i < 0 else (labels[i], 1.0)
        shrinkage, own = 1 / (prior.mean_precision + counts[k]), 0 if prior.is_tied else k
        for d in range(dimension):
            residual[d] = (x[i, d] if i >= 0 else 0.0) - sums[k, d] * shrinkage
            for e in range(min(d + 1, width)):
                scatters[own, d, e] += weight * residual[d] * residual[e if width > 1 else d]
    return counts, sums, scatters


@jitable()
def _draw_root(rng: np.random.Generator, prior: Prior, count: int, scatters: Floats, k: int, root: Floats) -> None:
    dimension, freedom = prior.dimension, prior.degrees_of_freedom
    if prior.structure == FULL or prior.is_tied:
        _draw_wishart_root(rng, freedom + count, scatters[k], k, root)
    elif prior.structure == DIAGONAL:
        for d in range(dimension):
            root[d, 0, k] = _draw_chi(rng, freedom + count) / math.sqrt(1 + scatters[k, d, 0])
    elif prior.structure == SPHERICAL:
        scale = 1.0
        for d in range(dimension):
            scale += scatters[k, d, 0]
        drawn = _draw_chi(rng, freedom + count * dimension) / math.sqrt(scale)
        for d in range(dimension):
            root[d, 0, k] = drawn
    else:
        for d in range(dimension):
            root[d, min(d, prior.root_width - 1), k] = 1.0


@jitable()
def _draw_chi(rng: np.random.Generator, freedom: float) -> float:
    return max(math.sqrt(2.0) * math.exp(draw_log_gamma(rng, freedom / 2) / 2), 1e-15)


@jitable()
def _draw_wishart_root(rng: np.random.Generator, freedom: float, scale: Floats, k: int, root: Floats) -> None:
    """Bartlett's decomposition, for as many columns as `root` has. I + `scale` is factored in place as LᵀL."""
    dimension = len(scale)
    for d in range(dimension - 1, -1, -1):
        for e in range(d, -1, -1):
            rest = (1 + scale[d, d]) * _RIDGE if e == d else scale[d, e]
            for below in range(d + 1, dimension):
                rest -= scale[below, d] * scale[below, e]
            scale[d, e] = math.sqrt(max(rest, 1.0)) if e == d else rest / scale[d, d]
    for d in range(dimension):
        for e in range(min(d + 1, root.shape[1])):
            rest = _draw_chi(rng, freedom - d) if e == d else rng.standard_normal()
            for above in range(e, d):
                rest -= scale[d, above] * root[above, e, k]
            root[d, e, k] = rest / scale[d, d]


@jitable()
def _draw_parameters(rng: np.random.Generator, prior: Prior, arguments: Floats, k: int, parameters: Floats) -> None:
    """`arguments` has what a cluster's rows add to the gamma functions, and is overwritten."""
    first = 0
    for s in range(len(arguments)):
        arguments[s] += prior.empty[len(prior.empty) - len(arguments) + s]
        if prior.kinds[s] == RATE:
            parameters[s - 1, k] = max(math.exp(draw_log_gamma(rng, arguments[s - 1])) / arguments[s], _TINY)
        elif prior.kinds[s] == TOTAL:
            draw_dirichlet(rng, arguments[first:s])
            for share in range(first, s):
                parameters[share, k] = max(arguments[share], _TINY)
        if prior.kinds[s] in (RATE, TOTAL):
            first = s + 1
