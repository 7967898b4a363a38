"""What a path's transition counts say: its probability, the tables behind it, and the concentrations and rows.

Counts have a row for each state, then one for the sequences' first states, which are drawn from β itself.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.loops import njit
from npbayes.models.hmm.target import ALPHA, GAMMA, KAPPA
from npbayes.models.mixture.gibbs.restaurant import MIN_WEIGHT, Restaurant, log_probability
from npbayes.models.mixture.loops.atoms import draw_dirichlet

_MIN_COUNT = 1e-9


@njit()
def count(path: Ints, starts: Bools, size: int) -> Floats:
    counts = np.zeros((size + 1, size))
    for t in range(len(path)):
        counts[size if starts[t] else path[t - 1], path[t]] += 1
    return counts


@njit()
def log_path_probability(counts: Floats, top: Floats, concentration: float, stickiness: float) -> float:
    """The rows are integrated out."""
    found = 0.0
    for j in range(len(top)):
        total = 0.0
        for k in range(len(top)):
            if counts[j, k] > _MIN_COUNT:
                prior = concentration * top[k] + stickiness * (j == k)
                found += math.lgamma(prior + counts[j, k]) - math.lgamma(prior)
                total += counts[j, k]
        if total:
            found -= math.lgamma(concentration + stickiness + total) - math.lgamma(concentration + stickiness)
        if counts[-1, j]:
            found += counts[-1, j] * math.log(top[j])
    return found


class GivenPath(NamedTuple):
    """The likelihood of α or of κ, as `which` says, given β and the path. Given the tables too, κ would hardly move."""

    counts: Floats
    top: Floats
    values: Floats
    which: int

    def log_likelihood(self, value: float) -> float:
        concentration = value if self.which == ALPHA else self.values[ALPHA]
        stickiness = value if self.which == KAPPA else self.values[KAPPA]
        return log_path_probability(self.counts, self.top, concentration, stickiness)


class GivenTables(NamedTuple):
    """The likelihood of γ with β integrated out, up to a constant."""

    tables: Floats
    is_truncated: bool

    def log_likelihood(self, value: float) -> float:
        if self.is_truncated:
            return log_probability(
                Restaurant(self.tables[:0], self.tables[:0], len(self.tables)), self.tables, value, 0.0
            )
        return float(len(self.tables) * math.log(value) + math.lgamma(value) - math.lgamma(value + self.tables.sum()))


@njit()
def draw_tables(rng: np.random.Generator, counts: Floats, top: Floats, values: Floats) -> Floats:
    """Count for each state the transitions into it that asked β, and so inform it.

    A cell's r-th transition opens a table with odds α·β + κ·δ : r − 1. Only the share α·β of those asks β, and the
    rest are the stickiness's overrides.
    """
    tables: Floats = counts[-1].copy()
    for j in range(len(top)):
        for k in range(len(top)):
            shared = values[ALPHA] * top[k]
            for earlier in range(int(counts[j, k])):
                tables[k] += rng.random() * (shared + values[KAPPA] * (j == k) + earlier) <= shared
    return tables


def row_priors(top: Floats, values: Floats) -> Floats:
    return np.asarray(values[ALPHA] * top + values[KAPPA] * np.eye(len(top)))


def expected_tables(counts: Floats, top: Floats, values: Floats) -> Floats:
    """Return the mean of `draw_tables`, for counts that need not be whole."""
    prior = row_priors(top, values)
    return np.asarray((values[ALPHA] * top * (digamma(prior + counts[:-1]) - digamma(prior))).sum(0) + counts[-1])


@njit()
def draw_top(rng: np.random.Generator, tables: Floats, values: Floats, is_truncated: bool, min_weight: float) -> Floats:
    """Draw β. In the infinite process, that of the occupied states and then of every new atom above `min_weight`."""
    top, pair, rest = [0.0] * 0, np.zeros(2), 1.0
    later = tables.sum()
    for k in range(len(tables)):
        later -= tables[k]
        pair[0], pair[1] = tables[k] + is_truncated, values[GAMMA] + later
        draw_dirichlet(rng, pair)
        top.append(max(rest if is_truncated and k == len(tables) - 1 else rest * pair[0], MIN_WEIGHT))
        rest *= pair[1]
    while not is_truncated and rest > min_weight:
        taken = -rest * math.expm1(-rng.standard_exponential() / values[GAMMA])
        rest -= taken
        if taken > min_weight:
            top.append(taken)
    return np.array(top)


@njit()
def draw_rows(rng: np.random.Generator, counts: Floats, top: Floats, states: Ints, values: Floats) -> Floats:
    """Draw the transitions among some states, with their β in a last row. A row lacks the chance of all others."""
    size, num_counted = len(states), counts.shape[1]
    rows, shapes, others = np.zeros((size + 1, size)), np.zeros(size + 1), 1.0
    for k in range(size):
        rows[size, k] = top[states[k]]
        others -= rows[size, k]
    for j in range(size):
        for k in range(size):
            shapes[k] = values[ALPHA] * rows[size, k] + values[KAPPA] * (j == k)
            if max(states[j], states[k]) < num_counted:
                shapes[k] += counts[states[j], states[k]]
        shapes[size] = values[ALPHA] * max(others, MIN_WEIGHT)
        draw_dirichlet(rng, shapes)
        for k in range(size):
            rows[j, k] = shapes[k]
    return rows
