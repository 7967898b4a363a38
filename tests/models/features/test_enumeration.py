"""Gibbs, NUTS and the scoring of new rows against sums over every feature matrix."""

import itertools
import math
from functools import cache

import jax
import numpy as np
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from scipy import stats
from scipy.special import beta, gammaln, softmax

import npbayes as npb
from npbayes.models.features.scoring import annealed

pytestmark = pytest.mark.optimised
X = np.array([[1.4, -0.3], [1.1, np.nan], [-0.2, 1.2]])
FIXED = {"noise_scale": 0.6, "feature_scale": 0.9}
PATTERNS = np.array(list(itertools.product([0, 1], repeat=3)))
slow = pytest.mark.slow


def infinite_matrices(concentration):
    """Each pattern of rows is taken by a Poisson number of features. Return those numbers, and their log chances."""
    listed = itertools.combinations_with_replacement(range(8), 11)
    counts = np.array([np.bincount(patterns, minlength=8) for patterns in listed]) * PATTERNS.any(1)
    rates = concentration * beta(PATTERNS[1:].sum(1), 4 - PATTERNS[1:].sum(1))
    return counts, counts[:, 1:] @ np.log(rates) - gammaln(counts + 1).sum(1)


def two_sticks(concentration):
    """Integrate over π_2 < π_1, whose density is α²·π_2^(α − 1) / π_1."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    first, ratio = np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2)
    density = np.outer(weights, weights) * (first * ratio) ** (concentration - 1)
    counts, chances = [], []
    for pair in itertools.product(range(8), repeat=2):
        m, n = PATTERNS[list(pair)].sum(1)
        chances.append(
            np.sum(density * first**m * (1 - first) ** (3 - m) * (first * ratio) ** n * (1 - first * ratio) ** (3 - n))
        )
        counts.append(np.bincount(pair, minlength=8) * PATTERNS.any(1))
    return np.array(counts), np.log(chances)


def events(shared, count):
    """Return how many features each pair of rows shares, and whether there are one, two or more."""
    return np.concatenate([shared[..., *np.triu_indices(3)], np.stack([count == 1, count >= 2], -1)], -1)


def exact(truncation, concentration=1.3):
    counts, log_prior = (infinite_matrices if truncation == "auto" else two_sticks)(concentration)
    shared = np.einsum("cp,pi,pj->cij", counts, PATTERNS, PATTERNS)
    covariances = FIXED["feature_scale"] ** 2 * shared + FIXED["noise_scale"] ** 2 * np.eye(3)
    for column in X.T:
        seen = ~np.isnan(column)
        own = covariances[:, seen][:, :, seen]
        log_prior = log_prior - (np.linalg.slogdet(own)[1] + np.linalg.solve(own, column[seen]) @ column[seen]) / 2
    return softmax(log_prior) @ events(shared, counts.sum(1))


@cache
def drawn(truncation, method):
    model = npb.IBPFeatures(concentration=1.3, truncation=truncation, **FIXED)
    left = quiet_fit(model, X, method=method, num_chains=2, num_samples=2500).stored["raw"]["left"].values.astype(int)
    return events(left.swapaxes(2, 3) @ left, left.any(3).sum(2))


@pytest.mark.parametrize(
    ("truncation", "method"), [("auto", "gibbs"), pytest.param(2, "gibbs", marks=slow), (2, "nuts")]
)
def test_the_sampler_matches_enumeration(truncation, method):
    assert_means(drawn(truncation, method), exact(truncation))


def test_the_comparison_tells_apart_a_nearby_target():
    assert worst_score(drawn("auto", "gibbs"), exact("auto", 1.7)) > STANDARD_ERRORS


@slow
def test_with_64_bits():
    with jax.enable_x64(True):
        assert_means(drawn.__wrapped__("auto", "gibbs"), exact("auto"))


@pytest.mark.parametrize("weighted", [False, True])
def test_annealing_is_unbiased_for_a_rows_density(weighted):
    rng, chances, num_draws = np.random.default_rng(0), np.array([0.6, 0.3, 0.1, 0.0]), 400
    features, x = rng.normal(size=(4, 5)) * (chances > 0)[:, None], rng.normal(size=(3, 5))
    x[0, 1] = np.nan
    draws = np.tile(features, (num_draws, 1, 1)), np.tile(chances, (num_draws, 1)), np.full(num_draws, 0.7)
    ((log_weights, _),) = annealed(weighted, x, *draws)
    for row, weights in zip(x, np.exp(log_weights.T), strict=True):
        seen, density = ~np.isnan(row), 0.0
        for held in PATTERNS:
            own = features[:3][held > 0][:, seen]
            distribution = stats.multivariate_normal(
                own.sum(0) * (not weighted), 0.49 * np.eye(seen.sum()) + weighted * own.T @ own
            )
            density += math.prod(np.where(held, chances[:3], 1 - chances[:3])) * distribution.pdf(row[seen])
        assert_means(weights[None], density)
