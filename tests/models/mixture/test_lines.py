"""Mixtures of regressions: against enumeration, against least squares, and on bad input."""

import warnings

import families
import jax
import numpy as np
import pandas as pd
import pytest
from fitting import STANDARD_ERRORS, assert_means, compilations, quiet_fit, short_fit, worst_score
from scipy.special import logsumexp

import npbayes as npb
from npbayes.models.mixture.loops import table
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.tables.reading import read

from . import exact
from .test_table_enumeration import log_likelihoods, log_priors, sampled

slow = pytest.mark.slow
LINES = families.LINES
EVIDENCE = families.linear(np.column_stack([LINES["dose"], LINES["arm"] == "b"]), LINES["effect"], families.REGRESSION)


def score(fit, log_joint):
    return worst_score(*exact.events_and_chances(fit.assignments().values, log_joint))


def crossing(num_rows=240):
    rng = np.random.default_rng(0)
    x, arm, is_second = rng.uniform(-3, 3, num_rows), rng.choice(["a", "$b"], num_rows), np.arange(num_rows) % 3 == 0
    y = np.where(is_second, 1 + 2 * x, -x) + 0.7 * (arm == "a") + 0.3 * rng.normal(size=num_rows)
    return pd.DataFrame({"y": y, "arm": arm, "x": x}), is_second


DATA, IS_SECOND = crossing()
MODEL = npb.DPMixture(npb.Regression("y", ["x", "arm"]))


@pytest.fixture(scope="module")
def fit():
    return short_fit(MODEL, DATA, num_samples=300)


@pytest.mark.parametrize("method", ["collapsed", pytest.param("blocked", marks=slow), pytest.param("nuts", marks=slow)])
def test_each_sampler_matches_enumeration(method):
    truncation = 3 if method == "nuts" else None
    fit = sampled(npb.DPMixture(families.REGRESSION, 1.5, truncation or "auto"), LINES, method)
    log_prior = log_priors(exact.log_partition_prior, 1.5, 0.0, truncation)
    assert score(fit, log_prior + log_likelihoods(EVIDENCE)) < STANDARD_ERRORS < score(fit, log_prior)


def test_a_wrong_exponent_is_caught(monkeypatch):
    right = table.linear.constants
    monkeypatch.setattr(table.linear, "constants", lambda *args: [right(*args)[0], right(*args)[1] - 1])
    fit = sampled(npb.DPMixture(families.REGRESSION, 1.5), LINES, "collapsed")
    assert score(fit, log_priors(exact.log_partition_prior, 1.5, 0.0) + log_likelihoods(EVIDENCE)) > STANDARD_ERRORS


def test_beside_other_families_and_with_an_input_that_is_modelled():
    gaussian, (poisson, _) = exact.component("full", 1), families.FAMILIES["Poisson"]
    columns = npb.Columns({"visits": poisson, "effect": families.REGRESSION, "dose": gaussian})
    fit = sampled(npb.DPMixture(columns, 1.5), LINES.join(families.TABLE["visits"]), "collapsed")

    def block(rows):
        doses = LINES["dose"][list(rows)].dropna().to_numpy()[:, None]
        of_doses = exact.log_evidence(gaussian, doses, np.zeros(len(doses), int)) if len(doses) else 0
        return EVIDENCE(rows) + families.log_evidence("Poisson", rows) + of_doses

    assert score(fit, log_priors(exact.log_partition_prior, 1.5, 0.0) + log_likelihoods(block)) < STANDARD_ERRORS


def test_a_new_response_has_the_exact_predictive_density():
    fit = sampled(npb.DPMixture(families.REGRESSION, 1.5), LINES, "collapsed")
    new = pd.DataFrame({"dose": [3.0], "arm": "b", "effect": -4.0})
    component, both = fit.model.component, pd.concat([LINES, new], ignore_index=True)
    units = component.make_units()
    family, x, log_jacobian = units.encode(read(both, component)[1].values)
    (linear,), z = family.parts, family.parts[0].counted(x)

    def block(rows):  # in the units of the fitted rows' prior
        own = z[[i for i in rows if z[i, 1]]]
        shape = (np.eye(len(own)) + own[:, 1:] @ own[:, 1:].T) / linear.degrees_of_freedom
        return exact.stats.multivariate_t(shape=shape, df=4).logpdf(own[:, 0]) if len(own) else 0.0

    def log_evidence(num_rows):
        own = exact.cache(block)
        return logsumexp(
            [
                exact.log_partition_prior(np.bincount(labels), 1.5, 0.0)
                + sum(own(tuple(np.flatnonzero(labels == k))) for k in set(labels))
                for labels in exact.partitions(num_rows)
            ]
        )

    (by_draw,) = fit._draws.predictive.log_densities(fit._new(new, "new").values)
    assert_means(np.exp(by_draw).reshape(2, -1, 1), np.exp(log_evidence(8) - log_evidence(7) + log_jacobian[-1]))


def test_the_loops_and_jax_have_the_closed_form():
    component, rows = read(LINES, families.REGRESSION)
    family, x, log_jacobian = (units := component.make_units()).encode(rows.values)
    own, wanted = loop_rows(units, family, x), [EVIDENCE([i]) for i in range(7)]
    np.testing.assert_allclose(own.log_marginal_new_cluster() + log_jacobian, wanted)
    with jax.enable_x64(True):
        found = jax.jit(lambda: family.log_marginal_terms(family.summarise(x, np.zeros(7, int), 1))[0])()
    assert float(found) + log_jacobian.sum() == pytest.approx(EVIDENCE(range(7)))


@slow
def test_the_evidence_and_the_greatest_likelihood_have_their_closed_forms():
    found = short_fit(npb.DPMixture(families.REGRESSION, 1.5), LINES).log_evidence()
    wanted = logsumexp(log_priors(exact.log_partition_prior, 1.5, 0.0) + log_likelihoods(EVIDENCE))
    assert abs(found.value - wanted) < STANDARD_ERRORS * found.standard_error < 0.2
    variance = np.polyfit(DATA["x"], DATA["y"], 1, full=True)[1].item() / len(DATA)
    one_line = short_fit(npb.FiniteMixture(1, npb.Regression("y", "x")), DATA[["x", "y"]])
    assert one_line.aic() == pytest.approx(2 * 3 + len(DATA) * (1 + np.log(2 * np.pi * variance)), abs=0.01)


def test_the_coefficients_and_their_intervals_are_those_of_each_clusters_rows(fit):
    table, clusters = fit.coefficients(), fit.clusters()
    assert table.index.get_level_values("term")[:6].tolist() == ["intercept", "x", "arm=a"] * 2
    for cluster, rows in enumerate([DATA[~IS_SECOND], DATA[IS_SECOND]]):
        x = np.column_stack([np.ones(len(rows)), rows["x"], rows["arm"] == "a"])
        best, (squares,), *_ = np.linalg.lstsq(x, rows["y"])
        errors = np.sqrt(squares / (len(x) - 3) * np.diag(np.linalg.inv(x.T @ x)))
        own = table.loc[cluster]
        assert (abs(own["mean"] - best) < errors).all()
        np.testing.assert_allclose(own["upper"] - own["lower"], 2 * 1.645 * errors, rtol=0.25)
        assert clusters.loc[cluster, "residual_sd[y]"] == pytest.approx(np.sqrt(squares / len(x)), rel=0.15)
    np.testing.assert_allclose(clusters[["lower[x]", "upper[x]"]], table.xs("x", level="term")[["lower", "upper"]])


def test_the_mean_and_the_distribution_function_are_integrals_of_the_density(fit):
    row, grid = pd.DataFrame({"x": [2.0], "arm": "a"}), np.linspace(-12, 14, 2601)
    density = fit.density(pd.DataFrame({"y": grid, "arm": "a", "x": 2.0})).to_numpy()
    below = grid <= 5.7
    assert fit.cdf(row, 5.7).item() == pytest.approx(np.trapezoid(density[below], grid[below]), abs=2e-3)
    mean, lower, upper = fit.expected(row, 0.9)
    assert lower.item() < mean.item() == pytest.approx(np.trapezoid(grid * density, grid), abs=0.01)
    assert mean.item() < upper.item()
    with pytest.raises(ValueError, match="lacks the input 'arm'"):
        fit.expected(row[["x"]])


def distances_to_a_line(rows):
    rest = rows["y"] - 0.7 * (rows["arm"] == "a")
    return np.minimum(abs(rest + rows["x"]), abs(rest - 1 - 2 * rows["x"]))


def test_drawn_rows_lie_on_the_lines(fit):
    rows = fit.sample(500)
    assert rows["x"].isin(DATA["x"]).all()
    assert distances_to_a_line(rows).median() == pytest.approx(0.3 * 0.674, rel=0.25)
    replicate = fit.add_groups("posterior_predictive")["posterior_predictive"]["x"][0, -1].to_pandas()
    np.testing.assert_array_equal(replicate["x"], DATA["x"])
    assert distances_to_a_line(DATA.assign(y=replicate["y"])).median() < 0.3


def test_drawn_responses_are_possible_values():
    rows = short_fit(MODEL, DATA.assign(y=(3 * DATA["y"] + 10).round().abs())).sample(2000)
    assert (rows["y"].dtype.kind, rows["y"].min()) == ("i", 0)


def test_a_pile_of_one_value_sets_no_prior_and_is_reported(fit):
    piled = short_fit(MODEL, DATA.assign(y=DATA["y"].mask(DATA.index % 7 == 0, 4.0)))
    scales = [own.model.component.families["y"].scale.item() for own in (piled, fit)]
    assert scales[0] == pytest.approx(scales[1], rel=0.5)
    assert "15% of column 'y' is piled at 4" in repr(piled.diagnose())


def test_missing_responses_are_drawn_and_missing_inputs_reported():
    holed = DATA.assign(y=DATA["y"].mask(DATA.index < 30), arm=DATA["arm"].mask(DATA.index.isin([0, 40, 41])))
    fit = short_fit(MODEL, holed)
    assert "without 2 rows (0.8%) with a value of 'y' but not all its inputs" in " ".join(repr(fit.diagnose()).split())
    (completed,) = fit.impute(num_tables=1)
    assert distances_to_a_line(completed[1:30]).median() < 0.4
    assert fit.impute().isna().sum().tolist() == [0, 3, 0]
    with pytest.warns(UserWarning, match="has not seen"):
        scores = fit.log_density(pd.DataFrame({"y": 0.7, "arm": ["a", None, "c"], "x": 0.0}))
    assert scores.is_monotonic_decreasing


def test_units_change_only_the_units_and_a_file_opens_whole(fit, tmp_path):
    other = short_fit(MODEL, DATA.assign(y=1e-6 * DATA["y"], x=1e3 * DATA["x"] + 1e9), num_samples=300)
    np.testing.assert_allclose(other.clusters()["coefficient[x]"], 1e-9 * fit.clusters()["coefficient[x]"], rtol=0.005)
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert loaded.model == fit.model
    pd.testing.assert_frame_equal(loaded.clusters(), fit.clusters())
    pd.testing.assert_series_equal(loaded.log_density(DATA), fit.log_density(DATA))


def test_other_inputs_compare_and_a_joint_model_does_not(fit):
    fewer = short_fit(npb.DPMixture(npb.Regression("y", "x")), DATA[["y", "x"]])
    with warnings.catch_warnings(action="ignore", category=npb.DiagnosticWarning):  # one row lies 4 sd off its line
        assert npb.compare({"fewer": fewer, "all": fit}).index[0] == "all"
    with pytest.raises(ValueError, match="data"):
        npb.compare({"given": fewer, "joint": short_fit(npb.DPMixture(), DATA[["y", "x"]])})


def test_the_picture_has_each_clusters_line(fit):
    drawn = fit.plot("lines").axes[0].lines
    assert [np.polyfit(*line.get_data(), 1)[0] for line in drawn] == pytest.approx([-1, 2], abs=0.05)
    figure = fit.plot()
    figure.canvas.draw()
    assert "arm=a" in [label.get_text() for label in figure.axes[1].get_yticklabels()]


@pytest.mark.parametrize(
    ("model", "extra"),
    [
        (npb.PitmanYorMixture, {}),
        (lambda component: npb.FiniteMixture(2, component), {}),
        (npb.MixtureOfFiniteMixtures, {}),
        pytest.param(npb.HDPMixture, {"groups": np.arange(len(DATA)) % 4}, marks=slow),
        pytest.param(npb.DPMixture, {"method": "svi"}, marks=slow),
    ],
    ids=["pitman-yor", "finite", "random count", "groups", "svi"],
)
def test_every_mixture_finds_the_lines(model, extra):
    clusters = short_fit(model(MODEL.component), DATA, **extra).clusters()
    np.testing.assert_allclose(clusters["coefficient[x]"][:2], [-1, 2], atol=0.06)


@pytest.mark.parametrize(
    ("component", "changes", "message"),
    [
        (npb.Regression("y", ["x", "w"]), {"w": 3 - 2 * DATA["x"]}, "'w' is collinear with 'x'"),
        (npb.Regression("y", ["arm", "w"]), {"w": DATA["arm"] + "!"}, "'w=a!' is collinear with 'arm=a'"),
        (npb.Regression("y", ["x", "w"]), {"w": 1.0}, "'w' is constant"),
        (npb.Regression("y", ["x", "arm"]), {"arm": "a"}, "'arm' has only one label"),
        (npb.Regression("y", "x"), {"y": 2 * DATA["x"]}, "'y' is an exact linear function of 'x'"),
        (npb.Regression("y", "x"), {"y": DATA["y"].where(DATA.index < 2)}, "only 2 rows have the response"),
        (npb.Regression("y", "w"), {}, "Regression names 'w'"),
        (npb.Regression("arm", "x"), {}, "the response 'arm' holds labels"),
        (npb.Columns({"y": npb.Regression("y", "x"), "x": npb.Regression("x", "y")}), {}, "lists earlier"),
        (npb.Columns({"arm": npb.Regression("y", "x")}), {}, "neither response nor input"),
        (npb.Autoregressive(), {}, "is for HDPHMM"),
    ],
)
def test_bad_input_is_refused_by_its_cause(component, changes, message):
    with compilations() as compiled, pytest.raises(ValueError, match=message):
        quiet_fit(npb.DPMixture(component), DATA.assign(**changes))
    assert not compiled
