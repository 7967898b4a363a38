"""Summaries describe the clusters and states that they are named for."""

import numpy as np
import pandas as pd
import pytest
from fitting import short_fit

import npbayes as npb
from npbayes import sklearn
from npbayes.inference.partitions.matching import matched_shares
from npbayes.models.mixture.summaries.matching import Pools
from npbayes.models.mixture.summaries.report import unusual_count

slow = pytest.mark.slow
ignoring_reports = pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
LOW, HIGH = np.random.default_rng(0).normal([[0], [2.5]], 1, (2, 750))
OVERLAPPING = np.concatenate([LOW, HIGH])


@pytest.mark.parametrize(
    ("overlaps", "shares"),
    [
        ([[20, 80], [75, 25]], [[0, 1], [1, 0]]),
        ([[60, 5], [35, 10], [5, 85], [0, 0]], [[1, 0], [1, 0], [0, 1], [0, 0]]),
        ([[90, 30]], [[0.75, 0.25]]),
        ([[90, 6], [2, 4]], [[1, 0], [0, 1]]),
    ],
    ids=["overlapping", "split", "joined", "small"],
)
def test_an_atom_is_divided_only_if_it_joins_clusters(overlaps, shares):
    np.testing.assert_allclose(matched_shares(np.array([overlaps], float))[0], shares)


def test_pooled_atoms_have_the_moments_of_their_mixture():
    units = npb.Gaussian("full", [10, 20], 1.0, 4.0, [4.0, 9.0]).make_units()
    atoms = {"mean": np.array([[[-1.0, -1.0], [3.0, 3.0]]]), "root": np.array([[np.eye(2), np.eye(2) / 2]])}
    pools = Pools(np.array([[[0.75], [0.25]]]))
    expected = np.array([[4.75, 3], [3, 4.75]]) * np.outer([2, 3], [2, 3])
    np.testing.assert_allclose(pools.covariances([(units, atoms)])[0], expected)
    found = pools.parameters(units, atoms)
    np.testing.assert_allclose(found["mean"][0, 0], [10, 20])
    np.testing.assert_allclose(found["sd"][0, 0], np.sqrt(np.diag(expected)))


@slow
@pytest.mark.parametrize("method", ["gibbs", "nuts", "svi"])
def test_overlapping_clusters_keep_their_own_means(method):
    fit = short_fit(npb.FiniteMixture(2), OVERLAPPING, method=method, num_samples=200)
    clusters = fit.clusters().sort_values("mean[0]")
    np.testing.assert_allclose(clusters[["mean[0]", "sd[0]", "weight"]], [[0, 1, 0.5], [2.5, 1, 0.5]], atol=0.12)
    if method != "svi":
        low, high = np.quantile(fit.idata["posterior"]["mean"].values[:, :, clusters.index, 0], [0.05, 0.95], (0, 1))
        assert (low < [0, 2.5]).all()
        assert (high > [0, 2.5]).all()


@slow
@ignoring_reports
def test_the_estimator_has_the_same_means():
    finite = {"n_components": 2, "weight_concentration_prior_type": "dirichlet_distribution"}
    found = sklearn.DPMixture(**finite, num_chains=2, num_samples=200, random_state=0).fit(OVERLAPPING[:, None])
    np.testing.assert_allclose(np.sort(found.means_[:, 0]), [0, 2.5], atol=0.12)
    np.testing.assert_allclose(found.covariances_[:, 0, 0], 1, atol=0.15)


@slow
@ignoring_reports
def test_the_estimator_and_fit_make_one_model():
    table = npb.datasets.penguins().select_dtypes("number")[::3]
    length = {"num_chains": 1, "num_warmup": 5, "num_samples": 10}
    fit = short_fit(npb.DPMixture(npb.Gaussian("spherical")), table, seed=3, **length)
    for data in table, np.ascontiguousarray(table):
        found = sklearn.DPMixture(covariance_type="spherical", random_state=3, **length).fit(data)
        for name in "mean", "mean_precision", "degrees_of_freedom", "scale":
            np.testing.assert_allclose(*(getattr(each.model.component, name) for each in (found.fit_, fit)), 1e-12)
        np.testing.assert_array_equal(found.labels_, fit.labels())


@slow
def test_groups_keep_their_own_weights():
    values = np.concatenate([LOW[:270], HIGH[:30], LOW[270:300], HIGH[30:300]])
    fit = short_fit(npb.HDPMixture(truncation=2), values, np.repeat(["low", "high"], 300))
    low, high = fit.clusters().sort_values("mean[0]").index
    np.testing.assert_allclose(fit.clusters()["mean[0]"][[low, high]], [0, 2.5], atol=0.15)
    np.testing.assert_allclose(fit.group_weights()[low][["low", "high"]], [0.9, 0.1], atol=0.05)


@slow
@pytest.mark.parametrize("method", ["gibbs", "svi"])
def test_states_keep_their_own_spreads_and_stays(method):
    is_wild = np.arange(600) // 20 % 3 == 2
    series = np.random.default_rng(1).normal(0, np.where(is_wild, 2.5, 1))
    fit = short_fit(npb.HDPHMM(), series, method=method)
    draws = fit._draws.arrays
    has_two = draws["num_states"] == 2  # then the sd tells which is which
    spreads = fit._draws.units.factor[0, 0] / draws["atom_root"][has_two, :2, 0]
    stays = np.exp(np.einsum("sii->si", draws["log_transition"][has_two, :2, :2]))
    own, stays = (np.take_along_axis(each, spreads.argsort(1), 1).mean(0) for each in (spreads, stays))
    np.testing.assert_allclose(fit.emissions()["sd[0]"], own, rtol=0.02)
    np.testing.assert_allclose(own, [series[~is_wild].std(), series[is_wild].std()], rtol=0.1)
    np.testing.assert_allclose(np.diag(fit.transitions()), stays, atol=0.01)


@slow
def test_a_count_that_few_draws_hold_is_called_unusual_and_has_a_finer_partition():
    is_weak = (np.arange(600) % 60 >= 22) & (np.arange(600) % 60 < 30)
    series = np.random.default_rng(0).normal(np.where(np.arange(600) % 60 >= 40, 8, 1.2 * is_weak))
    fit = short_fit(npb.HDPHMM(), series, num_samples=3000)
    assert fit.states().nunique() == 2
    assert np.mean(fit.idata["posterior"]["num_states"] == 2) < 0.1
    assert "that count is unusual" in " ".join(str(fit.diagnose()).split())
    third = (fit.states(loss="binder") == 2).to_numpy()
    assert third.sum() >= 20
    assert is_weak[third].mean() > 0.8


@pytest.mark.parametrize(
    ("share", "is_suspect", "words"), [(3, False, "Only 3%"), (30, True, "Only 30%"), (30, False, ""), (60, True, "")]
)
def test_a_count_is_unusual_if_few_draws_hold_it(share, is_suspect, words):
    text = unusual_count(np.where(np.arange(100) < share, 2, 3), 2, "labels", is_suspect=is_suspect)
    assert text.partition(" of the draws")[0] == words


@slow
@pytest.mark.arviz
@pytest.mark.parametrize("name", ["mixture", "mixture-svi", "partial", "grouped", "regression", "hmm"])
def test_a_released_fit_opens_with_matched_summaries(name, request):
    fit = npb.load(request.config.rootpath / "tests" / "released" / "format-1" / f"{name}.nc")
    for variable, draws in (fit._make_posterior() if name == "hmm" else fit._draws.matched()).items():
        np.testing.assert_array_equal(fit.idata["posterior"][variable], draws)


@slow
@pytest.mark.parametrize(
    ("model", "grouping", "method"),
    [(npb.DPMixture(), (), "gibbs"), (npb.HDPMixture(), ("kind",), "svi"), (npb.HDPHMM(), ("kind",), "gibbs")],
    ids=["mixture", "grouped", "hmm"],
)
def test_empty_rows_change_no_count_or_parameter(model, grouping, method, tmp_path):
    table = npb.datasets.faithful()[:60].assign(kind=np.repeat(["a", "b"], 30))
    padded = table.reindex(range(90))
    padded.loc[60:69, "kind"] = "b" if grouping else None
    fit, clean = (short_fit(model, data, *grouping, method=method, num_samples=20) for data in (padded, table))
    fit.save(tmp_path / "fit.nc")
    fit, is_hmm = npb.load(tmp_path / "fit.nc"), isinstance(model, npb.HDPHMM)
    pd.testing.assert_frame_equal(fit.summary(), clean.summary())
    pd.testing.assert_frame_equal(*(each.emissions() if is_hmm else each.clusters() for each in (fit, clean)))
    labels, expected = (each.states() if is_hmm else each.labels() for each in (fit, clean))
    assert (len(labels), set(labels)) == (70 if is_hmm else 90, set(expected))
    np.testing.assert_array_equal(labels[:60], expected)
    assert fit.impute()["waiting"][60:].between(50, 90).all()
    assert f"not counting {len(labels) - 60} empty rows" in repr(fit)
    assert fit.idata["log_likelihood"]["x"].shape[2] == 60
    fit.plot().draw_without_rendering()
