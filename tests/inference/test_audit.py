"""A variational fit's report is ok only if its intervals are right, and "auto" goes on to chains if not."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from fitting import quiet_fit
from matrices import corner_patterns, images, low_rank
from numpyro.infer.autoguide import AutoDelta, AutoMultivariateNormal

import npbayes as npb
from npbayes.inference import audit
from npbayes.models.gp import declaration as processes
from npbayes.models.mixture import declaration, declaration_in_passes
from npbayes.priors import Matern

slow = pytest.mark.slow


def two_clusters(distance, size=2000):
    rng = np.random.default_rng(0)
    return rng.normal(size=(size, 2)) + [distance, 0] * (rng.random((size, 1)) < 0.4)


@pytest.mark.parametrize(
    ("spread", "shift", "status"), [(1, 0, "ok"), (2, 0, "ok"), (0.65, 0, "failure"), (1, 1, "failure")]
)
def test_intervals_that_are_narrow_or_misplaced_fail(spread, shift, status):
    approximate, exact = np.random.default_rng(0).normal(size=(2, 2, 250, 20))
    assert audit.against_exact({"x": shift + spread * approximate}, {"x": exact}, "").status == status


def test_a_few_wrong_intervals_among_many_right_ones_fail():
    approximate, exact = np.random.default_rng(0).normal(size=(2, 2, 250, 40))
    approximate[..., :3] /= 5
    assert "at worst for x" in audit.against_exact({"x": approximate}, {"x": exact}, "").message


@slow
def test_separated_clusters_pass_and_the_verdict_is_kept(tmp_path):
    fit = quiet_fit(npb.DPMixture(), two_clusters(10), method="svi")
    assert fit.run.audit.status == "ok"
    assert fit.diagnose().ok
    fit.save(tmp_path / "fit.nc")
    assert npb.load(tmp_path / "fit.nc").diagnose() == fit.diagnose()
    assert fit.extend(10, progress_bar=False).run.audit == fit.run.audit


@slow
def test_overlapping_clusters_fail_and_the_advice_works():
    with pytest.warns(npb.DiagnosticWarning, match="clusters' weights.*method='gibbs'"):
        approximate = npb.fit(npb.DPMixture(), two_clusters(2.5), method="svi", progress_bar=False)
    exact = quiet_fit(npb.DPMixture(), two_clusters(2.5), method="gibbs")
    assert exact.diagnose().ok
    assert exact.raw["weight"][..., 0].std() > 1.5 * approximate.raw["weight"][..., 0].std()


@slow
@pytest.mark.parametrize(("distance", "method"), [(10, "svi"), (2.5, "gibbs")])
def test_auto_keeps_svi_only_where_it_is_right(distance, method, monkeypatch):
    for module in (declaration, declaration_in_passes):
        monkeypatch.setattr(module, "MAX_ROWS_FOR_GIBBS", 1000)
    fit = quiet_fit(npb.DPMixture(), two_clusters(distance, 8000), num_chains=2, num_warmup=50, num_samples=100)
    assert fit.method == method
    weight, binomial = fit.raw["weight"].values[..., 0], np.sqrt(0.24 / 8000)
    assert abs(weight.mean() - 0.6) < 3 * weight.std()
    assert (weight.std() > 1.5 * binomial) == (method == "gibbs")


@slow
def test_auto_follows_a_process_s_failed_svi_with_nuts_if_it_can(monkeypatch):
    def fitted(inputs):
        return quiet_fit(npb.GPRegression(Matern()), inputs, y, num_chains=2, num_warmup=100, num_samples=100)

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (60, 12))  # the length scales of the idle inputs have skewed posteriors
    y = np.sin(2 * x[:, 0]) + 0.2 * rng.normal(size=60)
    monkeypatch.setattr(processes, "_MAX_NUTS_COST", 0)
    kept = fitted(x[:, 0])
    assert (kept.method, kept.run.audit.status) == ("svi", "ok")
    assert fitted(x).method == "nuts"
    monkeypatch.setattr(processes, "_MAX_COST_AFTER_SVI", 0)
    assert fitted(x).run.audit.status == "failure"


@slow
def test_batches_are_audited_too():
    fit = quiet_fit(npb.DPMixture(), lambda: np.array_split(two_clusters(2.5, 80_000), 4))
    assert fit.method == "svi"
    assert "Load the rows" in fit.diagnose().warning


@slow
@pytest.mark.parametrize(
    ("model", "data", "status"),
    [
        (npb.IBPFeatures(), images(0, corner_patterns(), 300)[0], "ok"),
        (npb.HDPHMM(), np.random.default_rng(0).normal(8.0 * (np.arange(600) // 20 % 2)), "ok"),
        (npb.HDPHMM(), npb.datasets.geyser()["waiting"], "failure"),
        (npb.InfiniteFactorAnalysis(), low_rank(0, 30, 200, 12)[0], "failure"),
    ],
    ids=["clear features", "clear regimes", "doubtful regimes", "few rows for many factors"],
)
def test_other_families(model, data, status):
    assert quiet_fit(model, data, method="svi").run.audit.status == status


def correlated():
    numpyro.sample("b", dist.Normal(0.9 * numpyro.sample("a", dist.Normal()), 0.3))


@slow
@pytest.mark.parametrize(
    ("guide", "status"), [(None, "failure"), (AutoMultivariateNormal, "ok"), (AutoDelta, "notice")]
)
def test_a_users_guide_is_judged_by_importance_ratios(guide, status):
    report = quiet_fit(correlated, method=npb.SVI(guide=guide)).diagnose()
    assert [check.status for check in report.checks if check.name == audit.NAME] == [status]
