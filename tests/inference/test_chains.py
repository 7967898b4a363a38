"""What the runner promises of any fit: seeds, interruption, checkpoints, and no side effects."""

import _thread
import itertools
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import xarray as xr
from fitting import quiet_fit, short_fit

import npbayes as npb
from npbayes.inference.declaration import Problem
from npbayes.models.mixture.gibbs.blocked import BlockedGibbs
from npbayes.models.mixture.gibbs.collapsed import CollapsedGibbs

X = np.random.default_rng(0).normal(np.repeat([-10.0, 0.0, 10.0], 30))


@pytest.fixture(autouse=True)
def _listen_for_ctrl_c():
    """A shell starts background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_after(monkeypatch, sampler, num_steps):
    step, calls = sampler.step, itertools.count()

    def slow_step(*args):
        time.sleep(0.005)
        if next(calls) == num_steps:
            _thread.interrupt_main()
        return step(*args)

    monkeypatch.setattr(sampler, "step", slow_step)


@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
def test_the_seed_alone_decides_the_draws(tmp_path, capsys):
    plain = short_fit(npb.DPMixture(), X)
    options = {"num_chains": 2, "num_warmup": 100, "num_samples": 100, "checkpoint": tmp_path / "chains"}
    xr.testing.assert_identical(npb.fit(npb.DPMixture(), X, **options).raw, plain.raw)
    assert "400/400" in capsys.readouterr().err
    assert not short_fit(npb.DPMixture(), X, seed=1).raw.equals(plain.raw)
    assert not np.array_equal(*plain.raw["concentration"])


def test_thinning_keeps_every_such_step():
    every, thinned = (short_fit(npb.DPMixture(), X, thinning=thinning) for thinning in (1, 4))
    np.testing.assert_array_equal(thinned.assignments(), every.assignments()[:, 3::4])


@pytest.mark.parametrize("sampler", [CollapsedGibbs, pytest.param(BlockedGibbs, marks=pytest.mark.slow)])
def test_ctrl_c_keeps_the_draws_and_a_checkpoint_goes_on_from_them(sampler, tmp_path, monkeypatch):
    options = {"method": npb.Gibbs(collapsed=sampler is CollapsedGibbs), "num_warmup": 10, "num_samples": 600}
    unbroken = short_fit(npb.DPMixture(), X, **options)
    with monkeypatch.context() as patch:
        interrupt_after(patch, sampler, 400)
        broken = short_fit(npb.DPMixture(), X, checkpoint=tmp_path / "chains", **options)
    kept = broken.assignments().sizes["draw"]
    assert 0 < kept < 600
    assert "interrupted" in repr(broken)
    np.testing.assert_array_equal(broken.assignments(), unbroken.assignments()[:, :kept])
    resumed = short_fit(npb.DPMixture(), X, checkpoint=tmp_path / "chains", **options)
    xr.testing.assert_identical(resumed.raw, unbroken.raw)
    with pytest.raises(ValueError, match="other data"):
        short_fit(npb.DPMixture(), X + 1, checkpoint=tmp_path / "chains", **options)


@pytest.mark.parametrize("is_first", [False, True])
def test_ctrl_c_while_the_result_is_made_loses_nothing(is_first, monkeypatch):
    def complete(sampler, draws, original=CollapsedGibbs.complete):
        for _ in range(3):
            signal.raise_signal(signal.SIGINT)
        return original(sampler, draws)

    monkeypatch.setattr(CollapsedGibbs, "complete", complete)
    if not is_first:
        interrupt_after(monkeypatch, CollapsedGibbs, 200)
    try:
        fit = short_fit(npb.DPMixture(), X, num_warmup=10, num_samples=600)
    except KeyboardInterrupt:
        pytest.fail("the draws were lost")
    assert (fit.assignments().sizes["draw"] == 600) == is_first
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_after_a_truncation_has_grown_keeps_the_earlier_draws(monkeypatch):
    def enlarged(problem, draws):
        interrupt_after(monkeypatch, CollapsedGibbs, 0)
        return problem

    monkeypatch.setattr(Problem, "enlarged", enlarged)
    fit = short_fit(npb.DPMixture(), X)
    assert fit.assignments().sizes["draw"] == 100
    assert "interrupted" in repr(fit)


def test_a_long_run_that_was_broken_off_resumes_to_fewer_draws(tmp_path, monkeypatch):
    options = {"num_warmup": 10, "checkpoint": tmp_path / "chains"}
    with monkeypatch.context() as patch:
        interrupt_after(patch, CollapsedGibbs, 200)
        kept = short_fit(npb.DPMixture(), X, num_samples=20_000, **options).assignments()
    for num_samples in (5, kept.sizes["draw"] + 50):
        found = short_fit(npb.DPMixture(), X, num_samples=num_samples, **options).assignments()
        assert found.sizes["draw"] == num_samples
        np.testing.assert_array_equal(found[:, :5], kept[:, :5])


def test_ctrl_c_before_any_draw_is_passed_on(monkeypatch):
    interrupt_after(monkeypatch, CollapsedGibbs, 5)
    with pytest.raises(KeyboardInterrupt):
        quiet_fit(npb.DPMixture(), X)


def test_a_foreign_file_is_not_overwritten_by_a_checkpoint(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="another kind of file"):
        short_fit(npb.DPMixture(), X, checkpoint=path)
    assert path.read_text() == "mine"


def test_a_fit_that_is_not_ok_warns_once():
    with pytest.warns(npb.DiagnosticWarning, match="bulk ESS") as caught:
        npb.fit(npb.DPMixture(), X, num_samples=20, progress_bar=False)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("method", ["gibbs", *(pytest.param(m, marks=pytest.mark.slow) for m in ("nuts", "svi"))])
def test_a_second_fit_of_the_same_shape_compiles_nothing(method, caplog):
    model = npb.DPMixture(truncation=10 if method == "nuts" else "auto")
    short_fit(model, X, method=method)
    with jax.log_compiles():
        jax.jit(lambda x: x + 1)(1.0)
    assert "Compiling" in caplog.text
    caplog.clear()
    with jax.log_compiles():
        short_fit(model, 3 * X[::-1] + 1, method=method, seed=1)
    assert "Compiling" not in caplog.text


@pytest.mark.slow
@pytest.mark.arviz
def test_numpyro_works_when_arviz_was_imported_first():
    script = "import arviz, npbayes, numpyro; numpyro.handlers.trace(lambda: numpyro.factor('a', 1.0)).get_trace()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_importing_is_light_and_fitting_changes_no_setting():
    script = """
import sys, jax, numpy as np, os
settings = lambda: (dict(jax.config.values), np.geterr(), np.get_printoptions(), os.environ.get("XLA_FLAGS"))
before = settings()
import npbayes as npb
assert "numba" not in sys.modules
str(npb.fit(npb.DPMixture(), npb.datasets.galaxies(), progress_bar=False))
assert not {"arviz", "matplotlib", "sklearn", "scipy.stats", "scipy.optimize"} & set(sys.modules)
assert all(after == old or {k: after[k] for k in old} == old for after, old in zip(settings(), before))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
