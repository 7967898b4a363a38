from itertools import product

import jax
import numpy as np
import pytest
from scipy import special, stats

from npbayes import priors
from npbayes.priors import IndianBuffetProcess

from .distributions import assert_frequencies, assert_mean, jit

MATRICES = np.array(list(product([0, 1], repeat=9))).reshape(-1, 3, 3)


@pytest.fixture(scope="module")
def small():
    @jit
    def draw_and_score(concentration):
        process = IndianBuffetProcess(concentration, 3, 3)
        return process.sample(jax.random.key(0), (10_000,)), process.log_prob(MATRICES)

    return [np.asarray(each) for each in draw_and_score(1.3)]


def test_probabilities_are_the_limit_of_the_finite_model(small):
    width, takers = 1e7, MATRICES.sum(1)
    count, a = (takers > 0).sum(1), 1.3 / width
    columns = np.where(takers > 0, np.log(a) + special.betaln(takers + a, 4 - takers), 0).sum(1)
    empty_columns = -(width - count) * np.log1p(a / np.arange(1, 4)).sum()
    placements = np.log(special.comb(width, count) / special.comb(3, count))
    np.testing.assert_allclose(small[1], columns + empty_columns + placements, rtol=1e-5)


def test_draws_follow_the_probabilities_and_overflow_is_marked(small):
    draws, log_probs = small
    fits = (draws >= 0).all((1, 2))
    assert (draws[~fits] == -1).all()
    assert_mean(fits, priors.num_features_pmf(3, 1.3)[:4].sum())
    assert_frequencies(np.where(fits, draws.reshape(-1, 9) @ 2 ** np.arange(9)[::-1], 512), np.exp([*log_probs, -99]))


@pytest.mark.slow
def test_rows_are_exchangeable_and_the_count_grows_by_its_law():
    concentrations = np.array([0.5, 3.0])
    draws = np.asarray(
        jit(lambda key: IndianBuffetProcess(concentrations, 20, 32).sample(key, (1500,)))(jax.random.key(0))
    )
    for held, concentration in zip(draws.swapaxes(0, 1), concentrations, strict=True):
        for row in (0, -1):
            assert_frequencies(held[:, row].sum(1), stats.poisson.pmf(np.arange(33), concentration))
        assert_mean((held[:, 7] & held[:, 19]).sum(1), concentration / 2)
        for n in (4, 20):
            assert_frequencies(held[:, -n:].any(1).sum(1), priors.num_features_pmf(n, concentration))


def test_bad_arguments_are_refused_by_name():
    with pytest.raises(ValueError, match=r"^max_features must be at least \d+ to hold"):
        jit(lambda key: IndianBuffetProcess(3.0, 20, 15).sample(key))(jax.random.key(0))
    with pytest.raises(ValueError, match=r"^concentration"):
        IndianBuffetProcess(0.0, 3, 3)
    with pytest.raises(ValueError, match=r"^value"):
        IndianBuffetProcess(1.0, 3, 4).log_prob(MATRICES)
