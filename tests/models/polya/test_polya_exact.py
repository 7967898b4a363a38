"""The tree against hand calculations, a plain recursion, and quadrature."""

from dataclasses import replace
from fractions import Fraction

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import npbayes as npb
from npbayes.models.polya import bases, conjugate
from npbayes.priors.compiling import jit
from npbayes.priors.polya import quantile_of, under_base

slow = pytest.mark.slow
UNIT = dist.Uniform(0.0, 1.0)
X = np.array([0.02, 0.14, 0.16, 0.19, 0.21, 0.24, 0.3, 0.33, 0.58, 0.8, 0.83, 0.86])
SMALL = npb.PolyaTree(base=UNIT, depth=3)
LOG_PRECISIONS = np.linspace(-12, 12, 1201)


def recursion(x, precision, start, width=16, cells=8):
    """Return the log marginal likelihood on the unit interval of the split that begins at a cell, and those below."""
    if width == 1:
        return 0 * precision
    edges = np.clip([start, start + width // 2, start + width], 0, cells)
    sizes, total = np.diff(edges), sum(recursion(x, precision, s, width // 2) for s in (start, start + width // 2))
    if sizes.min() == 0:
        return total
    counts, shares = np.diff(np.searchsorted(np.sort(x), edges / cells)), sizes / sizes.sum()
    a, b = (2 * precision * np.log2(cells / sizes.min()) ** 2 * share for share in shares)
    return total + betaln(a + counts[0], b + counts[1]) - betaln(a, b) - counts @ np.log(shares)


def log_joint(x):
    """Return the log probability of the data with each shift and each step of the log precision."""
    prior = stats.norm(0, 2).logpdf(LOG_PRECISIONS) + np.log(np.diff(LOG_PRECISIONS)[0] / 8)
    return np.array([recursion(x, np.exp(LOG_PRECISIONS), -shift) + prior for shift in range(8)])


def score(fit):
    weights, logs = softmax(log_joint(X)), np.log(fit.posterior["precision"].values)
    shifts = fit.stored["sample_stats"]["shift"].values
    grid = np.broadcast_arrays(LOG_PRECISIONS, np.arange(8)[:, None])
    features = [lambda c, s: c, lambda c, s: c**2, lambda c, s: s, lambda c, s: s % 2, lambda c, s: c * s]
    return max(worst_score(f(logs, shifts), np.sum(weights * f(*grid))) for f in features)


def test_a_hand_calculation():
    # Quarters hold 2, 1, 0 and 1 rows. The halves split by Beta(1, 1), and the quarters by Beta(4, 4).
    model, x = npb.PolyaTree(base=UNIT, depth=2, precision=1.0, shifted=False), [0.1, 0.2, 0.3, 0.9]
    masses = [Fraction(4 * 6, 6 * 11), Fraction(4 * 5, 6 * 11), Fraction(2 * 4, 6 * 9), Fraction(2 * 5, 6 * 9)]
    evidence = 4**4 * Fraction(1 * 2 * 3 * 1, 2 * 3 * 4 * 5) * Fraction(4 * 5 * 4, 8 * 9 * 10) * Fraction(1, 2)
    fit = quiet_fit(model, x, num_chains=2)
    np.testing.assert_allclose(fit.density([0.1, 0.4, 0.6, 1.0]), 4 * np.array(masses, float))
    np.testing.assert_allclose(fit.cdf([-1, 0.125, 0.5, 2]), [0, float(masses[0] / 2), 2 / 3, 1])
    assert model.log_marginal_likelihood(x) == pytest.approx(np.log(float(evidence)), abs=1e-7)
    _, *ends = fit.cdf([0.5], 0.8)
    np.testing.assert_allclose(stats.beta(4, 2).cdf(np.ravel(ends)), [0.1, 0.9], atol=STANDARD_ERRORS * 0.3 / 2000**0.5)
    assert_means(fit.posterior["median"] < 0.5, stats.beta(4, 2).sf(0.5))
    assert fit.diagnose().ok


@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_the_posterior_matches_quadrature(method):
    fit = quiet_fit(SMALL, X, method=method, num_chains=2, num_warmup=100, num_samples=800)
    assert score(fit) < STANDARD_ERRORS
    exact = [logsumexp(log_joint([*X, new])) - logsumexp(log_joint(X)) for new in (0.05, 0.2, 0.45)]
    each = 8 * np.exp(fit._trees.expected_log_masses()[:, [0, 1, 3]])
    assert_means(each.reshape(2, -1, 3), np.exp(exact))
    np.testing.assert_allclose(fit.density([0.05, 0.2, 0.45]), each.mean(0))


@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=slow)])
def test_a_planted_fault_is_caught(method, monkeypatch):
    right = conjugate.split_weights
    monkeypatch.setattr(conjugate, "split_weights", lambda sizes, depth: right(sizes, depth) / 3)
    assert score(quiet_fit(SMALL, X, method=method, num_chains=2, num_warmup=100, num_samples=800)) > STANDARD_ERRORS


def test_the_variational_bound_is_close_below_the_evidence():
    fit, evidence = quiet_fit(SMALL, X, method="svi", num_chains=1), logsumexp(log_joint(X))
    assert fit.run.converged
    assert evidence - 0.1 < fit.run.elbos[-1] < evidence + 1e-3


def test_the_bayes_factor_matches_quadrature():
    first, second = X[:7], X[7:]
    exact = logsumexp(log_joint(X)) - logsumexp(log_joint(first)) - logsumexp(log_joint(second))
    assert SMALL.log_bayes_factor(first, second, precision=SMALL.precision) == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("precision", [1e-3, 0.7, 1e6])
def test_the_numpyro_model_in_float32(precision):
    model = npb.PolyaTree(base=UNIT, depth=3, precision=precision)
    exact = logsumexp([recursion(X, precision, -shift) for shift in range(8)]) - np.log(8)
    assert jit(lambda: log_density(model, (X,), {}, {})[0])() == pytest.approx(exact, abs=1e-3)


def test_a_prior_that_jax_evaluates_gives_the_same_marginal_likelihood():
    usual, other = (replace(SMALL, precision=prior) for prior in (dist.Exponential(0.5), dist.Weibull(2.0, 1.0)))
    assert other.log_marginal_likelihood(X) == pytest.approx(usual.log_marginal_likelihood(X), abs=1e-8)


@pytest.mark.parametrize(
    "base",
    [
        dist.Normal(1.0, 2.0),
        dist.Uniform(0.0, 3.0),
        dist.LogNormal(0.5, 2.0),
        dist.TruncatedDistribution(dist.Logistic(1.0, 2.0), high=3.0),
        dist.TruncatedDistribution(dist.Laplace(0.0, 2.0), low=0.0),
        dist.TruncatedDistribution(dist.Cauchy(-4.0, 2.0), low=0.0, high=3.0),
    ],
)
def test_a_base_on_the_host_is_numpyros(base):
    x, levels = np.array([-1, 1e-9, 0.4, 2.9, 3, 7]), np.array([1e-6, 0.3, 0.5, 0.999])
    with jax.enable_x64(True):
        np.testing.assert_allclose(bases.locate(base, x), jit(under_base)(base, x), atol=1e-9)
        np.testing.assert_allclose(bases.quantiles(base, levels), jit(quantile_of)(base, levels), atol=1e-9)


def test_the_pointwise_likelihood_leaves_its_row_out():
    fit = quiet_fit(SMALL, X, num_chains=1, num_samples=3)
    found = fit._make_groups("log_likelihood", 0)["log_likelihood"]["x"].values[0]
    for row, precision, shift in zip(found, fit._trees.precisions, fit._trees.shifts, strict=True):
        exact = [recursion(X, precision, -shift) - recursion(np.delete(X, i), precision, -shift) for i in range(12)]
        np.testing.assert_allclose(row, exact, atol=1e-7)


@slow
def test_the_generative_process_has_the_same_marginal_likelihood():
    model, x = npb.PolyaTree(base=UNIT, depth=3, precision=0.3), X[[0, 1, 2, 11]]
    drawn = jit(lambda key: Predictive(model, num_samples=20_000)(key, num_rows=2))(jax.random.key(0))
    likelihoods = np.prod(8 * np.asarray(drawn["masses"])[:, (8 * x).astype(int)], 1)
    assert_means(likelihoods[None], np.exp(model.log_marginal_likelihood(x)))
    assert_means(np.all(drawn["x"] < 1 / 8, 1)[None], np.exp(model.log_marginal_likelihood([0.01, 0.02])) / 64)


@slow
def test_the_prior_in_a_users_model_has_the_conjugate_posterior():
    def model(x):
        law = npb.priors.polya_tree("tree", 0.1, dist.Normal(), depth=3, shift=3)
        with numpyro.plate("row", len(x)):
            numpyro.sample("x", law, obs=x)

    fit = quiet_fit(model, stats.norm.ppf(X), num_chains=2, num_warmup=300, num_samples=1000)
    exact = [recursion([*X, (cell + 0.5) / 8], 0.1, -3) - recursion(X, 0.1, -3) for cell in range(8)]
    assert_means(fit.posterior["tree"], np.exp(exact) / 8)


@slow
def test_a_drawn_tree_is_a_distribution_even_if_its_base_has_no_quantile_function():
    @jit
    def draw(key, grid):
        law = handlers.seed(npb.priors.polya_tree, key)("tree", 0.5, dist.Gamma(3.0, 0.01), depth=4)
        return law.cdf(law.sample(key, (2000,))), law.log_prob(grid), law.cdf(grid)

    grid = np.linspace(0, 3000, 30_001)
    levels, log_densities, below = draw(jax.random.key(0), grid)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
    np.testing.assert_allclose(np.exp(log_densities).cumsum() * 0.1, below, atol=2e-3)
