import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from npbayes import priors

from .distributions import assert_distribution, assert_mean, forward, jit, logit_beta_cdf, nuts

TOP = np.array([0.6, 0.3, 0.1, 1e-30])


@forward(1500)
def two_groups(concentration):
    with numpyro.plate("group", 2):
        return priors.hdp_weights("weights", concentration, np.log(TOP))


@pytest.mark.parametrize("concentration", [1e-3, 1.0, 1e3])
def test_group_weights_are_dirichlet(concentration):
    log_weights = two_groups(concentration)[:, 0]
    np.testing.assert_allclose(special.logsumexp(log_weights, 1), 0, atol=1e-6)
    for k, share in enumerate(TOP):
        logit = log_weights[:, k] - special.logsumexp(np.delete(log_weights, k, 1), 1)
        a, b = max(concentration * share, 1e-30), concentration * (1 - share)
        assert_distribution(logit, lambda x, a=a, b=b: logit_beta_cdf(x, a, b))


def test_groups_are_independent_given_the_top_weights():
    assert_mean(np.exp(two_groups(1.0)[..., :3].sum(1)), TOP[:3] ** 2)


@pytest.mark.slow
def test_nuts_finds_the_posterior_of_group_weights_and_their_concentration():
    counts = np.array([[5, 0, 2, 0], [1, 6, 0, 0]])

    def model():
        concentration = numpyro.sample("concentration", dist.Gamma(4.0, 1.0))
        with numpyro.plate("group", 2):
            log_weights = priors.hdp_weights("weights", concentration, np.log(TOP))
        numpyro.factor("counts", (counts * log_weights).sum())

    grid = np.linspace(0.005, 40, 4000)
    parameters = grid[:, None, None] * TOP + np.zeros(counts.shape)
    posterior = stats.gamma.pdf(grid, 4) * stats.dirichlet_multinomial.pmf(counts, parameters, 7).prod(1)
    means = np.average((parameters + counts) / (grid[:, None, None] + 7), 0, posterior)
    draws = nuts(model, target_accept_prob=0.99)
    assert_mean(draws["concentration"], np.average(grid, 0, posterior), chain=True)
    assert_mean(draws["weights"][..., :3], means[:, :3], chain=True)


@pytest.mark.parametrize(("link", "distribution"), [("probit", stats.norm), ("logit", stats.logistic)])
def test_dependent_sticks_and_their_slopes_match_float64(link, distribution):
    scores = np.array([-1e4, -300, -31, -29, -12, -1, 0.3, 6, 29, 31, 1e4])

    def middle_weight(score):
        return priors.dependent_sticks("weights", score * np.array([0.5, 1.0]), link)[1]

    values, slopes = jit(jax.vmap(jax.value_and_grad(middle_weight)))(scores)
    np.testing.assert_allclose(values, distribution.logsf(scores / 2) + distribution.logcdf(scores), rtol=1e-5)
    taken, left = (
        distribution.logpdf(scores) - distribution.logcdf(scores),
        distribution.logpdf(scores / 2) - distribution.logsf(scores / 2),
    )
    # The slope is the exponential of a difference of terms near 450, where float32 resolves 3e-5.
    np.testing.assert_allclose(slopes, np.exp(taken) - np.exp(left) / 2, rtol=2e-4)


def test_standard_normal_scores_give_a_dirichlet_process():
    @forward(1500)
    def model():
        return priors.dependent_sticks("weights", numpyro.sample("scores", dist.Normal(), sample_shape=(3,)))

    assert_mean(np.exp(model()), [1 / 2, 1 / 4, 1 / 8, 1 / 8])
