"""Models that several files fit, and the comparison of draws with an exact answer."""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size

import npbayes as npb
from npbayes import priors


def robust_mixture(y):
    alpha = numpyro.sample("alpha", dist.Gamma(2.0, 2.0))
    log_weights = priors.stick_breaking("weights", alpha, truncation=20)
    with numpyro.plate("component", 20):
        loc = numpyro.sample("loc", dist.Normal(0.0, 5.0))
        scale = numpyro.sample("scale", dist.LogNormal(0.0, 1.0))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(logits=log_weights))
        numpyro.sample("y", dist.StudentT(4.0, loc[z], scale[z]), obs=y)


@pytest.fixture(name="robust_mixture", scope="session")
def _robust_mixture():
    return robust_mixture


@pytest.fixture(scope="session")
def fit():
    """`npbayes.fit` for runs that may be too short for their diagnostics."""

    def quietly(*args, **kwargs):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", npb.DiagnosticWarning)
            return npb.fit(*args, **{"progress_bar": False, "num_chains": 2} | kwargs)

    return quietly


@pytest.fixture(scope="session")
def assert_mean():
    """Assert that draws of shape (chain, draw) are within four Monte Carlo errors of a mean, and are not stuck."""

    def check(draws, exact):
        draws = np.asarray(draws, float)
        ess = min(effective_sample_size(draws), draws.size)
        assert ess > 200
        assert abs(draws.mean() - exact) < 4 * draws.std() / np.sqrt(ess)

    return check
