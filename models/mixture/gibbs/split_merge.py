"""The blocked sampler's split-merge move, by sequential allocation (Dahl 2003), for any weights and any family."""

import math

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.gibbs import franchise
from npbayes.models.mixture.gibbs.restaurant import CONCENTRATION, DISCOUNT, log_probability
from npbayes.models.mixture.gibbs.state import WITHIN_GROUPS, LoopTarget, State, complete_rows
from npbayes.models.mixture.loops.family import log_split_odds, table_rows
from npbayes.models.mixture.loops.labels import (
    Pair,
    chance_to_try,
    choose,
    joined,
    largest_first,
    log_anchor_odds,
    member,
    near,
    num_attempts,
    sizes_of,
    without_empty,
)
from npbayes.models.mixture.loops.linear import BARE
from npbayes.models.mixture.loops.table import SIZE, Prior, empty_table, log_predictive, update


@jitable()
def can_split(target: LoopTarget) -> bool:
    """Dividing a weight of the top level is exact only for the infinite process."""
    return not (target.num_groups and target.restaurant.truncation)


@jitable()
def split_and_merge(rng: np.random.Generator, target: LoopTarget, state: State) -> State:
    if len(state.labels) == 1 or not can_split(target):
        return state
    rows = table_rows(target.family, rng, complete_rows(target, state), state.labels, len(state.top))
    for _ in range(max(num_attempts(len(rows)), 2)):
        state = _attempt(rng, target, state, rows)
    return state


@jitable()
def _attempt(rng: np.random.Generator, target: LoopTarget, state: State, rows: Floats) -> State:
    """Split the cluster of two anchor rows, or merge the second's into the first's."""
    labels, top, values, filled = state
    sizes, threshold = sizes_of(labels, len(top)), -rng.standard_exponential()
    first, size = _first_anchor(rng, labels, sizes)
    anchors = first, near(rng, target.features, first, 2 if len(labels) < 150 else 4)
    splitting, truncation = labels[anchors[0]] == labels[anchors[1]], target.restaurant.truncation
    union = sizes[labels[first]] + (not splitting) * sizes[labels[anchors[1]]]
    if rng.random() > chance_to_try(union, len(labels)):
        return state
    pair = labels[anchors[0]], _free_slot(rng, labels, len(top), truncation) if splitting else labels[anchors[1]]
    if pair[1] < 0:
        return state
    whole, whole_top = joined(labels, top, pair)
    borrowed = values[WITHIN_GROUPS] * whole_top[pair[0]] if target.num_groups else 0.0
    given = target.family.prior, rows, target.groups, max(target.num_groups, 1), borrowed, whole, pair, anchors
    split, log_chance = allocate(rng, given, labels[:0]) if splitting else (labels, 0.0)
    split_top, log_odds = log_prior_odds(rng, target, whole, whole_top, split, top, values, pair)
    log_odds += log_split_odds(target.family, complete_rows(target, state), rows, whole, split, pair[0])
    log_odds += log_anchor_odds(sizes_of(split, len(whole_top))[pair[0]], union, size - 1 + splitting, len(labels))
    if splitting:
        return State(split, split_top, values, filled) if threshold < log_odds - log_chance else state
    # The chance of proposing this very split is at most 1, so most merges can be refused without finding it.
    if threshold < -log_odds and threshold < allocate(rng, given, split)[1] - log_odds:
        labels, top = (whole, whole_top) if truncation else without_empty(whole, whole_top)
    return State(labels, top, values, filled)


@jitable()
def log_prior_odds(
    rng: np.random.Generator, target: LoopTarget, whole: Ints, whole_top: Floats, split: Ints, top: Floats,
    values: Floats, pair: Pair,
) -> tuple[Floats, float]:  # fmt: skip
    """Return the split's `top`, and the weights' part in its log Metropolis ratio."""
    size, restaurant, concentration = len(whole_top), target.restaurant, values[CONCENTRATION]
    if target.num_groups:
        together = franchise.sizes_by_group(whole, target.groups, target.num_groups, size)
        apart = franchise.sizes_by_group(split, target.groups, target.num_groups, size)
        return franchise.split_odds(rng, together, whole_top, apart, top, pair, values[WITHIN_GROUPS], concentration)
    sizes, num_free = sizes_of(whole, size), 0
    for k in range(size):
        num_free += sizes[k] == 0
    log_odds = log_probability(restaurant, sizes_of(split, size), concentration, values[DISCOUNT])
    return whole_top, log_odds - log_probability(restaurant, sizes, concentration, values[DISCOUNT]) + math.log(
        num_free
    )


@njit()
def _first_anchor(rng: np.random.Generator, labels: Ints, sizes: Floats) -> tuple[int, int]:
    """Pick a row as `log_anchor_odds` says, and count the clusters."""
    slots = largest_first(sizes)
    if rng.random() < 0.5:
        return int(rng.random() * len(labels)), len(slots)
    slot = slots[int(rng.random() * len(slots))]
    return member(labels, slot, int(rng.random() * sizes[slot])), len(slots)


@njit()
def _free_slot(rng: np.random.Generator, labels: Ints, size: int, truncation: int) -> int:
    """Return a new slot or, under a truncation, a random empty one. If there is none, return −1."""
    if not truncation:
        return size
    is_free = sizes_of(labels, size)
    for k in range(size):
        is_free[k] = is_free[k] == 0
    slot = choose(rng, is_free)
    return slot if is_free[slot] else -1


@njit(fastmath=BARE["fastmath"])
def allocate(
    rng: np.random.Generator, given: tuple[Prior, Floats, Ints, int, float, Ints, Pair, Pair], followed: Ints
) -> tuple[Ints, float]:
    """Send each row of the pair's first slot to a side, at random or as `followed`, and total the log probability.

    A side's odds are its rows of the same group, and its share of those that a group has `borrowed` from all.
    """
    prior, x, groups, num_groups, borrowed, whole, pair, anchors = given
    labels, queue, length, log_chance = whole.copy(), whole.copy(), 2, 0.0
    table, work, seated = empty_table(prior, 2), np.zeros(x.shape[1]), np.zeros((num_groups, 2))
    queue[0], queue[1] = anchors
    for i in range(len(whole)):
        if whole[i] == pair[0] and i != anchors[0] and i != anchors[1]:
            place = 2 + int(rng.random() * (length - 1))
            queue[length] = queue[place]
            queue[place], length = i, length + 1
    for place in range(length):
        i, chosen, log_odds, odds = queue[place], place, 0.0, 1.0
        if place > 1:
            for side in range(2):
                log_odds += (2 * side - 1) * log_predictive(prior, table, side, x, i, 1.0, work)
                seats = seated[groups[i], side] + (borrowed + 1e-9) * table[side, SIZE] / place
                odds = odds * seats if side else odds / seats
            odds *= math.exp(min(max(log_odds, -50), 50))
            chosen = int(followed[i] == pair[1] if len(followed) else rng.random() * (1 + odds) < odds)
            log_chance += math.log((odds if chosen else 1.0) / (1 + odds))
        labels[i] = pair[chosen]
        seated[groups[i], chosen] += 1
        update(prior, table, chosen, x, i, 1.0, work)
    return labels, log_chance
