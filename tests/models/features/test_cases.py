"""What the feature models find, under each engine."""

import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import quiet_fit, short_fit
from matrices import corner_patterns, finds, hidden, images, overlapping_patterns
from scipy import stats
from scipy.special import beta

import npbayes as npb
from npbayes.models.features.alignment import Alignment

CORNERS = corner_patterns()
slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi", pytest.param(npb.NUTS(max_tree_depth=5), marks=slow, id="nuts")])
def test_four_patterns_are_found(method):
    x, held = images(0, CORNERS, 100)
    fit = short_fit(npb.IBPFeatures(), x, method=method)
    assert finds(fit, CORNERS)
    truth = held[:, (fit.features().to_numpy() @ CORNERS.T).argmax(1)]
    assert np.mean((fit.activations() > 0.5) == truth) > 0.97
    assert np.abs(fit.transform(x) - fit.activations()).to_numpy().mean() < 0.02
    assert fit.posterior["noise_scale"].mean() == pytest.approx(0.5, abs=0.03)


@slow
def test_eight_overlapping_patterns_are_found_despite_missing_cells_and_on_many_rows():
    patterns = overlapping_patterns(0)
    x = images(0, patterns, 2500)[0]
    given, missing = hidden(x)
    fit = short_fit(npb.IBPFeatures(), given, num_chains=6, num_warmup=60, num_samples=30)  # half start in a poor mode
    assert finds(fit, patterns)
    _, lower, upper = fit.impute(0.9)
    assert 0.87 <= ((lower <= x) & (x <= upper)).to_numpy()[missing].mean() <= 0.93


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
def test_weighted_features_are_found(method):
    patterns = overlapping_patterns(0, 5)
    found = short_fit(npb.IBPFactorAnalysis(), images(0, patterns, 400, share=0.3, weighted=True)[0], method=method)
    assert len(found.features()) == 5
    assert (np.abs(np.corrcoef(found.features(), patterns)[:5, 5:]).max(0) > 0.98).all()


@slow
def test_twenty_features_are_found():
    patterns = np.kron(np.eye(20), np.full(2, 3.0))
    assert finds(short_fit(npb.IBPFeatures(), images(0, patterns, 300, share=0.2)[0], num_chains=1), patterns)


@slow
def test_a_truncation_that_is_too_small_is_reported():
    fit = short_fit(npb.IBPFeatures(truncation=2), images(0, CORNERS, 100)[0], method="svi")
    assert "use all 2 features" in fit.diagnose().warning


@slow
def test_noise_has_no_features():
    fit = short_fit(npb.IBPFeatures(), np.random.default_rng(0).normal(size=(100, 36)))
    assert fit.features().shape == (0, 36)
    assert fit.transform(np.zeros((2, 36))).shape == (2, 0)
    fit.plot(shape=(6, 6)).canvas.draw()
    assert "IBPFeatures fitted" in repr(fit)


@slow
def test_the_elbo_is_the_log_joint_when_the_features_are_certain():
    held = np.array(list(itertools.product([0, 1], repeat=2)) * 3)
    x = np.random.default_rng(0).normal(held @ np.kron(np.eye(2), np.full(3, 3.0)), 0.2)
    fit = quiet_fit(npb.IBPFeatures(concentration=0.7, noise_scale=0.2, feature_scale=2.0), x, method="svi")
    evidence = stats.multivariate_normal(cov=4 * held @ held.T + 0.04 * np.eye(12)).logpdf(x.T).sum()
    prior = 2 * np.log(0.7 * beta(6, 7)) - 0.7 * np.sum(1 / np.arange(1, 13))
    assert fit.run.elbos[-1] == pytest.approx(evidence + prior, abs=0.02)


@slow
@pytest.mark.parametrize("kind", [npb.IBPFeatures, npb.IBPFactorAnalysis])
def test_a_prior_that_jax_evaluates_gives_the_draws_of_its_closed_form(kind):
    x, priors = hidden(images(0, CORNERS[:2], 20)[0])[0], (dist.Exponential(0.5), dist.Weibull(2.0, 1.0))
    with jax.enable_x64(True):
        fits = [quiet_fit(kind(concentration=p), x, num_chains=1, num_warmup=2, num_samples=5) for p in priors]
    np.testing.assert_allclose(*(fit.posterior.to_array() for fit in fits), rtol=1e-6)


def test_alignment_undoes_order_and_sign_and_leaves_out_a_chain_that_differs():
    rng = np.random.default_rng(0)
    truth, orders = np.eye(3, 9), np.array([[rng.permutation(3) for _ in range(10)] for _ in range(3)])
    features = truth[orders] * rng.choice([-1, 1], (3, 10, 3, 1))
    features[2] = np.roll(features[2], 2, -1)
    chances, scores = np.array([0.5, 0.3, 0.1])[orders], rng.normal([[1], [0], [0]], 0.5, (3, 10))
    assert Alignment.of(features, chances, scores - [[0], [50], [0]], signed=True).agreeing.sum() == 1
    found = Alignment.of(features, chances, scores, signed=True)
    assert found.agreeing.tolist() == [True, True, False]
    np.testing.assert_array_equal(found.ordered(features.reshape(30, 3, 9)), [truth] * 20 + [0 * truth] * 10)


def test_nuts_refuses_many_features():
    with pytest.raises(ValueError, match=r"2\^20 sets of features.*method='gibbs'"):
        npb.fit(npb.IBPFeatures(truncation=20), np.eye(5), method="nuts")
