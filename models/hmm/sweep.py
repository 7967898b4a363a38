"""Blocked Gibbs (Fox, Sudderth, Jordan and Willsky 2011): the parameters are drawn, and then the whole path at once."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.hmm import loops, transitions
from npbayes.models.hmm.split_merge import split_and_merge
from npbayes.models.hmm.target import ALPHA, GAMMA, KAPPA, State, Target
from npbayes.models.mixture.gibbs.restaurant import draw_order
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.models.mixture.loops.densities import exponentiate
from npbayes.models.mixture.loops.family import draw_atoms, filled, log_likelihoods
from npbayes.models.mixture.loops.labels import numbered_as, placed_among, without_empty

_MIN_OPEN_WEIGHT = 1e-4
_MAX_OPEN = 512
_ROUNDS = 2


class Draw(NamedTuple):
    """A finite model among the states that were open or occupied, and a path in its numbering."""

    rows: Floats
    atoms: Atoms
    path: Ints
    num_tables: float
    log_likelihood: float


def sweep(rng: np.random.Generator, target: Target, state: State, num_paths: int) -> tuple[State, Draw]:
    state = split_and_merge(rng, target, state)
    state = update_hyperparameters(rng, target, state, True)
    for _ in range(num_paths - 1):
        state = redraw_path(rng, target, state)[0]
    return redraw_path(rng, target, state)


compiled_sweep = njit()(sweep)


@jitable()
def update_hyperparameters(rng: np.random.Generator, target: Target, state: State, swapping: bool) -> State:
    """Draw the tables, γ with β integrated out, the sticks' order, β, and α and κ with the rows integrated out."""
    path, top, values, is_truncated = state.path, state.top, state.values.copy(), target.truncation > 0
    tables = transitions.draw_tables(rng, transitions.count(path, target.starts, len(top)), top, values)
    given_tables = transitions.GivenTables(tables, is_truncated)
    values[GAMMA] = univariate.drawn(rng, target.priors[GAMMA], given_tables, values[GAMMA])
    if is_truncated and swapping:
        path = placed_among(path, draw_order(rng, tables, values[GAMMA], 0.0), len(top))
    top, counts = (
        transitions.draw_top(rng, tables, values, is_truncated, 1.0),
        transitions.count(path, target.starts, len(top)),
    )
    for turn in range(2 * _ROUNDS):
        which = KAPPA if turn % 2 else ALPHA
        given_path = transitions.GivenPath(counts, top, values, which)
        values[which] = univariate.drawn(rng, target.priors[which], given_path, values[which])
    return State(path, top, values, state.x)


@jitable()
def draw_parameters(rng: np.random.Generator, target: Target, state: State) -> tuple[Floats, Ints, Bools, Draw]:
    """Draw the tables, β, the rows and the atoms. Return β, the draw's states among its, and which of those are open.

    The open states are the heaviest in β. That choice does not depend on the path, so moving the path among them alone
    is an exact Gibbs step in the infinite model.
    """
    path, top, values, x = state
    counts, min_weight = transitions.count(path, target.starts, len(top)), min(_MIN_OPEN_WEIGHT, 1 / len(path))
    tables = transitions.draw_tables(rng, counts, top, values)
    top = transitions.draw_top(rng, tables, values, target.truncation > 0, min_weight)
    states, is_open = _open_or_occupied(top, tables, min_weight)
    rows, path = transitions.draw_rows(rng, counts, top, states, values), placed_among(path, states, len(top))
    return (
        top,
        states,
        is_open,
        Draw(rows, draw_atoms(target.family, rng, x, path, len(states)), path, tables.sum(), 0.0),
    )


@jitable()
def redraw_path(rng: np.random.Generator, target: Target, state: State) -> tuple[State, Draw]:
    """Filter forwards and sample backwards. Steps in a state that is not open stay in it."""
    top, states, is_open, (rows, atoms, old, num_tables, _) = draw_parameters(rng, target, state)
    path, log_likelihood = _draw_path(
        rng, log_likelihoods(target.family, atoms, state.x), rows, target.starts, old, is_open
    )
    x, draw = filled(target.family, rng, atoms, state.x, path), Draw(rows, atoms, path, num_tables, log_likelihood)
    path = numbered_as(path, states)
    if not target.truncation:
        path, top = without_empty(path, top)
    return State(path, top, state.values, x), draw


@njit()
def _draw_path(
    rng: np.random.Generator, densities: Floats, rows: Floats, starts: Bools, old: Ints, is_open: Bools
) -> tuple[Ints, float]:
    """Return a new path, and the log-likelihood with every state open. `densities` come as logarithms."""
    confined = densities if is_open.all() else densities.copy()
    for t in range(0 if confined is densities else len(old)):
        for k in range(len(is_open)):
            if not (is_open[k] and is_open[old[t]]) and k != old[t]:
                confined[t, k] = -np.inf
    log_likelihood = exponentiate(densities).sum() + loops.forward(densities, rows, starts, densities)
    if confined is not densities:
        exponentiate(confined)
        loops.forward(confined, rows, starts, confined)
    path, kept = loops.draw_backwards(rng, confined, rows, starts), np.zeros(len(rows))
    for j in range(len(rows)):
        for k in range(rows.shape[1]):
            kept[j] += rows[j, k]
        kept[j] = math.log(kept[j])
    for t in range(len(path)):  # a stored draw shares out the chances of the states that it lacks
        log_likelihood -= kept[-1 if starts[t] else path[t - 1]]
    return path, log_likelihood


@njit()
def _open_or_occupied(top: Floats, tables: Floats, min_weight: float) -> tuple[Ints, Bools]:
    while True:
        states, is_open, size, num_open = np.zeros(len(top), np.int64), np.zeros(len(top), np.bool_), 0, 0
        for k in range(len(top)):
            states[size], is_open[size] = k, top[k] > min_weight
            num_open += is_open[size]
            size += is_open[size] or (k < len(tables) and tables[k] > 0)
        if num_open <= _MAX_OPEN:
            return states[:size], is_open[:size]
        min_weight *= 2
