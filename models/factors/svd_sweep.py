"""Gibbs for the shrinkage SVD, one component at a time. It reads only the observed cells, and works in place.

Complete columns are packed, as the factor model's rows are, and their v is drawn for all components at once.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, method, njit
from npbayes.models.factors import hamiltonian, scale_moves
from npbayes.models.factors.observed import Cells, Component, Sums, Table
from npbayes.models.factors.rows import PackedRows, Projection, drawn_scores, without_scores
from npbayes.models.factors.scales import NOISE, Multiplicative, Scales
from npbayes.models.matrix.algebra import VECTORISED, dot, fill_with_normals, multiply
from npbayes.models.matrix.declaration import WORK_FOR_A_PRODUCT

_NUM_OFFERS = 2
_MAX_ROUNDS = 5

_residuals: Callable[[Cells, Floats, Floats], Floats] = method(Table.residuals)  # type: ignore[assignment]
_exchange: Callable[[Cells, Floats, Component, Component], Sums] = method(Table.exchange)  # type: ignore[assignment]
_column_sums: Callable[[Cells, Floats, Component], Sums] = method(Table.column_sums)  # type: ignore[assignment]


class State(NamedTuple):
    """u and v as (component, ...), and each λ over its scale as (component, 1)."""

    left: Floats
    right: Floats
    weights: Floats
    scales: Scales


class Target(NamedTuple):
    """The cells are standardised, and `unit` is the scale that they were divided by.

    Their last columns are the rows of `packed`, and `num_cells` counts the table's own. The moves that read no cell are
    made `num_rounds` times for each pass over the cells.
    """

    cells: Cells
    packed: PackedRows
    num_cells: int
    unit: float
    noise: univariate.Prior
    shrinkage: Multiplicative
    num_rounds: int


def sweep(rng: np.random.Generator, target: Target, state: State, num_sweeps: int) -> None:
    for _ in range(num_sweeps):
        refresh_scales(rng, target, state)
        squares = draw_components(rng, target.cells, state, precision(target, state), len(target.packed.x))
        draw_noise(rng, target, state, squares)
        for _ in range(target.num_rounds):
            draw_scales(rng, target, state)
            trade_lengths(rng, target, state)
            reorder(rng, target, state)


compiled_sweep = njit()(sweep)


def num_rounds(num_cells: int, shape: tuple[int, int], size: int) -> int:
    """Return as many as take about the time of a pass over the cells."""
    of_a_round = 2e5 + hamiltonian.work(max(shape), min(shape), size)
    return min(1 + int(WORK_FOR_A_PRODUCT * num_cells * size / of_a_round), _MAX_ROUNDS)


def glide(rng: np.random.Generator, target: Target, state: State) -> None:
    """Fill any missing cells, move u and the noise with v integrated out, and draw v anew.

    That of the packed columns stays behind, so a sweep must come next. A trajectory holds the scales, so each next one
    starts after those have traded length with u.
    """
    cells, length = target.cells, _length(target, state)
    if not (isinstance(cells, Table) and hamiltonian.num_steps(length, len(cells.values))):
        return
    x = cells.values
    if num_missing := len(x) * length - target.num_cells:
        x = np.where(cells.mask, x, (state.left.T * _values(state)) @ state.right)
        x[~cells.mask] += precision(target, state) ** -0.5 * rng.standard_normal(num_missing)
    products, has_moved = x @ x.T, False
    for turn in range(target.num_rounds):
        if turn:
            scale_moves.trade(rng, target.shrinkage, state.scales, state.left, state.left.shape[1])
        has_moved |= _follow_trajectory(rng, target, state, products, length)
    if has_moved and (num_apart := _num_apart(target, state)):
        state.right[:, :num_apart] = drawn_side(rng, target, state, PackedRows.plain(x[:, :num_apart].T))


def drawn_side(rng: np.random.Generator, target: Target, state: State, columns: PackedRows) -> Floats:
    """Return v of these complete columns."""
    return drawn_scores(rng, columns, _projected(columns, state, precision(target, state)), state.scales.logs)


def _follow_trajectory(rng: np.random.Generator, target: Target, state: State, products: Floats, length: int) -> bool:
    prior, values, noise = target.noise, state.scales.values, precision(target, state) ** -0.5
    marginal, learns = hamiltonian.Marginal(products, length, _values(state), 0.0, 0.0, 0.0), prior.low < prior.high
    left, logs, log_ratio = hamiltonian.proposal(rng, marginal, state.left, np.log([noise**2]), moves_noise=learns)
    offer = target.unit * math.exp(min(logs[0] / 2, 300)) if learns else values[NOISE]
    if learns:
        log_ratio += univariate.log_density_of_logarithm(prior, offer)
        log_ratio -= univariate.log_density_of_logarithm(prior, values[NOISE])
    if is_accepted := bool(-rng.standard_exponential() < log_ratio):
        state.left[:], values[NOISE] = left, offer
    return is_accepted


def _values(state: State) -> Floats:
    return np.asarray(state.weights[:, 0] * np.exp(state.scales.logs))


@njit()
def draw_components(rng: np.random.Generator, cells: Cells, state: State, precision: float, num_packed: int) -> float:
    """Draw u, λ and the unpacked v of each component in turn. Return the sum of the squared residuals."""
    residuals = residuals_at(cells, state, state.scales.logs)
    drawn = nothing = Component(0.0, state.left[0], state.right[0])
    for k in range(len(state.left)):
        scale = math.exp(state.scales.logs[k])
        own = Component(state.weights[k, 0] * scale, state.left[k], state.right[k])
        _draw_coefficients(rng, own.u, own.value, precision, _exchange(cells, residuals, own, drawn))
        sums = _column_sums(cells, residuals, own)
        _draw_coefficients(rng, own.v[: len(own.v) - num_packed], own.value, precision, sums)
        _draw_coefficients(rng, state.weights[k], scale, precision, _over_all_cells(sums, own.v))
        drawn = Component(state.weights[k, 0] * scale, own.u, own.v)
    _exchange(cells, residuals, nothing, drawn)
    return dot(residuals.ravel(), residuals.ravel())


@jitable()
def draw_noise(rng: np.random.Generator, target: Target, state: State, squares: float) -> None:
    errors, values = _Errors(target.num_cells, squares, target.unit), state.scales.values
    values[NOISE] = univariate.drawn(rng, target.noise, errors, values[NOISE])


@jitable()
def draw_scales(rng: np.random.Generator, target: Target, state: State) -> None:
    squares = np.zeros(len(state.weights))
    for k in range(len(squares)):
        squares[k] = state.weights[k, 0] ** 2
    scale_moves.draw_given_entries(rng, target.shrinkage, state.scales, squares, state.weights)


@jitable()
def refresh_scales(rng: np.random.Generator, target: Target, state: State) -> None:
    """Offer new scales with the packed columns' v integrated out, and then draw it."""
    sharpness, packed = precision(target, state), target.packed
    given = _GivenEntries(target.cells, state, sharpness, _projected(packed, state, sharpness))
    scale_moves.refresh(rng, target.shrinkage, state.scales, given, _NUM_OFFERS)
    if packed.num_rows:
        drawn, first = drawn_scores(rng, packed, given.projection, state.scales.logs), _num_apart(target, state)
        for k in range(len(drawn)):
            for j in range(drawn.shape[1]):
                state.right[k, first + j] = drawn[k, j]


@jitable()
def trade_lengths(rng: np.random.Generator, target: Target, state: State) -> None:
    scale_moves.trade(rng, target.shrinkage, state.scales, state.left, state.left.shape[1])
    scale_moves.trade(rng, target.shrinkage, state.scales, state.right, _length(target, state))


@jitable()
def reorder(rng: np.random.Generator, target: Target, state: State) -> None:
    order = scale_moves.reorder(rng, target.shrinkage, state.scales)
    for side in (state.left, state.right, state.weights):
        scale_moves.arrange(side, order)


@jitable()
def precision(target: Target, state: State) -> float:
    return float((target.unit / state.scales.values[NOISE]) ** 2)


@njit()
def residuals_at(cells: Cells, state: State, logs: Floats) -> Floats:
    left = state.left.copy()
    for k in range(len(left)):
        multiply(left[k], state.weights[k, 0] * math.exp(logs[k]))
    return _residuals(cells, left, state.right)


@jitable()
def _num_apart(target: Target, state: State) -> int:
    return int(state.right.shape[1] - len(target.packed.x))


@jitable()
def _length(target: Target, state: State) -> int:
    return _num_apart(target, state) + target.packed.num_rows


@njit()
def _projected(columns: PackedRows, state: State, precision: float) -> Projection:
    loadings, weighted = state.left.copy(), state.left.copy()
    for k in range(len(loadings)):
        multiply(loadings[k], state.weights[k, 0])
        multiply(weighted[k], state.weights[k, 0] * precision)
    return Projection(weighted @ loadings.T, weighted @ columns.x.T, columns.num_rows)


class _Errors(NamedTuple):
    number: int
    squares: float
    unit: float

    def log_likelihood(self, value: float) -> float:
        return -self.number * math.log(value) - self.squares * (self.unit / value) ** 2 / 2


class _GivenEntries(NamedTuple):
    cells: Cells
    state: State
    precision: float
    projection: Projection

    def log_likelihood(self, logs: Floats) -> float:
        total, num_apart = 0.0, self.cells.values.shape[1] - self.projection.pulls.shape[1]
        if self.projection.num_rows:
            total += without_scores(self.projection, logs)
        if num_apart:
            residuals = residuals_at(self.cells, self.state, logs)
            for i in range(len(residuals)):
                total -= self.precision * dot(residuals[i, :num_apart], residuals[i, :num_apart]) / 2
        return total


@njit()
def _draw_coefficients(rng: np.random.Generator, vector: Floats, factor: float, precision: float, sums: Sums) -> None:
    """Draw standard normal coefficients, each of which enters its own regression multiplied by `factor`."""
    fill_with_normals(rng, vector)
    for j in range(len(vector)):
        total = 1 + precision * factor**2 * sums.squares[j]
        vector[j] = (precision * factor * sums.pulls[j] + math.sqrt(total) * vector[j]) / total


@njit(fastmath=VECTORISED)
def _over_all_cells(by_column: Sums, v: Floats) -> Sums:
    sums, squares = Sums(np.zeros(1), np.zeros(1)), 0.0
    for j in range(len(v)):
        squares += by_column.squares[j] * v[j] ** 2
    sums.squares[0], sums.pulls[0] = squares, dot(by_column.pulls, v)
    return sums
