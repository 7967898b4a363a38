"""What is refused before anything compiles."""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import quiet_fit
from numpyro import param, plate, sample, subsample
from numpyro.infer.autoguide import AutoNormal

import npbayes as npb

fit = partial(quiet_fit, num_chains=2)
Y = np.linspace(-1, 1, 20)


@pytest.fixture(autouse=True)
def _no_programs(monkeypatch):
    def compiled(*args, **kwargs):
        raise AssertionError("a program was compiled")

    monkeypatch.setattr("npbayes.inference.generic.compiling.Program.__init__", compiled)


def coupled(y):
    z = sample("z", dist.Bernoulli(0.5).expand([len(y)]))
    sample("y", dist.Normal(z.cumsum() + sample("shift", dist.Normal())), obs=y)


def subsampled(y):
    mean = sample("mean", dist.Normal())
    with plate("row", len(y), subsample_size=5):
        sample("y", dist.Normal(mean), obs=subsample(y, 0))


def with_param(y):
    sample("y", dist.Normal(sample("mean", dist.Normal()), param("noise", 1.0)), obs=y)


def unbounded(y):
    sample("y", dist.Normal(sample("count", dist.Poisson(3.0))), obs=y)


def moving_bounds(y):
    z = sample("z", dist.Bernoulli(0.5))
    sample("y", dist.Normal(z + sample("mean", dist.Uniform(0, sample("top", dist.Exponential())))), obs=y)


def only_discrete(y):
    sample("y", dist.Normal(sample("z", dist.Bernoulli(0.5))), obs=y)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (coupled, "nuts", r"'z'.* Use method='gibbs'\.$"),
        (coupled, "svi", r"'z'.* Use method='gibbs'\.$"),
        (subsampled, "gibbs", r"'y'.*'row'.* Use method='svi'\.$"),
        (subsampled, "nuts", r"'y'.*'row'.* Use method='svi'\.$"),
        (with_param, "nuts", r"'noise'.* Use method='svi'\.$"),
        (moving_bounds, "gibbs", r"'mean'.* Use method='nuts' or method='svi'\.$"),
        (only_discrete, "svi", r"'z'.* Use method='gibbs'\.$"),
        (unbounded, "gibbs", "'count'.* No other engine"),
        (unbounded, "auto", "no engine can fit.*'count'"),
        (lambda y: sample("y", dist.Normal(), obs=y), "auto", "no latent site"),
        (moving_bounds, npb.SVI(batch_size=5), "subsample_size=5"),
        (coupled, npb.Gibbs(collapsed=True), "for the zoo"),
    ],
)
def test_an_unsuitable_engine_names_the_site_and_the_alternatives(model, method, message):
    with pytest.raises(ValueError, match=message):
        fit(model, Y, method=method)


@pytest.mark.parametrize(
    "y", [[0.0, np.nan, 1.0], np.array([0.0, np.inf]), pd.Series([0, None], dtype="Int64"), np.array([0.0, 1e300])]
)
def test_observations_must_be_finite(robust_mixture, y):
    with pytest.raises(ValueError, match=r"site 'y' observes .* at position 1, which is not finite"):
        fit(robust_mixture, y)


@pytest.mark.parametrize("y", [["1,5", "2"], np.ma.masked_invalid([0.0, np.nan])])
def test_observations_must_be_plain_numbers(robust_mixture, y):
    with pytest.raises(TypeError, match="site 'y' observes"):
        fit(robust_mixture, y)


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [
        (dist.Poisson, [1, 2, -1]),
        (dist.Poisson, [1, 2, 0.5]),
        (lambda rate: dist.LogNormal(rate, validate_args=False), [1.0, 2.0, -1.0]),
        (lambda rate: dist.Categorical(logits=rate * np.arange(3)), [0, 2, 3]),
        (lambda rate: dist.Dirichlet(rate * np.ones(2)), [[0.5, 0.5], [0.2, 0.8], [0.5, 0.7]]),
    ],
)
def test_observations_must_lie_in_the_support(likelihood, y):
    with pytest.raises(ValueError, match="at position 2, which is outside the support"):
        fit(lambda: sample("y", likelihood(sample("rate", dist.Exponential())), obs=y))


def shifted(y):
    sample("y", dist.Normal(sample("z", dist.Bernoulli(0.5)) + sample("mean", dist.Normal())), obs=y)


@pytest.mark.parametrize(
    ("guide", "message"),
    [
        (lambda y: None, "does not draw the model's site 'mean'"),
        (lambda y: sample("z", dist.Bernoulli(0.5)), "'z', which SVI sums out"),
        (lambda y: sample("maen", dist.Normal()), "'maen', which is no latent site"),
        (lambda y: sample("mean", dist.Normal(np.zeros(20))), r"but \(20,\) in the guide"),
        (lambda y: sample("mean", dist.Poisson(1.0)), "no reparameterised sampler"),
        (AutoNormal(shifted), "not an instance"),
    ],
)
def test_a_guide_must_match_the_model(guide, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(shifted, Y, method=npb.SVI(guide=guide))


def test_the_models_own_error_reaches_the_user(robust_mixture):
    with pytest.raises(TypeError, match="unexpected keyword argument 'num_draws'"):
        fit(robust_mixture, Y, num_draws=5)
