"""Under a vague prior no empty component lands near the data, so chains must start with the clusters found."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import short_fit
from numpyro import plate, sample

from npbayes import priors
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.starts import Starts
from npbayes.inference.generic.target import Target

slow = pytest.mark.slow
SIDES = np.arange(90) % 2
Y = 100 + 10 * SIDES[:, None] + np.random.default_rng(0).normal(size=(90, 5))


def mixture(y, size=15, unit=1.0, form="sticks"):
    if "dirichlet" in form:
        log_weights = jnp.log(sample("weights", dist.Dirichlet(np.full(size, 0.5))))
    else:
        log_weights = priors.stick_breaking("weights", 1.0, size)
    sigma = sample("sigma", dist.HalfNormal(10 * unit))
    with plate("component", size):
        loc = sample("loc", dist.Normal(0, 100 * unit).expand([y.shape[1]]).to_event(1))
    if form == "sequence":
        log_rows, emissions = priors.sticky_transitions("moves", 2.0, log_weights), dist.Normal(loc, sigma).to_event(1)
        sample("y", priors.HiddenMarkovModel(log_weights, log_rows, emissions, len(y)), obs=y)
        return
    with plate("row", len(y)):
        weights = dist.Categorical(logits=log_weights)
        if "summed" in form:
            sample("y", dist.MixtureSameFamily(weights, dist.Normal(loc, sigma).to_event(1)), obs=y)
        else:
            sample("y", dist.Normal(loc[sample("z", weights)], sigma).to_event(1), obs=y)


@slow
@pytest.mark.parametrize(("method", "unit"), [("gibbs", 1.0), ("svi", 1e-3), ("nuts", 1.0)])
def test_every_engine_finds_two_far_clusters(method, unit):
    lengths = {"num_warmup": 60, "num_samples": 40} if method == "nuts" else {}
    result = short_fit(mixture, unit * Y, 5 if method == "nuts" else 15, unit, method=method, **lengths)
    np.testing.assert_allclose(result.draws("sigma").mean("draw"), unit, rtol=0.1)
    z = result.draws("z").values
    assert ((z == z[..., :1]) == (SIDES == 0)).mean() > 0.99
    assert result.draws("weights_num_clusters").median() == 2


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("sticks", 1e3),
        *(pytest.param(form, 1e-2, marks=slow) for form in ("dirichlet", "summed dirichlet", "sequence")),
    ],
)
def test_starts_are_on_the_clusters_however_the_mixture_is_written(form, unit):
    centres = np.array([100.0, 110.0, 120.0])
    y = unit * np.random.default_rng(1).normal(np.repeat(centres, 30)[:, None], 1.0, (90, 2))
    starts = Starts(Target.of(mixture, Arguments((y, 5, unit, form), {})))
    found = [starts.clustered(np.array([0, seed], np.uint32))[0].values for seed in range(2)]
    for values in found:
        assert values["sigma"] / unit == pytest.approx(1.0, abs=0.2)
        assert np.abs(np.array(values["loc"]) / unit - centres[:, None, None]).max(-1).min(-1).max() < 1
    assert np.abs(found[0]["loc"] - found[1]["loc"]).max() > 20 * unit  # the spare components still start apart
