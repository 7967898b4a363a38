"""Gibbs and NUTS against the exact posterior of seven rows, each for its own target."""

import jax
import numpy as np
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from scipy.special import gammaln, logsumexp, softmax

import npbayes as npb

from . import exact

pytestmark = pytest.mark.optimised
COLLAPSED, BLOCKED = npb.Gibbs(collapsed=True), npb.Gibbs(collapsed=False, sweeps_per_draw=2)
NUTS = npb.NUTS(target_accept_prob=0.9)
DP, PITMAN_YOR = (1.5, 0.0), (0.7, 0.4)
TARGETS = {
    "collapsed": (COLLAPSED, None),
    "blocked": (BLOCKED, None),
    "blocked, truncated": (BLOCKED, 3),
    "nuts": (NUTS, 3),
}
slow = pytest.mark.slow


def fitted(gaussian, x, weights, target):
    method, truncation = TARGETS[target]
    options = {"component": gaussian, "concentration": weights[0], "truncation": truncation or "auto"}
    model = npb.PitmanYorMixture(discount=weights[1], **options) if weights[1] else npb.DPMixture(**options)
    return quiet_fit(model, x, method=method, num_chains=2, num_warmup=300, num_samples=2500)


def check(structure, dimension, weights, target):
    gaussian, x, new = exact.component(structure, dimension), exact.ROWS[:, :dimension], exact.NEW_ROWS[:, :dimension]
    fit, weights = fitted(gaussian, x, weights, target), (*weights, TARGETS[target][1])
    assert_means(*exact.events_and_chances(fit.assignments().values, exact.log_joints(gaussian, x, *weights)))
    # The predictive density holds the drawn weights and parameters to account, as well as the partitions.
    densities = np.exp(next(fit._draws.predictive.log_densities(new))).reshape(2, -1, len(new))
    assert_means(densities[..., :2], np.exp(exact.log_predictive(gaussian, x, new[:2], *weights)))
    np.testing.assert_allclose(np.exp(fit.log_density(new)), densities.mean((0, 1)), rtol=1e-4)


@pytest.mark.parametrize("weights", [pytest.param(DP, marks=slow), PITMAN_YOR], ids=["DP", "Pitman-Yor"])
@pytest.mark.parametrize("dimension", [pytest.param(1, marks=slow), 2])
@pytest.mark.parametrize("target", TARGETS)
def test_full_covariance(target, dimension, weights):
    check("full", dimension, weights, target)


def test_the_default_model_and_sampler_with_the_concentration_learned():
    """Given K clusters, the concentration has the likelihood α^K Γ(α) / Γ(α + n), which is integrated on a grid."""
    fit = quiet_fit(npb.DPMixture(), exact.ROWS, num_chains=2, num_samples=4000)
    grid, counts, size = np.linspace(0.005, 30, 3000), exact.partitions(len(exact.ROWS)).max(1) + 1, len(exact.ROWS)
    log_prior = np.asarray(fit.model.concentration.log_prob(grid), float) + gammaln(grid) - gammaln(grid + size)
    log_joint = exact.log_joints(fit.model.component, exact.ROWS, 1.0, 0.0)[:, None]
    log_joint = log_joint + np.outer(counts, np.log(grid)) + log_prior
    assert_means(*exact.events_and_chances(fit.assignments().values, logsumexp(log_joint, 1)))
    concentration, chances = fit.posterior["concentration"].values, softmax(log_joint)
    assert_means(concentration, chances.sum(0) @ grid)
    assert_means(concentration * fit.posterior["num_clusters"].values, counts @ chances @ grid)


@pytest.mark.parametrize("structure", ["diagonal", "spherical", "tied", "known"])
@pytest.mark.parametrize("target", ["collapsed", pytest.param("blocked", marks=slow), pytest.param("nuts", marks=slow)])
def test_other_covariances(target, structure):
    check(structure, 2, PITMAN_YOR, target)


@slow
@pytest.mark.parametrize("weights", [(1.0, 0.75), (-0.3, 0.5)])
@pytest.mark.parametrize("target", ["collapsed", "blocked"])
def test_heavy_tail_and_negative_concentration(target, weights):
    check("full", 2, weights, target)


@slow
def test_a_truncation_that_is_far_too_small():
    check("full", 2, (50.0, 0.0), "blocked, truncated")


@slow
@pytest.mark.parametrize("target", ["collapsed", "blocked", "nuts"])
def test_with_64_bits(target):
    with jax.enable_x64(True):
        check("full", 1, PITMAN_YOR, target)


@slow
@pytest.mark.parametrize(
    ("target", "wrong"),
    [("collapsed", (0.7, 0.3, None)), ("blocked", (1.0, 0.4, None)), ("blocked, truncated", (0.7, 0.1, 3))],
)
def test_the_comparison_tells_apart_nearby_targets(target, wrong):
    gaussian = exact.component("full", 2)
    assignments = fitted(gaussian, exact.ROWS, PITMAN_YOR, target).assignments().values
    assert_means(*exact.events_and_chances(assignments, exact.log_joints(gaussian, exact.ROWS, *PITMAN_YOR, wrong[2])))
    log_joint = exact.log_joints(gaussian, exact.ROWS, *wrong)
    assert worst_score(*exact.events_and_chances(assignments, log_joint)) > STANDARD_ERRORS


@pytest.mark.parametrize(("discount", "mean_count"), [(0.0, 7.42), (0.25, 10.98)])
@pytest.mark.parametrize("method", [COLLAPSED, pytest.param(npb.Gibbs(collapsed=False), marks=slow)], ids=repr)
def test_galaxies_reference_counts(method, discount, mean_count):
    gaussian = npb.Gaussian(mean=20, mean_precision=0.01, degrees_of_freedom=4, scale=2)
    model = npb.PitmanYorMixture(gaussian, concentration=1.0, discount=discount)
    fit = quiet_fit(model, npb.datasets.galaxies()["velocity"] / 1000, method=method, num_samples=2000)
    count = fit.summary().loc["num_clusters"]
    error = np.hypot(count["sd"] / np.sqrt(count["ess_bulk"]), 0.02)  # the reference has its own
    assert error < 0.1
    assert abs(count["mean"] - mean_count) < 3 * error
