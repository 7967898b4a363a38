"""The hierarchical mixture: against enumeration, and on groups of very unequal size."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from fitting import assert_means, quiet_fit, short_fit
from scipy.special import gammaln, logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.mixture import declaration

from . import exact

slow = pytest.mark.slow
ALPHA, GAMMA = 1.2, 1.5
STIRLING = {1: [1], 2: [1, 1], 3: [2, 3, 1], 4: [6, 11, 6, 1]}
RNG = np.random.default_rng(0)
SITES = np.repeat(["north", "<b>$south$", "east", "tiny"], [300, 100, 20, 1])
TRUTH = np.concatenate([RNG.choice([0, 1], 300, p=[0.7, 0.3]), RNG.choice([1, 2], 100), np.full(21, 2)])
TABLE = pd.DataFrame({"size": RNG.normal(10.0 * TRUTH), "site": SITES})


def log_prior(z, groups, truncation):
    """Sum over the number of tables at which each group sits in each cluster."""
    top = cache(lambda tables: exact.log_partition_prior(tables, GAMMA, 0.0, truncation))
    cells = [(k, n) for g in set(groups) for k, n in enumerate(np.bincount(z[groups == g])) if n]
    terms = [
        sum(np.log(STIRLING[n][m] * ALPHA ** (m + 1)) for (_, n), m in zip(cells, extra, strict=True))
        + top(tuple(sorted(np.bincount([k for k, _ in cells], np.add(extra, 1)))))
        for extra in itertools.product(*(range(n) for _, n in cells))
    ]
    return logsumexp(terms) - np.sum(gammaln(ALPHA + np.bincount(groups)) - gammaln(ALPHA))


def log_joints(gaussian, x, groups, truncation):
    block = cache(lambda rows: exact.log_evidence(gaussian, x[list(rows)], np.zeros(len(rows), int)))
    return np.array(
        [
            log_prior(z, groups, truncation) + sum(block(tuple(np.flatnonzero(z == k))) for k in set(z))
            for z in exact.partitions(len(x))
        ]
    )


@pytest.mark.parametrize(
    ("method", "truncation"),
    [("gibbs", None), pytest.param("gibbs", 3, marks=slow), pytest.param("nuts", 3, marks=slow)],
)
def test_enumeration(method, truncation):
    gaussian, x, groups = exact.component("full", 1), exact.ROWS[1:6, :1], np.array([0, 1, 0, 1, 0])
    engine = npb.Gibbs(sweeps_per_draw=2) if method == "gibbs" else npb.NUTS(target_accept_prob=0.9, max_tree_depth=6)
    model = npb.HDPMixture(gaussian, ALPHA, GAMMA, truncation or "auto")
    fit = quiet_fit(model, x, groups=groups, method=engine, num_chains=2, num_warmup=250, num_samples=2500)
    log_joint = log_joints(gaussian, x, groups, truncation)
    assert_means(*exact.events_and_chances(fit.assignments().values, log_joint))
    rows = np.array([[-1.0, 0], [-1.0, 1], [-1.0, -1]])  # in each known group, and in a new one
    chances = [
        logsumexp(log_joints(gaussian, np.vstack([x, row[:1]]), np.append(groups, int(row[1]) % 3), truncation))
        for row in rows
    ]
    densities = np.exp(next(fit._draws.predictive.log_densities(rows[:, :1], rows[:, 1].astype(int)))).reshape(2, -1, 3)
    assert_means(densities, np.exp(chances - logsumexp(log_joint)))
    assert softmax(log_joint).max() < 0.5


@pytest.fixture(scope="module", params=["gibbs", "svi"])
def fit(request):
    return short_fit(npb.HDPMixture(), TABLE, groups="site", method=request.param)


@slow
def test_groups_share_clusters_in_their_own_proportions(fit):
    assert adjusted_rand_score(TRUTH, fit.labels()) > 0.99
    shares = pd.crosstab(TABLE["site"], fit.labels(), normalize="index")
    mean, lower, upper = fit.group_weights(0.9)
    np.testing.assert_allclose(mean.sum(axis=1), 1, atol=1e-4)
    np.testing.assert_allclose(mean.drop(index="tiny", columns="new"), shares.drop(index="tiny"), atol=0.1)
    assert (upper - lower).loc["tiny"].max() > 3 * (upper - lower).loc["north"].max()


@slow
def test_predictions_follow_the_group(fit):
    rows = pd.DataFrame({"site": ["north", "east", "never seen"], "size": 20.0})
    scores = fit.log_density(rows, "site")
    assert scores[0] + 3 < scores[2] < scores[1]
    assert scores[2] == fit.log_density(rows)[2]
    assert scores[1] == pytest.approx(fit.log_density([20.0], "east")[0], abs=1e-5)
    assert (fit.sample(500, group="east") > 15).mean(axis=None) > 0.85 > 0.7 > (fit.sample(500) > 15).mean(axis=None)
    with pytest.raises(ValueError, match="neither a fitted group nor a column"):
        fit.predict([20.0], "eest")
    fit.plot().canvas.draw()


@slow
def test_arviz_and_storage(fit, tmp_path):
    import arviz as az

    idata = fit.add_groups("posterior_predictive", *["prior"] * (fit.method == "gibbs"))
    assert idata["posterior"]["group_weight"].dims == ("chain", "draw", "group", "cluster")
    assert idata["posterior_predictive"]["x"].values[..., SITES == "north"].mean() == pytest.approx(
        TABLE["size"][:300].mean(), abs=0.3
    )
    assert np.isfinite(az.loo(idata, pointwise=True).pareto_k).any()
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert loaded.group_weights().equals(fit.group_weights())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (None, "needs groups="),
        ("place", "names the column 'place'"),
        (SITES[1:], "one value for each of 421 rows"),
        ([None, *SITES[1:]], "no label for row 0"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        npb.fit(npb.HDPMixture(), TABLE[["size"]], groups=groups)


@slow
@pytest.mark.parametrize("method", [npb.Gibbs(), npb.SVI(batch_size=200)], ids=["gibbs", "minibatches"])
def test_rows_keep_their_groups_when_shuffled_batched_or_not_stored(method, monkeypatch):
    """The clusters overlap, so a row's group tells much about it. Empty rows come first, and shift the rest."""
    monkeypatch.setattr(declaration, "STORAGE_BUDGET", 0)
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [1000, 1500])
    x = rng.normal(3.0 * groups)
    x[:500] = np.nan
    fit = short_fit(npb.HDPMixture(npb.Gaussian(np.eye(1))), x, groups=groups, method=method)
    assert fit.raw.sizes["tracked_row"] == 1000
    assert fit.group_weights().to_numpy()[[0, 1], [1, 0]].min() > 0.9
    assert np.mean(fit.labels() == 1 - groups) > 0.98  # by their values alone, 93% of the other rows
    assert np.mean(fit.assignments().values == 1 - groups) > 0.95
