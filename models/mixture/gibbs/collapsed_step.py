"""The collapsed sampler's other conditionals, in Numba: the hyperparameters, missing cells, and a draw's parameters."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.loops.atoms import (
    Atoms,
    draw_atoms,
    draw_dirichlet,
    filled,
    log_likelihoods,
    with_new_cluster,
)
from npbayes.models.mixture.loops.densities import exponentiate
from npbayes.models.mixture.loops.family import LoopFamily
from npbayes.models.mixture.loops.table import KNOWN

CONCENTRATION, DISCOUNT = range(2)
_MAX_OPEN = 64
_ROWS_LEFT_CLOSED = 0.01


class Counts(NamedTuple):
    """A finite mixture's possible numbers of components, and their log prior. An infinite one has none."""

    sizes: Floats
    log_prior: Floats


class GivenSizes(NamedTuple):
    """The partition's probability as a function of one of the `values`. Given the sticks, they would hardly move."""

    sizes: Floats
    counts: Counts
    values: Floats
    which: int

    def log_likelihood(self, value: float) -> float:
        concentration = value if self.which == CONCENTRATION else self.values[CONCENTRATION]
        discount = (
            -concentration if len(self.counts.sizes) else value if self.which == DISCOUNT else self.values[DISCOUNT]
        )
        found, num_rows = 0.0, 0.0
        for k in range(len(self.sizes)):
            found += math.lgamma(self.sizes[k] - discount) - math.lgamma(1 - discount)
            if k and not len(self.counts.sizes):
                found += math.log(concentration + k * discount)
            num_rows += self.sizes[k]
        if not len(self.counts.sizes):
            return found + math.lgamma(concentration + 1) - math.lgamma(concentration + num_rows)
        odds, log_scale = _odds_of_counts(self.counts, self.sizes, concentration)
        return found + len(self.sizes) * math.log(concentration) + math.log(odds[-1]) + log_scale


def update_hyperparameters(
    rng: np.random.Generator,
    counts: Counts,
    priors: tuple[univariate.Prior, univariate.Prior],
    labels: Ints,
    values: Floats,
) -> Floats:
    sizes, values = _sizes(labels), values.copy()
    for turn in range(4 if priors[DISCOUNT].low < priors[DISCOUNT].high else 1):
        which = turn % 2
        values[which] = univariate.drawn(rng, priors[which], GivenSizes(sizes, counts, values, which), values[which])
    return values


compiled_update = njit()(update_hyperparameters)


@njit()
def redraw_missing(
    rng: np.random.Generator, family: LoopFamily, counts: Counts, labels: Ints, values: Floats, x: Floats
) -> Floats:
    """Assign the rows in place with their missing cells integrated out, and draw those anew.

    A drawn cell ties its row to a cluster. Rows move among the first sticks in size-biased order. Which those are does
    not depend on the rows, so the move is exact.
    """
    sizes = _sizes(labels)
    weights, _, concentration, discount = _draw_weights(rng, counts, values, sizes)
    size = len(sizes)
    closed, opened, pair = weights, np.zeros(size + _MAX_OPEN), np.zeros(2)
    for _ in range(_MAX_OPEN):
        if closed.sum() < _ROWS_LEFT_CLOSED / len(x):
            break
        k = _choose(rng, closed)
        if k < len(sizes):
            opened[k], closed[k] = closed[k], 0.0
        else:
            pair[0], pair[1] = 1 - discount, concentration + (size + 1) * discount
            draw_dirichlet(rng, pair)
            opened[size], closed[k], size = closed[k] * pair[0], closed[k] * pair[1], size + 1
    atoms = draw_atoms(rng, family.prior, x, labels, size)
    odds = log_likelihoods(family.prior, family.missing, atoms, x)
    _weigh(odds, opened)
    exponentiate(odds)
    for i in range(len(x)):
        if opened[labels[i]] > 0:
            labels[i] = _choose(rng, odds[i])
    x = filled(rng, family.missing, atoms, x, labels)
    _sort(labels)
    return x


@njit()
def draw(
    rng: np.random.Generator, family: LoopFamily, counts: Counts, labels: Ints, values: Floats, x: Floats, fresh: Floats
) -> tuple[Ints, Floats, int, Atoms, float]:
    """Return the labels by size, the weights with the rest, any count of components, the atoms and the log-likelihood.

    The atoms end with `with_new_cluster`'s, to which each row adds its entry of `fresh`.
    """
    labels = labels.copy()
    size = _sort(labels)
    weights, count, _, _ = _draw_weights(rng, counts, values, _sizes(labels))
    atoms = draw_atoms(rng, family.prior, x, labels, size + 1)
    with_new_cluster(family.prior, atoms, size)
    odds = log_likelihoods(family.prior, family.missing, atoms, x)
    for i in range(len(x)):
        odds[i, size] = fresh[i] + (odds[i, size] if family.prior.structure == KNOWN else 0.0)
    _weigh(odds, weights)
    log_likelihood = exponentiate(odds).sum()
    for i in range(len(x)):
        total = 0.0
        for k in range(size + 1):
            total += odds[i, k]
        log_likelihood += math.log(total)
    return labels, weights, count, atoms, log_likelihood


@njit()
def _draw_weights(
    rng: np.random.Generator, counts: Counts, values: Floats, sizes: Floats
) -> tuple[Floats, int, float, float]:
    """Return the clusters' weights and the rest, any count of components, and the Pitman-Yor process given that."""
    count, concentration, discount = 0, values[CONCENTRATION], values[DISCOUNT]
    if len(counts.sizes):
        odds = _odds_of_counts(counts, sizes, concentration)[0]
        count = int(counts.sizes[_choose(rng, odds[:-1])])
        concentration, discount = count * concentration, -concentration
    weights = np.zeros(len(sizes) + 1)
    for k in range(len(sizes)):
        weights[k] = sizes[k] - discount
    weights[-1] = concentration + len(sizes) * discount
    draw_dirichlet(rng, weights)
    return weights, count, concentration, discount


@njit()
def _odds_of_counts(counts: Counts, sizes: Floats, concentration: float) -> tuple[Floats, float]:
    """Return the terms of Miller and Harrison's V and then their sum, over a factor whose logarithm comes second."""
    odds, highest, num_rows = np.zeros(len(counts.sizes) + 1), -np.inf, sizes.sum()
    for j in range(len(counts.sizes)):
        count, odds[j] = counts.sizes[j], -np.inf
        if count >= len(sizes):
            odds[j] = counts.log_prior[j] + math.lgamma(count + 1) - math.lgamma(count - len(sizes) + 1)
            odds[j] += math.lgamma(count * concentration) - math.lgamma(count * concentration + num_rows)
        highest = max(highest, odds[j])
    for j in range(len(counts.sizes)):
        odds[j] = math.exp(odds[j] - highest)
        odds[-1] += odds[j]
    return odds, highest


@jitable()
def _weigh(log_densities: Floats, weights: Floats) -> None:
    for k in range(log_densities.shape[1]):
        log_weight = math.log(weights[k]) if weights[k] > 0 else -np.inf
        for i in range(len(log_densities)):
            log_densities[i, k] += log_weight


@jitable()
def _choose(rng: np.random.Generator, odds: Floats) -> int:
    left, chosen = rng.random() * odds.sum(), 0
    for k in range(len(odds)):
        if odds[k] > 0 and left >= 0:
            chosen, left = k, left - odds[k]
    return chosen


@njit()
def _sizes(labels: Ints) -> Floats:
    size = 0
    for label in labels:
        size = max(size, label + 1)
    sizes = np.zeros(size)
    for label in labels:
        sizes[label] += 1
    return sizes


@njit()
def _sort(labels: Ints) -> int:
    """Number the clusters from the largest, in place, and count them."""
    sizes, size = _sizes(labels), 0
    ranks = np.zeros(len(sizes), np.int64)
    for k in range(len(sizes)):
        size += sizes[k] > 0
        for other in range(len(sizes)):
            ranks[k] += sizes[other] > sizes[k] or (sizes[other] == sizes[k] and other < k)
    for i in range(len(labels)):
        labels[i] = ranks[labels[i]]
    return size
