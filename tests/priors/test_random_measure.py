import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from npbayes.priors import DirichletProcess

from .distributions import assert_distribution, assert_frequencies, assert_mean, assert_partitions, jit, keys

OBSERVED = np.array([-1.0, 0.25, 0.25, 2.0])
EDGES = np.array([-0.5, 0.5, np.inf])


def repeat(function, count=2000):
    return jax.tree.map(np.asarray, jit(lambda: jax.vmap(function)(keys(count)))())


def mass_below_edges(measure):
    return measure.weights @ (measure.atoms[:, None] <= EDGES)


def assert_dirichlet_marginals(masses, parameters_below):
    np.testing.assert_allclose(masses[:, -1], 1, atol=1e-5)
    for mass, parameter in zip(np.diff(masses, prepend=0).T, np.diff(parameters_below, prepend=0), strict=True):
        assert_distribution(mass, stats.beta(parameter, parameters_below[-1] - parameter).cdf)


def test_measures_have_dirichlet_marginals_and_tie_as_the_urn_and_the_restaurant_do():
    process = DirichletProcess(2.5, dist.Normal())

    def draw(key):
        measure_key, draw_key, urn_key = jax.random.split(key, 3)
        measure = process.sample_measure(measure_key)
        return mass_below_edges(measure), measure.sample(draw_key, (4,)), process.sample_urn(urn_key, 4)

    masses, from_measure, from_urn = repeat(draw)
    assert_dirichlet_marginals(masses, 2.5 * stats.norm.cdf(EDGES))
    for draws in (from_measure, from_urn):
        assert_partitions(draws, 2.5)
        assert_distribution(draws[:, -1], stats.norm.cdf)


def test_conditioning_in_two_steps_gives_the_posterior_process():
    def draw(key):
        posterior = DirichletProcess(2.5, dist.Normal()).condition(OBSERVED[:3]).condition(OBSERVED[3:])
        assert posterior.concentration == 6.5
        return mass_below_edges(posterior.sample_measure(key)), posterior.sample_predictive(key)

    masses, following = repeat(draw)
    assert_dirichlet_marginals(masses, 2.5 * stats.norm.cdf(EDGES) + (OBSERVED[:, None] <= EDGES).sum(0))
    assert_mean(following[:, None] == np.array([-1.0, 0.25, 2.0]), np.array([1, 2, 1]) / 6.5)
    assert_distribution(following[~np.isin(following, OBSERVED)], stats.norm.cdf)


@pytest.mark.slow
def test_the_posterior_urn_over_discrete_vectors_is_dirichlet_multinomial():
    base = dist.Bernoulli(np.array([0.3, 0.6])).to_event(1)
    draws = repeat(lambda key: DirichletProcess(2.0, base).condition([[0, 1], [1, 1], [0, 1]]).sample_urn(key, 2))
    assert draws.dtype.kind == "i"
    parameters = 2 * np.outer([0.7, 0.3], [0.4, 0.6]).ravel() + [0, 2, 0, 1]
    pairs = parameters[:, None] * (parameters + np.eye(4)) / (5 * 6)
    assert_frequencies(draws.reshape(-1, 4) @ [8, 4, 2, 1], pairs.ravel())


@pytest.mark.slow
def test_a_measure_serves_as_the_base_of_another_process():
    def draw(key):
        top_key, *group_keys = jax.random.split(key, 3)
        top = DirichletProcess(3.0, dist.Normal(jnp.zeros(2)).to_event(1)).sample_measure(top_key)
        first, second = (DirichletProcess(1.0, top).sample_predictive(key) for key in group_keys)
        return jnp.all(first == second), jnp.exp(top.log_prob(first))

    shared, weight = repeat(draw)
    assert_mean(shared, 1 / 4)
    assert_distribution(weight, stats.beta(1, 3).cdf)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: DirichletProcess(0.0, dist.Normal()), ValueError, "concentration"),
        (lambda: DirichletProcess(np.ones(2), dist.Normal()), TypeError, "concentration"),
        (lambda: DirichletProcess(1.0, stats.norm()), TypeError, "base"),
        (lambda: DirichletProcess(1.0, dist.Normal(np.zeros(2))), ValueError, "base"),
        (lambda: DirichletProcess(1.0, dist.Normal()).condition(np.zeros((3, 2))), ValueError, "observations"),
        (lambda: DirichletProcess(1.0, dist.Normal()).condition([np.nan]), ValueError, "observations"),
        (lambda: DirichletProcess(1.0, dist.Exponential()).condition([1, -1]), ValueError, "observations.*row 1"),
        (lambda: DirichletProcess(1.0, dist.Normal()).sample_measure(jax.random.key(0), 0), ValueError, "truncation"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()
