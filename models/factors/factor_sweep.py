"""Gibbs for the infinite factor model (Bhattacharya and Dunson 2011), with moves that keep the product.

It works in place, from cross-products, and forms no columns × columns matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.factors import hamiltonian, scale_moves, uniqueness
from npbayes.models.factors.definition import LOCAL_FREEDOM, NOISE_SHAPE
from npbayes.models.factors.rows import PackedRows, Projection, drawn_scores
from npbayes.models.factors.scales import NOISE, Scales, Shrinkage
from npbayes.models.matrix import algebra
from npbayes.models.matrix.algebra import VECTORISED, add_multiple, dot, multiply

_NUM_OFFERS = 4


class State(NamedTuple):
    """The means count as a factor 0 with a constant score, so `loadings` and `scores` have a row for them.

    `loadings` are divided by their scales, and `x` has the missing cells filled.
    """

    loadings: Floats
    scores: Floats
    precisions: Floats
    x: Floats
    scales: Scales


class Target(NamedTuple):
    rows: PackedRows
    noise: univariate.Prior
    shrinkage: Shrinkage
    has_local: bool


def sweep(rng: np.random.Generator, target: Target, state: State, num_sweeps: int) -> None:
    for _ in range(num_sweeps):
        reorder(rng, target, state)
        local = draw_local(rng, state, target.has_local)
        draw_scales(rng, target, state, local)
        projection = projected(target.rows, state)
        refresh_scales(rng, target, state, projection)
        draw_scores(rng, target.rows, state, projection)
        draw_loadings(rng, state, local)
        signal = signal_of(state)
        draw_noise(rng, target, state, signal)
        draw_missing(rng, target.rows, state, signal)
        shear_scores(rng, target.rows, state, local)
        trade_lengths(rng, target, state)


compiled_sweep = njit()(sweep)


def marginal_of(target: Target, state: State) -> hamiltonian.Marginal:
    rows, scales = target.rows, state.scales
    centred = state.x - np.outer(rows.constant, state.loadings[0])
    priors = LOCAL_FREEDOM * target.has_local, NOISE_SHAPE, float(scales.values[NOISE] ** 2)
    return hamiltonian.Marginal(centred.T @ centred, rows.num_rows, np.exp(scales.logs), *priors)


def glide(rng: np.random.Generator, target: Target, state: State) -> None:
    """Move the loadings and the noise, by jumps and a trajectory, without the scores. So a sweep must come next."""
    if not hamiltonian.num_steps(target.rows.num_rows, state.x.shape[1]):
        return
    marginal = marginal_of(target, state)
    uniqueness.trade(rng, marginal, state.loadings[1:], state.precisions)
    loadings, logs, log_ratio = hamiltonian.proposal(rng, marginal, state.loadings[1:], -np.log(state.precisions))
    if -rng.standard_exponential() < log_ratio:
        state.loadings[1:], state.precisions[:] = loadings, np.exp(-logs)


@jitable()
def reorder(rng: np.random.Generator, target: Target, state: State) -> None:
    """The scores stay behind, and must be drawn before they are used."""
    scale_moves.arrange(state.loadings[1:], scale_moves.reorder(rng, target.shrinkage, state.scales))


@njit()
def draw_local(rng: np.random.Generator, state: State, has_local: bool) -> Floats:
    """Return the loadings' prior precisions, which make Student's t of a normal. The means' are 1."""
    local = np.empty(state.loadings.shape)
    for k in range(len(local)):
        for j in range(state.loadings.shape[1]):
            local[k, j] = 1.0
            if k and has_local:  # with three degrees of freedom, the gamma variate has shape 2
                gamma = rng.standard_exponential() + rng.standard_exponential()
                local[k, j] = 2 * gamma / (LOCAL_FREEDOM + state.loadings[k, j] ** 2)
    return local


@jitable()
def draw_scales(rng: np.random.Generator, target: Target, state: State, local: Floats) -> None:
    squares = np.zeros(len(state.scales.logs))
    for k in range(len(squares)):
        squares[k] = _weighted_sums(local[k + 1], state.loadings[k + 1], state.loadings[k + 1])[0]
    scale_moves.draw_given_entries(rng, target.shrinkage, state.scales, squares, state.loadings[1:])


@jitable()
def refresh_scales(rng: np.random.Generator, target: Target, state: State, projection: Projection) -> None:
    """Offer new scales with the scores integrated out, so `draw_scores` must come next."""
    scale_moves.refresh(rng, target.shrinkage, state.scales, projection, _NUM_OFFERS)


@njit()
def draw_scores(rng: np.random.Generator, rows: PackedRows, state: State, projection: Projection) -> None:
    scores = drawn_scores(rng, rows, projection, state.scales.logs)
    for k in range(len(scores)):
        for i in range(scores.shape[1]):
            state.scores[k + 1, i] = scores[k, i]


@njit()
def draw_loadings(rng: np.random.Generator, state: State, local: Floats) -> None:
    """Draw each factor's loadings on all columns at once, given the other factors'."""
    scores, precisions = _scaled_scores(state), state.precisions
    gram, pulls, normals = scores @ scores.T, scores @ state.x, np.zeros(len(precisions))
    for k in range(len(gram)):
        own, gram[k, k] = gram[k, k], 0.0
        from_others, loadings, pull = gram[k] @ state.loadings, state.loadings[k], pulls[k]
        algebra.fill_with_normals(rng, normals)
        for j in range(len(precisions)):
            total = local[k, j] + own * precisions[j]
            loadings[j] = (precisions[j] * (pull[j] - from_others[j]) + math.sqrt(total) * normals[j]) / total


@jitable()
def draw_noise(rng: np.random.Generator, target: Target, state: State, signal: Floats) -> None:
    """Draw the precisions' common scale with them integrated out, and then each column's."""
    errors, values = _Errors(NOISE_SHAPE + target.rows.num_rows / 2, _squares(state.x, signal)), state.scales.values
    values[NOISE] = univariate.drawn(rng, target.noise, errors, values[NOISE])
    for j in range(len(state.precisions)):
        state.precisions[j] = rng.standard_gamma(errors.shape) / (values[NOISE] ** 2 + errors.squares[j] / 2)


@njit()
def draw_missing(rng: np.random.Generator, rows: PackedRows, state: State, signal: Floats) -> None:
    for cell in range(len(rows.missing)):
        i, j = rows.missing[cell, 0], rows.missing[cell, 1]
        state.x[i, j] = signal[i, j] + rng.standard_normal() / math.sqrt(state.precisions[j])


@njit()
def shear_scores(rng: np.random.Generator, rows: PackedRows, state: State, local: Floats) -> None:
    """Add to each factor's scores a combination of the earlier ones, and take it out of their loadings.

    The product stays as it is, so only the normal priors decide, and the combination has a normal conditional. Without
    this, scores and loadings pin each other down, and the covariance moves slowly.
    """
    scores, loadings, logs = state.scores, state.loadings, state.scales.logs
    gram, ratios, amounts = np.zeros((len(scores), len(scores))), np.zeros(len(scores)), np.zeros(len(scores))
    # With fewer rows than factors the scores are dependent, and a combination of them could be anything.
    for k in range(1, min(len(scores), rows.num_rows)):
        for earlier in range(k):
            gram[k - 1, earlier] = dot(scores[k - 1], scores[earlier])
        precision = gram[:k].copy()
        for earlier in range(k):
            ratios[earlier] = math.exp(logs[k - 1] - (logs[earlier - 1] if earlier else 0.0))
            squares, products = _weighted_sums(local[earlier], loadings[k], loadings[earlier])
            precision[earlier, earlier] += ratios[earlier] ** 2 * squares
            amounts[earlier] = ratios[earlier] * products - dot(scores[k], scores[earlier])
        algebra.draw_normal(rng, algebra.cholesky(precision, k), amounts)
        for earlier in range((k if math.isfinite(amounts[0]) else 0) - 1, -1, -1):  # the last are still in the cache
            add_multiple(scores[k], amounts[earlier], scores[earlier])
            add_multiple(loadings[earlier], -amounts[earlier] * ratios[earlier], loadings[k])


@jitable()
def trade_lengths(rng: np.random.Generator, target: Target, state: State) -> None:
    scale_moves.trade(rng, target.shrinkage, state.scales, state.scores[1:], target.rows.num_rows)


@njit()
def projected(rows: PackedRows, state: State) -> Projection:
    weighted = state.loadings[1:].copy()
    for k in range(len(weighted)):
        for j in range(weighted.shape[1]):
            weighted[k, j] *= state.precisions[j]
    pulls = weighted @ state.x.T
    for k in range(len(weighted)):
        add_multiple(pulls[k], -dot(weighted[k], state.loadings[0]), rows.constant)
    return Projection(weighted @ state.loadings[1:].T, pulls, rows.num_rows)


@njit()
def signal_of(state: State) -> Floats:
    return _scaled_scores(state).T @ state.loadings


@njit()
def log_likelihood(rows: PackedRows, state: State) -> float:
    """Of the observed cells, given the sweep's scores. Packing changes no sum of squares."""
    signal, counts = signal_of(state), np.zeros(len(state.precisions))
    for cell in range(len(rows.missing)):
        i, j = rows.missing[cell, 0], rows.missing[cell, 1]
        signal[i, j] = state.x[i, j]
        counts[j] -= 1
    total = -dot(state.precisions, _squares(state.x, signal))
    for j in range(len(counts)):
        total += (rows.num_rows + counts[j]) * math.log(state.precisions[j] / (2 * math.pi))
    return total / 2


class _Errors(NamedTuple):
    """Each column's sum of squared errors, and the shape of its precision's conditional."""

    shape: float
    squares: Floats

    def log_likelihood(self, value: float) -> float:
        return 2 * NOISE_SHAPE * len(self.squares) * math.log(value) - self.shape * _sum_of_logs(self.squares, value)


@njit()
def _sum_of_logs(squares: Floats, scale: float) -> float:
    total = 0.0
    for j in range(len(squares)):
        total += math.log(squares[j] / 2 + scale**2)
    return total


@njit()
def _squares(x: Floats, signal: Floats) -> Floats:
    squares = np.zeros(x.shape[1])
    for i in range(len(x)):
        for j in range(len(squares)):
            squares[j] += (x[i, j] - signal[i, j]) ** 2
    return squares


@njit()
def _scaled_scores(state: State) -> Floats:
    scores = state.scores.copy()
    for k in range(1, len(scores)):
        multiply(scores[k], math.exp(state.scales.logs[k - 1]))
    return scores


@njit(fastmath=VECTORISED)
def _weighted_sums(weights: Floats, own: Floats, other: Floats) -> tuple[float, float]:
    """Return those of `own` times itself, and times `other`."""
    squares, products = 0.0, 0.0
    for j in range(len(weights)):
        weighted = weights[j] * own[j]
        squares, products = squares + weighted * own[j], products + weighted * other[j]
    return squares, products
