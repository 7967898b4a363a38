"""AIC and BIC against scikit-learn's and a published fit, and the sweep that gathers them."""

import numpy as np
import pandas as pd
import pytest
from fitting import short_fit
from scipy import optimize, stats
from scipy.special import expit, logsumexp
from sklearn.mixture import GaussianMixture

import npbayes as npb
from npbayes.models.mixture.selection import maximum

FAITHFUL = npb.datasets.faithful()


@pytest.mark.parametrize("structure", ["full", "tied", "diagonal", "spherical"])
def test_aic_and_bic_match_scikit_learns_from_the_same_start(structure):
    data, floor = npb.FiniteMixture(3, npb.Gaussian(structure)).declare(FAITHFUL).data, 0.01
    x = FAITHFUL.to_numpy(float)[data.order]
    labels = np.digitize(x[:, 1], [65, 80])

    class FromLabels(GaussianMixture):
        def _initialize_parameters(self, X, *_, **options):
            self._initialize(X, np.eye(3)[labels], **options)

    theirs = FromLabels(3, covariance_type=structure.replace("diagonal", "diag"), reg_covar=floor, tol=1e-11)
    theirs.set_params(max_iter=5000).fit(x)
    ours = maximum.run_em(data, 3, labels, np.full(2, floor), 5000)
    assert (ours.aic, ours.bic) == pytest.approx((theirs.aic(x), theirs.bic(x)), abs=1e-3)


def test_the_published_likelihood_of_faithful_is_reached_in_any_unit():
    for unit in (1, 1e-4):
        best = maximum.maximise(npb.FiniteMixture(3, npb.Gaussian("tied")).declare(unit * FAITHFUL).data, 3)
        assert -1126.326 <= best.log_likelihood + FAITHFUL.size * np.log(unit) < -1126.3
        assert best.num_parameters == 11


@pytest.mark.slow
def test_a_mixed_table_matches_direct_maximisation():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=150)
    size, count, kind = rng.normal(3 * z), rng.poisson(2 + 5 * z), rng.binomial(2, 0.3 + 0.4 * z)
    table = pd.DataFrame({"size": size, "count": count, "kind": kind})

    def loss(point):
        mean, log_sd, log_rate, *logits = point[1:].reshape(5, 2, 1)
        logits = np.hstack([np.zeros((2, 1)), *logits])
        terms = stats.norm.logpdf(size, mean, np.exp(log_sd)) + stats.poisson.logpmf(count, np.exp(log_rate))
        terms += (logits - logsumexp(logits, 1, keepdims=True))[:, kind]
        return -logsumexp(terms, 0, expit([[point[0]], [-point[0]]])).sum()

    direct = optimize.minimize(loss, [0, 0, 3, 0, 0, 1, 2, 0, 0, 0, 0])
    model = npb.FiniteMixture(2, npb.Columns({"count": npb.Poisson(), "kind": npb.Categorical()}))
    best = maximum.maximise(model.declare(table).data, 2)
    assert (best.log_likelihood, best.num_parameters) == pytest.approx((-direct.fun, len(direct.x)), abs=1e-3)


def test_the_floor_is_the_rounding_error_or_a_share_of_the_variance():
    values = np.column_stack([np.arange(3000) % 10, np.random.default_rng(0).normal(size=3000), np.ones(3000)])
    np.testing.assert_allclose(maximum.variance_floors(values), [1 / 12, 1e-6 * values[:, 1].var(), 0])


@pytest.mark.slow
def test_the_sweep_finds_two_clear_clusters(tmp_path):
    x = np.random.default_rng(0).normal(np.repeat([0.0, 8.0], 30))
    short_fit(npb.DPMixture(concentration=0.3), x).save(tmp_path / "fit.nc")
    fit = npb.load(tmp_path / "fit.nc")
    sweep = fit.sweep_components(3)
    table = sweep.table
    assert table["bic"].idxmin() == table["log_evidence"].idxmax() == table["posterior"].idxmax() == 2
    assert table.loc[1, "elpd"] < table.loc[2, "elpd"] - 20
    assert table.loc[1, "log_likelihood"] == pytest.approx(stats.norm.logpdf(x, x.mean(), x.std()).sum(), abs=1e-3)
    assert (sweep.fits[2].aic(), sweep.fits[2].bic()) == tuple(table.loc[2, ["aic", "bic"]])
    assert sweep.fits[2].log_evidence() == tuple(table.loc[2, ["log_evidence", "evidence_se"]])
    assert fit.log_evidence().value == sweep.reference["log_evidence"]
    assert "DPMixture" in repr(sweep)
    assert len(sweep.plot().axes) == 4
    for sizes in (0, [], [2, 61], 2.5):
        with pytest.raises((ValueError, TypeError), match="num_components"):
            fit.sweep_components(sizes)
