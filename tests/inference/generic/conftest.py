"""The model that several files fit."""

import numpyro
import numpyro.distributions as dist
import pytest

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
