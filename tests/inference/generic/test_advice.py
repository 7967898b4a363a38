"""The advice for divergences names an option that the engine has, and that works."""

import numpy as np
import numpyro.distributions as dist
import pytest
from fitting import short_fit
from numpyro import sample

import npbayes as npb
from npbayes.inference.diagnostics import check_divergences


@pytest.mark.parametrize(
    ("method", "accepted", "advice"),
    [
        ("nuts", 0.85, "NUTS(target_accept_prob=0.95)"),
        ("nuts", 0.96, "NUTS(target_accept_prob=0.99)"),
        ("gibbs", 0.95, "Gibbs(target_accept_prob=0.99)"),
        ("gibbs", 0.99, "Gibbs(target_accept_prob=0.999)"),
        ("gibbs", 0.999, "reparameterise"),
    ],
)
def test_the_advice_goes_beyond_what_was_tried(method, accepted, advice):
    statistics = {"diverging": np.arange(9) == 7, "acceptance_rate": np.full(9, accepted)}
    assert advice in check_divergences(statistics, method).message


@pytest.mark.slow
def test_gibbs_accepts_at_the_rate_asked_for():
    def model():
        log_weights = npb.priors.stick_breaking("weights", 1.0, 2)
        loc = sample("loc", dist.Normal().expand([2]))
        sample("y", dist.Normal(loc[sample("z", dist.Categorical(logits=log_weights))]), obs=1.0)

    statistics = short_fit(model, method=npb.Gibbs(target_accept_prob=0.7)).stored["sample_stats"]
    assert statistics["acceptance_rate"].mean() == pytest.approx(0.7, abs=0.1)


def test_a_rate_is_refused_where_it_means_nothing():
    with pytest.raises(ValueError, match="between 0 and 1"):
        npb.Gibbs(target_accept_prob=1.0)
    with pytest.raises(ValueError, match="has no NUTS step"):
        npb.fit(npb.DPMixture(), np.arange(9.0), method=npb.Gibbs(target_accept_prob=0.99))
