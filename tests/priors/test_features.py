import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from npbayes import priors

from .distributions import assert_distribution, assert_frequencies, assert_mean, forward, jit, nuts

ROWS, TRUNCATION = 3, 200


@forward(1000)
def both_forms(concentration):
    sticks = priors.ibp_sticks("sticks", concentration, truncation=TRUNCATION)
    finite = priors.beta_bernoulli("finite", concentration, truncation=TRUNCATION)
    logits = priors.log_odds(jax.numpy.stack([sticks, finite]))
    return sticks, finite, numpyro.sample("z", dist.Bernoulli(logits=logits), sample_shape=(ROWS,)).sum(0)


@pytest.mark.parametrize("concentration", [1e-3, 1e3])
def test_log_probabilities_follow_their_laws(concentration):
    sticks, finite, _ = both_forms(concentration)
    for k in (1, 7, TRUNCATION):
        assert_distribution(-sticks[:, k - 1], stats.gamma(k, scale=1 / concentration).cdf)
    assert_distribution(-finite[:, :20].ravel(), stats.expon(scale=TRUNCATION / concentration).cdf)


def test_both_forms_reach_the_buffet():
    concentration = 2.0
    for takers in both_forms(concentration)[2].swapaxes(0, 1):
        assert_frequencies((takers > 0).sum(1), priors.num_features_pmf(ROWS, concentration))
        for m in range(1, ROWS + 1):  # The dishes that exactly m customers take are Poisson(α / m).
            assert_frequencies((takers == m).sum(1), stats.poisson.pmf(np.arange(30), concentration / m))


def test_log_odds_hold_at_both_ends():
    log_probabilities = -np.array([1e-20, 1e-8, 0.3, 5.0, 200.0, 1e8])
    values, slopes = jit(jax.vmap(jax.value_and_grad(priors.log_odds)))(log_probabilities)
    np.testing.assert_allclose(values, log_probabilities - np.log(-np.expm1(log_probabilities)), rtol=1e-5)
    np.testing.assert_allclose(slopes, -1 / np.expm1(log_probabilities), rtol=1e-5)


@pytest.mark.slow
def test_nuts_finds_the_conjugate_posterior_and_the_prior_of_tiny_sticks():
    held = np.arange(6)[:, None] < np.array([0, 1, 4, 6])

    def model():
        numpyro.deterministic("log_sticks", priors.ibp_sticks("sticks", 1e-3, truncation=3))
        logits = priors.log_odds(priors.beta_bernoulli("finite", 2.0, truncation=4))
        with numpyro.plate("row", 6):
            numpyro.sample("z", dist.Bernoulli(logits=logits).to_event(1), obs=held)

    draws, a, b = nuts(model, target_accept_prob=0.95), 0.5 + held.sum(0), 7 - held.sum(0)
    assert_mean(np.log(draws["finite"]), special.digamma(a) - special.digamma(a + b), chain=True)
    assert_mean(draws["log_sticks"], [-1e3, -2e3, -3e3], chain=True)
