import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

from npbayes import priors

from .distributions import assert_distribution, assert_mean, forward, jit, log_gamma_cdf, nuts

SLAB = {"slab_shape": 3.0, "slab_scale": 1.5, "spike_variance": 0.1}


def loadings():
    return priors.cumulative_shrinkage_loadings("loadings", 2.0, 3, size=2, **SLAB)


def slab_and_spike(columns):
    return stats.multivariate_t([0, 0], 0.5, df=6).pdf(columns), stats.multivariate_normal([0, 0], 0.1).pdf(columns)


@forward(300)
def log_scales(first, later):
    return priors.multiplicative_gamma_scales("scales", 100, first_shape=first, later_shape=later)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "later"), [(2.1, 3.1), (1e-3, 1e3)])
def test_precisions_are_products_of_gammas_past_where_they_overflow(first, later):
    log_precisions = -2 * log_scales(first, later)
    assert_distribution(log_precisions[:, 0], lambda x: log_gamma_cdf(x, first))
    assert_distribution(np.diff(log_precisions[:, :11]).ravel(), lambda x: log_gamma_cdf(x, later))
    assert_mean(log_precisions[:, -1] - log_precisions[:, 0], 99 * special.digamma(later))


@pytest.mark.slow
def test_columns_are_active_less_and_less_often():
    squares = np.square(forward(3000)(loadings)()).sum(1)
    for k, column in enumerate(squares.T, 1):
        active = (2 / 3) ** k
        assert_distribution(column, lambda x, p=active: p * stats.f.cdf(x, 2, 6) + (1 - p) * stats.chi2.cdf(x / 0.1, 2))


def test_the_density_sums_out_indicators_and_variances():
    breaks, columns = np.array([-1.0, 0.2, -0.4]), np.array([[2.0, -1.0], [0.1, 0.2], [0.7, 0.5]])

    @jit
    def score():
        total, sites = log_density(loadings, (), {}, {"loadings_slab_breaks": breaks, "loadings_columns": columns})
        return total, sites["loadings_active"]["value"], sites["loadings"]["value"]

    prior, (slab, spike) = np.exp(-np.exp(breaks).cumsum() / 2), slab_and_spike(columns)
    marginal = prior * slab + (1 - prior) * spike
    expected = stats.gumbel_l.logpdf(breaks).sum() + np.log(marginal).sum(), prior * slab / marginal, columns.T
    for value, exact in zip(score(), expected, strict=True):
        np.testing.assert_allclose(value, exact, rtol=1e-5)


@pytest.mark.slow
def test_nuts_finds_which_columns_are_active_and_the_law_of_the_scales():
    observed = np.array([[0.2, 1.5, 0.6], [0.1, -1.0, 0.8]])

    def model():
        numpyro.deterministic("log_scales", priors.multiplicative_gamma_scales("scales", 2, first_shape=0.01))
        numpyro.sample("x", dist.Normal(loadings(), 0.5).to_event(2), obs=observed)

    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 300)] * 2), -1).reshape(-1, 2)
    slab, spike = np.array(slab_and_spike(grid)) @ stats.norm.pdf(grid[..., None], observed, 0.5).prod(1)
    prior = stats.beta(2, 1).rvs((400_000, 3), random_state=0).cumprod(1)
    marginal = prior * slab + (1 - prior) * spike
    draws = nuts(model, target_accept_prob=0.95)
    assert_mean(draws["loadings_active"], np.average(prior * slab / marginal, 0, marginal.prod(1)), chain=True)
    assert_mean(draws["log_scales"], -special.digamma([0.01, 3.1]).cumsum() / 2, chain=True)
