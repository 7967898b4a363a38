"""Labels of rows or steps in Numba: counting, drawing and renumbering them."""

import math

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.loops import jitable, njit

Pair = tuple[int, int]


@jitable()
def choose(rng: np.random.Generator, odds: Floats) -> int:
    """Draw an index in proportion to its odds."""
    total, chosen = 0.0, 0
    for k in range(len(odds)):
        total += odds[k]
    left = rng.random() * total
    for k in range(len(odds)):
        chosen = k if odds[k] > 0 and left >= 0 else chosen
        left -= odds[k]
    return chosen


@njit()
def sizes_of(labels: Ints, size: int) -> Floats:
    sizes = np.zeros(size)
    for label in labels:
        sizes[label] += 1
    return sizes


@njit()
def numbered_as(labels: Ints, numbers: Ints) -> Ints:
    renumbered = labels.copy()
    for i in range(len(labels)):
        renumbered[i] = numbers[labels[i]]
    return renumbered


@njit()
def placed_among(labels: Ints, slots: Ints, size: int) -> Ints:
    """Return each label's place among some of `size` slots."""
    places = np.zeros(size, np.int64)
    for place in range(len(slots)):
        places[slots[place]] = place
    return numbered_as(labels, places)


@njit()
def without_empty(labels: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Number the slots in use from 0, and return the labels and those slots' weights."""
    numbers, kept, size = np.zeros(len(weights), np.int64), weights.copy(), 0
    for label in labels:
        numbers[label] = 1
    for k in range(len(weights)):
        if numbers[k]:
            numbers[k], kept[size], size = size, weights[k], size + 1
    return numbered_as(labels, numbers), kept[:size]


@njit()
def largest_first(sizes: Floats) -> Ints:
    """Return the slots in use."""
    slots, size = np.zeros(len(sizes), np.int64), 0
    for k in range(len(sizes)):
        place = size
        size += sizes[k] > 0
        while sizes[k] and place and sizes[slots[place - 1]] < sizes[k]:
            slots[place], place = slots[place - 1], place - 1
        slots[place] = k
    return slots[:size]


@njit()
def neighbours(rng: np.random.Generator, x: Floats) -> Pair:
    """Pick a row, and the nearest of 1, 4 or 16 others. The labels play no part, so this needs no correction."""
    first = int(rng.random() * len(x))
    return first, near(rng, x, first, 3)


@njit()
def near(rng: np.random.Generator, x: Floats, first: int, num_reaches: int) -> int:
    """Return the nearest to a row of 1, 4, 16 or more others."""
    second, nearest = 0, np.inf
    for _ in range(1 << 2 * int(num_reaches * rng.random())):
        other, distance = (first + 1 + int(rng.random() * (len(x) - 1))) % len(x), 0.0
        for column in range(x.shape[1]):
            distance += (x[first, column] - x[other, column]) ** 2
        if distance < nearest:
            second, nearest = other, distance
    return second


@jitable(forceinline=True)
def member(labels: Ints, label: int, place: int) -> int:
    """Return the row that is at this place among those with the label."""
    row = -1
    while place >= 0:
        row += 1
        place -= labels[row] == label
    return row


@jitable(forceinline=True)
def log_anchor_odds(side: float, union: float, num_whole: int, num_rows: int) -> float:
    """Return the log odds of picking the first anchor after a split, which leaves it on a `side`, against before.

    Half of the time it is any row, and otherwise one of a random cluster. So small clusters are often offered a merge.
    """
    return math.log((1 / num_rows + 1 / ((num_whole + 1) * side)) / (1 / num_rows + 1 / (num_whole * union)))


@jitable(forceinline=True)
def num_attempts(num_rows: int) -> int:
    """Return a sweep's attempts to split or merge. So that they read few rows, each is made only at `chance_to_try`."""
    return min(1 + num_rows // 150, 32)


@jitable(forceinline=True)
def chance_to_try(union: float, num_rows: int) -> float:
    return num_rows / (num_attempts(num_rows) * union)


@njit()
def joined(labels: Ints, weights: Floats, pair: Pair) -> tuple[Ints, Floats]:
    """Return the labels and the weights with the pair as its first slot. The second may be the next new one."""
    whole, summed = labels.copy(), np.zeros(max(len(weights), pair[1] + 1))
    for i in range(len(labels)):
        whole[i] = pair[0] if labels[i] == pair[1] else labels[i]
    for k in range(len(weights)):
        summed[pair[0] if k == pair[1] else k] += weights[k]
    return whole, summed
