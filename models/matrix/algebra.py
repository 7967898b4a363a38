"""Small pieces of linear algebra for the sweeps, as plain loops, which Numba compiles far faster than NumPy's."""

import math

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import njit

VECTORISED = {"reassoc", "contract"}
"""Lets a sum be added in any order. Infinities and NaN keep their meaning."""

_RIDGE = 1 + 1e-13  # outweighs the rounding in a matrix of cross-products, which so stays positive definite


@njit(fastmath=VECTORISED)
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@njit(fastmath=VECTORISED)
def add_multiple(vector: Floats, factor: float, other: Floats) -> None:
    for j in range(len(vector)):
        vector[j] += factor * other[j]


@njit()
def multiply(vector: Floats, factor: float) -> None:
    for j in range(len(vector)):
        vector[j] *= factor


@njit()
def fill_with_normals(rng: np.random.Generator, vector: Floats) -> None:
    for j in range(len(vector)):
        vector[j] = rng.standard_normal()


@njit()
def cholesky(matrix: Floats, size: int) -> Floats:
    """Return the lower root of the first `size` rows and columns, of which only the lower triangle is read."""
    root = np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j] * (_RIDGE if i == j else 1.0)
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            root[i, j] = math.sqrt(rest) if i == j else rest / root[j, j]
    return root


@njit()
def inverse(root: Floats) -> Floats:
    """Invert a lower triangle."""
    inverted = np.zeros(root.shape)
    for i in range(len(root)):
        inverted[i, i] = 1.0
        for k in range(i):
            for j in range(k + 1):
                inverted[i, j] -= root[i, k] * inverted[k, j]
        multiply(inverted[i], 1 / root[i, i])
    return inverted


@njit()
def draw_normal(rng: np.random.Generator, root: Floats, pull: Floats) -> None:
    """Replace `pull` by a draw whose precision is root·rootᵀ, and whose mean is the covariance times `pull`."""
    for i in range(len(root)):
        for k in range(i):
            pull[i] -= root[i, k] * pull[k]
        pull[i] /= root[i, i]
    for i in range(len(root) - 1, -1, -1):
        pull[i] = (pull[i] + rng.standard_normal()) / root[i, i]
        for k in range(i):
            pull[k] -= root[i, k] * pull[i]
