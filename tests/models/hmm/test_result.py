"""The hidden Markov model as users meet it."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitting import short_fit
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.hmm import model as declared
from npbayes.models.hmm.nuts import Observed

pytestmark = pytest.mark.slow


def regimes(dwell, length, seed=0):
    rng = np.random.default_rng(seed)
    states = np.cumsum((rng.random(length) < 1 / dwell) * rng.integers(1, 3, length)) % 3
    return states, rng.normal(4.0 * states)


TRUTH, VALUES = regimes(12, 308)
VALUES[100:120] = np.nan
DAYS = pd.date_range("2024-01-01", periods=300, name="day")
RAGGED = [pd.Series(part, DAYS[: len(part)], name="$x<b>$") for part in np.split(VALUES, [1, 8])]


@pytest.fixture(scope="module", params=["gibbs", "svi"])
def fit(request):
    return short_fit(npb.HDPHMM(), RAGGED, method=request.param, num_warmup=60, num_samples=60)


def brute_log_likelihood(fit, draw, x):
    """The forward algorithm in logs and in the data's units, on one stored draw."""
    hmm = next(fit._draws.each([draw]))
    parameters = fit._draws.units.parameters(hmm.atoms)
    emitted = np.nan_to_num(stats.norm.logpdf(np.c_[x], parameters["mean"].T, parameters["sd"].T))
    log_joint = np.log(hmm.rows[-1]) + emitted[0]
    for step in emitted[1:]:
        log_joint = logsumexp(log_joint[:, None] + np.log(hmm.rows[:-1]), 0) + step
    return logsumexp(log_joint)


def test_states_and_transitions_are_found_and_keep_the_index(fit):
    seen = ~np.isnan(VALUES)
    assert adjusted_rand_score(TRUTH[seen], fit.states()[seen]) > 0.95
    assert fit.states().loc[2].index.equals(DAYS)
    np.testing.assert_allclose(np.sort(fit.emissions().iloc[:3, 1]), [0, 4, 8], atol=0.4)
    np.testing.assert_allclose(fit.transitions().sum(axis=1), 1)
    dwell = fit.dwell_times(0.99)[:3]
    assert ((dwell["lower"] < 12) & (dwell["upper"] > 12)).sum() >= 2
    changes = fit.change_probability().to_numpy()
    assert changes[[0, 1, 8]].tolist() == [0, 0, 0]
    assert changes[121:][np.diff(TRUTH[120:]) != 0].mean() > 0.8
    fit.plot().canvas.draw()


def test_ragged_sequences_score_the_sum_of_their_separate_likelihoods(fit):
    separate = [[brute_log_likelihood(fit, draw, part) for part in RAGGED] for draw in range(len(fit._draws))]
    np.testing.assert_allclose(fit.log_density(RAGGED), logsumexp(separate, 0) - np.log(len(separate)), rtol=1e-6)
    if fit.method == "gibbs":
        recorded = fit.stored["sample_stats"]["total_log_likelihood"].values.ravel()
        np.testing.assert_allclose(recorded, np.sum(separate, 1), atol=0.1)  # the light states left out take this much


def test_forecasts_continue_the_index_and_forget_the_last_state(fit):
    mean, lower, upper = fit.forecast(150, 0.8)
    assert mean.index[0] == DAYS[-1] + pd.Timedelta(days=1)
    assert mean.iloc[0] == pytest.approx(4 * TRUTH[-1], abs=1)
    assert (upper - lower).iloc[-1] > 1.8 * (upper - lower).iloc[0]
    assert fit.forecast(1, sequence=0).index.name == "steps_ahead"
    assert np.corrcoef((drawn := fit.sample(500))[1:], drawn[:-1])[0, 1] > 0.4
    assert fit.impute().iloc[100] == pytest.approx(4 * TRUTH[99], abs=2)


def test_arviz_and_storage(fit, tmp_path):
    import arviz as az

    idata = fit.add_groups("posterior_predictive", *["prior"] * (fit.method == "gibbs"))
    without = RAGGED[2].mask(np.arange(300) == 50)
    expected = brute_log_likelihood(fit, 0, RAGGED[2]) - brute_log_likelihood(fit, 0, without)
    assert idata["log_likelihood"]["x"].values[0, 0, 58] == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(az.loo(idata, pointwise=True).pareto_k).any()
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert loaded.states().equals(fit.states())
    assert loaded.forecast(3).equals(fit.forecast(3))


@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
@pytest.mark.parametrize(
    ("data", "sequences"),
    [(RAGGED[2], None), (RAGGED, None), (pd.concat(RAGGED), np.repeat(["north", "east", "south"], [1, 7, 300]))],
    ids=["one", "listed", "named"],
)
def test_a_loaded_fit_is_extended_with_its_times_and_its_sequences(data, sequences, tmp_path):
    fit = short_fit(npb.HDPHMM(), data, sequences, num_warmup=10, num_samples=10)
    fit.save(tmp_path / "fit.nc")
    again, unbroken = (each.extend(5, progress_bar=False) for each in (npb.load(tmp_path / "fit.nc"), fit))
    pd.testing.assert_series_equal(again.states(), unbroken.states())
    pd.testing.assert_series_equal(again.forecast(2), unbroken.forecast(2))


def test_the_numpyro_model_has_the_density_that_nuts_explores():
    model = npb.HDPHMM(truncation=4).resolve(RAGGED)
    with jax.enable_x64(True):
        trace = handlers.trace(handlers.seed(model, 0)).get_trace(RAGGED)
        sites = {name: site["value"] for name, site in trace.items() if site["type"] == "sample" and name != "x"}
        family, x, log_jacobian = model.component.make_units().encode(VALUES[:, None])
        fast = log_density(Observed(family, x, model.hyperparameters, 4, (1, 7, 300)).model, (), {}, sites)[0]
        assert float(log_density(model, (RAGGED,), {}, sites)[0]) == pytest.approx(float(fast) + log_jacobian.sum())


def test_doubt_about_the_states_does_not_shorten_their_stays():
    truth = np.arange(300) // 25 % 2
    fit = short_fit(npb.HDPHMM(), np.random.default_rng(0).normal(1.5 * truth), num_warmup=100, num_samples=100)
    assert np.mean(fit.state_probabilities().max(axis=1) < 0.9) > 0.2  # a fifth of the steps are in doubt
    np.testing.assert_allclose(fit.dwell_times()["dwell"][:2], 25, rtol=0.5)


@pytest.mark.parametrize("dwell", [5, 100])
def test_three_states_are_recovered_at_any_dwell(dwell):
    truth, x = regimes(dwell, 1500)
    fit = short_fit(npb.HDPHMM(), x)
    assert len(fit.emissions()) == 3
    assert adjusted_rand_score(truth, fit.states()) > 0.9


def test_the_nile_changes_near_1898_in_any_units():
    flow = npb.datasets.nile().set_index("year")["flow"]
    fits = [short_fit(npb.HDPHMM(), flow * scale, num_chains=1) for scale in (1, 2.0**-30)]
    assert abs(fits[0].change_probability().idxmax() - 1898) <= 2
    assert fits[0].states().equals(fits[1].states())
    assert (fits[1].log_density(flow * 2.0**-30) - fits[0].log_density(flow))[0] == pytest.approx(3000 * np.log(2))


def test_a_flat_middle_third_gives_a_finite_fit_and_names_the_column():
    level = pd.Series(np.random.default_rng(0).normal(size=300), name="level").mask(np.arange(300) // 100 == 1, 0.5)
    fit = short_fit(npb.HDPHMM(), level, num_chains=1)
    assert fit.states()[102:198].nunique() == 1
    assert np.isfinite(fit.log_density(level)[0])
    assert "point mass at 0.5: level" in " ".join(repr(fit).split())
    plain = short_fit(npb.HDPHMM(npb.Gaussian()), level, num_chains=1)
    assert "single value of column 'level'" in plain.diagnose().warning


def test_a_long_series_stores_only_some_steps(monkeypatch):
    monkeypatch.setattr(declared, "STORAGE_BUDGET", 0)
    truth, x = regimes(30, 1500)
    fit = short_fit(npb.HDPHMM(), x, num_chains=1)
    assert fit.raw.sizes["tracked_row"] == 1000
    assert adjusted_rand_score(truth, fit.states()) > 0.95


def test_a_level_that_binds_is_reported():
    fit = short_fit(npb.HDPHMM(top_concentration=50.0, truncation=2), VALUES[120:220], num_chains=1)
    assert "truncation: too small" in fit.diagnose().warning
    np.testing.assert_allclose(fit.raw["weight"].sum("atom"), 1)


@pytest.mark.parametrize("method", ["gibbs", "svi", "nuts"])
def test_counts_and_labels_under_every_engine(method):
    rng, truth = np.random.default_rng(1), np.arange(120) // 30 % 2
    table = pd.DataFrame(
        {"calls": rng.poisson(2 + 9 * truth), "sky": np.where(truth ^ (np.arange(120) % 10 == 5), "wet", "dry")}
    )
    engine = npb.NUTS(max_tree_depth=5) if method == "nuts" else method
    fit = short_fit(npb.HDPHMM(npb.Columns({"calls": npb.Poisson()})), table, method=engine)
    assert adjusted_rand_score(truth, fit.states()) > 0.9
    assert fit.forecast(2)["sky"].tolist() == ["wet", "wet"]
    fit.plot().canvas.draw()


@pytest.mark.slow
def test_a_long_series_keeps_no_copies_of_its_states():
    rng = np.random.default_rng(0)
    x = rng.normal(4.0 * (np.cumsum(rng.random(40_000) < 0.05) % 3))
    paths = short_fit(npb.HDPHMM(), x, num_warmup=20, num_samples=10).raw["assignment"].values[:, -1]
    assert [np.sum(np.bincount(path) > 2000) for path in paths] == [3, 3]


@pytest.mark.slow
def test_small_counts_with_many_zeros_give_their_regimes_and_possible_forecasts():
    truth = np.repeat([0, 1, 0, 1, 0], 60)
    counts = np.random.default_rng(0).poisson(np.array([0.3, 4.0])[truth])
    fit = short_fit(npb.HDPHMM(), counts, num_warmup=100, num_samples=100)
    assert np.mean(fit.states() == truth) > 0.95
    assert fit.forecast(5, 0.9).lower.min() == 0
