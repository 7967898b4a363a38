"""`npbayes.testing` passes a right sampler, and finds each planted fault."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from npbayes import testing

Y = np.zeros(4)
FAULTS = [{"shift": 0.3}, {"width": 1.4}, {"width": 0.6}, {"rows": 0}]


def model(y):
    mean = numpyro.sample("mean", dist.Normal())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mean), obs=y)


def posterior_draws(key, observed, size=None, shift=0.0, width=1.0, rows=4):
    location, scale = observed["y"][:rows].sum() / (rows + 1), (rows + 1) ** -0.5
    return {"mean": np.random.default_rng(key).normal(location + shift, width * scale, size)}


def joint(**fault):
    return testing.joint_distribution_test(
        model, lambda key, latent, observed: posterior_draws(key, observed, **fault), (Y,), num_chains=400, num_steps=8
    )


def ranked(**fault):
    return testing.simulation_based_calibration(
        model, (Y,), method=lambda key, observed: posterior_draws(key, observed, 15, **fault), num_simulations=400
    )


@pytest.mark.parametrize("test", [joint, ranked])
def test_a_right_sampler_passes(test):
    verdict = test()
    assert verdict.ok, verdict
    assert set(verdict.scores.index) == set(verdict.ranks) == {"mean", "log_likelihood"}


@pytest.mark.parametrize("fault", FAULTS, ids=repr)
@pytest.mark.parametrize("test", [joint, ranked])
def test_a_wrong_sampler_fails(test, fault):
    assert not test(**fault).ok


@pytest.mark.parametrize("test", [joint, ranked])
def test_scores_point_the_way_of_the_fault(test):
    assert test(shift=0.3).scores.loc["mean", "location"] > 4
    assert not test(shift=np.nan).ok


def test_a_step_that_does_nothing_is_refused():
    with pytest.raises(ValueError, match="never changed"):
        testing.joint_distribution_test(model, lambda key, latent, observed: latent, (Y,), num_chains=20, num_steps=1)
