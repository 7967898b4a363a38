"""Missing Gaussian cells and intervals in Numba: an atom's distribution of them given their row, and draws from it."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.priors.components.normal import LOG_2PI


class Missing(NamedTuple):
    """`mask` marks the missing Gaussian cells, and has no rows if there are none.

    Column j of `directions` is where the data's column j points in whitened units, with length 1. Unless they have no
    rows, `lower` and `upper` bound ``coordinates @ row``, and a cell is an interval where `lower` is the smaller.
    """

    mask: Bools
    directions: Floats
    lower: Floats
    upper: Floats
    coordinates: Floats

    def of_rows(self, rows: Ints | slice) -> "Missing":
        lower, upper = (own[rows] if len(own) else own for own in (self.lower, self.upper))
        return Missing(
            self.mask[rows] if len(self.mask) else self.mask, self.directions, lower, upper, self.coordinates
        )


@njit()
def filled(rng: np.random.Generator, missing: Missing, atoms: Atoms, x: Floats, labels: Ints) -> Floats:
    """Return the rows with a new draw in their missing Gaussian cells, and then in each interval."""
    if not len(missing.mask):
        return x
    x, (dimension, width, _) = x.copy(), atoms.root.shape
    work = np.zeros((2 * dimension + 2, dimension) if width > 1 else (0, 0))
    for i in range(len(x)):
        k = labels[i]
        if width > 1 and not is_complete(missing, i):
            condition(missing, atoms, k, x, i, work)
        for d in range(dimension - 1, -1, -1):
            if not missing.mask[i, d]:
                continue
            if width == 1:
                x[i, d] = atoms.mean[d, k] + rng.standard_normal() / atoms.root[d, 0, k]
                continue
            moves, factor = work[-1], work[dimension + d]
            moves[d] = rng.standard_normal() - moves[d]
            for later in range(d + 1, dimension):
                moves[d] -= factor[later] * moves[later] if missing.mask[i, later] else 0.0
            moves[d] /= factor[d]
            for e in range(dimension):
                x[i, e] += missing.directions[e, d] * moves[d]
    if len(missing.lower):
        _draw_intervals(rng, missing, atoms, x, labels)
    return x


@jitable()
def _draw_intervals(rng: np.random.Generator, missing: Missing, atoms: Atoms, x: Floats, labels: Ints) -> None:
    """Draw each given its row's other cells. `effects` is what a move of each column does to the standardised row."""
    dimension, width, size = atoms.root.shape
    effects, standard, lengths = np.zeros((dimension, width)), np.zeros(dimension), np.zeros(dimension)
    last, before = np.zeros(size, np.int64), np.zeros(len(x), np.int64)  # each cluster's rows, counted from 1
    for i in range(len(x)):
        before[i], last[labels[i]] = last[labels[i]], i + 1
    for k in range(size):
        for d in range(dimension if last[k] else 0):
            for e in range(width):
                effects[d, e] = atoms.root[d, 0, k] if width == 1 else 0.0
                for f in range(max(d, e), dimension if width > 1 else 0):
                    effects[d, e] += missing.directions[f, d] * atoms.root[f, e, k]
            lengths[d] = math.sqrt(_dot(effects[d], effects[d]))
        i = last[k] - 1
        while i >= 0:
            is_ready = False
            for d in range(dimension):
                if not missing.lower[i, d] < missing.upper[i, d]:
                    continue
                for e in range(0 if is_ready else dimension):
                    standard[e] = 0.0
                    for f in range(e, dimension if width > 1 else e + 1):
                        standard[e] += (x[i, f] - atoms.mean[f, k]) * atoms.root[f, min(e, width - 1), k]
                is_ready, present, pull = True, 0.0, effects[d, 0] * standard[d] if width == 1 else 0.0
                for e in range(d + 1):
                    present += missing.coordinates[d, e] * x[i, e]
                for e in range(width if width > 1 else 0):
                    pull += effects[d, e] * standard[e]
                pull, scale = pull / lengths[d], lengths[d] / (missing.coordinates[d, d] * missing.directions[d, d])
                low, high = (
                    pull + scale * (missing.lower[i, d] - present),
                    pull + scale * (missing.upper[i, d] - present),
                )
                move = (_draw_between(rng, low, high) - pull) / lengths[d]
                for e in range(width if width > 1 else 0):
                    standard[e] += move * effects[d, e]
                for e in range(d, dimension if width > 1 else d + 1):
                    x[i, e] += move * missing.directions[e, d]
            i = before[i] - 1


@jitable()
def _draw_between(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a standard normal by rejection from a uniform, a normal or an exponential (Robert 1995)."""
    sign = -1.0 if low + high < 0 else 1.0
    a, b = min(sign * low, sign * high), max(sign * low, sign * high)
    nearest, rate = max(a, 0.0), (a + math.sqrt(a * a + 4)) / 2
    for _ in range(1000):  # each accepts a third at least, unless a bound is not a number
        if (b - nearest) * (b + nearest) < 4:
            z = a + (b - a) * rng.random()
            cost = (z - nearest) * (z + nearest) / 2
        elif a < 0.3:
            z, cost = rng.standard_normal(), 0.0
        else:
            z = a + rng.standard_exponential() / rate
            cost = (z - rate) ** 2 / 2
        if a <= z <= b and cost <= rng.standard_exponential():
            return float(sign * z)
    return sign * nearest


@jitable()
def is_complete(missing: Missing, i: int) -> bool:
    for d in range(missing.mask.shape[1] if len(missing.mask) else 0):  # noqa: SIM110 (Numba has no generators)
        if missing.mask[i, d]:
            return False
    return True


@jitable()
def condition(missing: Missing, atoms: Atoms, k: int, x: Floats, i: int, work: Floats) -> float:
    """Return what an incomplete row adds to atom k's constant, by a QR factorisation of its standardised directions.

    `work` gets Qᵀ, then R, the standardised row's part outside Q, and its coordinates in Q.
    """
    dimension, total = len(atoms.mean), 0.0
    for d in range(dimension + 1):
        if d < dimension and not missing.mask[i, d]:
            continue
        vector = work[d if d < dimension else -2]
        for e in range(dimension):
            vector[e] = 0.0
            for f in range(e, dimension):
                offset = missing.directions[f, d] if d < dimension else x[i, f] - atoms.mean[f, k]
                vector[e] += offset * atoms.root[f, e, k]
        for earlier in range(d):
            if missing.mask[i, earlier]:
                along = _dot(work[earlier], vector)
                work[dimension + earlier if d < dimension else -1, d if d < dimension else earlier] = along
                for e in range(dimension):
                    vector[e] -= along * work[earlier, e]
        square = _dot(vector, vector)
        total += (LOG_2PI - math.log(square)) / 2 if d < dimension else -square / 2
        if d < dimension:
            work[dimension + d, d] = math.sqrt(square)
            for e in range(dimension):
                vector[e] /= work[dimension + d, d]
    return total


@jitable()
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
