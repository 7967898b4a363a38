"""Leapfrog steps over a Gaussian mixture's atoms and weights, with the rows' labels summed out.

An atom is a `frame`: the lower triangular matrix by which (x, 1) becomes (standard normal, 1). A step multiplies it by
a triangle near the identity, so one mass suits clusters of any shape, and right Haar measure is kept. A weight is
softplus(height / 2)², whose curvature is then near 1 whatever its size. Any force leaves the move exact, so the passes
over the rows are in float32.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit

TILE, AT_ONCE = 512, 3
"""The rows and the monomials that the loops take together. Both are padded with zeros."""
MASS_SPREAD = 0.5
"""The standard deviation of a cluster's log mass about its log size."""
MIN_SIZE = 3.0

_FAST = {"reassoc", "contract", "nnan", "nsz"}
_NEGLIGIBLE = np.float32(-20.0)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in (5, 4, 3, 2, 0))


class Field(NamedTuple):
    """What stays fixed along a trajectory.

    Attributes
    ----------
    monomials, barriers
        As (tile, monomial or cluster, row). A barrier is 0 where the row may join the cluster.
    runs
        For each stretch of one group's rows within a tile: the tile, its start and end there, and the group.
    shapes
        Each cluster's weights have a gamma prior of this shape.
    scatter, powers
        The prior on a frame is exp(−½ Σ scatter·entry²) × ∏ diagonal^power, with a `scatter` for each of its rows.
    log_masses
        Each cluster's log size as it was drawn, to which it is tethered.
    """

    monomials: Floats
    barriers: Floats
    runs: Ints
    shapes: Floats
    scatter: Floats
    powers: Floats
    log_masses: Floats


class Point(NamedTuple):
    """`frames` are (cluster, column + 1, column + 1), and `heights` (cluster, group)."""

    frames: Floats
    heights: Floats


@njit()
def leapfrog(field: Field, point: Point, velocity: Point, masses: Floats, step_size: float, num_steps: int) -> None:
    """Move the `point` and its `velocity` in place."""
    for step in range(num_steps + 1):
        _kick(field, point, velocity, masses, step_size if 0 < step < num_steps else step_size / 2)
        for k in range(len(point.frames) if step < num_steps else 0):
            _turn(point.frames[k], velocity.frames[k], step_size / 2)
            for group in range(point.heights.shape[1]):
                point.heights[k, group] += step_size * velocity.heights[k, group]


@jitable()
def _turn(frame: Floats, velocity: Floats, half_step: float) -> None:
    """Multiply by the Cayley transform 2(I − H)⁻¹ − I, which the opposite velocity undoes."""
    solved = np.zeros(len(frame))
    for e in range(len(frame)):
        for d in range(e, -1, -1):
            solved[d] = frame[e, d]
            for f in range(d + 1, e + 1):
                solved[d] += solved[f] * half_step * velocity[f, d]
            solved[d] /= 1 - half_step * velocity[d, d]
            frame[e, d] = 2 * solved[d] - frame[e, d]


@jitable()
def _kick(field: Field, point: Point, velocity: Point, masses: Floats, time: float) -> None:
    (frames, heights), width = point, point.frames.shape[1]
    roots, slopes, log_weights = heights.copy(), heights.copy(), np.zeros(heights.shape, np.float32)
    for k in range(len(heights)):
        for group in range(heights.shape[1]):
            half = max(heights[k, group] / 2, -40.0)
            odds = math.exp(-abs(half))
            roots[k, group] = max(half, 0.0) + math.log1p(odds)
            slopes[k, group] = (1.0 if half > 0 else odds) / (1 + odds)
            log_weights[k, group] = 2 * math.log(roots[k, group])
    moments, counts = _expected(field, _coefficients(frames, field.monomials.shape[1]), log_weights)
    scatter, product = np.zeros((width, width)), np.zeros(width)
    for k in range(len(frames)):
        size, place = MIN_SIZE, 0
        for group in range(heights.shape[1]):
            size += roots[k, group] ** 2
        pull = (field.log_masses[k] - math.log(size)) / (MASS_SPREAD**2 * size) - 1
        for group in range(heights.shape[1]):
            root, slope = roots[k, group], slopes[k, group]
            gain = field.shapes[k] + counts[k, group] + pull * root**2 - 0.5
            velocity.heights[k, group] += time * (gain * slope / root + (1 - slope) / 2)
        for e in range(width):
            for f in range(e + 1):
                scatter[e, f] = scatter[f, e] = moments[k, place] + (e == f) * field.scatter[e]
                place += 1
        for d in range(width - 1):
            for e in range(width):
                product[e] = 0.0
                for f in range(d, width):
                    product[e] += scatter[e, f] * frames[k, f, d]
            for e in range(d, width):
                force = moments[k, place - 1] + field.powers[d] if e == d else 0.0
                for f in range(e, width):
                    force -= frames[k, f, e] * product[f]
                velocity.frames[k, e, d] += time * force / masses[k, e, d]


@jitable()
def _coefficients(frames: Floats, size: int) -> Floats:
    """Return each atom's log density, but for a constant, as weights on the monomials of (x, 1)."""
    width = frames.shape[1]
    found = np.zeros((len(frames), size), np.float32)
    for k in range(len(frames)):
        place, determinant = 0, 1.0
        for e in range(width):
            determinant *= frames[k, e, e]
            for f in range(e + 1):
                total = 0.0
                for d in range(min(f + 1, width - 1)):
                    total -= frames[k, e, d] * frames[k, f, d]
                found[k, place] = total / 2 if e == f else total
                place += 1
        found[k, place - 1] += math.log(abs(determinant))
    return found


@jitable(fastmath=_FAST)
def _expected(field: Field, coefficients: Floats, log_weights: Floats) -> tuple[Floats, Floats]:
    """Share out the rows, and return each cluster's sums of monomials and its count in each group."""
    moments, counts, run = np.zeros(coefficients.shape), np.zeros(log_weights.shape), 0
    shares = np.zeros((len(coefficients), TILE), np.float32)
    highest, totals = np.zeros(TILE, np.float32), np.zeros(TILE, np.float32)
    for tile in range(len(field.monomials)):
        first = run
        while run < len(field.runs) and field.runs[run, 0] == tile:
            for k in range(len(shares)):
                log_weight = log_weights[k, field.runs[run, 3]]
                for i in range(np.uint64(field.runs[run, 1]), np.uint64(field.runs[run, 2])):
                    shares[k, i] = log_weight + field.barriers[tile, k, i]
            run += 1
        _add_products(coefficients, field.monomials[tile], shares)
        _softmax(shares, highest, totals)
        for own in range(first, run):
            for k in range(len(shares)):
                total = np.float32(0)
                for i in range(np.uint64(field.runs[own, 1]), np.uint64(field.runs[own, 2])):
                    total += shares[k, i]
                counts[k, field.runs[own, 3]] += total
        _add_moments(shares, field.monomials[tile], moments)
    return moments, counts


@jitable(fastmath=_FAST)
def _add_products(coefficients: Floats, monomials: Floats, logits: Floats) -> None:
    for k in range(len(logits)):
        for three in range(len(monomials) // AT_ONCE):
            p = AT_ONCE * three
            a, b, c = coefficients[k, p], coefficients[k, p + 1], coefficients[k, p + 2]
            for i in range(logits.shape[1]):
                logits[k, i] += a * monomials[p, i] + b * monomials[p + 1, i] + c * monomials[p + 2, i]


@jitable(fastmath=_FAST)
def _add_moments(shares: Floats, monomials: Floats, moments: Floats) -> None:
    for k in range(len(shares)):
        for three in range(len(monomials) // AT_ONCE):
            p = AT_ONCE * three
            a = b = c = np.float32(0)
            for i in range(shares.shape[1]):
                a += shares[k, i] * monomials[p, i]
                b += shares[k, i] * monomials[p + 1, i]
                c += shares[k, i] * monomials[p + 2, i]
            moments[k, p] += a
            moments[k, p + 1] += b
            moments[k, p + 2] += c


@jitable(fastmath=_FAST | {"arcp"})
def _softmax(logits: Floats, highest: Floats, totals: Floats) -> None:
    """Do so down each column."""
    for i in range(len(totals)):
        highest[i], totals[i] = logits[0, i], 0
    for k in range(1, len(logits)):
        for i in range(len(totals)):
            highest[i] = max(logits[k, i], highest[i])
    for k in range(len(logits)):
        for i in range(len(totals)):
            logits[k, i] = value = _rough_exp(logits[k, i] - highest[i])
            totals[i] += value
    for i in range(len(totals)):
        totals[i] = np.float32(1) / totals[i]
    for k in range(len(logits)):
        for i in range(len(totals)):
            logits[k, i] *= totals[i]


@jitable(forceinline=True, fastmath={"contract", "nnan", "nsz"})
def _rough_exp(x: np.float32) -> np.float32:
    """Return exp(x) to 5 digits for x ≤ 0, as the 32nd power of a short series. It vectorises."""
    small, (a, b, c, d, e) = max(x, _NEGLIGIBLE) * np.float32(1 / 32), _TAYLOR
    value = (((a * small + b) * small + c) * small + d) * small * small + (small + e)
    value *= value
    value *= value
    value *= value
    value *= value
    return value * value * np.float32(x > _NEGLIGIBLE)
