"""Moves of the scales that both sweeps make. They change the scales, and a side's components, in place."""

import math
from typing import Protocol

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, method, njit
from npbayes.models.factors.scales import FIRST_SHAPE, Scales, Shrinkage, exchange, log_prior, propose, swap, update
from npbayes.models.matrix.algebra import dot, multiply


class Likelihood(Protocol):
    def log_likelihood(self, logs: Floats) -> float:
        """Of the log scales, up to a constant."""


_log_likelihood = method(Likelihood.log_likelihood)


@jitable()
def draw_given_entries(
    rng: np.random.Generator, shrinkage: Shrinkage, scales: Scales, squares: Floats, standardised: Floats
) -> None:
    """Draw the scales with the entries held, so the `standardised` ones, with these `squares`, change inversely."""
    before = scales.logs.copy()
    update(shrinkage, rng, scales, squares, standardised.shape[1])
    for k in range(len(before)):
        multiply(standardised[k], math.exp(before[k] - scales.logs[k]))


@jitable()
def refresh(
    rng: np.random.Generator, shrinkage: Shrinkage, scales: Scales, likelihood: Likelihood, num_offers: int
) -> None:
    """Offer scales from the prior, with the standardised entries held. Given the entries, a scale hardly moves."""
    current = _log_likelihood(likelihood, scales.logs)
    for _ in range(num_offers):
        proposal = copied(scales)
        propose(shrinkage, rng, proposal)
        offered = _log_likelihood(likelihood, proposal.logs)
        if -rng.standard_exponential() < offered - current:
            _adopt(scales, proposal)
            current = offered


@jitable()
def trade(rng: np.random.Generator, shrinkage: Shrinkage, scales: Scales, side: Floats, size: int) -> None:
    """Trade length between the scales and one side, whose components stand for `size` standard normals.

    The product stays as it is. New lengths come from that side's prior, so the scales' prior alone decides.
    """
    for k in range(len(side)):
        if scales.active[k]:
            factor = math.sqrt(2 * rng.standard_gamma(size / 2) / dot(side[k], side[k]))
            before, height = scales.logs[k], log_prior(shrinkage, scales, k) - rng.standard_exponential()
            scales.logs[k] -= math.log(factor)
            if height < log_prior(shrinkage, scales, k):
                multiply(side[k], factor)
            else:
                scales.logs[k] = before


@jitable()
def reorder(rng: np.random.Generator, shrinkage: Shrinkage, scales: Scales) -> Ints:
    """Offer swaps of nearby components with their scales, which the prior alone decides. Return the new order."""
    order = np.arange(len(scales.logs))
    for _ in range(2 * (len(order) - 1)):
        first = int(rng.random() ** 2 * (len(order) - 1))
        second, shape = min(first + 1 + int(4 * rng.random() ** 2), len(order) - 1), scales.values[FIRST_SHAPE]
        if -rng.standard_exponential() < swap(shrinkage, scales, first, second):
            order[first], order[second] = order[second], order[first]
        else:
            exchange(scales, first, second)
            scales.values[FIRST_SHAPE] = shape
    return order


@njit()
def arrange(side: Floats, order: Ints) -> None:
    before = side.copy()
    for k in range(len(order)):
        for j in range(side.shape[1] if order[k] != k else 0):
            side[k, j] = before[order[k], j]


@jitable()
def copied(scales: Scales) -> Scales:
    return Scales(scales.logs.copy(), scales.active.copy(), scales.log_slab_chances.copy(), scales.values.copy())


@njit()
def _adopt(scales: Scales, proposal: Scales) -> None:
    for k in range(len(scales.logs)):
        scales.logs[k], scales.active[k] = proposal.logs[k], proposal.active[k]
    for place in range(len(scales.values)):
        scales.values[place] = proposal.values[place]
