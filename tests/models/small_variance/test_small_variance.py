"""DP-means, the hard HDP and BP-means against their objectives, written out afresh, and against known truths."""

import itertools

import jax
import numpy as np
import pytest
from matrices import corner_patterns, images
from scipy import stats
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from npbayes.models.small_variance import bp_means, dp_means, hdp_means
from npbayes.models.small_variance.nearest import FAR, Rows
from npbayes.priors.compiling import jit
from npbayes.sklearn import BPMeans, DPMeans, HDPMeans


def clouds(seed, num_rows=300, count=5, width=4, spacing=8.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(count, size=num_rows)
    return rng.normal(spacing * rng.normal(size=(count, width))[labels]), labels


def squares(x, centres):
    return np.square(x[:, None] - centres).sum(-1)


def scatter(x, labels):
    return sum(np.square(x[labels == k] - x[labels == k].mean(0)).sum() for k in set(labels))


def clustering(x, groups, penalty):
    return dp_means.DPMeans(Rows(x), penalty), lambda s: scatter(x, s.labels) + penalty * len(set(s.labels))


def grouped(x, groups, penalty):
    def objective(s):
        return scatter(x, s.labels) + penalty * (len(set(s.labels)) + len(set(zip(groups, s.labels, strict=True))) / 3)

    return hdp_means.HDPMeans(Rows(x), groups, penalty, penalty / 3), objective


def featured(x, groups, penalty):
    def objective(s):
        assert np.isin(s.held, (0, 1)).all()
        return np.square(x - s.held @ s.features).sum() + penalty * len(s.features)

    return bp_means.BPMeans(x, penalty), objective


@pytest.mark.parametrize("penalty", [2.0, 5.0, 15.0])
@pytest.mark.parametrize("make", [clustering, grouped, featured])
def test_no_pass_raises_the_objective(make, penalty):
    for seed in range(4):
        rng, (x, _) = np.random.default_rng(seed), clouds(seed, 120, spacing=1.5)
        algorithm, objective = make(x, np.arange(120) % 6, penalty)
        poor = dp_means.Clusters.of(x, rng.integers(1 + 10 * seed, size=120))
        states = [bp_means.Features.none(x) if make is featured else poor]
        for _ in range(6):
            states.append(algorithm.step(rng, states[-1]))
        values = np.array([objective(state) for state in states])
        assert (np.diff(values) <= 1e-10 * values[1:]).all()
        assert values[-1] < values[0]
        np.testing.assert_allclose([algorithm.objective(state) for state in states], values, rtol=1e-10)


def test_the_gibbs_rule_tends_to_the_dp_means_rule():
    x, penalty, prior_variance = np.random.default_rng(0).uniform(-4, 4, (400, 2)), 3.0, 2.0
    centres, sizes = np.array([[-2.0, 0.0], [0.5, 1.0], [1.0, -1.0]]), np.array([50, 3, 400])
    hard, agreements = Rows(x).nearest(centres, penalty), []
    assert set(hard) == {FAR, 0, 1, 2}
    for variance in (1.0, 0.1, 0.01, 1e-6):
        units = npb.Gaussian(variance, mean=[0, 0], mean_precision=variance / prior_variance).make_units()
        atoms, rows = {"mean": units.whiten(centres), "root": np.ones((3, 1))}, units.whiten(x)
        with jax.enable_x64(True):
            known, new = map(np.asarray, _densities(units.family, atoms, rows))
        log_concentration = np.log1p(prior_variance / variance) - penalty / (2 * variance)
        chances = softmax(np.vstack([np.log(sizes)[:, None] + known, log_concentration + new]), 0)
        agreements.append(chances[hard, np.arange(len(x))].mean())
    assert agreements == sorted(agreements)
    assert agreements[0] < 0.8
    assert agreements[-1] > 1 - 1e-9


@jit
def _densities(family, atoms, x):
    return family.log_likelihood(atoms, x), family.log_new_cluster(atoms, x)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(("offset", "unit", "outlier"), [(0, 1, 0), (1e9, 1, 0), (0, 1e-40, 0), (0, 1, 1e7)])
def test_the_fast_search_is_the_exact_one_even_in_near_ties(offset, unit, outlier, x64):
    rng = np.random.default_rng(0)
    centres, x = rng.normal(size=(7, 10)), rng.normal(size=(20_001, 10))
    x[:500] = (centres[0] + centres[1]) / 2 + 1e-9 * x[:500]
    x[500:1000] = centres[2] + 3 * x[500:1000] / np.linalg.norm(x[500:1000], axis=1)[:, None] * (1 + 1e-9 * x[-500:])
    x[-1] += outlier
    x, centres = offset + unit * x, offset + unit * centres
    exact = squares(x, centres)
    with jax.enable_x64(x64):
        found = Rows(x).nearest(centres, 9 * unit**2)
    assert np.array_equal(found, np.where(exact.min(1) > 9 * unit**2, FAR, exact.argmin(1)))


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_dp_means_finds_clear_clusters_in_any_unit(unit):
    x, truth = clouds(0)
    found = DPMeans(rough_count=5, random_state=0).fit(unit * (x + 1e4))
    assert adjusted_rand_score(found.labels_, truth) == 1
    assert found.objective_ == pytest.approx(unit**2 * scatter(x, truth) + 5 * found.penalty_)
    assert found.objectives_[-1] == pytest.approx(found.objective_)


@pytest.mark.parametrize("seed", range(3))
def test_dp_means_fits_no_worse_than_k_means_told_its_count(seed):
    x, _ = clouds(seed, 3000, 16, 16, 2.0)
    found = DPMeans(rough_count=16, n_init=3, random_state=0).fit(x)
    assert (np.diff(found.objectives_) <= 1e-10 * found.objective_).all()
    assert squares(x, found.cluster_centers_).min(1).max() <= found.penalty_
    assert found.inertia_ <= KMeans(found.n_clusters_, random_state=0).fit(x).inertia_ * (1 + 1e-9)


def test_the_penalty_comes_from_farthest_first_traversal():
    x = np.array([[-7.0], [0], [1], [2], [4]])  # the mean is 0, and the traversal goes to −7, 4, 2 and 1
    assert [DPMeans(rough_count=count).fit(x).penalty_ for count in (1, 2, 3, 4, 9)] == [49, 16, 4, 1, 1]


def test_the_count_rests_on_the_truth_as_the_penalty_varies():
    path = DPMeans(n_init=3, random_state=0).penalty_path(clouds(0)[0])
    assert path["count"].iloc[0] < 5 < path["count"].iloc[-1]
    assert path["count"].mode().tolist() == [5]
    np.testing.assert_allclose(path["objective"], path["inertia"] + path.index * path["count"])


def test_minibatches_find_the_same_clusters():
    x, truth = clouds(0, 3000)
    batched = DPMeans(60.0, batch_size=50, max_iter=20, n_init=2, random_state=0).fit(x)
    assert adjusted_rand_score(batched.labels_, truth) == 1
    streamed = DPMeans(60.0, random_state=0)
    for batch in np.array_split(x[np.argsort(truth)], 30):  # later clusters appear only in later batches
        streamed.partial_fit(batch)
    means = [x[truth == k].mean(0) for k in range(5)]
    np.testing.assert_allclose(np.sort(streamed.cluster_centers_, 0), np.sort(means, 0))


def test_groups_share_clusters_and_pay_for_each_one_that_they_use():
    rng = np.random.default_rng(0)
    groups, truth = np.repeat(["a", "b", "c"], 40), np.repeat([0, 1, 1, 2, 2, 0], 20)
    x = rng.normal(np.array([[0.0, 0], [10, 0], [0, 10]])[truth], 0.5)
    x[0] = [0, 5.5]  # nearer to the cluster that group a does not use
    found = HDPMeans(30.0, local_penalty=20.0, random_state=0).fit(x, groups=groups)
    assert adjusted_rand_score(found.labels_, truth) == 1
    assert found.objective_ == pytest.approx(scatter(x, truth) + 3 * 30 + 6 * 20)
    assert sorted(found.group_sizes_.loc["a"]) == [0, 20, 20]
    assert np.array_equal(found.predict(x, groups), found.labels_)
    assert found.predict(x[:1], ["new"]) == found.predict(x[:1]) == found.labels_[60]


def test_bp_means_finds_the_patterns():
    x, held = images(0, corner_patterns(), 200)
    assert BPMeans(rough_count=4, random_state=0).fit(x).n_components_ in (3, 4, 5)
    found = BPMeans(0.25 * stats.chi2(36).isf(0.01 / 200), random_state=0).fit(x)  # above every row's noise
    assert sorted((found.components_ > 0.5).tolist()) == sorted((corner_patterns() > 0).tolist())
    assert np.array_equal(found.transform(x), found.activations_)
    assert np.abs(found.inverse_transform(found.activations_) - held @ corner_patterns()).mean() < 0.1


def test_no_flip_of_one_or_two_features_improves_a_row():
    rng = np.random.default_rng(0)
    x, features = rng.normal(0, 2, (30, 8)), rng.normal(size=(12, 8))
    held = bp_means.improved(x, np.zeros((30, 12)), features)
    for pair in itertools.combinations_with_replacement(range(12), 2):
        flipped = np.where(np.isin(range(12), pair), 1 - held, held)
        assert (np.square(x - flipped @ features).sum(1) >= np.square(x - held @ features).sum(1) - 1e-9).all()


@pytest.mark.parametrize("estimator", [DPMeans, HDPMeans, BPMeans])
@pytest.mark.parametrize("x", [np.zeros((5, 2)), np.full((5, 2), 0.1), np.ones((1, 3)), np.eye(3, 10)])
def test_degenerate_data_give_a_finite_fit(estimator, x):
    found = estimator(random_state=0).fit(x)
    assert np.isfinite([found.objective_, found.score(x)]).all()
    assert found.transform(x).shape[1] <= len(np.unique(x, axis=0))


def test_limits_are_reported():
    x = np.random.default_rng(0).normal(size=(4100, 2))
    with pytest.raises(ValueError, match="more than 4,000 clusters"):
        DPMeans(1e-12).fit(x)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        DPMeans(max_iter=1, n_init=1, random_state=0).fit(x[:200])
