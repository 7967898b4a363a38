"""What sets clusters and states apart, how surely they are there, and what survives other priors."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
import pandas as pd
import pytest
from fitting import compilations, short_fit
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.mixture.summaries.importance import importance
from npbayes.models.mixture.summaries.imputation import informed_draws
from npbayes.models.mixture.summaries.partitions import Partitions, adjusted_rand_index, recurrence
from npbayes.models.mixture.summaries.profiles import profiles

RNG = np.random.default_rng(0)
TRUTH = np.repeat([0, 1], [90, 60])
AWKWARD = r"$\frac$ <b>"
TABLE = pd.DataFrame(
    {
        "noise": RNG.normal(size=150),
        "far": RNG.normal(10.0 * TRUTH),
        AWKWARD: RNG.normal(1.5 * TRUTH),
        "coin": RNG.choice(["heads", "tails"], 150),
        "kind": np.where(RNG.random(150) < 0.1 + 0.7 * TRUTH, "c", RNG.choice(["a", "b"], 150)),
    },
    [f"row {i}" for i in range(150)],
)


@pytest.fixture(scope="module")
def fit():
    return short_fit(npb.DPMixture(), TABLE)


def known(table, labels, assignments=None):
    """Return partitions whose atoms are the clusters. By default all draws agree."""
    table, size = pd.DataFrame(table), labels.max() + 1
    assignments = np.tile(labels, (40, 1)) if assignments is None else assignments
    shares, clusters = np.tile(np.eye(size), (len(assignments), 1, 1)), pd.RangeIndex(size, name="cluster")
    return Partitions(table.index, np.ones(len(table), bool), table, labels, assignments, shares, clusters)


def test_sure_clusters_get_their_own_means_with_the_classical_intervals(fit):
    assert fit.labels().tolist() == TRUTH.tolist()
    found = profiles(known(TABLE, TRUTH), 0.9)
    for cluster, rows in TABLE.groupby(TRUTH):
        far, count = rows["far"], (rows["kind"] == "c").sum()
        expected = [far.mean(), *stats.t.interval(0.9, len(far) - 1, far.mean(), far.sem()), TABLE["far"].mean()]
        expected.append((expected[0] - expected[3]) / TABLE["far"].std(ddof=0))
        np.testing.assert_allclose(found.loc[cluster, "far"], expected, atol=0.02)
        jeffreys = stats.beta.interval(0.9, count + 0.5, len(rows) - count + 0.5)
        np.testing.assert_allclose(found.loc[cluster, "kind=c"][:3], [count / len(rows), *jeffreys], atol=0.01)
    np.testing.assert_allclose(fit.profiles(), found, atol=0.1)
    assert fit.profiles().loc[0].index.tolist() == [*TABLE.columns[:3], "coin=tails", "kind=a", "kind=b", "kind=c"]


def test_doubt_about_the_partition_widens_a_further_column_s_interval():
    labels, extra = np.repeat([0, 1], 200), np.repeat([0.0, 30.0, 0.0], [180, 20, 200]) + RNG.normal(size=400)
    doubtful = np.where((np.arange(40)[:, None] % 2 == 0) & (extra > 15), 1, labels)  # those rows go either way
    sure, unsure = (profiles(known({"y": extra}, labels, drawn), 0.9).loc[1, "y"] for drawn in (None, doubtful))
    assert sure["upper"] < 0.4
    assert unsure["lower"] < 0.1 < extra[180:].mean() < unsure["upper"]
    assert unsure["mean"] == pytest.approx((extra[200:].mean() + extra[180:].mean()) / 2)


def test_intervals_cover_in_a_sequence_whose_steps_are_correlated():
    from scipy.signal import lfilter

    steps = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(1000, 150)), axis=0)
    apart = known(steps, np.repeat([0, 1], 500))
    tables = (profiles(own, 0.9) for own in (replace(apart, follows=np.arange(1000) > 0), apart))
    covered, as_if_independent = (np.mean((table["lower"] < 0) & (table["upper"] > 0)) for table in tables)
    assert covered == pytest.approx(0.9, abs=0.06)
    assert as_if_independent < 0.6


def test_a_lone_row_has_an_interval_and_an_unseen_column_has_none():
    labels, x = np.repeat([0, 1], [50, 1]), np.append(RNG.normal(size=50), 20)
    found = profiles(known({"x": x, "y": np.append(x[:50], np.nan), "constant": 7.0}, labels), 0.9)
    assert found.loc[(1, "x"), "lower"] < 19 < 21 < found.loc[(1, "x"), "upper"]
    assert found.loc[1, "y"][:3].isna().all()
    assert found.loc[1, "constant"].tolist() == [7, 7, 7, 7, 0]


def test_further_columns_are_matched_by_their_index(fit):
    rating = pd.Categorical.from_codes(2 * TRUTH, ["low", "middle", "high"], ordered=True)
    extra = pd.DataFrame({"y": 5.0 * TRUTH, "rating": rating, "yes": TRUTH == 1}, TABLE.index)
    longer = pd.concat([extra[::-1], extra[:1].set_axis(["not fitted"])])
    found = fit.profiles(longer)
    np.testing.assert_allclose(found["mean"].unstack()[list(extra)], [[0, 1, 0], [5, 3, 1]], atol=0.05)
    assert fit.profiles({"y": 5.0 * TRUTH}).loc[1, "y"].equals(fit.profiles(extra["y"]).loc[1, "y"])
    assert type(found.to_frame()) is pd.DataFrame


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.profiles({"y": [1, 2]}), "each of the 150 fitted rows, not 2"),
        (lambda fit: fit.profiles(TABLE["far"].rename(str.upper)), "another index"),
        (lambda fit: fit.profiles({"y": [None] * 150}), "'y' of extra has no values"),
        (lambda fit: fit.profiles({"name": TABLE.index}), "'name' of extra.*identifier"),
        (lambda fit: fit.profiles(interval=90), "probability"),
        (lambda fit: fit.importance(0), "probability"),
        (lambda fit: fit.profiles().plot("height"), "columns must be among"),
        (lambda fit: fit.plot_predictive("height"), "columns must be among"),
        (lambda fit: fit.sensitivity([npb.DPMixture()]), "dict from names"),
        (lambda fit: fit.sensitivity({"topics": npb.HDPLDA()}), "'topics' must be a mixture"),
        (lambda fit: fit.sensitivity({"as fitted": npb.DPMixture()}), "own row"),
    ],
)
def test_bad_input_is_named(fit, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fit)


def test_planted_noise_columns_come_last(fit):
    mean, lower, upper = fit.importance(0.9)
    assert mean.index[0] == "far"
    assert set(mean.index[-2:]) == {"noise", "coin"}
    assert mean["far"] > 0.85
    assert mean.iloc[-2:].max() < 0.04 < lower.iloc[:3].min()
    assert ((lower <= mean) & (mean <= upper)).all()


def test_importance_is_the_share_of_the_entropy_and_sees_spreads_and_slopes():
    rng = np.random.default_rng(0)
    labels, x = rng.integers(2, size=4000), rng.normal(size=4000)
    table = {
        "flipped": np.where(rng.random(4000) < 0.2, 1 - labels, labels).astype(str),
        "spread": rng.normal(size=4000) * (1 + 2 * labels),
        "x": x,
        "slope": rng.normal(x * (2 * labels - 1), 0.3),
        "noise": rng.normal(size=4000),
    }
    (found,) = importance(known(table, labels), None)
    assert found["flipped"] == pytest.approx(1 - stats.entropy([0.2, 0.8], base=2), abs=0.03)
    assert found["noise"] < 0.005 < 0.2 < found["spread"] < 0.4 < found[["x", "slope"]].min()


def test_recurrence_is_high_for_separated_clusters_and_low_for_a_split_of_one_gaussian(fit):
    assert fit.recurrence().min() > 0.9
    model = npb.FiniteMixture(2, npb.Gaussian(0.7), concentration=20.0)  # it must split, as the data are wider
    split = short_fit(model, np.random.default_rng(0).normal(size=(300, 2)), num_samples=200)
    cut = (split.assignments().values[0, -1] == 0).astype(int)
    drawn = split.assignments().values.reshape(400, -1)
    assert recurrence(known(np.zeros(300), cut, drawn)).max() < 0.1
    assert split.recurrence().max() < 0.3


def test_recurrence_counts_the_draws():
    labels = np.repeat([0, 1, 2], [40, 20, 20])
    joined, one_moved = np.minimum(labels, 1), np.roll(labels, 1)
    assert recurrence(known(labels, labels, np.array([labels, joined, one_moved, joined]))).tolist() == [1, 0.5, 0.5]


def test_the_adjusted_rand_index_is_scikit_learn_s():
    for other in (RNG.integers(4, size=150), np.roll(TRUTH, 9), TRUTH, 0 * TRUTH):
        assert adjusted_rand_index(TRUTH, other) == pytest.approx(adjusted_rand_score(TRUTH, other))


def test_separated_clusters_survive_other_priors_and_not_a_model_without_room(fit):
    found = fit.sensitivity()
    assert found.index[1:].tolist() == ["concentration ÷ 4", "concentration × 4", "component ÷ 4", "component × 4"]
    assert found[["agreement", "cluster 0", "cluster 1"]].min(axis=None) > 0.9
    assert found.loc["concentration ÷ 4", "mean count"] < found.loc["concentration × 4", "mean count"]
    one = fit.sensitivity({AWKWARD: npb.FiniteMixture(1)})
    assert one.loc[AWKWARD, ["clusters", "agreement", "cluster 0", "cluster 1"]].tolist() == [1, 0, 0.6, 0.4]
    one.plot().draw_without_rendering()


def test_clusters_that_only_the_prior_makes_do_not_survive():
    x = np.random.default_rng(0).normal(np.repeat([0, 4], [8, 7]), 0.5)
    model = npb.DPMixture(npb.Gaussian(mean=2, mean_precision=0.1, degrees_of_freedom=40, scale=60), concentration=0.3)
    found = short_fit(model, x).sensitivity()["clusters"]
    assert found[["as fitted", "component ÷ 4", "component × 4"]].tolist() == [2, 2, 1]


def test_a_censored_column_is_profiled_by_its_values_and_not_its_bounds():
    values = np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({"lower": np.minimum(values, 0.3), "upper": np.where(values > 0.3, np.nan, values)})
    found = (fit := short_fit(npb.FiniteMixture(1, npb.Censored("lower", "upper")), table)).profiles()
    with pytest.raises(ValueError, match="censored value has no histogram"):
        fit.plot_predictive()
    assert found.index.tolist() == [(0, "lower")]
    assert table["lower"].mean() < found["lower"].item() < values.mean() < found["upper"].item()


def test_the_predictive_check_has_a_panel_for_each_column_and_shows_a_wrong_model(fit):
    def num_outside(ax):
        bars, ranges = [bar.get_height() for bar in ax.patches], np.array(ax.collections[0].get_segments())[..., 1]
        return np.sum((bars < ranges[:, 0] - 0.02) | (bars > ranges[:, 1] + 0.02))

    figure = fit.plot_predictive()
    assert [ax.get_xlabel() for ax in figure.axes] == TABLE.columns.tolist()
    assert not any(map(num_outside, figure.axes))
    (panel,) = short_fit(npb.FiniteMixture(1), TABLE).plot_predictive("far").axes
    assert num_outside(panel) > 3
    figure.draw_without_rendering()


def test_a_loaded_fit_finds_the_same_and_compiles_nothing(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = npb.load(tmp_path / "fit.nc")
    with compilations() as compiled:
        for method in ("profiles", "importance", "recurrence"):
            assert getattr(loaded, method)().equals(getattr(fit, method)())
            loaded.plot(method).draw_without_rendering()
        assert loaded.sensitivity({"again": loaded.model_as_given()})["agreement"].tolist() == [1, 1]
    assert not compiled


def test_groups_and_outcomes_are_fitted_again_with_their_empty_rows():
    x = TABLE["far"].where(np.arange(150) != 3)
    grouped = short_fit(npb.HDPMixture(), x, np.resize(["north", "south"], 150), num_samples=40)
    regression = short_fit(npb.DPRegression(), x, TABLE[AWKWARD].where(x.notna()), num_samples=40)
    for fit in (grouped, regression):
        assert fit.sensitivity({"again": fit.model_as_given()})["agreement"].tolist() == [1, 1]
        assert fit.profiles().loc[(1, "far"), "mean"] == pytest.approx(10, abs=0.5)


def test_states_get_the_same_findings():
    rng, regime = np.random.default_rng(0), np.resize(np.repeat([0, 1], [60, 40]), 400)
    steps = pd.DataFrame({"noise": rng.normal(size=400), "wild": rng.normal(0, 1 + 9 * regime), "regime": regime})
    steps.loc[[5, 70], "wild"] = np.nan
    steps = steps.assign(name=np.repeat(["a", "b"], 200)).iloc[np.argsort(np.arange(400) % 200, kind="stable")]
    fit = short_fit(npb.HDPHMM(), steps.drop(columns="regime"), sequences="name")
    np.testing.assert_allclose(fit.profiles(steps["regime"])["mean"][:, "regime"][:2], [0, 1], atol=0.06)
    assert fit.importance()["noise"] < 0.03 < 0.4 < fit.importance()["wild"]
    assert fit.recurrence().index.name == "state"
    assert fit.recurrence()[:2].min() > 0.8
    found = fit.sensitivity()
    assert "stickiness × 4" in found.index
    assert found[["state 0", "state 1"]].min(axis=None) > 0.85
    assert len(fit.plot_predictive().axes) == 2
    assert fit.dwell_times(0.9).to_frame().columns.tolist() == ["dwell", "lower", "upper"]
    drawn = np.array([table["wild"].droplevel(0)[[5, 70]] for table in fit.impute(num_tables=200)])
    np.testing.assert_allclose(drawn.std(0), [1, 10], rtol=0.25)


def test_completed_sequences_pass_over_paths_that_would_fill_a_cell_from_the_prior():
    values, units = np.ones((100, 2)), npb.Gaussian(mean=[0, 0]).resolve(TABLE.iloc[:, :2]).make_units()
    values[:10, 0] = np.nan
    draws = np.zeros((6, 100), int)
    draws[1, 0] = draws[2, 50] = draws[3, :10] = 1  # alone and incomplete, alone and complete, and not small
    draws[4, :2] = 1, 2
    assert set(informed_draws(RNG, units, values, draws, 20)) == {0, 2, 3, 5}
    assert set(informed_draws(RNG, units, values, draws[[1, 1, 4]], 20)) == {0, 1}


def test_clusters_and_states_that_differ_only_in_a_slope_are_explained():
    rng, signs = np.random.default_rng(0), np.resize(np.repeat([1, -1], 50), 400)
    table = pd.DataFrame(
        {"x": (x := rng.normal(size=400)), "y": rng.normal(signs * x, 0.2), "noise": rng.normal(size=400)}
    )
    lines = short_fit(npb.DPMixture(npb.Columns({("x", "y"): npb.Regression("y", ["x"])})), table, num_samples=40)
    assert lines.importance()["noise"] < 0.05 < 0.3 < lines.importance()["y"]
    steps = np.fromiter(accumulate(signs, lambda last, sign: rng.normal(0.9 * sign * last)), float)
    regimes = short_fit(npb.HDPHMM(npb.Autoregressive()), steps, num_samples=40)
    assert regimes.importance().item() > 0.25
    for fit in (lines, regimes):
        assert fit.sensitivity().loc["component × 4", "agreement"] > 0.7
        assert fit.profiles()["difference"].abs().max() < 0.5
        fit.plot_predictive().draw_without_rendering()


@pytest.mark.parametrize("grouped", [False, True])
def test_a_row_that_is_alone_is_not_completed_from_the_prior(grouped):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.vstack([rng.normal(size=(80, 2)), [np.nan, 12]]), columns=["x", "y"])
    model, groups = (npb.HDPMixture, [np.arange(81) % 2]) if grouped else (npb.DPMixture, [])
    fit = short_fit(model(npb.Gaussian("diagonal")), table, *groups)
    _, lower, upper = fit.impute(0.9)
    assert upper.loc[80, "x"] - lower.loc[80, "x"] > 10  # the posterior itself is that wide
    assert np.std([own.loc[80, "x"] for own in fit.impute(num_tables=100)]) == pytest.approx(1, abs=0.4)
