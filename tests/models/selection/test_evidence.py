"""The evidence against a sum over every partition of eight rows."""

from functools import cache

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

import npbayes as npb
from npbayes.models.mixture.selection import evidence, seating
from npbayes.models.mixture.weights.sticks import PitmanYor

from ..mixture import exact

ROWS = np.vstack([exact.ROWS, [-2.4, -1.1]])
PARTITIONS = exact.partitions(8)
SIZES = [tuple(sorted(np.bincount(z))) for z in PARTITIONS]
QUANTILES = (np.arange(400) + 0.5) / 400
slow = pytest.mark.slow


@cache
def log_likelihoods(structure):
    gaussian = exact.component(structure, 2)
    if structure == "tied":
        return np.array([exact.log_evidence(gaussian, ROWS, z) for z in PARTITIONS])
    return by_blocks(lambda rows: exact.log_evidence(gaussian, ROWS[rows], np.zeros(len(rows), int)))


def by_blocks(log_marginal):
    block = cache(lambda rows: log_marginal(list(rows)))
    return np.array([sum(block(tuple(np.flatnonzero(z == k))) for k in set(z)) for z in PARTITIONS])


def enumerated(likelihoods, log_prior):
    return logsumexp(likelihoods + np.array(list(map(cache(log_prior), SIZES))))


def sticks(concentrations, discount=0.0):
    """A prior is given as equally likely values."""
    values = np.atleast_1d(concentrations)
    return lambda sizes: logsumexp([exact.log_partition_prior(sizes, v, discount) for v in values], b=1 / len(values))


def finite(concentrations, chances):
    values = np.atleast_1d(concentrations)
    return lambda sizes: logsumexp([exact.log_finite_prior(sizes, v, chances) for v in values], b=1 / len(values))


def score(model, truth, data=ROWS):
    value, error = evidence.log_evidence(model, model.declare(data).data, 100, 0)
    assert 0 < error < 0.05
    return abs(value - truth) / error


GAMMA = stats.gamma(2, scale=0.5).ppf(QUANTILES)
CASES = {
    "learned DP": ("full", lambda g: npb.DPMixture(g), sticks(GAMMA)),
    "Pitman-Yor": ("full", lambda g: npb.PitmanYorMixture(g, -0.2, discount=0.4), sticks(-0.2, 0.4)),
    "finite": ("full", lambda g: npb.FiniteMixture(3, g, 0.7), finite(0.7, [0, 0, 1])),
    "random count": (
        "full",
        lambda g: npb.MixtureOfFiniteMixtures(g, dist.Geometric(0.3), truncation=12),
        finite(1.0, 0.3 * 0.7 ** np.arange(12) / (1 - 0.7**12)),
    ),
    "slots fill": ("full", lambda g: npb.DPMixture(g, 40.0), sticks(40.0)),
    "learned finite": ("diagonal", lambda g: npb.FiniteMixture(2, g), finite(GAMMA, [0, 1])),
    "tied": ("tied", lambda g: npb.DPMixture(g, 1.5), sticks(1.5)),
    "spherical": ("spherical", lambda g: npb.DPMixture(g, 1.5), sticks(1.5)),
    "known": ("known", lambda g: npb.DPMixture(g, 1.5), sticks(1.5)),
}
MARKS = dict.fromkeys(["slots fill", "learned finite", "tied", "spherical", "known"], (slow,))


def score_of(name):
    structure, make, log_prior = CASES[name]
    return score(make(exact.component(structure, 2)), enumerated(log_likelihoods(structure), log_prior))


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in CASES])
def test_the_evidence_matches_enumeration(name):
    assert score_of(name) < 4


def test_a_move_that_opens_clusters_too_readily_is_caught(monkeypatch):
    right = PitmanYor.openings
    monkeypatch.setattr(PitmanYor, "openings", lambda *arguments: 2 * right(*arguments))
    assert score_of("Pitman-Yor") > 4


@slow
def test_seating_that_forgets_the_discount_is_caught(monkeypatch):
    monkeypatch.setattr(seating, "_openings", lambda distribution, num_clusters: distribution.concentration[None] + 0.5)
    jax.clear_caches()
    try:
        assert score_of("Pitman-Yor") > 4
    finally:
        jax.clear_caches()


@slow
def test_counts_and_flags_with_a_missing_value_match_enumeration():
    counts, flags = np.array([0, 1, 7, 9, 2, 12, 0, 5]), np.array([0, 0, 1, 1, np.nan, 1, 0, 1])

    def log_marginal(rows):
        shape, rate = 2 + counts[rows].sum(), 0.5 + len(rows)
        poisson = gammaln(shape) - shape * np.log(rate) + 2 * np.log(0.5) - gammaln(counts[rows] + 1).sum()
        return poisson + betaln(1 + np.sum(flags[rows] == 1), 1 + np.sum(flags[rows] == 0))

    model = npb.DPMixture(npb.Columns({"count": npb.Poisson(2.0, 0.5), "flag": npb.Bernoulli()}), 1.0)
    truth = enumerated(by_blocks(log_marginal), sticks(1.0))
    assert score(model, truth, pd.DataFrame({"count": counts, "flag": flags})) < 4


def test_the_error_is_the_spread_between_seeds():
    model = CASES["finite"][1](exact.component("full", 2))
    data = model.declare(ROWS).data
    values, errors = np.transpose([evidence.log_evidence(model, data, 100, seed) for seed in range(8)])
    assert stats.chi2(7).ppf(1e-3) < 7 * values.var(ddof=1) / np.mean(errors**2) < stats.chi2(7).isf(1e-3)
    assert evidence.log_evidence(model, data, 100, 0).value == values[0]
    assert not jax.enable_x64.value


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (npb.DPMixture(truncation=5), ROWS, "truncation='auto'"),
        (npb.DPMixture(), exact.INCOMPLETE_ROWS, "missing Gaussian cells"),
        (npb.DPMixture(), np.arange(10_001.0), "at most 10,000 rows"),
    ],
)
def test_what_it_cannot_take_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        evidence.log_evidence(model, model.declare(data).data, 100, 0)
