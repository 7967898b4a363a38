"""The probability of rows with interval cells, in Numba. It is `intervals.conditioned`, for many atoms at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erfcx, logsumexp

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.models.mixture.loops.densities import quick_exp
from npbayes.priors.components.intervals import precision_nodes
from npbayes.priors.components.whitening import Whitening

_TILE = 64
_ROOT_2PI = math.sqrt(2 * math.pi)


def _stretched_mills_ratio(t: Any) -> Any:
    x = 4 * (1 + t) / (1 - t)
    return np.asarray((x + 4) * _ROOT_2PI / 2 * erfcx(x / math.sqrt(2)))


_MILLS = tuple(
    np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(_stretched_mills_ratio, 17))[::-1]
)


def cost_of_a_box(dimension: int) -> float:
    """Return about how many multiplications a row takes for each atom."""
    return dimension**3 / 6 + 60 * dimension


def scorer(units: Whitening, atoms: Atoms) -> Callable[[Floats, Floats], Floats]:
    """Return a function from rows' bounds to their log probabilities, as (row, atom)."""
    if units.structure in ("diagonal", "spherical") or units.dimension == 1:
        covariance = atoms.root[:, :1] ** -2.0
    else:
        root = np.moveaxis(atoms.root, -1, 0)
        colouring = units.coordinates.T / root if root.shape[2] == 1 else np.linalg.solve(root, units.coordinates.T)
        covariance = np.moveaxis(colouring.mT @ colouring, 0, -1)
    mean, covariance = units.coordinates @ atoms.mean, np.ascontiguousarray(covariance)
    return lambda lower, upper: (
        _log_probabilities(mean, covariance, lower, upper) + _log_volume(units, lower, upper)[:, None]
    )


def log_prior_predictive(units: Whitening, lower: Floats, upper: Floats) -> Floats:
    """A new cluster's rows are Student, and so a mixture of normals. Diagonal ones have independent columns."""
    width = 1 if units.structure == "diagonal" else units.dimension
    freedom = units.degrees_of_freedom - (width - 1 if units.structure == "full" else 0)
    (precisions, log_weights), shape = (
        precision_nodes(freedom),
        (units.coordinates @ units.coordinates.T)[:width, :width],
    )
    covariance = (1 + 1 / units.mean_precision) / freedom * shape[..., None] / precisions
    ends = (end.reshape(-1, width) for end in (lower, upper))
    terms = _log_probabilities(np.zeros(covariance.shape[1:]), covariance, *ends) + log_weights
    return np.asarray(logsumexp(terms, 1).reshape(len(lower), -1).sum(1) + _log_volume(units, lower, upper))


def _log_volume(units: Whitening, lower: Floats, upper: Floats) -> Floats:
    """As for `IntervalNormal`."""
    stretches = np.linalg.norm(units.factor, axis=1) * units.directions[1]
    return np.asarray(np.log(np.diag(units.coordinates)).sum() + (lower != upper) @ np.log(stretches))


@njit(fastmath={"contract"})
def _log_probabilities(mean: Floats, covariance: Floats, lower: Floats, upper: Floats) -> Floats:
    """Atoms lie along the last axis. A `covariance` of width 1 is a diagonal."""
    dimension, width, size = covariance.shape
    found, order = np.zeros((len(lower), size)), np.zeros(dimension, np.int64)
    centres, spreads, work = np.zeros((dimension, _TILE)), np.ones((dimension, width, _TILE)), np.zeros((5, _TILE))
    shift, shrink, product, logs, slope = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, size, _TILE):
        length = min(_TILE, size - start)
        whole = length + -length % 8  # with no loop for a remainder
        for i in range(len(lower)):
            count = 0
            for turn in range(2 * dimension):
                d = turn % dimension
                if lower[i, d] == upper[i, d] if turn < dimension else lower[i, d] < upper[i, d]:
                    order[count], count = d, count + 1
            for a in range(count):
                _copy(mean[order[a], start:], centres[a], length)
                for b in range(min(a + 1, width)):
                    _copy(covariance[order[a], order[b] if width > 1 else 0, start:], spreads[a, b], length)
            for t in range(whole):
                product[t], logs[t] = 1.0, 0.0
            for a in range(count):
                low, high, centre, variance = (
                    lower[i, order[a]],
                    upper[i, order[a]],
                    centres[a],
                    spreads[a, min(a, width - 1)],
                )
                if low == high:
                    for t in range(whole):
                        shrink[t] = 1 / variance[t]
                        shift[t] = (low - centre[t]) * shrink[t]
                        logs[t] -= (low - centre[t]) * shift[t] / 2
                        product[t] *= math.sqrt(shrink[t])
                else:
                    _within(low, high, centre, variance, work, whole)
                for t in range(length if a % 8 == 7 or a == count - 1 else 0):
                    logs[t], product[t] = logs[t] + math.log(product[t]), 1.0
                for b in range(a + 1, count if width > 1 else 0):
                    for t in range(whole):
                        centres[b, t] += spreads[b, a, t] * shift[t]
                        slope[t] = spreads[b, a, t] * shrink[t]
                    for c in range(np.uint64(a + 1), np.uint64(b + 1)):
                        for t in range(whole):
                            spreads[b, c, t] -= slope[t] * spreads[c, a, t]
            for t in range(length):
                found[i, start + t] = logs[t] - count * math.log(_ROOT_2PI)
    return found


@jitable(forceinline=True)
def _copy(source: Floats, target: Floats, length: int) -> None:
    for t in range(length):
        target[t] = source[t]


@jitable(fastmath={"contract"})
def _within(low: float, high: float, centre: Floats, variance: Floats, work: Floats, length: int) -> None:
    """Set the shift and the shrinkage from an interval, and take in its chance, scaled against underflow."""
    for t in range(length):
        scale = 1 / math.sqrt(variance[t])
        first, second = (low - centre[t]) * scale, (high - centre[t]) * scale
        sign = -1.0 if first + second < 0 else 1.0
        a, b = min(sign * first, sign * second), max(sign * first, sign * second)
        nearest = max(a, 0.0)
        at_a, at_b = quick_exp((nearest - a) * (nearest + a) / 2), quick_exp((nearest - b) * (nearest + b) / 2)
        tail = at_a * _mills_ratio(abs(a))
        chance = max((tail if a >= 0 else _ROOT_2PI - tail) - at_b * _mills_ratio(b), 1e-30)
        shift = min(max((at_a - at_b) / chance, a), b)
        work[0, t] = sign * shift * scale
        work[1, t] = min(max(shift * shift - (a * at_a - b * at_b) / chance, 0.0), 1.0) * scale * scale
        work[2, t] *= chance
        work[3, t] -= nearest * nearest / 2


@jitable(forceinline=True, fastmath={"contract"})
def _mills_ratio(x: float) -> float:
    """Return the normal tail beyond x ≥ 0 over the density there, to 11 digits. Unlike `erfc`, it vectorises."""
    inverse, total = 1 / (x + 4), 0.0
    for coefficient in _MILLS:
        total = total * (x - 4) * inverse + coefficient
    return total * inverse
