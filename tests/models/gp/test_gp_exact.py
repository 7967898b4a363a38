"""Gaussian processes against scikit-learn, quadrature and importance sampling."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from numpyro.infer.util import log_density
from scipy import integrate, stats
from scipy.special import expit, log_expit, logsumexp, softmax
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import npbayes as npb
from npbayes.models.gp import declaration
from npbayes.models.gp.functions import Mixture
from npbayes.models.gp.modes import assess
from npbayes.models.gp.process import Process
from npbayes.priors import Linear, Matern, Periodic, SquaredExponential
from npbayes.priors.compiling import jit

pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(0, 4, (30, 2)), RNG.uniform(-2, 6, (5, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * RNG.normal(size=30)
LINE, CLASSES = np.array([0.0, 0.4, 1.1, 1.5, 2.3, 3.0]), np.array([0, 0, 1, 1, 1, 0])


def scale(variance):
    return kernels.ConstantKernel(variance)


def stretched(smoothness):
    ours = Matern(smoothness=smoothness, amplitude=1.5, length_scale=[0.8, 2.0])
    return pytest.param(ours, scale(2.25) * kernels.Matern([0.8, 2.0], nu=smoothness), 2, marks=slow)


KERNELS = {
    "sum and product": (
        SquaredExponential(amplitude=1.5, length_scale=[0.8, 2.0]) * Matern(smoothness=1.5, length_scale=3.0)
        + Matern(smoothness=0.5, amplitude=0.5, length_scale=1.0)
        + Matern(amplitude=1.0, length_scale=[2.0, 0.7])
        + Linear(amplitude=0.5, length_scale=1.0, origin=0.0),
        scale(2.25) * kernels.RBF([0.8, 2.0]) * kernels.Matern(3.0, nu=1.5)
        + scale(0.25) * kernels.Matern(nu=0.5)
        + kernels.Matern([2.0, 0.7], nu=2.5)
        + scale(0.25) * kernels.DotProduct(0.0),
        2,
    ),
    "periodic": pytest.param(
        Periodic(period=3.0, amplitude=2.0, length_scale=0.9),
        scale(4) * kernels.ExpSineSquared(0.9, 3),
        1,
        marks=slow,
    ),
    **{f"matern {smoothness}": stretched(smoothness) for smoothness in (0.5, 1.5, 2.5)},
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("basis", ["exact", pytest.param("all rows", marks=slow)])
@pytest.mark.parametrize(("ours", "theirs", "width"), KERNELS.values(), ids=KERNELS)
def test_predictions_match_scikit_learn(ours, theirs, width, basis):
    x, new, theirs = X[:, :width], NEW[:, :width], theirs + scale(4.0)
    model = npb.GPRegression(ours, mean=dist.Normal(1.0, 2.0), noise_scale=0.3, basis=basis if basis == "exact" else x)
    fit = quiet_fit(model, x, Y, num_chains=1, num_samples=4)
    reference = GaussianProcessRegressor(theirs, alpha=0.09, optimizer=None).fit(x, Y - 1)
    mean, covariance = reference.predict(new, return_cov=True)
    curve, outcome = (stats.norm(mean + 1, np.sqrt(np.diag(covariance) + noise)) for noise in (0, 0.09))
    np.testing.assert_allclose(fit.curve(new, 0.9), [mean + 1, *curve.interval(0.9)], atol=1e-5)
    np.testing.assert_allclose(fit.predict(new, 0.5), [mean + 1, *outcome.interval(0.5)], atol=1e-5)
    np.testing.assert_allclose(fit.log_density(new, Y[:5]), outcome.logpdf(Y[:5]), atol=1e-4)
    in_float32 = jit(lambda: log_density(fit.model, (x, Y), {}, {})[0])()
    assert in_float32 == pytest.approx(reference.log_marginal_likelihood_value_, abs=0.05)

    paths = fit.sample_curves(new, 1000).to_numpy().T - mean - 1
    assert_means((paths[:, :, None] * paths[:, None])[None], covariance)
    joint = theirs(x) + 0.09 * np.eye(30)
    whole, rest = stats.multivariate_normal(cov=joint).logpdf(Y - 1), stats.multivariate_normal(cov=joint[1:, 1:])
    assert fit._functions.pointwise()[0, 0] == pytest.approx(whole - rest.logpdf(Y[1:] - 1), abs=1e-5)


@slow
def test_the_hand_written_gradients_match_differences():
    kernel = Matern(smoothness=0.5) + Matern(smoothness=1.5, columns=0) * Matern(columns=1)
    declared = npb.GPRegression(kernel).declare(np.concatenate([X, X[:2]]), np.append(Y, [0, 1]))
    target, point = declared.model.target(declared.data.data), np.linspace(-1, 1, 7)
    with jax.enable_x64(True):
        changes = [assess(target, point + step)[0] - assess(target, point - step)[0] for step in 1e-5 * np.eye(7)]
        np.testing.assert_allclose(assess(target, point)[1], np.array(changes) / 2e-5, atol=1e-5)


def correlation(a, b, length_scale):
    return np.exp(-((a[:, None] - b) ** 2) / (2 * np.asarray(length_scale)[..., None, None] ** 2))


def regression(basis="exact"):
    kernel = SquaredExponential(amplitude=1.0, length_scale=dist.LogNormal(0.0, 0.5))
    return npb.GPRegression(kernel, mean=0.0, noise_scale=dist.LogNormal(-1.0, 0.5), basis=basis)


def quadrature(basis):
    """Return the posterior means of the log length scale, the log noise and their squares, and the log evidence."""
    x, y, centres = X[:8, 0], Y[:8] - 1, X[:8, 0] if isinstance(basis, str) else basis
    logs = np.stack(np.meshgrid(np.linspace(-3, 3, 61), np.linspace(-4, 2, 61)), -1).reshape(-1, 2)
    lengths, noises = np.exp(logs.T)
    across, within = correlation(centres, x, lengths), correlation(centres, centres, lengths)
    covariance = across.mT @ np.linalg.solve(within + 1e-10 * np.eye(len(centres)), across)
    covariance += noises[:, None, None] ** 2 * np.eye(8)
    heights = -(np.linalg.slogdet(2 * np.pi * covariance)[1] + np.linalg.inv(covariance) @ y @ y) / 2
    heights += stats.norm([0, -1], 0.5).logpdf(logs).sum(1)
    return softmax(heights) @ np.hstack([logs, logs**2]), logsumexp(heights) + np.log(0.01)


def regression_score(basis):
    fit = quiet_fit(regression(basis), X[:8, 0], Y[:8] - 1, method="nuts", num_chains=2, num_samples=1000)
    logs = np.log(np.stack([fit.posterior[name] for name in ("length_scale", "noise_scale")], -1))
    return worst_score(np.concatenate([logs, logs**2], -1), quadrature(basis)[0])


@pytest.mark.parametrize(
    "basis", ["exact", pytest.param(np.array([0.5, 2.0, 3.5]), marks=slow)], ids=["exact", "basis"]
)
def test_the_regression_matches_quadrature(basis):
    assert regression_score(basis) < STANDARD_ERRORS


def test_the_regressions_elbo_is_close_below_the_evidence():
    fit, (means, evidence) = quiet_fit(regression(), X[:8, 0], Y[:8] - 1, method="svi"), quadrature("exact")
    assert fit.run.converged
    assert fit.run.elbos[-1] == pytest.approx(evidence - 0.05, abs=0.1)
    assert np.log(fit.posterior["length_scale"]).mean() == pytest.approx(means[0], abs=0.1)
    assert not quiet_fit(regression(), X[:8, 0], Y[:8] - 1, method=npb.SVI(num_steps=1)).diagnose().ok


CLASSIFIER = npb.GPClassification(SquaredExponential(amplitude=dist.LogNormal(0.7, 0.5), length_scale=1.0), mean=0.5)


def weighted_prior():
    """Return the means of the log amplitude, the function, its square and the chance at 2; and the log evidence."""
    rng, points = np.random.default_rng(1), np.append(LINE, 2.0)
    logs = rng.normal(0.7, 0.5, (400_000, 1))
    f = 0.5 + np.exp(logs) * rng.multivariate_normal(np.zeros(7), correlation(points, points, 1.0), len(logs))
    heights = log_expit((2 * CLASSES - 1) * f[:, :6]).sum(1)
    features = np.hstack([logs, f[:, :6], f[:, :6] ** 2, expit(f[:, 6:])])
    return softmax(heights) @ features, logsumexp(heights) - np.log(len(f))


def classifier_draws(method, **options):
    fit = quiet_fit(CLASSIFIER, LINE, CLASSES, method=method, num_chains=2, num_samples=1000, **options)
    amplitudes = fit.posterior["amplitude"].values[..., None]
    f = 0.5 + amplitudes * fit.stored["latent"]["weights"].values @ np.linalg.cholesky(correlation(LINE, LINE, 1.0)).T
    return fit, np.concatenate([np.log(amplitudes), f, f**2], -1)


def test_the_classifier_matches_importance_sampling():
    (fit, draws), (means, _) = classifier_draws("nuts"), weighted_prior()
    assert worst_score(draws, means[:-1]) < STANDARD_ERRORS
    assert fit.predict_proba([2.0])[1].item() == pytest.approx(means[-1], abs=STANDARD_ERRORS * 0.2 / 500**0.5)
    np.testing.assert_allclose(fit._functions.pointwise()[:1000], log_expit((2 * CLASSES - 1) * draws[0, :, 1:7]), 1e-5)


def test_the_classifiers_elbo_is_close_below_the_evidence():
    (fit, draws), (means, evidence) = classifier_draws("svi"), weighted_prior()
    assert fit.run.converged
    assert evidence - 0.1 < fit.run.elbos[-1] < evidence + 0.02
    np.testing.assert_allclose(draws.mean((0, 1))[:7], means[:7], atol=0.15)


@pytest.fixture
def _recompiled():
    """Compiled code would hide a planted fault, and later keep it."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@slow
@pytest.mark.usefixtures("_recompiled")
@pytest.mark.parametrize("classifies", [False, True])
def test_a_prior_that_lacks_its_jacobian_is_caught(classifies, monkeypatch):
    right = declaration.whitened_model

    def wrong(whitening):
        with numpyro.handlers.trace() as sites:
            draw = right(whitening)
        numpyro.factor("fault", -jax.numpy.sum(whitening.mean + whitening.root @ sites["whitened"]["value"]))
        return draw

    monkeypatch.setattr(declaration, "whitened_model", wrong)
    found = (
        worst_score(classifier_draws("nuts")[1], weighted_prior()[0][:-1]) if classifies else regression_score("exact")
    )
    assert found > STANDARD_ERRORS


def own_model(x, y):
    f = 0.5 + npb.priors.gaussian_process("g", CLASSIFIER.kernel, x)
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Bernoulli(logits=numpyro.deterministic("f", f)), obs=y)


@slow
@pytest.mark.parametrize("model", [own_model, CLASSIFIER], ids=["the prior", "the zoo's"])
def test_numpyros_own_nuts_agrees_in_float32(model):
    chain = numpyro.infer.MCMC(numpyro.infer.NUTS(model, target_accept_prob=0.9), num_warmup=300, num_samples=4000)
    chain.progress_bar = False
    chain.run(jax.random.key(0), LINE, CLASSES)
    f = np.asarray(chain.get_samples(True)["f"])
    assert_means(np.concatenate([f, f**2], -1), weighted_prior()[0][1:-1])


@pytest.mark.parametrize("spread", [0.01, 1.4, 1.6, 40.0])
def test_class_probabilities_at_any_spread(spread):
    exact = integrate.quad(lambda z: expit(2 + spread * z) * stats.norm.pdf(z), -9, 9, points=[-0.05])[0]
    assert Mixture(np.array([[2.0]]), np.array([[spread]])).chance() == pytest.approx(exact, abs=1e-6)


def test_a_mixtures_quantile():
    distribution = Mixture(np.array([[0.0], [5.0]]), np.array([[1.0], [0.1]]))
    assert stats.norm(*distribution).cdf(distribution.quantile(0.7)).mean() == pytest.approx(0.7, abs=1e-5)


def test_twin_terms_are_put_in_order():
    process = Process((Matern() + Matern()).resolved(X[:, :1], [0], 1.0), 0.0, 0.0, None)
    draws = dict(zip(process.priors, np.array([[1.0, 2], [5, 0.1], [3, 4], [0.2, 6]]), strict=True))
    np.testing.assert_array_equal(list(process.relabelled(draws).values()), [[1, 4], [5, 6], [3, 2], [0.2, 0.1]])
