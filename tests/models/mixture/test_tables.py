"""Mixtures on tables as people have them."""

import io

import families
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from fitting import quiet_fit, short_fit
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.mixture.tables.account import account
from npbayes.models.mixture.tables.reading import read

slow = pytest.mark.slow
PENGUINS = npb.datasets.penguins()
RNG = np.random.default_rng(0)
TRUTH = np.arange(200) % 4 == 0
WHOLE = RNG.multivariate_normal(np.zeros(3), 0.2 * np.eye(3) + 0.8, 200) + np.outer(TRUTH, [7, -7, 7])
MISSING = (RNG.random((200, 3)) < 0.2) | (np.arange(200) == 5)[:, None]


@pytest.fixture(scope="module")
def fit():
    return short_fit(npb.DPMixture(), PENGUINS)


@slow
def test_the_penguins_as_they_are(fit):
    assert len(fit.labels()) == 344
    assert (pd.crosstab(fit.labels(), PENGUINS["species"]).max(axis=1).sum()) == 344
    report = " ".join(repr(fit).split())
    assert "19 cells missing" in report
    assert "year (numbers taken as categories: 2007, 2008, 2009)" in report
    mean, lower, _ = fit.impute(0.9)
    pd.testing.assert_frame_equal(mean.mask(PENGUINS.isna()), PENGUINS, check_dtype=False)
    assert mean.notna().all(axis=None)
    assert lower["sex"].isna().equals(PENGUINS["sex"].isna())
    assert (
        mean["body_mass_g"][3] < 4200 < 4600 < mean["body_mass_g"][271]
    )  # an Adelie and a Gentoo with no measurements
    assert set(fit.sample(200)["species"]) == set(PENGUINS["species"])
    fit.plot().canvas.draw()


@slow
def test_new_rows_are_matched_by_name_and_an_unseen_label_scores_lowest(fit):
    rows = PENGUINS[:5]
    pd.testing.assert_series_equal(fit.log_density(rows.iloc[:, ::-1].astype({"year": str})), fit.log_density(rows))
    with pytest.warns(UserWarning, match="column 'island' holds 'Atlantis', which the fit has not seen"):
        unseen = fit.log_density(rows.assign(island="Atlantis"))
    seen = np.array([fit.log_density(rows.assign(island=name)) for name in set(PENGUINS["island"])])
    assert (unseen < seen.min(0)).all()
    np.testing.assert_allclose(np.exp(fit.log_density(rows.assign(island=None))), np.exp(seen).sum(0), rtol=1e-8)


@slow
@pytest.mark.arviz
def test_arviz_and_storage(fit, tmp_path):
    import arviz as az

    assert "probability[0, species=Adelie]" in az.summary(fit.idata).index
    assert np.isfinite(az.loo(fit.add_groups("prior", "posterior_predictive"), pointwise=True).pareto_k).all()
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert (loaded.model, repr(loaded)) == (fit.model, repr(fit))
    assert loaded.impute().equals(fit.impute())


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
def test_missing_cells(method):
    fit = short_fit(npb.DPMixture(), np.where(MISSING, np.nan, WHOLE), method=method, num_samples=2000)
    some = ~MISSING.all(1)
    assert adjusted_rand_score(TRUTH[some], fit.labels()[some]) > 0.95
    mean, lower, upper = (table.to_numpy() for table in fit.impute(0.9))
    assert np.sqrt(np.mean((mean - WHOLE)[MISSING & some[:, None]] ** 2)) < 0.75  # a cluster's own mean would give 1
    assert ((lower <= WHOLE) & (upper >= WHOLE))[MISSING].mean() == pytest.approx(0.9, abs=0.07)
    np.testing.assert_allclose(fit.predict_proba([[np.nan] * 3]).iloc[0, :-1], fit.clusters()["weight"], atol=1e-5)
    assert mean[5, 0] == pytest.approx(7 * TRUTH.mean(), abs=0.6)
    first, second = fit.impute(num_tables=2)
    np.testing.assert_array_equal(first != second, MISSING)


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
def test_a_prior_on_the_count_finds_three_gaussians(method):
    x = np.random.default_rng(0).normal(np.array([[0, 0], [4, 0], [0, 5]])[np.arange(5000) % 3])
    fit = short_fit(npb.MixtureOfFiniteMixtures(), x, method=method, num_samples=300)
    assert (fit.posterior["num_clusters"] == 3).mean() >= 0.9
    assert (fit.posterior["num_components"] == 3).mean() >= 0.9
    fit.plot("count")


@slow
def test_large_counts_and_a_family_of_ones_own_survive_saving(tmp_path):
    table = pd.DataFrame({"reads": RNG.poisson(1e7 + 3e4 * TRUTH), "wait": RNG.exponential(1 + 3.0 * TRUTH)})
    model = npb.DPMixture(npb.Columns({"reads": npb.Poisson(), "wait": families.Waiting()}))
    fit = short_fit(model, table)
    assert adjusted_rand_score(TRUTH, fit.labels()) == 1
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="your own 'Waiting'"):
        npb.load(tmp_path / "fit.nc")
    assert npb.load(tmp_path / "fit.nc", model).log_density(table).equals(fit.log_density(table))


@slow
def test_a_family_given_as_numpyro_code():
    def student():
        return dist.StudentT(4.0, numpyro.sample("loc", dist.Normal(0.0, 8.0).expand([3]).to_event(1)), 1.0)

    table = pd.DataFrame(np.where(MISSING, np.nan, WHOLE), [f"row {i}" for i in range(200)])[:60]
    fit = quiet_fit(
        npb.FiniteMixture(2, student), table, method=npb.Gibbs(sweeps_per_draw=1), num_chains=1, num_samples=100
    )
    assert fit.labels().index.equals(table.index)
    assert adjusted_rand_score(TRUTH[:60], fit.labels()) > 0.85


@pytest.mark.parametrize(
    "data",
    [
        PENGUINS.convert_dtypes(),
        PENGUINS.convert_dtypes(dtype_backend="pyarrow"),
        PENGUINS.astype({"species": "category", "year": "category"}),
        PENGUINS.map(lambda value: "" if pd.isna(value) else f" {value} "),
        PENGUINS.to_numpy().tolist(),
        PENGUINS.to_dict("records"),
        pl.from_pandas(PENGUINS),
    ],
    ids=["nullable", "Arrow", "category", "padded text", "lists", "records", "Polars"],
)
def test_every_form_is_read_as_the_clean_table(data):
    np.testing.assert_array_equal(read(data, None)[1].values, read(PENGUINS, None)[1].values)


def test_labels_that_look_the_same_are_one_and_those_that_differ_in_case_are_pointed_out():
    component, table = read({"name": pd.Categorical(["Ad\u00e9lie", "Ade\u0301lie ", "AD\u00c9LIE"])}, None)
    assert table.values.ravel().tolist() == [1, 1, 0]
    assert "differ only in case" in account(component, table.columns)


def test_booleans_and_empty_rows():
    table = pd.read_csv(io.StringIO("tall,mass\nTrue,3.5\n,\nFalse,4\nTrue,5\n"))
    component, found = read(table, None)
    assert account(component, table.columns) == "Bernoulli: tall. Gaussian: mass."
    np.testing.assert_array_equal(found.values, [[1, 3.5], [np.nan, np.nan], [0, 4], [1, 5]])


@pytest.mark.parametrize(
    ("column", "component", "message"),
    [
        (np.arange(344), None, "counts from 0 to 343, so it looks like an identifier"),
        ([f"N{i}" for i in range(344)], None, "344 different labels in 344 rows"),
        (pd.date_range("2020", periods=344), None, "datetime"),
        (pd.date_range("2020", periods=344).date, None, "dates or times"),
        (["1,5", "2,5"] * 172, None, "holds '1,5' in row 0.*decimal="),
        (["n/a"] * 300 + list(map(str, range(44))), None, "holds 'n/a' in row 0.*na_values="),
        ([1, np.inf] * 172, None, "holds inf in row 1"),
        (np.nan, None, "has no values"),
        ([1, 2.5] * 172, npb.Poisson(), "holds 2.5 in row 1, and Poisson takes whole numbers"),
        ([1, 2] * 172, npb.Bernoulli(), "Bernoulli takes only 0 and 1"),
        (["a", "b"] * 172, npb.Categorical(categories=["a"]), "holds 'b', which is not among the categories"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(column, component, message):
    with pytest.raises((TypeError, ValueError), match=f"column 'c' .*{message}"):
        npb.fit(npb.DPMixture(component and npb.Columns({"c": component})), PENGUINS.assign(c=column))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: npb.DPMixture(npb.Columns({"bill": npb.Gaussian()})).resolve(PENGUINS), "Columns names 'bill'"),
        (lambda: npb.DPMixture(npb.Multinomial()).resolve([[1, 2], [np.nan, 1]]), "all of its counts or none"),
        (lambda: npb.Columns({"a": npb.Poisson}), "must be a conjugate one"),
        (lambda: npb.Poisson(shape=0), "shape must be finite and positive"),
        (lambda: npb.FiniteMixture(0), "num_components must be at least 1"),
        (lambda: npb.MixtureOfFiniteMixtures(num_components=3), "use FiniteMixture"),
        (lambda: npb.fit(npb.ShrinkageSVD(), PENGUINS[["year"]].reset_index()), "column 'index' .* identifier"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
