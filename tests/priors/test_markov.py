import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import assert_means
from numpyro import handlers
from scipy import stats

from npbayes.priors.compiling import jit
from npbayes.priors.markov import HiddenMarkovModel, sticky_transitions

INITIAL, MATRIX = np.array([0.5, 0.2, 0.3]), np.array([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5]])
RATES = np.array([1.0, 4.0, 9.0])


def chain(lengths, rates=RATES):
    return HiddenMarkovModel(jnp.log(INITIAL), jnp.log(MATRIX), dist.Poisson(rates), lengths)


def by_listing(x):
    paths = np.array(list(itertools.product(range(3), repeat=len(x))))
    emitted = np.where(np.isnan(x), 1, stats.poisson.pmf(np.nan_to_num(x), RATES[paths])).prod(1)
    return np.log(np.sum(INITIAL[paths[:, 0]] * MATRIX[paths[:, :-1], paths[:, 1:]].prod(1) * emitted))


def test_sequences_with_a_gap_score_the_sum_of_their_listed_paths():
    x = np.array([3, 0, 2, np.nan, 11, 7.0])
    assert chain([1, 5]).log_prob(x) == pytest.approx(by_listing(x[:1]) + by_listing(x[1:]), rel=1e-5)
    assert np.isfinite(jax.grad(lambda rates: chain([1, 5], rates).log_prob(x))(RATES)).all()


def test_draws_have_the_chain_s_means_and_start_afresh():
    means = [INITIAL @ np.linalg.matrix_power(MATRIX, t) @ RATES for t in (0, 1, 2, 0)]
    assert_means(chain([3, 1]).sample(jax.random.key(0), (1, 20_000)), means)


def test_a_sticky_row_has_the_stated_mean():
    top = np.array([0.6, 0.3, 0.1])
    draw = jax.vmap(lambda key: handlers.seed(sticky_transitions, key)("rows", 2.0, np.log(top), 3.0))
    rows = np.exp(jit(draw)(jax.random.split(jax.random.key(0), 4000)))
    assert_means(rows[None], (2 * top + 3 * np.eye(3)) / 5)


def test_probabilities_given_without_their_logarithm_are_refused():
    with pytest.raises(ValueError, match="log_transitions must be the logarithms"):
        HiddenMarkovModel(np.log(INITIAL), MATRIX, dist.Poisson(RATES), 4)
