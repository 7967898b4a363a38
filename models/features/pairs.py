"""Two weighted features together, with each row's two coefficients integrated out."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.loops import jitable, njit
from npbayes.models.features.coefficients import slab
from npbayes.models.matrix.algebra import dot


class Pair(NamedTuple):
    """Each feature's pulls, square and log odds, and the product of the two over the variance."""

    pulls: Floats
    squares: tuple[float, float]
    logits: tuple[float, float]
    cross: float


@njit()
def rotated(rows: Floats, first: int, second: int, angle: float) -> Floats:
    turned, cos, sin = rows.copy(), math.cos(angle), math.sin(angle)
    for j in range(rows.shape[1]):
        turned[first, j] = cos * rows[first, j] + sin * rows[second, j]
        turned[second, j] = cos * rows[second, j] - sin * rows[first, j]
    return turned


@njit()
def pair_of(right: Floats, logits: Floats, first: int, second: int, residuals: Floats, precision: float) -> Pair:
    one, other, pulls = right[first], right[second], np.zeros((len(residuals), 2))
    for i in range(len(residuals)):
        pulls[i, 0], pulls[i, 1] = precision * dot(residuals[i], one), precision * dot(residuals[i], other)
    squares = precision * dot(one, one), precision * dot(other, other)
    return Pair(pulls, squares, (logits[first], logits[second]), precision * dot(one, other))


@njit()
def log_marginal(pair: Pair) -> float:
    total = 0.0
    for i in range(len(pair.pulls)):
        top, (neither, first, second, both) = _ways(pair, i)
        total += top + math.log(neither + first + second + both)
    return total


@njit()
def draw_weights(rng: np.random.Generator, pair: Pair, first_weights: Floats, second_weights: Floats) -> None:
    """Fill two arrays of zeros: the first weight with the second integrated out, and then the second given it."""
    for i in range(len(pair.pulls)):
        neither, first, second, both = _ways(pair, i)[1]
        level = rng.random() * (neither + first + second + both)
        holds_first, holds_second = level < first + both, first <= level < first + both + second
        if holds_first:
            _, mean, variance = _first_slab(pair, i, holds_second)
            first_weights[i] = mean + math.sqrt(variance) * rng.standard_normal()
        if holds_second:
            _, mean, variance = slab(True, pair.pulls[i, 1] - pair.cross * first_weights[i], pair.squares[1])
            second_weights[i] = mean + math.sqrt(variance) * rng.standard_normal()


@jitable()
def _first_slab(pair: Pair, i: int, with_second: bool) -> tuple[float, float, float]:
    share = pair.cross / (1 + pair.squares[1]) if with_second else 0.0
    return slab(True, pair.pulls[i, 0] - share * pair.pulls[i, 1], max(pair.squares[0] - share * pair.cross, 0.0))


@jitable()
def _ways(pair: Pair, i: int) -> tuple[float, tuple[float, float, float, float]]:
    """Return the log of a unit, and in it the weights of holding neither, the first, the second and both."""
    first = pair.logits[0] + _first_slab(pair, i, False)[0]
    second = pair.logits[1] + slab(True, pair.pulls[i, 1], pair.squares[1])[0]
    both = second + pair.logits[0] + _first_slab(pair, i, True)[0]
    top = max(0.0, first, second, both)
    return top, (math.exp(-top), math.exp(first - top), math.exp(second - top), math.exp(both - top))
