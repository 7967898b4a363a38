"""The rows' likelihood under atoms, in Numba."""

import math

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.models.mixture.loops.missing import Missing, condition, is_complete
from npbayes.models.mixture.loops.table import RATE, SHAPE, SHARE, TOTAL, Prior
from npbayes.priors.components.normal import LOG_2PI

_TILE = 128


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
            by_column[d, k] = math.log(atoms.root[d, min(d, width - 1), k]) - LOG_2PI / 2
            constants[k] += by_column[d, k]
    _gaussian_terms(missing, atoms, x, constants, found)
    if prior.linear_width:
        _add_linear_terms(atoms.frame, x, dimension, found)
    for i in range(len(x) if len(missing.mask) or len(slopes) else 0):
        row, is_whole = found[i], is_complete(missing, i)
        for d in range(0 if is_whole or width > 1 else dimension):
            for k in range(size if missing.mask[i, d] else 0):
                row[k] -= by_column[d, k]
        for d in range(dimension if len(missing.lower) and width == 1 else 0):
            for k in range(size if missing.lower[i, d] < missing.upper[i, d] else 0):
                mean, root = atoms.mean[d, k], atoms.root[d, 0, k]
                row[k] += ((x[i, d] - mean) * root) ** 2 / 2 - by_column[d, k]
                row[k] += _log_between((missing.lower[i, d] - mean) * root, (missing.upper[i, d] - mean) * root)
        for k in range(0 if is_whole or width == 1 else size):
            row[k] = constants[k] + condition(missing, atoms, k, x, i, work)
        for s in range(len(slopes)):
            added = x[i, dimension + prior.linear_width + s]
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


@jitable(fastmath={"contract"})
def _add_linear_terms(frame: Floats, x: Floats, first: int, found: Floats) -> None:
    """The regression's block starts at column `first`. A frame of zeros adds nothing."""
    width, num_responses, size = frame.shape
    constants, standard = np.zeros(size), np.zeros(size)
    for e in range(num_responses):
        for k in range(size):
            constants[k] += math.log(frame[e, e, k]) - LOG_2PI / 2 if frame[e, e, k] else 0.0
    for i in range(len(x)):
        for e in range(num_responses if x[i, first + num_responses] else 0):
            for k in range(size):
                standard[k] = 0.0
            for d in range(e, width):
                value = x[i, first + d]
                for k in range(size):
                    standard[k] += value * frame[d, e, k]
            for k in range(size):
                found[i, k] += constants[k] * (e == 0) - standard[k] * standard[k] / 2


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
    """Make atom k the Gaussian columns' distribution in a new cluster, if its root is that which all clusters share.

    The other columns then add nothing to its likelihood.
    """
    for d in range(prior.linear_width):
        for e in range(prior.num_responses):
            atoms.frame[d, e, k] = 0.0
    given, total = prior.empty[len(prior.empty) - len(prior.kinds) :], 1.0
    for s in range(len(given) - 1, -1, -1):
        total = given[s] if prior.kinds[s] in (TOTAL, RATE) else total
        atoms.parameters[s, k] = given[s] / total
    for d in range(prior.dimension):
        atoms.mean[d, k] = 0.0
        for e in range(prior.root_width):
            atoms.root[d, e, k] /= math.sqrt(1 + 1 / prior.mean_precision)


@jitable()
def _log_between(low: float, high: float) -> float:
    """Return the log chance of an interval under the standard normal, or its leading term if that underflows."""
    a, b = (-high, -low) if low + high < 0 else (low, high)
    chance = (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2))) / 2
    return math.log(chance) if chance > 1e-300 else -700 - a * a / 2
