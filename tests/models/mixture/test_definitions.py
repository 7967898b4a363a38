"""The mixtures as plain NumPyro models, and their arguments."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from fitting import assert_means
from numpyro.contrib.funsor import enum, log_density
from numpyro.infer import MCMC, NUTS, Predictive
from scipy.special import softmax

import npbayes as npb
from npbayes.models.mixture.nuts import summed_out
from npbayes.priors.compiling import jit

from . import exact


@pytest.mark.parametrize(
    "structure",
    ["full", *(pytest.param(s, marks=pytest.mark.slow) for s in ("diagonal", "spherical", "tied", "known"))],
)
def test_the_density_that_nuts_sees_is_the_models(structure):
    model = npb.PitmanYorMixture(exact.component(structure, 2), truncation=3)
    data = model.declare(exact.ROWS).data
    target = data.padded_target(model, 3)

    @jit
    def both(key):
        trace = numpyro.handlers.trace(numpyro.handlers.seed(model, key)).get_trace(exact.ROWS)
        sites = {n: site["value"] for n, site in trace.items() if site["type"] == "sample" and n not in ("x", "z")}
        ours = numpyro.infer.util.log_density(summed_out, (target,), {}, sites)[0]
        return ours, log_density(enum(model, -2), (exact.ROWS,), {}, sites)[0]

    for seed in range(3):
        ours, defined = map(float, both(jax.random.key(seed)))
        assert ours + len(exact.ROWS) * data.units.log_jacobian == pytest.approx(defined, rel=1e-4)


@pytest.mark.slow
def test_plain_nuts_gives_the_exact_posterior():
    gaussian, x = exact.component("full", 1), exact.ROWS[:, :1]
    model = npb.DPMixture(gaussian, concentration=1.5, truncation=3)
    mcmc = MCMC(NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), x)
    draws = {name: np.asarray(values, float) for name, values in mcmc.get_samples().items()}
    variances, means = draws["component_covariance"][..., 0], draws["component_mean"]
    shares = softmax(np.log(draws["weights"][..., None] / variances**0.5) - (x[:, 0] - means) ** 2 / variances / 2, 1)
    z = (shares.cumsum(1) < np.random.default_rng(0).random((4000, 1, 7))).sum(1)
    assert_means(*exact.events_and_chances(z[None], exact.log_joints(gaussian, x, 1.5, 0.0, 3)))


@pytest.mark.slow
def test_predictive_draws_rows_from_a_resolved_model():
    model = npb.DPMixture(concentration=2.0).resolve(exact.ROWS)
    draws = jit(lambda key: Predictive(model, num_samples=3000)(key, num_rows=2))(jax.random.key(0))
    assert draws["x"].shape == (3000, 2, 2)
    assert_means((draws["z"][:, 0] == draws["z"][:, 1])[None], 1 / 3)
    assert_means((draws["x"][:, 0] < exact.ROWS.mean(0))[None], 0.5)


@pytest.mark.slow
def test_render_model_shows_the_process():
    graph = numpyro.render_model(npb.DPMixture(truncation=4), (exact.ROWS,))
    assert "z -> x" in graph.source
    assert "concentration -> weights_breaks" in graph.source


def test_resolving_fixes_every_default_once():
    model = npb.DPMixture().resolve(exact.ROWS)
    assert isinstance(model.truncation, int)
    assert model.resolve(100 * exact.ROWS) == model != npb.DPMixture()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: npb.DPMixture(concentration=0), "concentration must be finite and positive"),
        (lambda: npb.DPMixture(concentration="1"), "concentration must be a number"),
        (lambda: npb.DPMixture(concentration=dist.Normal()), "the prior on concentration must lie between"),
        (lambda: npb.DPMixture(truncation=2.5), "truncation must be a positive integer"),
        (lambda: npb.DPMixture(component="gaussian"), "component must be a family"),
        (lambda: npb.PitmanYorMixture(discount=1.0), "discount must be at least 0 and below 1"),
        (lambda: npb.PitmanYorMixture(concentration=-0.5, discount=0.25), "above −discount"),
        (lambda: npb.Gaussian("diag"), "covariance must be one of"),
        (lambda: npb.Gaussian(scale=[[1, 2], [2, 1]]), "scale must be a symmetric positive definite"),
        (lambda: npb.Gaussian(mean=[0, 0, 0]).resolve(exact.ROWS), "mean is for 3 columns"),
        (lambda: npb.Gaussian(degrees_of_freedom=1).resolve(exact.ROWS), "degrees_of_freedom must be above 1"),
        (lambda: npb.Gaussian().resolve(np.eye(201)), "at most 200 columns"),
        (lambda: npb.fit(npb.DPMixture, exact.ROWS), "must be an instance"),
        (lambda: npb.fit(npb.DPMixture(), exact.ROWS, num_draws=5), "does not take the keyword 'num_draws'"),
        (lambda: npb.fit(npb.DPMixture(), exact.ROWS, method="em"), "method must be"),
        (lambda: npb.fit(npb.DPMixture(), exact.ROWS, num_chains=0), "num_chains must be at least 1"),
        (lambda: npb.fit(npb.DPMixture(truncation=10**6), exact.ROWS), "truncation is at most"),
        (lambda: npb.fit(npb.DPMixture(truncation=5), exact.ROWS, method=npb.Gibbs(collapsed=True)), "infinite"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
