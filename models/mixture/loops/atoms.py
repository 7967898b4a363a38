"""Clusters' parameters in Numba: their conjugate draws, the rows' likelihood under them, and missing cells.

Rows are as `table` has them. Atoms have the clusters on their last axis.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.table import DIAGONAL, FULL, RATE, SHAPE, SHARE, SPHERICAL, TOTAL, Prior

_LOG_2PI = math.log(2 * math.pi)
_TILE = 128
_TINY = float(np.finfo(float).tiny)
_RIDGE = 1 + 8 * float(np.finfo(float).eps)  # keeps a very elongated scatter positive definite


class Atoms(NamedTuple):
    """(x − mean)·root is standard normal. `root` is lower triangular, or is one column that holds its diagonal.

    `parameters` has a chance for each share and a rate for each shape among the gamma functions' arguments.
    """

    mean: Floats
    root: Floats
    parameters: Floats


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
    atoms = Atoms(np.zeros((dimension, size)), np.zeros((dimension, width, size)), np.zeros((len(prior.kinds), size)))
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
        _draw_parameters(rng, prior, sums[k, dimension:], k, atoms.parameters)
    return atoms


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
    """Bartlett's decomposition. I + `scale` is factored in place as LᵀL, with L lower triangular."""
    dimension = len(scale)
    for d in range(dimension - 1, -1, -1):
        for e in range(d, -1, -1):
            rest = (1 + scale[d, d]) * _RIDGE if e == d else scale[d, e]
            for below in range(d + 1, dimension):
                rest -= scale[below, d] * scale[below, e]
            scale[d, e] = math.sqrt(max(rest, 1.0)) if e == d else rest / scale[d, d]
    for d in range(dimension):
        for e in range(d + 1):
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


@njit(fastmath={"contract"})
def log_likelihoods(prior: Prior, missing: Missing, atoms: Atoms, x: Floats) -> Floats:
    """Return each row's log density under each atom, with its missing cells integrated out.

    Where the columns are independent, so are intervals. Otherwise their drawn values count as observed.
    As for `AdditiveFamily`, that of the other columns is relative to the density at the prior's mean.
    """
    (dimension, width, size), slopes = atoms.root.shape, _natural_parameters(prior, atoms.parameters)
    found, constants, by_column = np.empty((len(x), size)), np.zeros(size), np.zeros((dimension, size))
    work = np.zeros((2 * dimension + 2, dimension) if len(missing.mask) and width > 1 else (0, 0))
    for d in range(dimension):
        for k in range(size):
            by_column[d, k] = math.log(atoms.root[d, min(d, width - 1), k]) - _LOG_2PI / 2
            constants[k] += by_column[d, k]
    _gaussian_terms(missing, atoms, x, constants, found)
    for i in range(len(x) if len(missing.mask) or len(slopes) else 0):
        row, is_complete = found[i], _is_complete(missing, i)
        for d in range(0 if is_complete or width > 1 else dimension):
            for k in range(size if missing.mask[i, d] else 0):
                row[k] -= by_column[d, k]
        for d in range(dimension if len(missing.lower) and width == 1 else 0):
            for k in range(size if missing.lower[i, d] < missing.upper[i, d] else 0):
                mean, root = atoms.mean[d, k], atoms.root[d, 0, k]
                row[k] += ((x[i, d] - mean) * root) ** 2 / 2 - by_column[d, k]
                row[k] += _log_between((missing.lower[i, d] - mean) * root, (missing.upper[i, d] - mean) * root)
        for k in range(0 if is_complete or width == 1 else size):
            row[k] = constants[k] + _condition(missing, atoms, k, x, i, work)
        for s in range(len(slopes)):
            added = x[i, dimension + s]
            if added != 0 and prior.kinds[s] != TOTAL:
                for k in range(size):
                    row[k] += added * slopes[s, k]
    return found


@jitable(fastmath={"contract"})
def _gaussian_terms(missing: Missing, atoms: Atoms, x: Floats, constants: Floats, found: Floats) -> None:
    """Set `found` to the constants less half the squared standardised rows, whose missing cells count as the mean.

    A tile of rows lies along the last axis, so that each entry of a root multiplies many at once.
    """
    dimension, width, size = atoms.root.shape
    tile, seen, residuals = np.zeros((dimension, _TILE)), np.ones((dimension, _TILE)), np.zeros((dimension + 3, _TILE))
    squares, standard = np.zeros(_TILE), np.zeros(_TILE)
    for start in range(0, len(x), _TILE):
        length = min(_TILE, len(x) - start)
        for j in range(length):
            for d in range(dimension):
                tile[d, j], seen[d, j] = x[start + j, d], not (len(missing.mask) and missing.mask[start + j, d])
        for k in range(size):
            for j in range(length):
                squares[j] = 0.0
            for d in range(dimension - 1, -1, -1):
                centre, diagonal = atoms.mean[d, k], atoms.root[d, min(d, width - 1), k]
                for j in range(length):
                    residuals[d, j] = (tile[d, j] - centre) * seen[d, j]
                    standard[j] = residuals[d, j] * diagonal
                for e in range(d + 1, width, 4):  # the last residuals are zeros, to make up the four
                    a, b = atoms.root[e, d, k], atoms.root[min(e + 1, width - 1), d, k]
                    c, f = atoms.root[min(e + 2, width - 1), d, k], atoms.root[min(e + 3, width - 1), d, k]
                    four = residuals[e:]
                    for j in range(length):
                        standard[j] += a * four[0, j] + b * four[1, j] + c * four[2, j] + f * four[3, j]
                for j in range(length):
                    squares[j] += standard[j] * standard[j]
            for j in range(length):
                found[start + j, k] = constants[k] - squares[j] / 2


@jitable()
def _natural_parameters(prior: Prior, parameters: Floats) -> Floats:
    """Return the log-likelihood's slope in each argument, less that at the prior's mean."""
    slopes, given, total = np.zeros(parameters.shape), prior.empty[len(prior.empty) - len(parameters) :], 1.0
    for s in range(len(parameters) - 1, -1, -1):
        kind = prior.kinds[s]
        total = given[s] if kind in (TOTAL, RATE) else total
        for k in range(parameters.shape[1]):
            if kind in (SHARE, SHAPE):
                slopes[s, k] = math.log(parameters[s, k]) - math.log(given[s] / total)
            elif kind == RATE:
                slopes[s, k] = given[s - 1] / total - parameters[s - 1, k]
    return slopes


@njit()
def with_new_cluster(prior: Prior, atoms: Atoms, k: int) -> None:
    """Make atom k the Gaussian columns' distribution in a new cluster, if its root is that which all clusters share."""
    given, total = prior.empty[len(prior.empty) - len(prior.kinds) :], 1.0
    for s in range(len(given) - 1, -1, -1):
        total = given[s] if prior.kinds[s] in (TOTAL, RATE) else total
        atoms.parameters[s, k] = given[s] / total
    for d in range(prior.dimension):
        atoms.mean[d, k] = 0.0
        for e in range(prior.root_width):
            atoms.root[d, e, k] /= math.sqrt(1 + 1 / prior.mean_precision)


@njit()
def filled(rng: np.random.Generator, missing: Missing, atoms: Atoms, x: Floats, labels: Ints) -> Floats:
    """Return the rows with a new draw in their missing Gaussian cells, and then in each interval."""
    if not len(missing.mask):
        return x
    x, (dimension, width, _) = x.copy(), atoms.root.shape
    work = np.zeros((2 * dimension + 2, dimension) if width > 1 else (0, 0))
    for i in range(len(x)):
        k = labels[i]
        if width > 1 and not _is_complete(missing, i):
            _condition(missing, atoms, k, x, i, work)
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
def _log_between(low: float, high: float) -> float:
    """Return the log chance of an interval under the standard normal, or its leading term if that underflows."""
    a, b = (-high, -low) if low + high < 0 else (low, high)
    chance = (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2))) / 2
    return math.log(chance) if chance > 1e-300 else -700 - a * a / 2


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
def _is_complete(missing: Missing, i: int) -> bool:
    for d in range(missing.mask.shape[1] if len(missing.mask) else 0):  # noqa: SIM110 (Numba has no generators)
        if missing.mask[i, d]:
            return False
    return True


@jitable()
def _condition(missing: Missing, atoms: Atoms, k: int, x: Floats, i: int, work: Floats) -> float:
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
        total += (_LOG_2PI - math.log(square)) / 2 if d < dimension else -square / 2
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
