import io

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from fitting import quiet_fit
from threadpoolctl import threadpool_info

import npbayes as npb
from npbayes.inference.serialization import decode, encode
from npbayes.models.gp import basis
from npbayes.models.gp.process import Process
from npbayes.models.gp.report import check_noise, check_residuals, missed_mode
from npbayes.models.gp.trend import leading_input
from npbayes.priors import Linear, Matern, Periodic, SquaredExponential, Trend

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(0, 5, (40, 2)), [f"r{i}" for i in range(40)], ["dose in $ or $", "age"])
OUTCOME = (np.sin(1.5 * TABLE.iloc[:, 0]) + 0.2 * RNG.normal(size=40)).rename("effect")
LABELS = OUTCOME.gt(0).map({True: "well", False: "ill"})
LONG = RNG.uniform(0, 10, 600)
WAVES = np.sin(3 * LONG) + 0.2 * RNG.normal(size=600)
GRID = np.linspace(-2, 12, 50)
QUICK = {"method": "svi", "num_chains": 2, "num_samples": 50}


@slow
def test_units_order_and_each_inputs_length_scale():
    settings = threadpool_info(), jax.enable_x64.value
    fit = quiet_fit(npb.GPRegression(), TABLE, OUTCOME, **QUICK)
    assert (threadpool_info()[: len(settings[0])], jax.enable_x64.value) == settings
    lengths = fit.posterior["length_scale"].median(("chain", "draw")).to_series()
    assert lengths["age"] > 4 * lengths["dose in $ or $"]
    found, shuffled = fit.log_density(TABLE, OUTCOME), TABLE.sample(frac=1, random_state=0).iloc[:, ::-1]
    pd.testing.assert_series_equal(fit.log_density(shuffled, OUTCOME[shuffled.index]), found[shuffled.index])
    for unit in (1e-4, 1e6):
        x, y = (TABLE + 1000) / unit, (OUTCOME - 50) * unit
        moved = quiet_fit(npb.GPRegression(), x, y, **QUICK).log_density(x, y)
        np.testing.assert_allclose(moved + np.log(unit), found, atol=1e-3)


@slow
def test_an_automatic_basis_matches_the_exact_process_and_a_small_one_is_reported():
    kernel = SquaredExponential()
    fit, exact, small = (
        quiet_fit(npb.GPRegression(kernel, basis=b), LONG, WAVES, **QUICK) for b in ("auto", "exact", 9)
    )
    assert len(fit.model.basis) <= 48
    assert fit.diagnose().ok, fit
    assert fit.run.elbos[-1] == pytest.approx(exact.run.elbos[-1], abs=0.1)
    np.testing.assert_allclose(fit.curve(GRID[7:43], 0.9), exact.curve(GRID[7:43], 0.9), atol=0.005)
    np.testing.assert_allclose(fit.curve(GRID, 0.9), exact.curve(GRID, 0.9), atol=0.15)
    assert "Try basis=18 or basis='exact'" in small.diagnose().warning


@slow
def test_an_automatic_basis_grows_if_the_draws_need_more(monkeypatch):
    monkeypatch.setattr(basis, "_AIMED_SHARE", np.inf)
    fit = quiet_fit(npb.GPRegression(), LONG, WAVES, **QUICK)
    assert len(fit.model.basis) > 16
    assert fit.diagnose().ok, fit


@slow
def test_fine_detail_on_a_large_curve_is_found_or_reported():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 5000)
    truth = 3 * np.sin(x) + 0.15 * np.sin(25 * x)
    fit = quiet_fit(npb.GPRegression(), x, truth + 0.3 * rng.normal(size=5000), **QUICK)
    assert np.std(fit.curve(x) - truth) < 0.07 or "misses fine detail" in fit.diagnose().warning


@slow
@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_a_classifier_on_a_basis_recovers_its_probabilities(method):
    chances = 1 / (1 + np.exp(-3 * np.sin(LONG)))
    fit = quiet_fit(npb.GPClassification(), LONG, np.random.default_rng(1).random(600) < chances, method=method)
    assert fit.diagnose().ok, fit
    assert np.abs(fit.predict_proba(LONG)[True] - chances).mean() < 0.05


@slow
@pytest.mark.parametrize("case", ["repeated rows", "flat middle", "no noise", "more columns than rows"])
def test_degenerate_data_give_a_sensible_fit(case):
    x = np.linspace(0, 6, 40)
    x, y = {
        "repeated rows": (np.tile(x[::2], 2), np.tile(np.sin(x[::2]), 2)),
        "flat middle": (x, np.where(np.abs(x - 3) < 1, 0, np.sin(np.pi * x))),
        "no noise": (x, 2 * x),
        "more columns than rows": (np.random.default_rng(0).normal(size=(5, 8)), np.arange(5.0)),
    }[case]
    mean, lower, upper = quiet_fit(npb.GPRegression(), x, y, **QUICK).predict(x, 0.99)
    assert ((lower < y) & (y < upper)).mean() > 0.9
    assert np.std(mean - y) < np.std(y) / 2


@slow
def test_the_default_forecast_follows_a_trend_under_seasons():
    co2 = npb.datasets.co2_weekly().set_index("date")["co2"].resample("MS").mean().dropna()
    years = pd.Series(co2.index.year + co2.index.month / 12, co2.index)
    fit = quiet_fit(npb.GPRegression(), years["1967":"1989"], co2["1967":"1989"], **QUICK)
    _, lower, upper = fit.predict(years["1990":"1995"], 0.9)
    assert co2["1990":"1995"].between(lower, upper).mean() > 0.8  # a lone Matern covers a fifth
    assert (upper - lower).mean() < 20
    assert set(fit.posterior) == {"amplitude", "length_scale", "trend_amplitude", "noise_scale"}
    assert decode(encode(fit.model)) == fit.model


@slow
def test_the_evidence_adds_a_weak_trend_and_no_other():
    x, noise = np.linspace(0, 1, 150), np.random.default_rng(0).normal(size=150)
    wiggles = np.convolve(noise, np.hanning(5), "same")
    for kernel, slope, num_terms in [(None, 0, 1), (None, 3, 2), (Matern(), 3, 1)]:
        assert leading_input(x[:, None], wiggles + slope * x) is None
        assert len(npb.GPRegression(kernel).resolve(x, wiggles + slope * x).kernel.terms()) == num_terms


def test_a_trend_is_a_long_matern_less_its_value_at_the_origin_with_a_square_and_a_cube():
    points = np.vstack([[1.0, 2.0], TABLE.values[:5], [40.0, -30.0]])
    trend = Trend(amplitude=0.7, length_scale=[1.0, 3.0], origin=[1.0, 2.0]).resolved(points, [0, 1], 1.0)
    long = Matern(smoothness=1.5, amplitude=0.7 * 16 / 3**0.5, length_scale=[16.0, 48.0]).resolved(points, [0, 1], 1.0)
    with jax.enable_x64(True):
        whole = np.asarray(long.gram(points, points))
        found = np.asarray(trend.gram(points, points))
    offsets = 16 * np.tanh((points - points[0]) / [16, 48])
    powers = 0.7**2 * ((offsets @ offsets.T) ** 2 / 9 + (offsets @ offsets.T) ** 3 / 81)
    np.testing.assert_allclose(found, whole - whole[0] - whole[:, :1] + whole[0, 0] + powers, atol=1e-9)


@slow
def test_the_default_forecast_follows_growth_that_accelerates():
    x = np.arange(125) / 100
    y = np.exp(2 * x) + 0.5 * np.sin(50 * x) + 0.15 * np.random.default_rng(0).normal(size=125)
    _, lower, upper = quiet_fit(npb.GPRegression(), x[:100], y[:100], **QUICK).predict(x[100:], 0.9)
    assert np.mean((lower < y[100:]) & (y[100:] < upper)) > 0.7


@slow
def test_nuts_follows_svi_only_if_the_basis_as_grown_is_affordable():
    declared = npb.GPRegression(Matern()).declare(LONG, WAVES)
    first = declared.under(npb.SVI())
    assert declared.affords_nuts(first)
    assert not declared.affords_nuts(first.at(512))


def test_correlated_residuals_are_reported():
    assert check_residuals(LONG[:, None], WAVES, is_exact=False).status == "failure"
    assert check_residuals(LONG[:, None], WAVES, is_exact=True).status == "notice"
    assert check_residuals(LONG[:, None].round(), WAVES - np.sin(3 * LONG), is_exact=False).status == "ok"


def test_noise_that_changes_is_noted_and_heavy_tails_are_not():
    rng = np.random.default_rng(0)
    assert not any(list(check_noise(rng.standard_t(2, 600), {"x": LONG})) for _ in range(50))
    (check,) = check_noise(rng.normal(0, np.where(abs(LONG - 5) < 2.5, 3, 1)), {"idle": rng.random(600), "x": LONG})
    assert (check.status, "with x" in str(check)) == ("notice", True)
    x = rng.random(5000)
    assert not list(check_noise(rng.normal(0, 1 + 0.5 * x), {"x": x}))  # significant, but far under twofold


@slow
def test_the_report_notes_the_changing_noise_of_the_crash_and_not_sparse_rows():
    crash = npb.datasets.mcycle()
    assert "-fold with" in str(quiet_fit(npb.GPRegression(), crash["times"], crash["accel"], **QUICK).diagnose())
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 1, 99), np.arange(2, 36))  # the curve can pass through each of the last
    y = np.sin(5 * x) + 0.1 * rng.normal(size=len(x))
    assert "-fold with" not in str(quiet_fit(npb.GPRegression(Matern()), x, y, **QUICK).diagnose())


def test_a_mode_that_the_draws_miss_is_reported():
    process = Process(Matern(amplitude=1.0).resolved(LONG[:, None], [0], 1.0), 0.0, 0.0, None)
    draws = np.random.default_rng(0).lognormal(0, 0.1, 500)
    best, rival = (0.0, {"length_scale": np.array(1.0)}), {"length_scale": np.array(9.0)}
    assert missed_mode(process, {"length_scale": draws}, [best, (-1.0, rival)]) == "length_scale 9."
    assert not missed_mode(process, {"length_scale": draws}, [best, (-4.0, rival)])
    assert not missed_mode(process, {"length_scale": np.append(draws, 9 * draws[:50])}, [best, (-1.0, rival)])


def test_a_product_has_one_amplitude_and_columns_go_by_name():
    kernel = Linear(columns="age") + Periodic(period=2.0, columns=0) * Matern()
    model = npb.GPRegression(kernel).resolve(TABLE, OUTCOME)
    learned = ["linear_amplitude", "periodic_amplitude", "periodic_length_scale", "matern_length_scale", "noise_scale"]
    assert list(model.process.priors) == learned
    assert [term.columns for term in model.kernel.terms()] == [(1,), (0,), (0, 1)]
    assert model.resolve(TABLE * 2, OUTCOME) == model


@slow
@pytest.mark.parametrize("classifies", [False, True])
def test_saving_loo_optional_groups_and_the_picture(classifies, tmp_path):
    import arviz as az

    model, y = (npb.GPClassification(basis=12), LABELS) if classifies else (npb.GPRegression(), OUTCOME)
    fit = quiet_fit(model, TABLE, y, checkpoint=tmp_path / "chains", **QUICK)
    fit.add_groups("prior", "posterior_predictive")
    fit.save(tmp_path / "fit.nc")
    opened = npb.load(tmp_path / "fit.nc")
    assert (repr(opened), opened.model) == (repr(fit), fit.model)
    pd.testing.assert_series_equal(opened.log_density(TABLE, y), fit.log_density(TABLE, y))
    assert "length_scale[age]" in az.summary(opened.idata).index
    assert az.loo(opened.idata, pointwise=True).pareto_k.shape == (40,)
    assert opened.idata["prior"]["length_scale"].shape == (1, 500, 2)
    assert np.corrcoef(opened.idata["posterior_predictive"]["y"].mean(("chain", "draw")), OUTCOME)[0, 1] > 0.8
    assert opened.sample(7).columns.tolist() == [*TABLE.columns, "effect"]
    figure = opened.plot()
    figure.savefig(io.BytesIO())
    assert not figure.axes[0].xaxis.label.get_parse_math()
    if classifies:
        assert (opened.predict(TABLE) == LABELS).mean() > 0.8
        mean, lower, upper = opened.predict_proba(TABLE, 0.9)
        assert (lower < upper).all(axis=None)
        np.testing.assert_allclose(np.log(mean["well"].where(y == "well", mean["ill"])), opened.log_density(TABLE, y))
        with pytest.raises(ValueError, match="y holds 'cured'"):
            opened.log_density(TABLE[:1], ["cured"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: npb.fit(npb.GPRegression(), TABLE), "inputs and an outcome"),
        (lambda: npb.fit(npb.GPRegression(), TABLE, OUTCOME[1:]), "one value for each of 40 rows"),
        (lambda: npb.fit(npb.GPRegression(), TABLE, OUTCOME[::-1]), "another index"),
        (lambda: npb.fit(npb.GPRegression(), TABLE, OUTCOME.mask(TABLE.index == "r3")), "row 'r3'"),
        (lambda: npb.fit(npb.GPRegression(), TABLE.assign(site=1), OUTCOME), "column 'site' of x is constant"),
        (lambda: npb.fit(npb.GPRegression(), TABLE.assign(day=pd.Timestamp(0)), OUTCOME), "column 'day'"),
        (lambda: npb.fit(npb.GPRegression(), [1.0], [2.0]), "y has the one value 2"),
        (lambda: npb.fit(npb.GPRegression(), TABLE, OUTCOME, method="gibbs"), "'nuts' or 'svi'"),
        (lambda: npb.fit(npb.GPRegression(), TABLE, OUTCOME, method=npb.SVI(batch_size=5)), "batch_size"),
        (lambda: npb.fit(npb.GPRegression(Matern(columns="size")), TABLE, OUTCOME), "columns has 'size'"),
        (lambda: npb.fit(npb.GPRegression(Matern(length_scale=[1, 2, 3])), TABLE, OUTCOME), "3 values"),
        (lambda: npb.fit(npb.GPRegression(basis=[1.0, 2.0]), TABLE, OUTCOME), "basis has 1 columns"),
        (lambda: npb.fit(npb.GPRegression(basis="exact"), *[np.arange(5001.0)] * 2), "at most 5,000 rows"),
        (lambda: npb.fit(npb.GPRegression(basis=2001), LONG, WAVES), "past the limit"),
        (lambda: npb.fit(npb.GPClassification(), TABLE, OUTCOME), "two classes, and it holds 40"),
        (lambda: npb.fit(npb.GPClassification(), TABLE, LABELS.mask(TABLE.index == "r3")), "row 'r3'"),
        (lambda: npb.GPRegression(Matern), "kernel must be"),
        (lambda: npb.GPRegression(basis="few"), "basis must be"),
        (lambda: npb.GPRegression(mean=dist.Cauchy()), "must be a Normal"),
        (lambda: npb.GPRegression(noise_scale=0), "noise_scale must be finite and positive"),
        (lambda: Matern(amplitude=dist.Normal()), "positive numbers"),
        (lambda: Matern(smoothness=2), "0.5, 1.5 or 2.5"),
        (lambda: Matern() * 2, "amplitude="),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@slow
def test_loo_with_nothing_learned_is_close_to_the_closed_form():
    import arviz as az

    fit = quiet_fit(npb.GPRegression(Matern(amplitude=1, length_scale=[1, 20]), noise_scale=0.3), TABLE, OUTCOME)
    loo = az.loo(fit.idata)
    assert fit.diagnose().ok
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(
        fit._functions.pointwise()[0].sum(), abs=1
    )
