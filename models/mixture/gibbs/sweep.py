"""The blocked sampler's conditionals (Ishwaran and James 2001), and the draw that both samplers record."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.gibbs import franchise, restaurant
from npbayes.models.mixture.gibbs.restaurant import CONCENTRATION, DISCOUNT, MIN_WEIGHT
from npbayes.models.mixture.gibbs.split_merge import split_and_merge
from npbayes.models.mixture.gibbs.state import WITHIN_GROUPS, LoopTarget, State, complete_rows
from npbayes.models.mixture.loops.atoms import Atoms
from npbayes.models.mixture.loops.densities import exponentiate
from npbayes.models.mixture.loops.family import draw_atoms, draw_with_new_cluster, filled, log_likelihoods
from npbayes.models.mixture.loops.labels import choose, largest_first, placed_among, sizes_of, without_empty


class Draw(NamedTuple):
    """Clusters are numbered from the largest. The `weights`, each group's and the `atoms` end with a new cluster's.

    `last_weight` is that of a truncation's last stick. Only a finite mixture has `num_components`.
    """

    labels: Ints
    weights: Floats
    group_weights: Floats
    atoms: Atoms
    last_weight: float
    num_components: int
    log_likelihood: float


def sweep(rng: np.random.Generator, target: LoopTarget, state: State, num_sweeps: int) -> State:
    for _ in range(num_sweeps):
        state = split_and_merge(rng, target, state)
        state = update_hyperparameters(rng, target, state)
        state = swap_sticks(rng, target, state)
        state = redraw_rows(rng, target, state)
    return state


@jitable()
def update_hyperparameters(rng: np.random.Generator, target: LoopTarget, state: State) -> State:
    """Draw any α with the tables integrated out, and the restaurant's own with its weights integrated out."""
    labels, top, values = state.labels, state.top, state.values.copy()
    if target.num_groups:
        given = franchise.GivenSizes(franchise.sizes_by_group(labels, target.groups, target.num_groups, len(top)), top)
        values[WITHIN_GROUPS] = univariate.drawn(rng, target.priors[WITHIN_GROUPS], given, values[WITHIN_GROUPS])
    customers = draw_customers(rng, target, State(labels, top, values, state.filled))
    values = restaurant.draw_hyperparameters(rng, target.restaurant, target.priors, customers, values)
    return State(labels, _draw_top(rng, target.restaurant, values, customers), values, state.filled)


@jitable()
def swap_sticks(rng: np.random.Generator, target: LoopTarget, state: State) -> State:
    """Only a truncated process's sticks have an order."""
    if not target.restaurant.truncation:
        return state
    customers, values = draw_customers(rng, target, state), state.values
    order = restaurant.draw_order(rng, customers, values[CONCENTRATION], values[DISCOUNT])
    labels = placed_among(state.labels, order, len(order))
    return State(labels, _draw_top(rng, target.restaurant, values, customers), values, state.filled)


@jitable()
def redraw_rows(rng: np.random.Generator, target: LoopTarget, state: State) -> State:
    """Draw the open sticks and the atoms, move those sticks' rows with missing cells integrated out, and fill these."""
    labels, values, x = state.labels, state.values, complete_rows(target, state)
    customers = draw_customers(rng, target, state)
    top, is_open = restaurant.draw_open_sticks(rng, target.restaurant, values, customers, len(x))
    atoms, weights = draw_atoms(target.family, rng, x, labels, len(top)), _draw_local(rng, target, labels, top, values)
    labels = _assigned(rng, log_likelihoods(target.family, atoms, x), weights, target.groups, labels, is_open)
    x = filled(target.family, rng, atoms, x, labels) if len(state.filled) else state.filled
    if not target.restaurant.truncation:
        labels, top = without_empty(labels, top)
    return State(labels, top, values, x)


def draw(rng: np.random.Generator, target: LoopTarget, state: State) -> Draw:
    """Draw the weights and the atoms given the partition."""
    size = len(state.top)
    top, count = restaurant.draw_weights(rng, target.restaurant, state.values, draw_customers(rng, target, state))
    slots = largest_first(sizes_of(state.labels, size))
    labels, weights = placed_among(state.labels, slots, size), _with_rest(top, slots)
    local, x = _draw_local(rng, target, labels, weights, state.values), complete_rows(target, state)
    atoms, log_densities = draw_with_new_cluster(target.family, rng, x, labels, len(slots), target.fresh)
    log_likelihood = _log_likelihood(log_densities, local, target.groups)
    return Draw(labels, weights, local, atoms, top[size - 1], count, log_likelihood)


compiled_sweep, compiled_draw = njit()(sweep), njit()(draw)


@jitable()
def draw_customers(rng: np.random.Generator, target: LoopTarget, state: State) -> Floats:
    if not target.num_groups:
        return sizes_of(state.labels, len(state.top))
    sizes = franchise.sizes_by_group(state.labels, target.groups, target.num_groups, len(state.top))
    return franchise.draw_tables(rng, sizes, state.top, state.values[WITHIN_GROUPS])


@njit()
def _draw_top(rng: np.random.Generator, own: restaurant.Restaurant, values: Floats, customers: Floats) -> Floats:
    top = restaurant.draw_weights(rng, own, values, customers)[0][:-1]
    for k in range(len(top)):
        top[k] = max(top[k], MIN_WEIGHT)
    return top


@jitable()
def _draw_local(rng: np.random.Generator, target: LoopTarget, labels: Ints, top: Floats, values: Floats) -> Floats:
    """Return the weights by which rows choose, as (group, slot)."""
    if not target.num_groups:
        return top.reshape(1, len(top))
    sizes = franchise.sizes_by_group(labels, target.groups, target.num_groups, len(top))
    return franchise.draw_group_weights(rng, sizes, top, values[WITHIN_GROUPS])


@njit()
def _with_rest(weights: Floats, slots: Ints) -> Floats:
    """Return the weights of some slots, and then that of all others."""
    kept, others = np.zeros(len(slots) + 1), weights.copy()
    for place in range(len(slots)):
        kept[place], others[slots[place]] = weights[slots[place]], 0.0
    for weight in others:
        kept[-1] += weight
    return kept


@njit()
def _assigned(
    rng: np.random.Generator, log_densities: Floats, weights: Floats, groups: Ints, labels: Ints, is_open: Bools
) -> Ints:
    weights, labels = weights.copy(), labels.copy()
    for group in range(len(weights)):
        for k in range(len(is_open)):
            weights[group, k] *= is_open[k]
    _weigh(log_densities, weights, groups)
    for i in range(len(labels)):
        if is_open[labels[i]]:
            labels[i] = choose(rng, log_densities[i])
    return labels


@njit()
def _log_likelihood(log_densities: Floats, weights: Floats, groups: Ints) -> float:
    log_scales, found = _weigh(log_densities, weights, groups), 0.0
    for i in range(len(log_scales)):
        total = 0.0
        for k in range(log_densities.shape[1]):
            total += log_densities[i, k]
        found += log_scales[i] + math.log(total)
    return found


@njit()
def _weigh(log_densities: Floats, weights: Floats, groups: Ints) -> Floats:
    """Turn log densities into weight × density over each row's largest, and return the logs of those."""
    log_weights = weights.copy()
    for group in range(len(weights)):
        for k in range(weights.shape[1]):
            log_weights[group, k] = math.log(weights[group, k]) if weights[group, k] > 0 else -np.inf
    for i in range(len(log_densities)):
        for k in range(weights.shape[1]):
            log_densities[i, k] += log_weights[groups[i], k]
    return exponentiate(log_densities)
