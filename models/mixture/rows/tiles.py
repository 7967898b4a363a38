"""The two passes over a block of Gaussian rows on a processor, in 32 bits.

They work on tiles of rows, which stay in the nearest cache from the first matrix product to the second. BLAS reaches
under half its speed on such shapes, so the products are written out, for four clusters and three monomials at a time.
The `coefficients` are padded to suit, and `factors` has the two columns of each monomial, where column 0 is 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit

Singles = NDArray[np.float32]
Three = tuple[np.float32, np.float32, np.float32]

CLUSTERS_AT_ONCE, MONOMIALS_AT_ONCE = 4, 3
_TILE = 256
_QUICK: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "nnan"}}
_BARE: dict[str, Any] = {"_nrt": False, **_QUICK}
_ZERO, _ONE, _TINY, _LOG_2 = np.array([0, 1, 1e-30, math.log(2)], np.float32)
_LOG_FLOOR, _ROUNDER = np.array([-40, 1.5 * 2**23], np.float32)  # smaller odds would make slow, denormal products
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_ATANH = tuple(np.float32(2 / power) for power in range(9, 0, -2))
_ROOT_OF_A_HALF = np.sqrt(np.float32(0.5)).view(np.int32)


class _Tile(NamedTuple):
    """Rows lie along the last axis, so that every loop over them vectorises."""

    columns: Singles
    monomials: Singles
    logits: Singles
    weights: Singles
    log_densities: Singles
    scratch: Singles


@njit(**_QUICK)
def share(coefficients: Singles, factors: Ints, x: Singles, partners: Ints) -> tuple[Floats, Floats, float, int]:
    """Return the clusters' sums of monomials, their two entropies, and the lowest log density with its row."""
    tile, lowest, worst = _empty_tile(x.shape[1], len(coefficients)), 1e300, 0
    sums, entropies = np.zeros(coefficients.shape), np.zeros((2, len(coefficients)))
    weights, logits, log_densities = tile.weights, tile.logits, tile.log_densities
    for start in range(0, len(x), _TILE):
        for j in range(_weigh(coefficients, factors, x[start:], tile)):
            if log_densities[j] < lowest:
                lowest, worst = log_densities[j], start + j
        for k in range(len(partners)):
            own, partner, alone, joint = weights[k], weights[partners[k]], _ZERO, _ZERO
            for j in range(_TILE):
                alone += own[j] * (log_densities[j] - logits[k, j])
                joint -= (own[j] + partner[j]) * _log(own[j] + partner[j] + _TINY)
            entropies[0, k] += alone
            entropies[1, k] += joint
        _add_sums(factors, tile, sums)
    return sums, entropies, lowest, worst


@njit(**_QUICK)
def draw(coefficients: Singles, factors: Ints, x: Singles, uniforms: Singles, columns: Ints) -> tuple[Floats, float]:
    """Redraw the rows' `columns` in place, but for negative ones. Return their sums, and all rows' log-likelihood."""
    tile, sums, log_likelihood = _empty_tile(x.shape[1], len(coefficients)), np.zeros(coefficients.shape), 0.0
    weights, left, drawn = tile.weights, tile.scratch, np.zeros(_TILE, np.float32)
    for start in range(0, len(x), _TILE):
        length = _weigh(coefficients, factors, x[start:], tile)
        for j in range(length):
            left[j] = uniforms[start + j]
            log_likelihood += tile.log_densities[j]
        for k in range(len(weights)):
            for j in range(_TILE):  # however the sums round, the column that is drawn has a weight above 0
                drawn[j] = max(drawn[j] if k else _ZERO, np.float32(k) * ((left[j] >= _ZERO) & (weights[k, j] > _ZERO)))
                left[j], weights[k, j] = left[j] - weights[k, j], _ZERO
        for j in range(length):
            if columns[start + j] >= 0:
                columns[start + j], weights[int(drawn[j]), j] = drawn[j], _ONE
        _add_sums(factors, tile, sums)
    return sums, log_likelihood


@jitable()
def _empty_tile(dimension: int, size: int) -> _Tile:
    columns, monomials = np.ones((1 + dimension, _TILE), np.float32), np.zeros((MONOMIALS_AT_ONCE, _TILE), np.float32)
    logits, weights = np.zeros((size, _TILE), np.float32), np.zeros((size, _TILE), np.float32)
    return _Tile(columns, monomials, logits, weights, np.zeros(_TILE, np.float32), np.zeros(_TILE, np.float32))


@jitable(**_BARE)
def _weigh(coefficients: Singles, factors: Ints, x: Singles, tile: _Tile) -> int:
    """Fill the tile from the first rows of `x`, and return how many there are. The others get no weight."""
    columns, _, logits, weights, highest, scale = tile
    length = min(len(x), _TILE)
    for d in range(x.shape[1]):
        for j in range(length):
            columns[1 + d, j] = x[j, d]
    _find_logits(coefficients, factors, tile)
    for j in range(_TILE):
        highest[j], scale[j] = logits[0, j], _ZERO
    for k in range(1, len(logits)):
        for j in range(_TILE):
            highest[j] = np.maximum(highest[j], logits[k, j])
    for k in range(len(logits)):
        for j in range(_TILE):
            weights[k, j] = _exp(logits[k, j] - highest[j])
            scale[j] += weights[k, j]
    for j in range(_TILE):
        highest[j] += _log(scale[j])
        scale[j] = _ONE / scale[j] if j < length else _ZERO
    for k in range(len(logits)):
        for j in range(_TILE):
            weights[k, j] *= scale[j]
    return length


@jitable(**_BARE)
def _find_logits(coefficients: Singles, factors: Ints, tile: _Tile) -> None:
    for k in range(len(coefficients)):
        for j in range(_TILE):
            tile.logits[k, j] = _ZERO
    for m in range(0, coefficients.shape[1], MONOMIALS_AT_ONCE):
        _find_monomials(factors, m, tile)
        for k in range(0, len(coefficients), CLUSTERS_AT_ONCE):
            own, four = coefficients[k:].T[m:], tile.logits[k:]
            a, b, c, d = _three(own, 0), _three(own, 1), _three(own, 2), _three(own, 3)
            for j in range(_TILE):
                row = _three(tile.monomials, j)
                four[0, j] = _plus_product(four[0, j], a, row)
                four[1, j] = _plus_product(four[1, j], b, row)
                four[2, j] = _plus_product(four[2, j], c, row)
                four[3, j] = _plus_product(four[3, j], d, row)


@jitable(**_BARE)
def _add_sums(factors: Ints, tile: _Tile, sums: Floats) -> None:
    for m in range(0, sums.shape[1], MONOMIALS_AT_ONCE):
        _find_monomials(factors, m, tile)
        for k in range(0, len(sums), CLUSTERS_AT_ONCE):
            four = tile.weights[k:]
            a = b = c = d = _ZERO, _ZERO, _ZERO
            for j in range(_TILE):
                row = _three(tile.monomials, j)
                a, b = _plus_multiple(a, four[0, j], row), _plus_multiple(b, four[1, j], row)
                c, d = _plus_multiple(c, four[2, j], row), _plus_multiple(d, four[3, j], row)
            for cluster, found in enumerate((a, b, c, d)):
                for place in range(MONOMIALS_AT_ONCE):
                    sums[k + cluster, m + place] += found[place]


@jitable(forceinline=True, **_BARE)
def _find_monomials(factors: Ints, first: int, tile: _Tile) -> None:
    for place in range(MONOMIALS_AT_ONCE):
        one, other = tile.columns[factors[0, first + place]], tile.columns[factors[1, first + place]]
        for j in range(_TILE):
            tile.monomials[place, j] = one[j] * other[j]


@jitable(forceinline=True, **_BARE)
def _three(values: Singles, j: int) -> Three:
    return values[0, j], values[1, j], values[2, j]


@jitable(forceinline=True, fastmath={"contract"})
def _plus_product(total: np.float32, a: Three, b: Three) -> np.float32:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jitable(forceinline=True, **_QUICK)
def _plus_multiple(totals: Three, factor: np.float32, b: Three) -> Three:
    return totals[0] + factor * b[0], totals[1] + factor * b[1], totals[2] + factor * b[2]


@jitable(forceinline=True, fastmath={"contract", "nnan", "nsz"})
def _exp(x: np.float32) -> np.float32:
    """This and `_log` are `quick_exp` and `quick_log` at 7 digits, which takes a quarter of the time."""
    rounded = max(x, _LOG_FLOOR) * (_ONE / _LOG_2) + _ROUNDER
    rest, total = x - (rounded - _ROUNDER) * _LOG_2, _ZERO
    for coefficient in _TAYLOR:
        total = total * rest + coefficient
    scale = np.int32((np.float32(rounded).view(np.int32) + 127) << 23).view(np.float32)
    return np.float32(total * scale if x > _LOG_FLOOR else _ZERO)


@jitable(forceinline=True, fastmath={"contract", "nnan", "nsz"})
def _log(x: np.float32) -> np.float32:
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_OF_A_HALF) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio, total = (mantissa - _ONE) / (mantissa + _ONE), _ZERO
    for coefficient in _ATANH:
        total = total * (ratio * ratio) + coefficient
    return np.float32(total * ratio + np.float32(exponent) * _LOG_2)
