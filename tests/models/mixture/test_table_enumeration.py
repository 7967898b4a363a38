"""Other families, missing cells and finite weights, against the exact posterior of seven rows."""

from functools import cache

import families
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, assert_means, quiet_fit, worst_score
from scipy import stats
from scipy.special import logsumexp, softmax

import npbayes as npb

from . import exact

pytestmark = pytest.mark.optimised
slow = pytest.mark.slow
METHODS = {
    "collapsed": npb.Gibbs(collapsed=True, sweeps_per_draw=2),
    "blocked": npb.Gibbs(collapsed=False, sweeps_per_draw=2),
    "nuts": npb.NUTS(target_accept_prob=0.9, max_tree_depth=6),
}
PARTITIONS = exact.partitions(7)


def sampled(model, data, method):
    return quiet_fit(model, data, method=METHODS[method], num_chains=2, num_warmup=250, num_samples=2000)


def log_priors(distribution, *arguments):
    by_sizes = cache(lambda sizes: distribution(sizes, *arguments))
    return np.array([by_sizes(tuple(sorted(np.bincount(z)))) for z in PARTITIONS])


def log_likelihoods(block):
    block = cache(block)
    return np.array([sum(block(tuple(np.flatnonzero(z == k))) for k in set(z)) for z in PARTITIONS])


def gaussian_block(gaussian, x):
    return lambda rows: exact.log_evidence_with_missing(gaussian, x[list(rows)], np.zeros(len(rows), int))


def partitions_of(fit):
    """A fit puts an empty row in an occupied cluster. The process opens a new one with the rest of the mass."""
    labels, rest = fit.assignments().values.copy(), fit.raw["rest"].values
    rng, new = np.random.default_rng(0), labels.max() + 1
    for number, row in enumerate(np.flatnonzero(~fit._draws.filled)):  # there are at most two
        is_apart = rng.random(rest.shape) > 1 / (1 + fit.model.concentration)
        labels[..., row] = np.where(rng.random(rest.shape) < rest, new + number * is_apart, labels[..., row])
    return labels


@slow
@pytest.mark.parametrize("name", families.FAMILIES)
def test_each_family(name):
    fit = sampled(
        npb.DPMixture(families.FAMILIES[name][0], 1.5), families.TABLE[families.columns_of(name)], "collapsed"
    )
    log_joint = log_priors(exact.log_partition_prior, 1.5, 0.0) + log_likelihoods(
        lambda r: families.log_evidence(name, r)
    )
    assert_means(*exact.events_and_chances(partitions_of(fit), log_joint))


@slow
@pytest.mark.parametrize("method", ["collapsed", "blocked", "nuts"])
def test_mixed_columns_with_missing_values_and_an_empty_row(method):
    gaussian, truncation = exact.component("full", 2), 3 if method == "nuts" else None
    table = families.TABLE[["smokes", "visits"]].join(pd.DataFrame(exact.INCOMPLETE_ROWS, columns=["x", "y"]))
    parts = {
        ("x", "y"): gaussian,
        "visits": families.FAMILIES["Poisson"][0],
        "smokes": families.FAMILIES["Bernoulli"][0],
    }
    fit = sampled(npb.DPMixture(npb.Columns(parts), 1.5, truncation or "auto"), table, method)
    others = log_likelihoods(
        lambda rows: families.log_evidence("Poisson", rows) + families.log_evidence("Bernoulli", rows)
    )
    others += log_priors(exact.log_partition_prior, 1.5, 0.0, truncation)
    log_joint = others + log_likelihoods(gaussian_block(gaussian, exact.INCOMPLETE_ROWS))
    assert_means(*exact.events_and_chances(partitions_of(fit), log_joint))
    dropped = log_likelihoods(
        gaussian_block(gaussian, np.where(np.isnan(exact.INCOMPLETE_ROWS[:, :1]), np.nan, exact.INCOMPLETE_ROWS))
    )
    assert worst_score(*exact.events_and_chances(partitions_of(fit), others + dropped)) > STANDARD_ERRORS

    # Given the partition, a missing count has its cluster's posterior mean rate.
    visits = table["visits"]
    rates = [(2 + visits[z == z[2]].sum()) / (0.6 + visits[z == z[2]].count()) for z in PARTITIONS]
    imputed = np.array([completed["visits"][2] for completed in fit.impute(num_tables=300)])
    assert_means(imputed[None], softmax(log_joint) @ rates)


@slow
def test_components_that_numba_does_not_take():
    """Two Gaussians side by side go through their JAX methods, in a sweep that runs in Python."""
    gaussian, table = exact.component("full", 1), pd.DataFrame(exact.ROWS, columns=["x", "y"])
    fit = sampled(npb.DPMixture(npb.Columns({"x": gaussian, "y": gaussian}), 1.5), table, "blocked")
    evidence = log_likelihoods(
        lambda r: sum(exact.log_evidence(gaussian, x[list(r), None], np.zeros(len(r), int)) for x in exact.ROWS.T)
    )
    log_joint = log_priors(exact.log_partition_prior, 1.5, 0.0) + evidence
    assert_means(*exact.events_and_chances(fit.assignments().values, log_joint))
    by_row = fit.add_groups("log_likelihood")["log_likelihood"]["x"]
    np.testing.assert_allclose(fit.idata["sample_stats"]["total_log_likelihood"], by_row.sum("row"), rtol=1e-4)


@slow
@pytest.mark.parametrize("structure", ["spherical", "tied", "known"])
def test_missing_values_under_other_covariances(structure):
    gaussian = exact.component(structure, 2)
    fit = sampled(npb.DPMixture(gaussian, 1.5), exact.INCOMPLETE_ROWS, "collapsed")
    evidence = np.array([exact.log_evidence_with_missing(gaussian, exact.INCOMPLETE_ROWS, z) for z in PARTITIONS])
    assert_means(
        *exact.events_and_chances(partitions_of(fit), log_priors(exact.log_partition_prior, 1.5, 0.0) + evidence)
    )


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("random", "collapsed"),
        *(
            pytest.param(*pair, marks=slow)
            for pair in [("random", "blocked"), ("random", "nuts"), ("fixed", "collapsed"), ("fixed", "blocked")]
        ),
    ],
)
def test_finite_weights(kind, method):
    gaussian, x, most = exact.component("full", 1), exact.ROWS[:, :1], 5 if method == "nuts" else 40
    model, chances = npb.FiniteMixture(3, gaussian, 0.7), np.array([0.0, 0.0, 1.0])
    if kind == "random":
        model = npb.MixtureOfFiniteMixtures(gaussian, dist.Poisson(3.0), 0.7, most if method == "nuts" else "auto")
        chances = stats.poisson(3).pmf(np.arange(1, most + 1))
    fit, evidence = (
        sampled(model, x, method),
        log_likelihoods(lambda r: exact.log_evidence(gaussian, x[list(r)], np.zeros(len(r), int))),
    )
    log_joint = log_priors(exact.log_finite_prior, 0.7, chances) + evidence
    assert_means(*exact.events_and_chances(fit.assignments().values, log_joint))
    assert "num_clusters" in fit.posterior
    if kind == "random":
        at = [
            logsumexp(log_priors(exact.log_finite_prior, 0.7, chances * (np.arange(most) == k - 1)) + evidence)
            for k in (2, 3, 4)
        ]
        assert_means(fit.posterior["num_components"].values[..., None] == [2, 3, 4], np.exp(at - logsumexp(log_joint)))
    else:
        assert fit.posterior["num_clusters"].max() == 3


@slow
@pytest.mark.parametrize("structure", ["full", "diagonal"])
def test_the_elbo_with_missing_values_lies_just_below_the_evidence(structure):
    gaussian, x = exact.component(structure, 2), np.tile(exact.INCOMPLETE_ROWS[:6], (8, 1))
    fit = quiet_fit(npb.FiniteMixture(1, gaussian, 1.0), x, method="svi", num_chains=1, num_samples=10)
    evidence = exact.log_evidence_with_missing(gaussian, x, np.zeros(len(x), int))
    # The first column is a regression. Mean field loses half the log of the information that the missing values hold.
    design = np.column_stack([np.ones(len(x)), x[:, 1] - 0.6][: 2 if structure == "full" else 1])
    prior = np.diag([0.3, 0.8][: design.shape[1]])
    sizes = [np.linalg.det(prior + rows.T @ rows) * (4 + len(rows)) for rows in (design, design[~np.isnan(x[:, 0])])]
    assert fit.run.elbos[-1] == pytest.approx(evidence - np.log(sizes[0] / sizes[1]) / 2, abs=0.1)
