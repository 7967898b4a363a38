"""The search for the point partition, against losses computed the slow way."""

from itertools import combinations

import numpy as np
import pytest

from npbayes.inference.partitions.point import _Search, distances

LOSSES = pytest.mark.parametrize("loss", ["vi", "binder"])


def noisy_draws(seed, truth, share):
    rng = np.random.default_rng(seed)
    shape = (30, len(truth))
    return np.where(rng.random(shape) < share, rng.integers(truth.max() + 2, size=shape), truth)


@LOSSES
@pytest.mark.parametrize("seed", range(3))
def test_no_move_of_a_row_and_no_merge_improves_where_the_search_ends(seed, loss):
    draws = noisy_draws(seed, np.arange(18) % 4, 0.5)
    labels = _Search(draws, loss).descend(draws[0])
    clusters = range(labels.max() + 2)
    moved = [np.where(np.arange(18) == row, home, labels) for row in range(18) for home in clusters]
    merged = [np.where(labels == one, other, labels) for one, other in combinations(clusters, 2)]
    least = min(distances(draws, neighbour, loss).mean() for neighbour in moved + merged)
    assert distances(draws, labels, loss).mean() == pytest.approx(least)


@LOSSES
def test_equal_halves_are_joined(loss):
    truth, halves = np.arange(60) // 20, np.arange(60) // 10
    search = _Search(noisy_draws(0, truth, 0.1), loss)
    homes = search._merges(np.bincount(halves), search._scored(halves, 6)[1])
    np.testing.assert_array_equal(homes[halves], 2 * truth)
