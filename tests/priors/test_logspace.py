import jax
import numpy as np
import pytest
from scipy import special

from npbayes.priors import logspace

from .distributions import assert_distribution, assert_frequencies, assert_mean, jit, log_gamma_cdf, logit_beta_cdf

draw_log_gamma = jit(logspace.draw_log_gamma)
draw_log_dirichlet = jit(logspace.draw_log_dirichlet)


@pytest.mark.parametrize(
    ("function", "exact", "slope"),
    [
        (
            logspace.log_softplus,
            lambda x: np.log(np.logaddexp(0, x)),
            lambda x: special.expit(x) / np.logaddexp(0, x),
        ),
        (
            logspace.log1m_exp_neg_exp,
            lambda x: np.log(-np.expm1(-np.exp(x))),
            lambda x: 1 / special.exprel(np.exp(x)),
        ),
    ],
)
def test_special_functions_and_their_slopes_match_float64(function, exact, slope):
    x = np.array([-600, -100, -20.5, -19.5, -3, 0, 2, 3.9, 4.1, 100, 600])
    values, slopes = jit(jax.vmap(jax.value_and_grad(function)))(x)
    np.testing.assert_allclose(values, exact(x), rtol=1e-5, atol=1e-15)
    np.testing.assert_allclose(slopes, slope(x), rtol=1e-5, atol=1e-15)


def test_log_multichoose_matches_float64():
    a, n = np.meshgrid([1e-3, 0.5, 7.0, 1e3], [0, 1, 9, 1000, 10**6])
    exact = special.gammaln(a + n) - special.gammaln(a) - special.gammaln(n + 1)
    np.testing.assert_allclose(jit(logspace.log_multichoose)(a, n), exact, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("shape", [1e-30, 1e-4, 0.3, 0.999, 1.0, 2.5, 1e3, 1e6])
def test_log_gamma_draws_follow_their_law(shape):
    assert_distribution(draw_log_gamma(jax.random.key(0), np.full(20_000, shape)), lambda x: log_gamma_cdf(x, shape))


@pytest.mark.parametrize("concentration", [1e-2, 1e-4])
def test_sparse_dirichlet_draws_lie_at_the_corners(concentration):
    draws = np.asarray(draw_log_dirichlet(jax.random.key(0), np.full((50_000, 3), concentration)), float)
    assert np.isfinite(draws).all()
    logit = draws[:, 0] - np.logaddexp(draws[:, 1], draws[:, 2])
    assert_distribution(logit, lambda x: logit_beta_cdf(x, concentration, 2 * concentration))
    assert_mean(draws.max(1) > np.log(0.99), 3 * special.betainc(2 * concentration, concentration, 0.01))
    assert not np.any(np.all(np.abs(np.exp(draws) - 1 / 3) < 0.01, 1))


def test_categorical_draws_follow_their_logits_along_any_axis():
    probabilities = np.array([0.0, 0.2, 0.0, 0.5, 0.3, 0.0])
    logits = np.tile(special.xlogy(1, probabilities)[:, None] + 500, 20_000)
    draws = np.asarray(jit(logspace.draw_categorical, static_argnums=2)(jax.random.key(0), logits, 0))
    assert set(draws) == {1, 3, 4}
    assert_frequencies(draws, probabilities)
