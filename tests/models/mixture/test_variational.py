import numpy as np
import pytest
from fitting import quiet_fit
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import npbayes as npb

from . import exact

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
TRUTH = RNG.choice(5, 1500, p=[0.4, 0.3, 0.2, 0.07, 0.03])
X = RNG.normal(np.array([[0, 0], [8, 0], [0, 8], [9, 9], [-8, 3]])[TRUTH])


def variational(model, x, seed=0, **options):
    return quiet_fit(model, x, method=npb.SVI(**options), num_chains=1, num_samples=20, seed=seed)


@pytest.mark.parametrize(
    "structure", ["full", *(pytest.param(s, marks=slow) for s in ("diagonal", "spherical", "tied", "known"))]
)
def test_the_elbo_lies_just_below_the_exact_evidence(structure):
    gaussian = exact.component(structure, 2)
    x = np.array([[-20, 0.4], [-20.3, -0.5], [-19.2, 0.9], [-20.3, 0.1], [21.1, 41.6], [20.8, 40.7], [21.0, 40.9]])
    elbo = variational(npb.DPMixture(gaussian, concentration=1.0, truncation=2), x).run.elbos[-1]
    log_joints = exact.log_joints(gaussian, x, 1.0, 0.0, 2)
    # One mode of the posterior holds a partition in one of its two orders, so the ELBO may miss up to log 2.
    assert log_joints.max() - np.log(2) - 1e-3 <= elbo <= logsumexp(log_joints) + 1e-3


@slow
def test_the_answer_does_not_depend_on_the_start():
    fits = [variational(npb.DPMixture(), X, seed) for seed in range(4)]
    for fit in fits:
        assert fit.diagnose().ok, fit
        assert fit.labels().nunique() == 5
        assert adjusted_rand_score(TRUTH, fit.labels()) > 0.99
        assert (np.diff(fit.run.elbos) >= 0).all()
    assert np.ptp([fit.run.elbos[-1] for fit in fits]) < 0.5


@slow
@pytest.mark.parametrize("truncation", [20, 150])
def test_the_answer_does_not_depend_on_the_cap(truncation):
    assert variational(npb.DPMixture(truncation=truncation), X).labels().nunique() == 5


@slow
def test_splits_find_more_clusters_than_the_search_starts_with():
    truth = np.arange(2500) % 49
    x = np.random.default_rng(0).normal(np.column_stack([truth // 7, truth % 7]) * 15)
    fit = variational(npb.DPMixture(npb.Gaussian(scale=3.0)), x)
    assert adjusted_rand_score(truth, fit.labels()) > 0.99
    assert fit.diagnose().ok, fit


@slow
def test_minibatches_reach_the_same_elbo():
    whole, batched = variational(npb.DPMixture(), X), variational(npb.DPMixture(), X, batch_size=100)
    assert batched.run.elbos[-1] == pytest.approx(whole.run.elbos[-1], abs=0.5)
    assert "batches of 100" in repr(batched)


@pytest.mark.slow
def test_too_few_steps_are_reported():
    assert "not converged after 3 steps" in variational(npb.DPMixture(), X, num_steps=3).diagnose().warning
