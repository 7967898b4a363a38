from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp, softmax

from npbayes.inference.discrete import draw_discrete, inspect_model, sum_out
from npbayes.priors.compiling import jit

QUICK = ["mixture", "features", "groups"]
SLOW = ["two_sites", "change_point", "coupled", "ragged", "local_continuous", "counted", "markov"]
EVERY_TOY = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]


def check_sum(toy, tolerance):
    summed = sum_out(toy.model, toy.structure)
    ours = jax.value_and_grad(lambda values, y: log_density(summed, (y,), {}, values)[0])
    density, gradient = jit(ours)(toy.continuous, toy.y)
    np.testing.assert_allclose(density, logsumexp(toy.log_joint), rtol=tolerance)

    # The gradient of the log sum is the posterior mean of the gradient.
    one_state = jax.grad(lambda values, state: log_density(toy.model, (toy.y,), {}, {**values, **state})[0])
    gradients = jit(jax.vmap(one_state, (None, 0)))(toy.continuous, toy.states)["shift"]
    np.testing.assert_allclose(gradient["shift"], softmax(toy.log_joint) @ np.asarray(gradients), atol=10 * tolerance)


@pytest.mark.parametrize("toy", EVERY_TOY, indirect=True)
def test_sum_and_gradient_match_brute_force(toy):
    check_sum(toy, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("toy", ["groups"], indirect=True)
def test_sum_matches_brute_force_with_64_bits(toy):
    with jax.enable_x64(True):
        check_sum(replace(toy, y=toy.y.copy()), 1e-12)


@pytest.mark.parametrize("toy", EVERY_TOY, indirect=True)
def test_joint_draws_match_brute_force(toy):
    def draw(key, y):
        return draw_discrete(key, toy.model, toy.structure, toy.continuous, (y,))

    draws = jit(jax.vmap(draw, (0, None)))(jax.random.split(jax.random.key(0), 20_000), toy.y)
    assert np.all(draws.valid)
    assert toy.p_value(draws.values) > 1e-3


@pytest.mark.parametrize("toy", ["mixture"], indirect=True)
def test_a_draw_from_a_nan_density_is_marked(toy):
    def valid(shift):
        return draw_discrete(jax.random.key(0), toy.model, toy.structure, {"shift": shift}, (toy.y,)).valid

    assert not jit(valid)(np.nan)


@pytest.mark.parametrize("toy", ["mixture"], indirect=True)
def test_nothing_computed_from_a_stand_in_is_shown(toy):
    def names():
        trace = handlers.trace(handlers.seed(sum_out(toy.model, toy.structure), 0)).get_trace(toy.y)
        assert list(trace) == ["shift", "row", "_summed_out"]

    jax.eval_shape(names)


def two_normals(y, batch=None):
    shift = sample("shift", dist.Normal())
    with plate("row", len(y), subsample_size=batch):
        z = sample("z", dist.Bernoulli(0.3))
        sample("y", dist.Normal(shift + 2 * z), obs=numpyro.subsample(jnp.asarray(y), event_dim=0))


def log_rows(y, shift):
    return np.log(0.7 * stats.norm.pdf(y, shift) + 0.3 * stats.norm.pdf(y, shift + 2))


def exact_moments(y):
    grid = np.linspace(-3, 3, 2001)
    weights = softmax(stats.norm.logpdf(grid) + log_rows(y, grid[:, None]).sum(1))
    return weights @ grid, np.sqrt(weights @ grid**2 - (weights @ grid) ** 2)


DATA = np.random.default_rng(0).normal(0.5 + 2 * (np.arange(100) < 30))


def test_a_subsample_scales_the_sum_and_not_its_terms():
    summed, chosen = sum_out(two_normals, inspect_model(two_normals, (DATA, 4))), np.array([3, 50, 7, 99])
    density = jit(lambda rows: log_density(summed, (DATA, 4), {}, {"shift": 0.2, "row": rows})[0])(chosen)
    np.testing.assert_allclose(density, stats.norm.logpdf(0.2) + 25 * log_rows(DATA[chosen], 0.2).sum(), rtol=1e-5)


@pytest.mark.slow
def test_nuts_matches_quadrature():
    summed = sum_out(two_normals, inspect_model(two_normals, (DATA,)))
    mcmc = MCMC(NUTS(summed), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), DATA)
    shift, (mean, deviation) = np.asarray(mcmc.get_samples(group_by_chain=True)["shift"]), exact_moments(DATA)
    assert abs(shift.mean() - mean) < 4 * deviation / np.sqrt(effective_sample_size(shift))


@pytest.mark.slow
def test_an_autoguide_fits_from_subsamples():
    summed = sum_out(two_normals, inspect_model(two_normals, (DATA, 20)))
    guide = AutoNormal(summed)
    svi = SVI(summed, guide, numpyro.optim.Adam(lambda step: 0.1 / (1 + step / 30)), Trace_ELBO())
    params = svi.run(jax.random.key(0), 5000, DATA, 20, progress_bar=False).params
    mean, deviation = exact_moments(DATA)
    # Scaling inside the sum, or not at all, would change the spread by a factor near √5.
    assert abs(params["shift_auto_loc"] - mean) < deviation / 2
    assert abs(np.log(params["shift_auto_scale"] / deviation)) < np.log(5) / 8
