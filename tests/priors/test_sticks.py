import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special

from npbayes import priors
from npbayes.priors.sticks import BetaBreak

from .distributions import (
    assert_density,
    assert_distribution,
    assert_mean,
    assert_partitions,
    forward,
    jit,
    logit_beta_cdf,
    nuts,
)

SETTINGS = [(1e-3, 0.0), (0.1, 0.0), (2.0, 0.0), (1e3, 0.0), (-0.2, 0.25), (1e-3, 0.99), (1e3, 0.99)]


@forward(2000)
def four_weights(concentration, discount):
    return priors.stick_breaking("weights", concentration, truncation=4, discount=discount)


@jit
def log_density_and_logit(a, b, value):
    distribution = BetaBreak(a, b)
    log_taken, log_left = distribution.log_shares(value)
    return distribution.log_prob(value), log_taken - log_left


@pytest.mark.parametrize(("concentration", "discount"), SETTINGS)
def test_breaks_are_beta(concentration, discount):
    log_weights = four_weights(concentration, discount)
    np.testing.assert_allclose(special.logsumexp(log_weights, 1), 0, atol=1e-5)
    for k in (1, 3):
        logit = log_weights[:, k - 1] - special.logsumexp(log_weights[:, k:], 1)
        assert_distribution(logit, lambda x, k=k: logit_beta_cdf(x, 1 - discount, concentration + k * discount))


@pytest.mark.parametrize(("concentration", "discount"), SETTINGS)
def test_the_density_that_nuts_sees_is_beta(concentration, discount):
    a, b = 1 - discount, concentration + discount
    grid = np.linspace(-20 / a, 5, 200_000) - np.log(b)
    log_density, logit = log_density_and_logit(a, b, grid)
    assert_density(grid, log_density, logit_beta_cdf(logit, a, b))


@pytest.mark.slow
def test_draws_from_the_sticks_tie_as_in_the_restaurant():
    @forward(2000)
    def model():
        log_weights = priors.stick_breaking("weights", 0.5, truncation=25, discount=0.25)
        return numpyro.sample("z", dist.Categorical(logits=log_weights), sample_shape=(4,))

    assert_partitions(model(), 0.5, 0.25)


def test_nuts_reaches_breaks_that_a_beta_site_would_clip():
    def model():
        numpyro.deterministic("log_rest", priors.stick_breaking("weights", 0.1, truncation=2)[1])

    assert_mean(-nuts(model, target_accept_prob=0.95)["log_rest"], 10.0, chain=True)
