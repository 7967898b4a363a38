"""The hyperparameters' steps that need no XLA."""

import math
from typing import NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import STANDARD_ERRORS, worst_score

from npbayes.inference import univariate
from npbayes.inference.hyperparameters import beta, log_uniform

USUAL = [
    dist.Gamma(2.5, 0.7),
    dist.Chi2(3.0),
    dist.Exponential(2.0),
    dist.InverseGamma(3.0, 2.0),
    dist.LogNormal(0.5, 2.0),
    dist.HalfNormal(1.5),
    dist.Beta(0.5, 3.0),
    dist.LogUniform(0.1, 2.0),
    dist.Uniform(0.1, 2.0),
]
OTHERS = [dist.HalfCauchy(1.0), dist.TruncatedNormal(1.0, 1.0, low=0.1), dist.Kumaraswamy(2.0, 3.0)]


class Counted(NamedTuple):
    count: int

    def log_likelihood(self, value):
        return self.count * math.log(value) - 2 * value


def name_of(distribution):
    return type(distribution).__name__


@pytest.mark.parametrize("distribution", USUAL + OTHERS, ids=name_of)
def test_a_prior_has_numpyros_density(distribution):
    prior, points = univariate.prior_of(distribution), [0.15, 0.5, 0.93]
    assert isinstance(prior, univariate.ClosedForm) == any(distribution is usual for usual in USUAL)
    with jax.enable_x64(True):
        np.testing.assert_allclose([prior.log_prior(x) for x in points], distribution.log_prob(np.array(points)), 1e-5)


def score(distribution):
    prior, rng, draws = univariate.prior_of(distribution), np.random.default_rng(0), [0.5]
    for _ in range(4000):
        draws.append(univariate.drawn(rng, prior, Counted(2), draws[-1]))
    grid = np.linspace(prior.low, min(prior.high, 15), 20_001)[1:-1]
    density = np.exp(distribution.log_prob(grid)) * grid**2 * np.exp(-2 * grid)
    return worst_score(np.power.outer(draws, [1, 2])[None], np.average(np.power.outer(grid, [1, 2]), 0, density))


@pytest.mark.parametrize("distribution", [USUAL[0], *USUAL[-3:], OTHERS[1]], ids=name_of)
def test_slice_steps_keep_the_posterior(distribution):
    assert score(distribution) < STANDARD_ERRORS


def test_a_step_without_its_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(univariate, "log_density", lambda prior, value: prior.log_prior(value))
    assert score(USUAL[0]) > STANDARD_ERRORS


def test_the_mode_is_that_of_the_position_and_a_fixed_number_stays():
    assert univariate.mode_near(univariate.prior_of(USUAL[0]), Counted(2), 1.0) == pytest.approx(4.5 / 2.7, 1e-3)
    assert univariate.drawn(np.random.default_rng(0), univariate.prior_of(0.0), Counted(2), 0.0) == 0


@pytest.mark.parametrize(("make", "kind"), [(log_uniform, dist.LogUniform), (beta, dist.Beta)])
def test_a_prior_made_on_the_host_is_numpyros(make, kind):
    ours, theirs = make(0.1, 2.0), kind(0.1, 2.0)
    assert vars(ours).keys() == vars(theirs).keys()
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    np.testing.assert_allclose(*(np.hstack(jax.tree.leaves(each)) for each in (ours, theirs)), 1e-6)
