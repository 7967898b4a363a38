"""Hamiltonian Monte Carlo (Neal 2011) for Gaussian clusters, with the labels summed out.

Where clusters of n rows overlap, labels and parameters hold each other back, and Gibbs takes about n sweeps to move
them. A trajectory takes √n steps. No cluster may empty on the way, so the rows are put in a random order, each
cluster keeps its first row, and no earlier row may join it (De Blasi and Gil-Leyva 2023).
"""

import math

import numpy as np
from scipy.special import log_expit

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import njit
from npbayes.models.mixture.gibbs.restaurant import CONCENTRATION, DISCOUNT
from npbayes.models.mixture.gibbs.state import WITHIN_GROUPS, LoopTarget, State
from npbayes.models.mixture.loops import atoms as loops
from npbayes.models.mixture.loops.densities import quick_exp
from npbayes.models.mixture.loops.family import LoopFamily
from npbayes.models.mixture.loops.labels import choose
from npbayes.models.mixture.loops.table import FULL, SPHERICAL
from npbayes.models.mixture.loops.trajectory import AT_ONCE, MASS_SPREAD, MIN_SIZE, TILE, Field, Point, leapfrog

_MAX_COLUMNS = 10
_STEP_SIZE = 2.5  # over the fourth root of the dimension; three quarters or more are accepted
_STEPS_FOR_A_ROOT = 3.0  # of the mean size
_BARRIER = np.float32(-1e30)


def applies(target: LoopTarget) -> bool:
    """It takes exact numbers with a full covariance, under weights that have no order."""
    if not isinstance(target.family, LoopFamily) or target.restaurant.truncation:
        return False
    prior, missing = target.family
    is_full = prior.structure == FULL or (prior.structure == SPHERICAL and prior.dimension == 1)
    return (
        is_full
        and 0 < prior.dimension <= _MAX_COLUMNS
        and not (len(prior.kinds) or prior.linear_width or len(missing.mask))
    )


class Hamiltonian:
    """Its arrays have the rows in order of their groups."""

    def __init__(self, target: LoopTarget) -> None:
        self._target, self._order = target, np.argsort(target.groups, kind="stable")
        (num_rows, dimension), prior = target.x.shape, target.family.prior
        self._groups, self._pairs = target.groups[self._order], np.tril_indices(dimension + 1)
        x = np.vstack([target.x[self._order].T, np.ones(num_rows)])
        self._monomials = x[self._pairs[0]] * x[self._pairs[1]]
        self._tiles = _tiled(np.pad(self._monomials, [(0, -len(self._monomials) % AT_ONCE), (0, 0)]))
        starts = np.union1d(np.arange(0, num_rows, TILE), np.flatnonzero(np.diff(self._groups)) + 1)
        within = starts % TILE
        ends = within + np.diff(starts, append=num_rows)
        self._runs = np.column_stack([starts // TILE, within, ends, self._groups[starts]])
        self._scatter = np.append(np.ones(dimension), prior.mean_precision)
        self._powers = prior.degrees_of_freedom + dimension - 2.0 * np.arange(dimension)

    def work(self, size: float) -> float:
        by_cluster = len(self._groups) * (1 + len(self._monomials) / 10) + 60 * self._target.num_groups
        return 4e5 + size * (20 * len(self._groups) + self._num_steps(size) * by_cluster)

    def __call__(self, rng: np.random.Generator, state: State) -> State:
        labels, size = state.labels[self._order], len(state.top)
        if size == 1:
            return state
        shapes, is_open = self._shapes(state), _open_clusters(rng, labels, size)
        start = Point(self._drawn_frames(rng, state), self._drawn_heights(rng, labels, shapes))
        log_masses = _log_sizes(_log_roots(start.heights)) + MASS_SPREAD * rng.standard_normal(size)
        barriers = _tiled(~is_open * _BARRIER)
        field = Field(self._tiles, barriers, self._runs, shapes, self._scatter, self._powers, log_masses)
        masses = self._masses(log_masses)
        is_free = np.tri(masses.shape[1], dtype=bool) & (np.arange(masses.shape[1]) < masses.shape[1] - 1)
        frames, heights = (rng.standard_normal(own.shape) for own in start)
        velocity, end = Point(is_free * frames / np.sqrt(masses), heights), Point(*map(np.copy, start))
        odds, before = self._log_density(field, is_open, start, velocity, masses)
        step_size = _STEP_SIZE * rng.uniform(0.5, 1) / (size * (is_free.sum() + heights.shape[1])) ** 0.25
        leapfrog(field, end, velocity, masses, step_size, self._num_steps(size))
        new_odds, after = self._log_density(field, is_open, end, velocity, masses)
        labels = state.labels.copy()
        labels[self._order] = _chosen(rng, new_odds if -rng.standard_exponential() < after - before else odds)
        return state._replace(labels=labels)

    def _num_steps(self, size: float) -> int:
        return int(_STEPS_FOR_A_ROOT * math.sqrt(len(self._groups) / size))

    def _shapes(self, state: State) -> Floats:
        """Given their count, the clusters' sizes in each group have the probability ∏ Γ(shape + size)."""
        if self._target.num_groups:
            return np.asarray(state.values[WITHIN_GROUPS] * state.top)
        is_finite = len(self._target.restaurant.counts) > 0
        return np.full(len(state.top), state.values[CONCENTRATION] if is_finite else -state.values[DISCOUNT])

    def _drawn_frames(self, rng: np.random.Generator, state: State) -> Floats:
        mean, root, *_ = loops.draw_atoms(rng, self._target.family.prior, self._target.x, state.labels, len(state.top))
        frames = np.zeros((len(state.top), len(mean) + 1, len(mean) + 1))
        frames[:, :-1, :-1], frames[:, -1, -1] = root.transpose(2, 0, 1), 1
        frames[:, -1, :-1] = -np.einsum("ek,edk->kd", mean, root)
        return frames

    def _drawn_heights(self, rng: np.random.Generator, labels: Ints, shapes: Floats) -> Floats:
        width = max(self._target.num_groups, 1)
        totals = np.bincount(labels * width + self._groups, minlength=len(shapes) * width).reshape(-1, width)
        totals = np.maximum(totals + shapes[:, None], 1e-290)
        log_roots = (np.log(rng.standard_gamma(totals + 1)) - rng.standard_exponential(totals.shape) / totals) / 2
        roots = np.exp(np.maximum(log_roots, -40))
        return np.asarray(2 * np.where(log_roots < -40, log_roots, roots + np.log(-np.expm1(-roots))))

    def _masses(self, log_masses: Floats) -> Floats:
        """They are the curvature given the labels, which bounds that without them."""
        width, prior = len(self._scatter), self._target.family.prior
        extra = np.append(np.full(width - 1, prior.degrees_of_freedom), prior.mean_precision)[:, None]
        return np.asarray((np.exp(log_masses)[:, None, None] + extra) * (1 + np.eye(width)))

    @np.errstate(all="ignore")  # a trajectory that diverged gives NaN, and is refused
    def _log_density(
        self, field: Field, is_open: Bools, point: Point, velocity: Point, masses: Floats
    ) -> tuple[Floats, float]:
        """Return the odds of each cluster for each row, and minus the energy."""
        frames, log_roots = point.frames[..., :-1], _log_roots(point.heights)
        log_diagonals, (first, second) = np.log(np.diagonal(frames, 0, 1, 2)), self._pairs
        coefficients = (frames @ frames.swapaxes(1, 2))[:, first, second] * np.where(first == second, -0.5, -1)
        odds, log_weights = coefficients @ self._monomials, 2 * log_roots + log_diagonals.sum(1, keepdims=True)
        total = _weigh(odds, log_weights, self._groups, is_open)
        total += np.sum(log_diagonals @ field.powers) - np.sum(field.scatter[:, None] * frames**2) / 2
        total += np.sum(2 * field.shapes[:, None] * log_roots - np.exp(2 * log_roots))
        total += np.sum(log_expit(point.heights / 2) - log_roots)
        total -= np.sum((field.log_masses - _log_sizes(log_roots)) ** 2) / (2 * MASS_SPREAD**2)
        return odds, float(total - (np.sum(masses * velocity.frames**2) + np.sum(velocity.heights**2)) / 2)


def _open_clusters(rng: np.random.Generator, labels: Ints, size: int) -> Bools:
    """Return, as (cluster, row), where each row may go."""
    places, firsts = rng.random(len(labels)), np.ones(size)
    np.minimum.at(firsts, labels, places)
    is_open, anchors = places > firsts[:, None], np.flatnonzero(places == firsts[labels])
    is_open[:, anchors] = np.arange(size)[:, None] == labels[anchors]
    return np.asarray(is_open)


def _log_roots(heights: Floats) -> Floats:
    return np.where(heights < -80, heights / 2, np.log(np.logaddexp(0, np.maximum(heights, -80) / 2)))


def _log_sizes(log_roots: Floats) -> Floats:
    return np.asarray(np.log(MIN_SIZE + np.exp(2 * log_roots).sum(1)))


def _tiled(by_row: Floats) -> Floats:
    tiles = np.zeros((len(by_row), -(-by_row.shape[1] // TILE) * TILE), np.float32)
    tiles[:, : by_row.shape[1]] = by_row
    return tiles.reshape(len(tiles), -1, TILE).swapaxes(0, 1).copy()


@njit(fastmath={"contract"})
def _weigh(odds: Floats, log_weights: Floats, groups: Ints, is_open: Bools) -> float:
    """Turn log densities of (cluster, row) into odds, and return the log-likelihood."""
    highest, totals, found = np.full(len(groups), -np.inf), np.zeros(len(groups)), 0.0
    for k in range(len(odds)):
        for i in range(len(groups)):
            odds[k, i] = odds[k, i] + log_weights[k, groups[i]] if is_open[k, i] else -np.inf
            highest[i] = odds[k, i] if odds[k, i] > highest[i] else highest[i]
    for k in range(len(odds)):
        for i in range(len(groups)):
            odds[k, i] = quick_exp(odds[k, i] - highest[i])
            totals[i] += odds[k, i]
    for i in range(len(groups)):
        found += highest[i] + math.log(totals[i])
    return found


@njit()
def _chosen(rng: np.random.Generator, odds: Floats) -> Ints:
    labels = np.zeros(odds.shape[1], np.int64)
    for i in range(len(labels)):
        labels[i] = choose(rng, odds[:, i])
    return labels
