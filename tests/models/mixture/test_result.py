"""What a fitted mixture offers, on a table with its own index and awkward column names."""

import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fitting import short_fit
from scipy import stats
from scipy.special import xlogy

import npbayes as npb
from npbayes.inference.partitions.spread import uncertainty
from npbayes.models.mixture import declaration
from npbayes.models.mixture.summaries.clustering import Clustering
from npbayes.models.mixture.summaries.prior import prior_counts

from . import exact

COLUMNS = ["<script>alert(1)</script>", r"cost $\a/b$ 値"]
TRUTH = np.repeat([1, 0], [20, 40])
TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(np.array([[0, 100], [12, 130]])[TRUTH], [1, 3]),
    pd.Index([f"row {i}" for i in range(60)], name="id"),
    COLUMNS,
)


@pytest.fixture(scope="module")
def fit():
    return short_fit(npb.DPMixture(), TABLE, num_samples=400)


def test_results_carry_the_users_labels_and_units(fit):
    pd.testing.assert_series_equal(fit.labels(), pd.Series(TRUTH, TABLE.index, name="cluster"))
    clusters = fit.clusters()
    assert clusters["size"].tolist() == [40, 20]
    np.testing.assert_allclose(clusters.filter(like="mean["), TABLE.groupby(TRUTH).mean(), atol=0.2)
    np.testing.assert_allclose(clusters.filter(like="sd["), TABLE.groupby(TRUTH).std(), rtol=0.2)
    np.testing.assert_allclose(clusters["weight"], [2 / 3, 1 / 3], atol=0.03)
    np.testing.assert_allclose(np.diagonal(fit.covariances(), 0, 1, 2) ** 0.5, clusters.filter(like="sd["), rtol=0.05)


def test_the_report_says_when_labels_joins_clusters_that_overlap(fit):
    counts = np.random.default_rng(0).poisson(np.repeat([14, 19, 26], 40))
    joined = short_fit(npb.FiniteMixture(3, npb.Poisson(), concentration=10.0), counts, num_samples=200)
    assert joined.labels().nunique() < 3
    assert "A typical draw has 3 sizeable" in joined._repr_html_()
    assert "sizeable" not in fit._repr_html_()


def test_a_credible_ball_prints_on_one_line(fit):
    assert re.fullmatch(r"CredibleBall\(radius=.*coarsest=<2 clusters>.*\)", repr(fit.credible_ball()))


def test_similarity_is_the_share_of_draws_together(fit):
    z = fit.assignments().values.reshape(-1, 60)
    np.testing.assert_allclose(fit.similarity(), (z[:, :, None] == z[:, None]).mean(0))
    rows = ["row 50", "row 3"]
    pd.testing.assert_frame_equal(fit.similarity(rows), fit.similarity().loc[rows, rows])


def test_scores_do_not_depend_on_the_order_of_rows_or_columns(fit):
    rows, shuffled = TABLE[15:25], TABLE[15:25].sample(frac=1, random_state=0)[COLUMNS[::-1]]
    pd.testing.assert_series_equal(fit.log_density(shuffled).loc[rows.index], fit.log_density(rows))
    pd.testing.assert_frame_equal(fit.predict_proba(shuffled).loc[rows.index], fit.predict_proba(rows))
    with pytest.raises(ValueError, match="lacks the fitted column"):
        fit.predict(rows.set_axis(["a", "b"], axis=1))


def test_a_far_row_belongs_to_a_new_cluster(fit):
    rows = [[0, 100], [12, 130], [60, -100]]
    assert fit.predict(rows).tolist() == [0, 1, -1]
    assert fit.predict_proba(rows).columns.tolist() == [0, 1, "new"]
    np.testing.assert_allclose(fit.predict_proba(rows).sum(axis=1), 1)
    assert np.isfinite(fit.log_density([[1e30, 0]])).all()


@pytest.mark.parametrize(
    "structure",
    ["full", *(pytest.param(s, marks=pytest.mark.slow) for s in ("diagonal", "spherical", "tied", "known"))],
)
def test_samples_follow_the_density_of_each_column(structure):
    fit = short_fit(npb.DPMixture(exact.component(structure, 2), concentration=5.0), exact.ROWS)
    grid, samples = np.sinh(np.linspace(-5, 5, 2000)), fit.sample(20_000)
    for column in range(2):
        density = np.exp(fit._draws.predictive.marginal(column).log_density(grid[:, None]))
        cumulative = np.append(0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1]) / 2))
        assert stats.kstest(samples[column], lambda x, c=cumulative: np.interp(x, grid, c)).pvalue > 1e-4


def test_the_band_holds_the_density(fit):
    mean, lower, upper = fit.density(TABLE[:5], interval=0.9)
    np.testing.assert_allclose(mean, fit.density(TABLE[:5]), rtol=1e-5)
    assert ((lower < mean) & (mean < upper)).all()


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_the_point_partition_has_the_least_expected_loss_and_its_ball_holds_the_draws(loss):
    fit = short_fit(npb.DPMixture(exact.component("full", 2), 1.5), exact.ROWS)
    draws = fit.assignments().values.reshape(-1, 7)

    def distances(labels):
        if loss == "binder":
            return ((draws[:, None] == draws[..., None]) != (labels == labels[:, None])).sum((1, 2)) / 42
        joint = np.einsum("sik,ic->skc", np.eye(7)[draws], np.eye(7)[labels]) / 7
        parts = [(1, joint.sum(1)), (1, joint.sum(2)), (-2, joint.reshape(len(draws), -1))]
        return sum(w * xlogy(n, n).sum(1) for w, n in parts) / np.log(2)

    found, ball = distances(fit.labels(loss).to_numpy()), fit.credible_ball(0.8, loss)
    assert found.mean() == pytest.approx(min(distances(z).mean() for z in exact.partitions(7)))
    inside = found <= ball.radius + 1e-9
    assert np.mean(found < ball.radius - 1e-9) < 0.8 <= inside.mean()
    counts = draws.max(1)[inside] + 1
    assert (ball.coarsest.nunique(), ball.finest.nunique()) == (counts.min(), counts.max())


def test_a_row_in_doubt_for_its_missing_values_is_no_cluster_of_its_own():
    draws = np.column_stack([np.tile(np.repeat([0, 1, 2], 10), (10, 1)), [0, 0, 0, 1, 1, 1, 1, 2, 2, 2], [3] * 10])
    for cell, last_two in [(0.0, [3, 4]), (np.nan, [0, 3])]:
        values = np.append(np.zeros(30), [cell, cell])[:, None]
        labels = Clustering.find(None, draws, np.arange(32), values, np.ones(32, bool)).labels
        assert labels[-2:].tolist() == last_two


def test_a_row_is_uncertain_as_often_as_it_strays():
    draws = np.array([[0, 0, 0, 1, 1, 1, 2], [0, 0, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 2, 3], [0, 0, 0, 1, 1, 1, 2]])
    np.testing.assert_array_equal(4 * uncertainty(draws, draws[0]), [0, 0, 1, 0, 0, 1, 1])


@pytest.mark.parametrize("truncation", [None, 3])
def test_the_pictured_prior_of_the_count(truncation):
    model = npb.PitmanYorMixture(concentration=2.0, discount=0.3, truncation=truncation or 50)
    counts = prior_counts(model, np.array([6]), 12, infinite=truncation is None)
    chances = np.exp([exact.log_partition_prior(np.bincount(z), 2.0, 0.3, truncation) for z in exact.partitions(6)])
    distribution = np.bincount(exact.partitions(6).max(1) + 1, chances)
    np.testing.assert_allclose(
        np.bincount(counts, minlength=7) / len(counts), distribution, atol=4.5 * 0.5 / len(counts) ** 0.5
    )


def test_users_text_stays_text(fit):
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()
    assert COLUMNS[0] in repr(fit)
    figure = fit.plot()
    with pytest.warns(UserWarning, match="Glyph"):  # the default font lacks the last character
        figure.savefig(io.BytesIO())  # as mathematics, the name would fail to parse
    assert {figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()} == set(COLUMNS)


@pytest.mark.parametrize("kind", ["density", "clusters", "count", "similarity"])
def test_each_picture_goes_on_the_users_axes(fit, kind):
    figure, ax = plt.subplots()
    assert fit.plot(kind, columns=COLUMNS[0], ax=ax) is figure
    assert ax.has_data()


@pytest.mark.slow
def test_rows_past_the_storage_budget_are_assigned_on_request(monkeypatch):
    monkeypatch.setattr(declaration, "STORAGE_BUDGET", 0)
    truth = np.arange(1500) % 3 == 0
    fit = short_fit(npb.DPMixture(), np.random.default_rng(0).normal(20.0 * truth), num_warmup=30, num_samples=20)
    assert fit.raw["assignment"].shape == (2, 20, 1000)
    np.testing.assert_array_equal(fit.labels(), truth)
    assert (fit.assignments().values == truth).mean() > 0.9


@pytest.mark.arviz
def test_arviz_works_on_it(fit):
    import arviz as az

    assert set(fit.idata["posterior"].data_vars) == {"num_clusters", "concentration", "weight", "mean", "sd"}
    assert len(az.summary(fit.idata)) == len(fit.summary()) == 12
    assert az.loo(fit.idata).p_loo > 1 if az.__version__ < "1" else az.loo(fit.idata).p > 1
    rival = short_fit(npb.DPMixture(concentration=1e-30, component=npb.Gaussian(scale=1e5)), TABLE, num_samples=400)
    assert az.compare({"one blob": rival.idata, "ours": fit.idata}).index[0] == "ours"
    az.plot_trace(fit.idata, var_names=["num_clusters", "concentration", "weight"])
    assert plt.gcf().axes[0].has_data()


@pytest.mark.arviz
@pytest.mark.slow
def test_optional_groups_come_on_request():
    idata = short_fit(npb.DPMixture(), TABLE).add_groups("posterior_predictive", "prior")
    replicates = idata["posterior_predictive"]["x"]
    assert replicates.shape == (2, 100, 60, 2)
    np.testing.assert_allclose(replicates.median(("chain", "draw", "row")), TABLE.median(), atol=1)
    assert idata["prior_predictive"]["x"].shape == (1, 500, 60, 2)
    assert idata["prior"]["concentration"].mean() == pytest.approx(1, abs=0.15)


@pytest.mark.arviz
@pytest.mark.parametrize(
    "method", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow), pytest.param("svi", marks=pytest.mark.slow)]
)
def test_a_saved_fit_opens_whole(method, tmp_path):
    import arviz as az

    model, path = npb.PitmanYorMixture(truncation="auto" if method == "gibbs" else 8), tmp_path / "fit.nc"
    fit = short_fit(model, TABLE, method=npb.NUTS(max_tree_depth=4) if method == "nuts" else method)
    fit.save(path)
    opened = npb.load(path)
    assert (opened.model, opened.method, repr(opened)) == (fit.model, method, repr(fit))
    pd.testing.assert_series_equal(opened.labels(), fit.labels())
    pd.testing.assert_series_equal(opened.log_density(TABLE), fit.log_density(TABLE))
    xr.testing.assert_equal(opened.assignments(), fit.assignments())
    opened.save(path)
    pd.testing.assert_frame_equal(az.summary(az.from_netcdf(path)), az.summary(fit.idata))
