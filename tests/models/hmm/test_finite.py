"""One draw's forward and backward passes, against a list of all paths."""

import itertools

import numpy as np
import pytest
from fitting import assert_means

from npbayes.models.hmm.finite import Markov

RNG = np.random.default_rng(0)
ROWS, LIKELIHOOD = RNG.dirichlet(np.ones(3), 4), RNG.random((5, 3))
STARTS = np.array([1, 0, 0, 1, 0], bool)
PATHS = np.array(list(itertools.product(range(3), repeat=5)))
WEIGHTS = (ROWS[np.where(STARTS, 3, np.roll(PATHS, 1, 1)), PATHS] * LIKELIHOOD[range(5), PATHS]).prod(1)


def test_the_likelihood_and_the_smoothed_states():
    _, before, after, log_total = Markov(ROWS).smooth(LIKELIHOOD, STARTS)
    assert log_total == pytest.approx(np.log(WEIGHTS.sum()))
    odds = before * LIKELIHOOD * after
    listed = np.tensordot(WEIGHTS, PATHS[..., None] == range(3), 1) / WEIGHTS.sum()
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), listed)


def test_whole_paths_are_drawn_with_their_probabilities():
    markov, rng = Markov(ROWS), np.random.default_rng(1)
    filtered, _ = markov.filter(np.tile(LIKELIHOOD, (40_000, 1)), starts := np.tile(STARTS, 40_000))
    drawn, common = markov.draw_path(rng, filtered, starts).reshape(-1, 1, 5), 0.005 * WEIGHTS.sum() < WEIGHTS
    assert_means((drawn == PATHS[common]).all(2)[None], WEIGHTS[common] / WEIGHTS.sum())
