import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from npbayes.priors import compiling
from npbayes.priors.latents import LogExponential, StandardisedGamma

from .distributions import assert_density, assert_distribution, jit, keys, log_gamma_cdf

SHAPES = [1e-30, 1e-3, 0.3, 1.0, 3.1, 1e3]
GRID = np.linspace(-25, 12, 20_000)


@jit
def draws_and_density(shape):
    distribution = StandardisedGamma(jnp.log(shape))
    return (
        distribution.log_gamma(distribution.sample(jax.random.key(0), (3000,))),
        distribution.log_prob(GRID),
        distribution.log_gamma(GRID),
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_standardised_gamma_is_gamma_both_drawn_and_scored(shape):
    draws, log_density, log_gammas = draws_and_density(shape)
    assert_distribution(draws, lambda x: log_gamma_cdf(x, shape))
    assert_density(GRID, log_density, 1 - log_gamma_cdf(log_gammas, shape))


def test_log_exponential_is_right_both_drawn_and_scored():
    distribution = LogExponential()
    draws, log_density = jit(lambda key: (distribution.sample(key, (3000,)), distribution.log_prob(GRID)))(
        jax.random.key(0)
    )
    assert_distribution(draws, stats.gumbel_l.cdf)
    assert_density(GRID, log_density, stats.gumbel_l.cdf(GRID))


@pytest.mark.slow
def test_log_exponential_resolves_the_tail_that_rare_features_come_from():
    least = compiling.jit(lambda key: LogExponential().sample(key, (200_000,)).min(), compiling.THOROUGH)
    smallest = np.array([least(key) for key in keys(600)])
    assert_distribution(smallest + np.log(200_000), stats.gumbel_l.cdf)
    assert len(np.unique(smallest)) > 590  # One uniform would give multiples of 1e-7, about 130 distinct ones.
