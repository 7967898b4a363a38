"""The prior on the weights as a Chinese restaurant, in Numba: a partition's probability, and the weights given one.

`customers` has each slot's rows or, with groups, its tables. `values` begin with the concentration and the discount.
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.atoms import draw_dirichlet
from npbayes.models.mixture.loops.labels import choose

CONCENTRATION, DISCOUNT = range(2)
MIN_WEIGHT = 1e-200
_ROWS_LEFT_CLOSED = 0.01
_MAX_OPEN = 1024
_MAX_LIGHT_OPEN = 32


class Restaurant(NamedTuple):
    """A finite mixture has `counts` of components with their `log_prior`. Ordered sticks have a `truncation`.

    With neither, it is the Pitman-Yor process.
    """

    counts: Floats
    log_prior: Floats
    truncation: int


class GivenCustomers(NamedTuple):
    """The partition's probability as a function of one of the `values`. Given the sticks, they would hardly move."""

    restaurant: Restaurant
    customers: Floats
    values: Floats
    which: int

    def log_likelihood(self, value: float) -> float:
        concentration = value if self.which == CONCENTRATION else self.values[CONCENTRATION]
        discount = value if self.which == DISCOUNT else self.values[DISCOUNT]
        return log_probability(self.restaurant, self.customers, concentration, discount)


@njit()
def log_probability(restaurant: Restaurant, customers: Floats, concentration: float, discount: float) -> float:
    """Return that of the partition or, under a truncation, of the assignment to the sticks."""
    found, total, size, is_finite = 0.0, 0.0, 0, len(restaurant.counts) > 0
    discount = -concentration if is_finite else discount
    for k in range(len(customers) - 1, -1, -1):
        if restaurant.truncation:
            if k < len(customers) - 1 and customers[k] + total:
                found += _log_break(k, customers[k], total, concentration, discount)
                found -= _log_break(k, 0.0, 0.0, concentration, discount)
        elif customers[k]:
            found += math.lgamma(customers[k] - discount) - math.lgamma(1 - discount)
            found += math.log(concentration + size * discount) if size and not is_finite else 0.0
            size += 1
        total += customers[k]
    if restaurant.truncation:
        return found
    if not is_finite:
        return found + math.lgamma(concentration + 1) - math.lgamma(concentration + total)
    return found + size * math.log(concentration) + _chances_of_counts(restaurant, size, total, concentration)[1]


@jitable()
def draw_hyperparameters(
    rng: np.random.Generator,
    restaurant: Restaurant,
    priors: tuple[univariate.Prior, ...],
    customers: Floats,
    values: Floats,
) -> Floats:
    values = values.copy()
    for turn in range(4 if priors[DISCOUNT].low < priors[DISCOUNT].high else 1):
        given = GivenCustomers(restaurant, customers, values, turn % 2)
        values[given.which] = univariate.drawn(rng, priors[given.which], given, values[given.which])
    return values


compiled_hyperparameters = njit()(draw_hyperparameters)


@njit()
def draw_weights(
    rng: np.random.Generator, restaurant: Restaurant, values: Floats, customers: Floats
) -> tuple[Floats, int]:
    """Return the slots' weights and last the rest, and any count of components."""
    count, concentration, discount = 0, values[CONCENTRATION], values[DISCOUNT]
    weights, total, pair = np.zeros(len(customers) + 1), 0.0, np.zeros(2)
    for k in range(len(customers)):
        total += customers[k]
    if restaurant.truncation:
        weights[0] = 1.0
        for k in range(len(customers) - 1):
            total -= customers[k]
            pair[0], pair[1] = 1 - discount + customers[k], concentration + (k + 1) * discount + total
            draw_dirichlet(rng, pair)
            weights[k], weights[k + 1] = weights[k] * pair[0], weights[k] * pair[1]
        return weights, count
    if len(restaurant.counts):
        chances = _chances_of_counts(restaurant, len(customers), total, concentration)[0]
        count = int(restaurant.counts[choose(rng, chances)])
        concentration, discount = count * concentration, -concentration
    for k in range(len(customers)):
        weights[k] = customers[k] - discount
    weights[-1] = concentration + len(customers) * discount
    draw_dirichlet(rng, weights)
    return weights, count


@njit()
def draw_open_sticks(
    rng: np.random.Generator, restaurant: Restaurant, values: Floats, customers: Floats, num_rows: int
) -> tuple[Floats, Bools]:
    """Return the weights of the slots and of some new atoms, and which of them are open to the rows.

    Atoms open in size-biased order, until those left would hardly get a row or many light ones are open. That depends
    on the weights alone, so moving the rows among the open atoms is an exact Gibbs step in the infinite model.
    """
    closed, count = draw_weights(rng, restaurant, values, customers)
    discount = -values[CONCENTRATION] if count else values[DISCOUNT]
    concentration = count * values[CONCENTRATION] if count else values[CONCENTRATION]
    size, left, num_light, pair = len(customers), 1.0, 0, np.zeros(2)
    weights, is_open = np.zeros(size + _MAX_OPEN), np.zeros(size + _MAX_OPEN, np.bool_)
    for k in range(size):
        weights[k], is_open[k] = max(closed[k], MIN_WEIGHT), restaurant.truncation > 0
    for _ in range(0 if restaurant.truncation else _MAX_OPEN):
        if left < _ROWS_LEFT_CLOSED / num_rows or num_light == _MAX_LIGHT_OPEN:
            break
        k, pair[1] = choose(rng, closed), 0.0
        opened = k if k < len(customers) else size
        if opened == size:
            size += 1
            pair[0], pair[1] = 1 - discount, concentration + size * discount
            draw_dirichlet(rng, pair)
            weights[opened] = max(closed[k] * pair[0], MIN_WEIGHT)
        closed[k], is_open[opened] = closed[k] * pair[1], True
        left -= weights[opened]
        num_light += weights[opened] < 1 / num_rows
    return weights[:size], is_open[:size]


@njit()
def draw_order(rng: np.random.Generator, customers: Floats, concentration: float, discount: float) -> Ints:
    """Swap neighbouring sticks by Metropolis steps, in `customers` too. Return the old stick that each takes over."""
    order, last = np.arange(len(customers)), len(customers) - 1
    for _ in range(2):
        later = 0.0
        for k in range(last - 1, -1, -1):
            here, after, log_odds = customers[k], customers[k + 1], 0.0
            for turn in range(2 if here != after else 0):
                first, second = (here, after) if turn else (after, here)
                term = _log_break(k, first, second + later, concentration, discount)
                term += _log_break(k + 1, second, later, concentration, discount) if k + 1 < last else 0.0
                log_odds += -term if turn else term
            if -rng.standard_exponential() < log_odds:
                customers[k], customers[k + 1], order[k], order[k + 1] = after, here, order[k + 1], order[k]
            later += customers[k + 1]
    return order


@jitable()
def _log_break(k: int, here: float, later: float, concentration: float, discount: float) -> float:
    a, b = 1 - discount + here, concentration + (k + 1) * discount + later
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@njit()
def _chances_of_counts(restaurant: Restaurant, size: int, total: float, concentration: float) -> tuple[Floats, float]:
    """Return the terms of Miller and Harrison's V over the largest, and log V, for `size` clusters of `total` rows."""
    odds, highest, summed = np.zeros(len(restaurant.counts)), -1e300, 0.0
    for j in range(len(odds)):
        count, odds[j] = restaurant.counts[j], -np.inf
        if count >= size:
            odds[j] = restaurant.log_prior[j] + math.lgamma(count + 1) - math.lgamma(count - size + 1)
            odds[j] += math.lgamma(count * concentration) - math.lgamma(count * concentration + total)
        highest = max(highest, odds[j])
    for j in range(len(odds)):
        odds[j] = math.exp(odds[j] - highest)
        summed += odds[j]
    return odds, highest + math.log(summed) if summed else -np.inf
