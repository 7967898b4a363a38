"""Ratings, bounds, zeros, skew, copies and wide tables, with no option set."""

import numpy as np
import pandas as pd
import pytest
from fitting import short_fit
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.mixture.encoded import EncodedTable

slow = pytest.mark.slow
SEEDS = pytest.mark.parametrize("seed", [0, pytest.param(1, marks=slow), pytest.param(2, marks=slow)])
TINY = {"num_warmup": 30, "num_samples": 30}


def sizeable(labels, least=0.02):
    return int((labels.value_counts(normalize=True) > least).sum())


def text(fit):
    return " ".join(repr(fit).split())


def amounts(rng, size=400):
    amount = np.where(rng.random(size) < 2 / 3, 0, rng.gamma(2, 50, size))
    return pd.DataFrame({"age": rng.normal(45, 12, size).round(), "amount": amount})


def survey(rng, size=500):
    truth, shared = np.arange(size) % 2, rng.normal(size=size)
    rating = np.clip(np.round(2 + 1.5 * shared + truth), 1, 7)
    return pd.DataFrame({"a": rng.normal(6 * truth + shared / 2), "b": rng.normal(-3 * truth), "rating": rating}), truth


def bounded(rng, size=120):
    truth = rng.normal(10 + 12 * (np.arange(size) % 2), 1.5)
    lower, upper, kind = np.floor(truth / 3) * 3, np.floor(truth / 3) * 3 + 3, np.arange(size) // 2 % 4
    lower, upper = np.where(kind == 0, truth, lower), np.where(kind == 0, truth, upper)
    is_cut = (kind == 1) & (truth > (end := rng.uniform(5, 25, size)))  # which must not depend on the value
    return pd.DataFrame({"low": np.where(is_cut, end, lower), "high": np.where(is_cut, np.nan, upper)}), truth


@SEEDS
@pytest.mark.parametrize("copied", [np.arange(100), np.full(40, 7)], ids=["the table", "one row"])
def test_copied_rows_make_no_clusters(copied, seed):
    x = np.random.default_rng(seed).normal(np.repeat([0, 6], 50)[:, None], 1, (100, 3))
    fit = short_fit(npb.DPMixture(), np.vstack([x, x[copied]]), seed=seed)
    assert adjusted_rand_score(np.append(np.arange(100), copied) // 50, fit.labels()) > 0.97
    assert f"{len(copied)} further rows repeated others" in text(fit)
    assert fit.clusters()["size"].sum() == 100 + len(copied)
    np.testing.assert_array_equal(fit.assignments()[..., 100:], fit.assignments()[..., copied])


@pytest.mark.parametrize(
    "table",
    [
        npb.datasets.faithful(),
        np.random.default_rng(0).normal(50, 9, (2000, 2)).round(),
        np.log(np.random.default_rng(0).integers(1, 60, (2000, 2))),
        np.random.default_rng(0).integers(-10, 35, (1000, 1)) * [1, 1.8] // 1,
        np.log(np.random.default_rng(0).integers(1, 60, 500)),
    ],
    ids=["faithful", "whole", "uneven", "in two units", "one column"],
)
def test_rows_that_rounding_made_equal_all_count(table):
    model, read = npb.DPMixture().read(table)
    assert len(np.unique(read.values, axis=0)) < len(table) == EncodedTable.of(model.component, read).num_rows


@SEEDS
def test_a_wide_table(seed):
    rng, truth = np.random.default_rng(seed), np.arange(120) % 4
    labels = short_fit(npb.DPMixture(), rng.normal(rng.normal(0, 0.7, (4, 50))[truth]), **TINY).labels()
    assert sizeable(labels) == 4
    assert adjusted_rand_score(truth, labels) > 0.9


def test_a_prior_that_is_given_stays():
    x = np.random.default_rng(0).normal(size=(60, 8))
    own = npb.DPMixture(npb.Gaussian(mean_precision=0.5)).resolve(x).component
    assert own.mean_precision == 0.5
    assert own.degrees_of_freedom != npb.Gaussian().resolve(x).degrees_of_freedom
    own = npb.DPMixture(npb.Gaussian(degrees_of_freedom=11.0, scale=2.0)).resolve(x).component
    assert (own.degrees_of_freedom, own.scale) == (11, 2)


@SEEDS
def test_many_zeros(seed):
    table = amounts(np.random.default_rng(seed))
    fit = short_fit(npb.DPMixture(), table, seed=seed, num_samples=300)
    drawn = fit.sample(4000)
    assert sizeable(fit.labels()) == 1
    assert (drawn >= 0).all(axis=None)
    assert (drawn["amount"] == 0).mean() == pytest.approx((table["amount"] == 0).mean(), abs=0.03)
    assert fit.clusters()["mean[amount]"][0] == pytest.approx(table["amount"].mean(), rel=0.1)
    assert fit.clusters()["sd[amount]"][0] == pytest.approx(np.sqrt(5000 - (100 / 3) ** 2), rel=0.15)
    assert drawn["age"].dtype == np.int64


@SEEDS
def test_a_skewed_column(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(np.repeat([0, 6], 300)), "income": rng.lognormal(0, 1.2, 600)})
    fit = short_fit(npb.DPMixture(), table, seed=seed)
    assert sizeable(fit.labels()) == 2
    np.testing.assert_allclose(fit.clusters()["mean[income]"][:2], np.exp(1.2**2 / 2), rtol=0.25)
    assert "on a log scale" in text(fit)
    assert "Numeric(read_as=" in text(fit)
    assert not npb.DPMixture(npb.Numeric(read_as={"income": "plain"})).resolve(table).component.readings[1].knees


@SEEDS
def test_clusters_that_only_look_skewed_keep_their_scale(seed):
    x = np.random.default_rng(seed).normal(np.repeat([10, 40], [450, 150]), 3)
    assert npb.DPMixture().resolve(x).component.readings[0].is_plain


@pytest.mark.parametrize("wild", [9999.0, -1e8])
def test_one_wild_cell_does_not_set_the_prior(wild):
    x = np.random.default_rng(0).normal(np.repeat([0, 6], 50)[:, None], 1, (100, 2))
    spoilt = x.copy()
    spoilt[5, 1] = wild
    clean, found = (npb.Gaussian().resolve(each) for each in (x, spoilt))
    np.testing.assert_allclose(found.mean, clean.mean, atol=0.2)
    np.testing.assert_allclose(np.diag(found.scale), np.diag(clean.scale), rtol=0.3)
    assert found.mean_precision == pytest.approx(clean.mean_precision, rel=0.3)
    clean, found = (npb.GPRegression(basis="exact").resolve(*each.T) for each in (x, spoilt))
    assert found.mean.scale == pytest.approx(clean.mean.scale, rel=0.1)


def test_clusters_that_follow_ties_fail_although_each_holds_a_few_other_values():
    rng = np.random.default_rng(0)
    score = rng.choice([3.4, 4.3, 6.9, 7.7, 10.3, 11.1], 600, p=np.tile([0.9, 0.1], 3) / 3)
    table = pd.DataFrame({"score": score, "other": rng.normal(size=600)})
    model = npb.DPMixture(npb.Gaussian())
    assert "single value of column 'score'" in " ".join(repr(short_fit(model, table).diagnose()).split())
    assert "ties" not in repr(short_fit(model, table + rng.normal(0, 0.3, table.shape).round(1)).diagnose())


@slow
@pytest.mark.parametrize("seed", range(3))
def test_off_and_on(seed):
    is_on = np.arange(400) // 40 % 2
    fit = short_fit(npb.HDPHMM(), is_on * np.random.default_rng(seed).normal(50, 5, 400), seed=seed)
    assert adjusted_rand_score(is_on, fit.states()) == 1
    assert "ties" not in repr(fit.diagnose())
    np.testing.assert_allclose(sorted(fit.emissions()["mean[0]"]), [0, 50], atol=1.5)
    assert ((drawn := fit.sample(2000)) == 0).any()
    assert (drawn >= 0).all()


@SEEDS
def test_a_coding_floor_is_no_cluster(seed):
    table, truth = survey(np.random.default_rng(seed))
    fit = short_fit(npb.DPMixture(), table, seed=seed)
    assert adjusted_rand_score(truth, fit.labels()) > 0.97
    found = table["rating"].groupby(fit.labels()).agg(["mean", "std"])[:2]
    np.testing.assert_allclose(fit.clusters()[["mean[rating]", "sd[rating]"]][:2], found, atol=0.08)
    np.testing.assert_allclose(fit.covariances()[0], table[fit.labels() == 0].cov(), atol=0.15)
    assert set(fit.sample(3000)["rating"]) == set(range(1, 8))
    assert "Rating from 1 to 7: rating" in text(fit)


def test_an_ordered_categorical_is_a_rating():
    table, _ = survey(np.random.default_rng(0))
    kind = pd.CategoricalDtype(list("gfedcba"), ordered=True)
    labelled = table.assign(rating=pd.Categorical.from_codes(table["rating"].astype(int) - 1, dtype=kind))
    fits = [short_fit(npb.DPMixture(), each, **TINY) for each in (table, labelled)]
    np.testing.assert_allclose(fits[0].log_density(table), fits[1].log_density(labelled), atol=0.1)
    assert fits[1].sample(5)["rating"].dtype == kind


def test_drawn_values_are_possible_and_have_their_columns_dtypes():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"size": abs(rng.normal(2, 1.5, 80)), "visits": rng.poisson(3, 80), "is": rng.random(80) < 0.5}
    )
    table["size"] = table["size"].mask(np.arange(80) < 20)
    fit = short_fit(npb.DPMixture(npb.Columns({"visits": npb.Poisson()})), table)
    for drawn in (fit.sample(500), *fit.impute(num_tables=30)):
        assert drawn.dtypes.equals(table.dtypes)
        assert (drawn["size"] > 0).all()
    assert (fit.add_groups("posterior_predictive")["posterior_predictive"]["x"] >= 0).all()


@pytest.mark.parametrize("method", ["gibbs", pytest.param("svi", marks=slow)])
def test_censored_values(method):
    table, truth = bounded(np.random.default_rng(0))
    fit = short_fit(npb.DPMixture(npb.Censored("low", "high")), table, method=method)
    points = np.array([9.0, 12.0, 21.0, 24.0])
    below = fit.density(pd.DataFrame({"low": -np.inf, "high": points}))
    np.testing.assert_allclose(below, (truth <= points[:, None]).mean(1), atol=0.08)
    for completed in (fit.impute(), *fit.impute(num_tables=5)):
        assert completed["low"].equals(completed["high"])
        assert completed["low"].between(table["low"], table["high"].fillna(np.inf)).all()
    assert fit.density(points).index.tolist() == points.tolist()


def test_censored_values_are_joint_with_the_other_numbers():
    table, truth = bounded(rng := np.random.default_rng(0))
    table["other"] = rng.normal(truth, 0.2)
    for key in ("value", ("low", "high")):
        fit = short_fit(npb.DPMixture(npb.Columns({key: npb.Censored("low", "high")})), table)
        assert np.std(fit.impute()["low"] - truth) < 0.35


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (
            npb.Censored("high", "low"),
            "column 'high' holds .* in row 4, and that is above its upper bound in column 'low'",
        ),
        (npb.Censored("low", "top"), "Censored names 'top'"),
        (npb.Numeric(read_as={"top": "log"}), "read_as names 'top'"),
        (npb.Numeric(read_as={"low": "rating"}), "column 'low' cannot be read as 'rating'"),
    ],
)
def test_bad_bounds_and_readings_are_named(component, message):
    with pytest.raises(ValueError, match=message):
        npb.fit(npb.DPMixture(component), bounded(np.random.default_rng(0))[0])


def awkward(seed=0, size=200):
    rng, truth = np.random.default_rng(seed), np.arange(size) // 20 % 2
    shared = rng.normal(size=size)
    columns = {
        "first": np.clip(np.round(2.5 + shared + 2 * truth + rng.normal(0, 0.6, size)), 1, 6),
        "second": np.clip(np.round(4 - shared + rng.normal(0, 0.8, size)), 1, 7),
        "amount": np.where(rng.random(size) < 0.4, 0, rng.lognormal(2 + 6 * truth, 0.6)),
        "plain": rng.normal(8 * truth),
    }
    return pd.DataFrame(columns), truth


@slow
@pytest.mark.parametrize("covariance", ["full", "diagonal", "tied"])
def test_the_predictive_sums_and_integrates_to_one(covariance):
    table = awkward()[0]
    fit = short_fit(npb.DPMixture(npb.Numeric(covariance), 30.0), table, **TINY)  # a new cluster has a real share
    blank = dict.fromkeys(table, np.nan)
    pairs = pd.DataFrame(blank | {"first": np.repeat(np.arange(1, 7), 7), "second": np.tile(np.arange(1, 8), 6)})
    assert fit.density(pairs).sum() == pytest.approx(1, abs=1e-6)
    given = fit.density(pd.DataFrame(blank | {"plain": [7.0]})).item()
    assert fit.density(pairs.assign(plain=7.0)).sum() == pytest.approx(given, rel=1e-4)
    grid = 0.01 * np.sinh(np.linspace(-22, 22, 4000))
    curve, (mass,) = (fit.density(pd.DataFrame(blank | {"amount": at})) for at in (grid, [0.0]))
    assert mass + np.trapezoid(curve, grid) == pytest.approx(1, abs=2e-3)
    assert (fit.sample(5000)["amount"] == 0).mean() == pytest.approx(mass, abs=0.03)


@slow
def test_a_change_of_units_changes_only_the_units():
    table, units = awkward()[0], np.array([0.1, 1e3, 1e-5, 7.0])
    first, second = (short_fit(npb.DPMixture(), each, **TINY) for each in (table, table * units))
    jacobians = np.log(units[3]) + (table["amount"] > 0) * np.log(units[2])
    np.testing.assert_allclose(second.log_density(table * units) + jacobians, first.log_density(table), atol=1e-3)


@slow
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (npb.DPMixture(), "svi"),
        (npb.DPMixture(), npb.SVI(sharded=True)),
        (npb.FiniteMixture(2), npb.NUTS(max_tree_depth=4)),
        (npb.HDPMixture(), "gibbs"),
        (npb.HDPHMM(), "gibbs"),
        (npb.HDPHMM(), "svi"),
        (npb.HDPHMM(truncation=3), npb.NUTS(max_tree_depth=4)),
        (npb.DPMixture(npb.Columns({"plain": npb.StudentT()})), "gibbs"),
    ],
    ids=lambda value: getattr(value, "name", None) or (value if isinstance(value, str) else type(value).__name__),
)
def test_every_model_and_engine_reads_them(model, method, tmp_path):
    table, truth = awkward()
    table.iloc[3, 0] = table.iloc[8, 2] = np.nan
    groups = [np.arange(len(table)) % 3] * isinstance(model, npb.HDPMixture)
    fit = short_fit(model, table, *groups, method=method, **TINY)
    assert adjusted_rand_score(truth, fit.states() if isinstance(model, npb.HDPHMM) else fit.labels()) > 0.9
    drawn = fit.sample(3000)
    assert set(drawn["first"]) == set(range(1, 7))
    assert (drawn["amount"] == 0).mean() == pytest.approx((table["amount"] == 0).mean(), abs=0.1)
    assert fit.log_density(table).sum() / len(table) == pytest.approx(-8.7, abs=0.9)
    assert 1 <= fit.impute().iloc[3, 0] <= 6
    fit.plot().draw_without_rendering()
    fit.save(tmp_path / "fit.nc")
    assert repr(npb.load(tmp_path / "fit.nc")) == repr(fit)
    if method == "gibbs":
        assert (fit.add_groups("prior")["prior_predictive"]["x"][..., :3] >= 0).all()


@slow
def test_a_regression_on_ratings_of_an_amount_that_is_often_zero():
    table = awkward()[0]
    fit = short_fit(npb.DPRegression(), table[["first", "plain"]], table["amount"])
    new, levels = pd.DataFrame({"first": [2.0, 6.0], "plain": [0.0, 8.0]}), [0.2, 0.7, 0.95]
    drawn, quantiles, means = fit.sample(60_000), fit.quantiles(new, levels), fit.predict(new)
    for i, row in new.iterrows():
        near = drawn["amount"][(drawn["first"] == row["first"]) & (abs(drawn["plain"] - row["plain"]) < 0.5)]
        np.testing.assert_allclose(quantiles.loc[i], near.quantile(levels), rtol=0.15)
        assert means[i] == pytest.approx(near.mean(), rel=0.2)
    for y in (0.0, 9.0):
        assert np.log(fit.density(new[:1], [y]).iloc[0, 0]) == pytest.approx(fit.log_density(new[:1], [y])[0], abs=0.02)


@slow
@pytest.mark.parametrize(
    ("model", "method"),
    [(npb.DPMixture, "gibbs"), (npb.DPMixture, "svi"), (npb.HDPHMM, "gibbs")],
)
def test_heavy_tails_make_no_clusters(model, method):
    truth = np.arange(400) // 50 % 2
    x = stats.multivariate_t([0, 0], df=3, seed=0).rvs(400) + 30 * truth[:, None]
    x[5, 0] = np.nan
    fit = short_fit(model(npb.StudentT(3.0)), x, method=method, **TINY)
    assert adjusted_rand_score(truth, fit.states() if model is npb.HDPHMM else fit.labels()) > 0.98
    assert np.median(abs(fit.sample(4000) - [15, 15]).sub(15).abs()) == pytest.approx(stats.t(3).ppf(0.75), rel=0.2)
    fit.plot().draw_without_rendering()
    if model is npb.DPMixture:
        grid = 15 + 5 * np.sinh(np.linspace(-8, 8, 2001))
        assert np.trapezoid(fit.density(np.column_stack([grid, grid * np.nan])), grid) == pytest.approx(1, abs=1e-3)


@slow
def test_fits_that_read_a_column_differently_are_not_compared():
    table = survey(np.random.default_rng(0), 150)[0]
    models = {"default": npb.DPMixture(), "plain": npb.DPMixture(npb.Gaussian()), "finite": npb.FiniteMixture(2)}
    fits = {name: short_fit(model, table) for name, model in models.items()}
    with pytest.raises(ValueError, match="read some cells differently"):
        npb.compare(fits)
    del fits["plain"]
    assert abs(npb.compare(fits, folds=2)["elpd_diff"]).max() < 10
