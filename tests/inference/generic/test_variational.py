"""SVI on users' models, where the guide can hold the exact posterior."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import assert_means, quiet_fit
from numpyro import param, plate, sample, subsample
from numpyro.distributions import constraints
from numpyro.infer.autoguide import AutoLaplaceApproximation, AutoMultivariateNormal
from scipy import stats
from scipy.special import expit

import npbayes as npb

fit = partial(quiet_fit, num_chains=2)
slow = pytest.mark.slow
Y = np.random.default_rng(0).normal(3.0, 1.0, 200)
MEAN, SD = Y.sum() / (len(Y) + 0.01), (len(Y) + 0.01) ** -0.5
NUM_DRAWS = 2000


def assert_normal(draws, mean, sd, slack=0.05):
    """Allow four Monte Carlo errors, and `slack` standard deviations for the optimiser's own noise."""
    assert abs(draws.mean() - mean) < sd * (slack + 4 / np.sqrt(draws.size))
    assert abs(draws.std() - sd) < sd * (slack + 4 / np.sqrt(2 * draws.size))


def outliers(y, flags, batch_size=None):
    """The flags inform only the discrete site, so both posteriors have closed forms."""
    mean = sample("mean", dist.Normal(0.0, 10.0))
    with plate("row", len(y), subsample_size=batch_size) as rows:
        z = sample("z", dist.Bernoulli(0.3))
        sample("flags", dist.Normal(2.0 * z), obs=subsample(flags, 0))
        sample("y", dist.Normal(mean), obs=y[rows])


def own_guide(y, flags):
    sample("mean", dist.Normal(param("centre", 0.0), param("spread", 1.0, constraint=constraints.positive)))


@pytest.mark.parametrize("guide", [None, pytest.param(own_guide, marks=slow)])
def test_the_posterior_and_the_evidence_are_exact(guide):
    flags = Y - 2
    result = fit(outliers, Y, flags, method=npb.SVI(guide=guide), num_samples=NUM_DRAWS)
    assert_normal(result.draws("mean").values, MEAN, SD)
    assert_means(result.draws("z")[..., 0], expit(np.log(3 / 7) + 2 * flags[0] - 2))
    evidence = stats.multivariate_normal.logpdf(Y, cov=np.eye(len(Y)) + 100)
    evidence += np.log(0.7 * stats.norm.pdf(flags) + 0.3 * stats.norm.pdf(flags, 2)).sum()
    assert result.run.elbos[-1] == pytest.approx(evidence, abs=0.05)
    assert result.diagnose().ok


def test_too_few_steps_fail_the_report():
    result = fit(outliers, Y, Y - 2, method=npb.SVI(num_steps=40))
    assert "not converged after 40 steps" in result.diagnose().warning


@slow
def test_a_subsampled_plate_gives_the_posterior_of_all_rows():
    result = fit(outliers, Y, Y - 2, batch_size=50, num_samples=NUM_DRAWS)
    assert result.method == "svi"
    assert_normal(result.draws("mean").values, MEAN, SD, slack=0.3)
    assert result.draws("z").shape == (2, NUM_DRAWS, len(Y))
    assert result.diagnose().ok


@slow
def test_subsampled_local_sites_are_drawn_for_all_rows():
    def model(y):
        with plate("row", len(y), subsample_size=5):
            sample("y", dist.Normal(sample("effect", dist.Normal())), obs=subsample(y, 0))

    effects = fit(model, Y[:10], num_samples=NUM_DRAWS).draws("effect").values
    for row in range(10):
        assert_normal(effects[..., row], Y[row] / 2, 0.5**0.5, slack=0.3)


@slow
def test_a_param_goes_to_its_maximum_likelihood_value():
    def model(y):
        sample("y", dist.Normal(3.0, param("noise", 5.0, constraint=constraints.positive)), obs=y)

    with jax.enable_x64(True):
        result = fit(model, Y)
        assert result.predictive(np.zeros(50))["y"].std() == pytest.approx(Y.std(), rel=0.03)
    assert result.summary().loc["noise", "mean"] == pytest.approx(np.sqrt(np.mean((Y - 3) ** 2)), rel=0.005)


@slow
@pytest.mark.parametrize("guide", [partial(AutoMultivariateNormal, init_scale=0.5), AutoLaplaceApproximation])
def test_an_autoguide_class_finds_a_correlation(guide):
    def model():
        sample("total", dist.Normal(sample("parts", dist.Normal().expand([2])).sum(), 0.5), obs=1.0)

    parts = fit(model, method=npb.SVI(guide=guide), num_samples=NUM_DRAWS).draws("parts").values
    assert_normal(parts.sum(-1), 8 / 9, (2 / 9) ** 0.5)
    assert_normal(np.diff(parts), 0.0, 2**0.5)


@slow
def test_several_starts_find_the_heavier_of_two_modes():
    def model():
        modes = dist.Normal(jnp.array([-1.0, 1.0]), jnp.array([0.02, 0.2]))
        sample("x", dist.MixtureSameFamily(dist.Categorical(jnp.array([0.3, 0.7])), modes))

    for seed in range(3):
        assert_normal(fit(model, method="svi", seed=seed, num_samples=NUM_DRAWS).draws("x").values, 1.0, 0.2, 0.1)


@slow
def test_a_nan_gradient_does_not_pass_for_a_converged_elbo():
    def model():
        x = sample("x", dist.Normal())
        sample("y", dist.Normal(jnp.where(x > 100, jnp.sqrt(x - 100), x)), obs=3.0)

    with pytest.raises(ValueError, match="finite density and gradient"):
        fit(model, method="svi")
