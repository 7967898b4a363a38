"""The estimators keep scikit-learn's conventions."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from matrices import corner_patterns, images, low_rank
from scipy import sparse
from sklearn import mixture
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import npbayes as npb
from npbayes.sklearn import HDPLDA, BPMeans, DPMeans, DPMixture, HDPMeans, IBPFeatures, InfiniteFactorAnalysis

pytestmark = pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")

SHORT = {"num_chains": 1, "num_warmup": 30, "num_samples": 30, "random_state": 0}
X, CLOUDS = make_blobs(90, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)

# docs/scikit-learn.md lists these too.
EXCEPTIONS = {IBPFeatures: {"check_methods_subset_invariance": "float32 scores differ by 5e-7, and it allows 1e-7"}}


def failed_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 35
    return {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}


@pytest.mark.parametrize(
    "estimator",
    [DPMeans(n_init=2), DPMeans(batch_size=16, max_iter=10, n_init=2), HDPMeans(n_init=2), BPMeans(n_init=1)],
    ids=["DPMeans", "minibatch", "HDPMeans", "BPMeans"],
)
def test_the_point_estimators_pass_every_check(estimator):
    assert not failed_checks(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [DPMixture, HDPLDA, IBPFeatures, InfiniteFactorAnalysis])
def test_the_wrappers_fail_only_the_listed_checks(wrapper):
    failed = failed_checks(wrapper(**SHORT))
    assert failed.keys() <= EXCEPTIONS.get(wrapper, {}).keys(), failed


def test_a_huge_sparse_matrix_is_refused_at_once():
    huge = sparse.coo_array(([1.0, 2.0], ([0, 1], [0, 1])), shape=(10**9, 5))
    with pytest.raises(ValueError, match="1,000,000,000 documents"):
        HDPLDA().fit(huge)
    with pytest.raises(ValueError, match="1,000,000,000 × 5 would take"):
        npb.fit(npb.ShrinkageSVD(), huge)


def test_a_grid_search_picks_the_penalty_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), DPMeans(n_init=3, random_state=0))
    search = GridSearchCV(pipeline, {"dpmeans__penalty": [0.05, 1.5, 100]}, scoring="adjusted_rand_score", cv=3)
    assert search.fit(X, CLOUDS).best_params_ == {"dpmeans__penalty": 1.5}
    assert adjusted_rand_score(pickle.loads(pickle.dumps(search)).predict(X), CLOUDS) == 1


def test_the_mixture_takes_every_argument_of_scikit_learns():
    theirs = mixture.BayesianGaussianMixture(n_components=7, covariance_type="diag", mean_precision_prior=0.5)
    assert set(theirs.get_params()) < set(inspect.signature(DPMixture).parameters)
    assert DPMixture(**theirs.get_params())._model() == npb.DPMixture(
        npb.Gaussian("diagonal", mean_precision=0.5), truncation=7
    )
    theirs.set_params(weight_concentration_prior_type="dirichlet_distribution", weight_concentration_prior=0.2)
    assert DPMixture(**theirs.get_params())._model() == npb.FiniteMixture(
        7, npb.Gaussian("diagonal", mean_precision=0.5), 0.2
    )


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical"])
def test_the_mixture_agrees_with_scikit_learns_on_clear_clusters(structure):
    table = pd.DataFrame(X, columns=["a", "b"])
    ours = pickle.loads(pickle.dumps(DPMixture(covariance_type=structure, **SHORT).fit(table)))
    theirs = mixture.GaussianMixture(3, covariance_type=structure, means_init=ours.means_, random_state=0).fit(table)
    assert np.array_equal(ours.predict(table), theirs.predict(table))
    for name, within in {"weights_": 0.06, "means_": 0.2, "covariances_": 0.4, "precisions_": 0.6}.items():
        assert getattr(ours, name).shape == getattr(theirs, name).shape
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=within)
    assert ours.score(table) == pytest.approx(theirs.score(table), abs=0.1)
    np.testing.assert_allclose(ours.predict_proba(pd.DataFrame({"a": [1e9], "b": [np.nan]})).sum(), 1)
    rows, labels = ours.sample(200)
    assert np.mean(labels == theirs.predict(pd.DataFrame(rows, columns=["a", "b"]))) > 0.95


def _texts():
    rng, kinds = np.random.default_rng(0), np.arange(40) % 2
    return [" ".join(f"w{10 * kind + word}" for word in rng.integers(10, size=30)) for kind in kinds], kinds


def _images():
    x, held = images(0, corner_patterns(), 80)
    return x, held[:, 0]


def _factors():
    x, signal = low_rank(0, 80, 12, 1)
    return x, signal[:, 0] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "wrapper", "make"),
    [
        (CountVectorizer(), HDPLDA, _texts),
        ("passthrough", IBPFeatures, _images),
        ("passthrough", InfiniteFactorAnalysis, _factors),
    ],
    ids=["topics", "features", "factors"],
)
def test_a_transformer_feeds_a_classifier_in_a_grid_search(before, wrapper, make):
    x, y = make()
    pipeline = make_pipeline(before, wrapper(**SHORT), LogisticRegression())
    everything = [(np.arange(len(y)),) * 2]  # one shape, so that it compiles once
    search = GridSearchCV(pipeline, {f"{wrapper.__name__.lower()}__num_warmup": [30, 40]}, cv=everything).fit(x, y)
    assert search.best_score_ > 0.85
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert np.array_equal(copy.predict_proba(x), search.predict_proba(x))
    assert len(copy[1].get_feature_names_out()) == copy[:2].transform(x).shape[1]
    assert np.isfinite(copy[:2].score(x))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DPMeans(0), "penalty must be finite and positive"),
        (DPMeans("large"), "penalty must be a single number"),
        (DPMeans(batch_size=0), "batch_size must be at least 1"),
        (DPMeans(tol=-1), "tol must be at least 0"),
        (HDPMeans(local_penalty=np.nan), "local_penalty must be finite"),
        (BPMeans(rough_count=101), "rough_count is at most 100"),
        (DPMixture(covariance_type="diagonal"), "covariance_type must be one of"),
        (DPMixture(weight_concentration_prior_type="dirichlet_distribution"), "needs n_components"),
        (HDPLDA(), "Negative values"),
    ],
)
def test_bad_arguments_are_named(estimator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone(estimator).fit(X)


def test_a_bad_cell_is_named():
    table = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, np.nan]}, ["first", "second"])
    with pytest.raises(ValueError, match="column 'b' holds nan in row 'second'"):
        DPMeans().fit(table)
    with pytest.raises(ValueError, match="column 'a' holds inf in row 'first'"):
        DPMixture().fit(table.replace(1.0, np.inf))
