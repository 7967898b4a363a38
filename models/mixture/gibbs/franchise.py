"""The groups' level of a hierarchical Dirichlet process, in Numba (Teh, Jordan, Beal and Blei 2006).

`sizes` are each group's rows in each slot, and `top` is β. A group's weights are Dirichlet(α·β).
"""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import njit
from npbayes.models.mixture.gibbs.restaurant import MIN_WEIGHT
from npbayes.models.mixture.loops.atoms import draw_dirichlet
from npbayes.models.mixture.loops.labels import Pair


@njit()
def sizes_by_group(labels: Ints, groups: Ints, num_groups: int, size: int) -> Floats:
    sizes = np.zeros((num_groups, size))
    for i in range(len(labels)):
        sizes[groups[i], labels[i]] += 1
    return sizes


class GivenSizes(NamedTuple):
    """The likelihood of α, with the groups' weights and the tables integrated out."""

    sizes: Floats
    top: Floats

    def log_likelihood(self, value: float) -> float:
        return _log_seating(self.sizes, self.top, value)


@njit()
def _log_seating(sizes: Floats, top: Floats, concentration: float) -> float:
    found = 0.0
    for group in range(len(sizes)):
        total = 0.0
        for k in range(len(top)):
            if sizes[group, k]:
                found += math.lgamma(concentration * top[k] + sizes[group, k]) - math.lgamma(concentration * top[k])
                total += sizes[group, k]
        found -= math.lgamma(concentration + total) - math.lgamma(concentration)
    return found


@njit()
def draw_tables(rng: np.random.Generator, sizes: Floats, top: Floats, concentration: float) -> Floats:
    """Count the tables that serve each slot. The r-th row of a group in a slot opens one with odds α·β : r − 1."""
    tables = np.zeros(len(top))
    for group in range(len(sizes)):
        for k in range(len(top)):
            for earlier in range(int(sizes[group, k])):
                tables[k] += rng.random() * (concentration * top[k] + earlier) <= concentration * top[k]
    return tables


@njit()
def draw_group_weights(rng: np.random.Generator, sizes: Floats, top: Floats, concentration: float) -> Floats:
    """Return them as (group, slot), given that a row is in one of these slots."""
    weights = sizes.copy()
    for group in range(len(sizes)):
        for k in range(len(top)):
            weights[group, k] += concentration * top[k]
        draw_dirichlet(rng, weights[group])
    return weights


@njit()
def split_odds(
    rng: np.random.Generator, whole: Floats, whole_top: Floats, split: Floats, top: Floats, pair: Pair,
    concentration: float, top_concentration: float,
) -> tuple[Floats, float]:  # fmt: skip
    """Return what `divided` does, with the groups' odds. It gets about as many tables as each side would have."""
    tables, rows = np.zeros(2), np.zeros(2)
    for side in range(2):
        for group in range(len(split)):
            rows[side] += split[group, pair[side]]
    for side in range(2):
        shared = concentration * whole_top[pair[0]] * rows[side] / (rows[0] + rows[1])
        for group in range(len(split)):
            if split[group, pair[side]]:
                tables[side] += 1 + shared * math.log1p((split[group, pair[side]] - 1) / (shared + 0.5))
    split_top, log_odds = divided(rng, whole_top, top, pair, tables, top_concentration)
    log_odds += _log_seating(split, split_top, concentration) - _log_seating(whole, whole_top, concentration)
    return split_top, log_odds


@njit()
def divided(
    rng: np.random.Generator, whole_top: Floats, top: Floats, pair: Pair, tables: Floats, top_concentration: float
) -> tuple[Floats, float]:
    """Return a split's β and the top level's log odds for it, over the density of u ~ Dirichlet(`tables`).

    `top` is the present β. If that lacks the pair's second slot, the split is new and u is drawn. With the Jacobian,
    the top level favours a split by γ / (u·(1 − u)).
    """
    if len(whole_top) > len(top):
        shares, top = tables.copy(), whole_top.copy()
        draw_dirichlet(rng, shares)
        for side in range(2):
            top[pair[side]] = max(whole_top[pair[0]] * shares[side], MIN_WEIGHT)
    log_odds = math.log(top_concentration) - math.lgamma(tables[0] + tables[1])
    for side in range(2):
        log_odds += math.lgamma(tables[side]) - tables[side] * math.log(top[pair[side]] / whole_top[pair[0]])
    return top, log_odds
