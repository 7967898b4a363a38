"""NUTS on a matrix model or a Gaussian process samples the density that calling the model defines."""

import itertools

import jax
import numpy as np
import pytest
from fitting import short_fit
from matrices import hidden, low_rank
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import sparse
from scipy.special import logsumexp

import npbayes as npb
from npbayes.inference.options import Schedule

X = hidden(7 * low_rank(0, 12, 4, 1)[0] + 3)[0]
LISTED = sparse.diags_array([2.0, -1.0], offsets=[0, 1], shape=(15, 15))
LINE = np.linspace(0, 3, 9)


def sampled_model(model, *data):
    """Return the resolved model, and the function that its NUTS kernel samples."""
    problem = model.declare(*data).under(npb.NUTS())
    kernel = problem.markov_kernel(Schedule(1, 1, 1, 1))
    return problem, getattr(kernel, "kernel", kernel).model


def latent_sites(model, *data):
    trace = handlers.trace(handlers.seed(model, 0)).get_trace(*data)
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (npb.ShrinkageSVD(center=True, truncation=2), X),
        pytest.param(npb.ShrinkageSVD(truncation=2), LISTED, marks=pytest.mark.slow),
        pytest.param(npb.InfiniteFactorAnalysis(truncation=2), X, marks=pytest.mark.slow),
    ],
    ids=["svd", "sparse", "factors"],
)
def test_a_low_rank_model(model, x):
    with jax.enable_x64(True):
        problem, sampled = sampled_model(model, x)

        def both():
            sites = latent_sites(problem.model, x)
            return log_density(problem.model, (x,), {}, sites)[0], log_density(sampled, (), {}, sites)[0]

        defined, found = jax.jit(both)()
        assert float(found) + problem.data.log_jacobian == pytest.approx(float(defined), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [npb.IBPFeatures, npb.IBPFactorAnalysis])
def test_a_feature_model_with_its_indicators_summed_out(kind):
    x = X[:3]
    every_z = np.reshape(list(itertools.product([0, 1], repeat=6)), (-1, 2, 3))
    with jax.enable_x64(True):
        problem, sampled = sampled_model(kind(truncation=2), x)

        def both():
            sites = latent_sites(problem.model, x)
            each = jax.vmap(lambda z: log_density(problem.model, (x,), {}, sites | {"z": z})[0])(every_z)
            return each, log_density(sampled, (), {}, sites)[0]

        defined, found = jax.jit(both)()
        constant = problem.data.log_jacobian - np.isfinite(x).sum() * np.log(2 * np.pi) / 2
        assert float(found) + constant == pytest.approx(logsumexp(defined), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("basis", ["exact", 4])
@pytest.mark.parametrize("classifies", [False, True])
def test_a_gaussian_process_in_whitened_coordinates(classifies, basis):
    kind, y = (npb.GPClassification, np.sin(3 * LINE) > 0) if classifies else (npb.GPRegression, np.sin(3 * LINE))
    with jax.enable_x64(True):
        model = kind(basis=basis).resolve(LINE, y)
        sampled = sampled_model(model, LINE, y)[1]
        whitening, priors = sampled.args[0], model.process.priors
        ends = np.cumsum(list(whitening.sizes.values()))

        def at(point):
            return dict(zip(whitening.sizes, jax.numpy.split(point, ends[:-1]), strict=True))

        def latent(point):
            draw = handlers.substitute(sampled, at(point))()
            return {name: draw[name] for name in priors} | ({"f_weights": draw["weights"]} if classifies else {})

        def both(point):
            jacobian = jax.jacfwd(lambda point: jax.numpy.hstack(list(latent(point).values())))(point)
            defined = log_density(model, (LINE, y), {}, latent(point))[0] + jax.numpy.linalg.slogdet(jacobian)[1]
            return defined, log_density(sampled, (), {}, at(point))[0]

        defined, found = jax.jit(both)(np.random.default_rng(0).normal(size=ends[-1]))
        assert float(found) + np.linalg.slogdet(whitening.root)[1] == pytest.approx(float(defined), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [npb.ShrinkageSVD, npb.InfiniteFactorAnalysis, npb.IBPFactorAnalysis])
def test_a_refit_with_other_values_compiles_nothing(kind):
    compiled = []

    def listen(event, duration, **_):
        compiled.extend([event] * ("jaxpr_to_mlir" in event))

    def fit(x):
        short_fit(kind(truncation=2), x, method="nuts", num_chains=1, num_warmup=5, num_samples=5)

    fit(X)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit(3 * X - 1)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled
