"""A fit that is given no length runs until it can vouch for its answer."""

import re

import numpy as np
import pytest
import xarray as xr
from fitting import quiet_fit
from scipy.signal import lfilter

import npbayes as npb
from npbayes.inference import checkpoint, stopping
from npbayes.inference.diagnostics import Check, Mixing, advice_on_mixing
from npbayes.inference.options import Schedule
from npbayes.models.topics.result import TopicFit

X = npb.datasets.galaxies()
SLOW = npb.Gibbs(sweeps_per_draw=1)
FIRST = Schedule(4, 250, 1000, 1)
NOISE = np.random.default_rng(0).normal(size=(4, 1000))
THREE_TOPICS = np.random.default_rng(0).poisson(np.kron(np.eye(3), np.ones((5, 4))))


@pytest.fixture(scope="module")
def fit():
    return quiet_fit(npb.DPMixture(), X, method=SLOW)


def test_it_runs_until_the_report_is_ok_and_keeps_the_usual_draws(fit):
    assert fit.diagnose().ok
    assert fit.worst_mixing().ess > 800
    assert fit.run.thinning > 1
    assert fit.posterior.sizes["draw"] == 1000


def test_it_is_the_run_of_that_length_and_extends_as_one(fit):
    run = fit.run
    lengths = {"num_warmup": run.num_warmup, "num_samples": 1010 * run.thinning, "thinning": run.thinning}
    fixed = quiet_fit(npb.DPMixture(), X, method=SLOW, **lengths)
    xr.testing.assert_equal(fit.extend(10 * run.thinning, progress_bar=False).posterior, fixed.posterior)


def test_a_given_length_is_obeyed_and_the_advice_on_it_works():
    short = quiet_fit(npb.DPMixture(), X, method=SLOW, num_samples=500)
    assert (short.run.num_warmup, short.run.num_draws, short.run.thinning) == (250, 500, 1)
    (more,) = set(re.findall(r"\.extend\((\d+)\)", short.diagnose().warning))
    assert short.extend(int(more), progress_bar=False).diagnose().ok
    shorter = quiet_fit(npb.DPMixture(), X, method=SLOW, num_warmup=0, num_samples=250)
    lengths = {name: int(value) for name, value in re.findall(r"(num_\w+|thinning)=(\d+)", shorter.diagnose().warning)}
    assert len(lengths) == 3
    assert quiet_fit(npb.DPMixture(), X, method=SLOW, **lengths).diagnose().ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [(npb.DPMixture(), X), (npb.IBPFeatures(), np.random.default_rng(0).normal(size=(12, 4)))],
    ids=["thinned", "begun afresh"],
)
def test_a_checkpoint_changes_no_draw_wherever_the_run_broke(model, data, tmp_path, monkeypatch):
    def fitted(**options):
        return quiet_fit(model, data, method=SLOW, num_chains=2, **options)

    def save_and_break(self, chains, original=checkpoint.Checkpoint.save):
        original(self, chains)
        if self.lengthened:
            raise SystemExit

    monkeypatch.setattr(stopping, "BUDGET", 2e9)
    unbroken, path = fitted(), tmp_path / "chains"
    assert unbroken.run.thinning > 1
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(checkpoint.Checkpoint, "is_due", lambda self: True)
        patch.setattr(checkpoint.Checkpoint, "save", save_and_break)
        fitted(checkpoint=path)
    for _ in range(2):
        xr.testing.assert_equal(fitted(checkpoint=path).raw, unbroken.raw)
    other = tmp_path / "taken further"
    fitted(checkpoint=other, num_samples=1300)
    xr.testing.assert_equal(fitted(checkpoint=other).stored["sample_stats"], unbroken.stored["sample_stats"])


def level_after_300_steps(history, num_draws):
    return Check("likelihood", "failure" if history.shape[1] < 300 else "ok", "")


def test_topics_warm_up_until_their_likelihood_is_level(tmp_path, monkeypatch):
    def fitted(**options):
        return quiet_fit(npb.HDPLDA(), THREE_TOPICS, method=SLOW, num_chains=2, **options)

    monkeypatch.setattr("npbayes.models.topics.checks.check_plateau", level_after_300_steps)
    fixed = fitted(num_warmup=350, num_samples=50)
    for options in ({}, {"checkpoint": tmp_path / "chains"}, {"checkpoint": tmp_path / "chains"}):
        xr.testing.assert_equal(fitted(**options).raw, fixed.raw)
    extended = fitted().extend(10, progress_bar=False)
    xr.testing.assert_equal(extended.raw, fitted(num_warmup=350, num_samples=60).raw)


def test_rising_topics_keep_their_first_length_if_the_truncation_is_too_small(monkeypatch):
    monkeypatch.setattr("npbayes.models.topics.checks.check_plateau", level_after_300_steps)
    fit = quiet_fit(npb.HDPLDA(truncation=2), THREE_TOPICS, method=SLOW, num_chains=2)
    assert "truncation: too small" in fit.diagnose().warning
    assert fit.run.num_warmup == 150


@pytest.mark.parametrize("first", [{"num_chains": 2, "num_samples": 30}, {"num_samples": 40, "thinning": 2}])
def test_the_lengths_that_a_short_run_advises_give_an_ok_report(first):
    given = npb.DPMixture(), npb.datasets.galaxies()
    warning = quiet_fit(*given, num_warmup=30, method=npb.Gibbs(sweeps_per_draw=1), **first).diagnose().warning
    advised = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", warning)}
    assert set(advised) == {"num_warmup", "num_samples", "thinning"}
    assert quiet_fit(*given, method=npb.Gibbs(sweeps_per_draw=1), **first | advised).diagnose().ok


def test_a_longer_warm_up_stays_within_the_budget():
    first = Schedule(4, 150, 50, 1)
    found = [stopping.warmer(first, stopping.BUDGET / 4 / (steps + 0.5)) for steps in (1000, 300, 240)]
    assert found == [Schedule(4, 350, 50, 1), Schedule(4, 250, 50, 1), None]
    assert stopping.warmer(first, stopping.BUDGET / 4 / 250.5) == Schedule(4, 200, 50, 1)
    assert stopping.warmer(first, stopping.BUDGET / 4 / 249.5) is None


def test_topics_whose_likelihood_is_not_finite_keep_their_first_length(monkeypatch):
    monkeypatch.setattr(stopping, "BUDGET", 2e9)
    monkeypatch.setattr(TopicFit, "_judged", lambda self: {"likelihood": np.full((2, 200), np.nan)})
    fit = quiet_fit(npb.HDPLDA(), np.eye(3), method=SLOW, num_chains=2)
    assert fit.run.num_warmup == 150
    assert "not finite" in fit.diagnose().warning


def test_ctrl_c_in_a_longer_run_returns_the_one_before(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(npb.inference.job.Job, "_rescheduled", interrupt)
    run = quiet_fit(npb.DPMixture(), X, method=SLOW).run
    assert (run.interrupted, run.num_draws, run.thinning) == (True, 1000, 1)


def test_it_stops_when_the_budget_is_spent_or_the_truncation_binds(monkeypatch):
    assert quiet_fit(npb.DPMixture(concentration=5.0, truncation=4), X, method=SLOW).run.thinning == 1
    monkeypatch.setattr(stopping, "BUDGET", 1e8)
    assert quiet_fit(npb.DPMixture(), X, method=SLOW).run.thinning == 1


def test_separate_modes_end_the_run_and_are_named():
    apart, drifting = Mixing.of(NOISE + np.array([[0], [0], [5], [5]])), Mixing.of(NOISE.cumsum(1))
    assert (apart.has_modes, drifting.has_modes) == (True, False)
    assert "separate modes" in advice_on_mixing(apart, 4, 250, 1000, 1)
    for found, goes_on in ((apart, False), (drifting, True)):
        assert bool(stopping.longer(FIRST, found, 1e4, can_thin=True, is_first=False)) == goes_on


@pytest.mark.slow
def test_stopping_leaves_coverage_as_it_was():
    """The chains' true ESS after the first run is 600, where a lucky look is likeliest to end it."""
    rng, memory, covered, sizes = np.random.default_rng(0), 0.74, [], []
    for _ in range(600):
        chains, schedule = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(4, 20_000))), FIRST
        while schedule:
            draws = chains[:, schedule.num_warmup + schedule.thinning - 1 : schedule.num_steps : schedule.thinning]
            schedule = stopping.longer(
                schedule, found := Mixing.of(draws), 1e4, can_thin=True, is_first=schedule is FIRST
            )
        covered.append(
            [abs(draws.mean()) < 1.645 / np.sqrt(found.ess), np.mean(abs(rng.normal()) < np.quantile(draws, 0.95))]
        )
        sizes.append(found.ess)
    np.testing.assert_allclose(np.mean(covered, 0), 0.9, atol=3 * np.sqrt(0.09 / 600))
    assert 1000 < np.median(sizes) < 1800
