"""Runs that are extended, killed, or short of disk or memory."""

import pickle
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import xarray as xr
from fitting import quiet_fit

import npbayes as npb
from npbayes.inference import checkpoint

X = np.random.default_rng(0).normal(np.repeat([-10.0, 0.0, 10.0], 30))
COUNTS = np.random.default_rng(0).poisson(2.0, (20, 8))
SHORT = {"num_chains": 2, "num_warmup": 10}
pytestmark = pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")


def assert_same(first, second):
    assert first.stored.keys() == second.stored.keys()
    for name, group in first.stored.items():
        xr.testing.assert_equal(group, second.stored[name])


@pytest.mark.parametrize(
    ("model", "data", "method"),
    [
        (npb.DPMixture(), [X], "gibbs"),
        pytest.param(npb.HDPLDA(), [COUNTS], "gibbs", marks=pytest.mark.slow),
        pytest.param(npb.DPMixture(), [X], "svi", marks=pytest.mark.slow),
        pytest.param(npb.DPMixture(truncation=5), [X], "nuts", marks=pytest.mark.slow),
        pytest.param(npb.DPMixture(), [X], npb.Gibbs(sharded=True), marks=pytest.mark.slow),
        pytest.param(npb.HDPHMM(), [X], "gibbs", marks=pytest.mark.slow),
        pytest.param(npb.ShrinkageSVD(truncation=4), [COUNTS], "gibbs", marks=pytest.mark.slow),
        pytest.param(npb.IBPFeatures(), [COUNTS], "gibbs", marks=pytest.mark.slow),
        pytest.param(npb.PolyaTree(), [X], "auto", marks=pytest.mark.slow),
        pytest.param(npb.GPRegression(), [np.arange(20.0), X[20:40]], "auto", marks=pytest.mark.slow),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_extended_run_is_the_unbroken_one(model, data, method, tmp_path):
    def fitted(num_samples, **options):
        return quiet_fit(model, *data, method=method, num_samples=num_samples, **SHORT, **options)

    unbroken, first = fitted(30), fitted(12)
    for _ in range(2):  # extending leaves the first fit as it was
        assert_same(first.extend(18, progress_bar=False), unbroken)
    assert_same(fitted(12, checkpoint=tmp_path / "chains"), first)
    assert_same(fitted(30, checkpoint=tmp_path / "chains"), unbroken)
    for fewer in (8, 20):  # than the checkpoint was begun with, and than it holds
        shorter = fitted(fewer, checkpoint=tmp_path / "chains")
        xr.testing.assert_equal(shorter.stored["sample_stats"], fitted(fewer).stored["sample_stats"])
    assert_same(shorter.extend(10, progress_bar=False), unbroken)


def test_a_pickled_fit_says_why_it_cannot_go_on():
    fit = pickle.loads(pickle.dumps(quiet_fit(npb.DPMixture(), X, num_samples=12, **SHORT)))
    with pytest.raises(ValueError, match="fit with checkpoint="):
        fit.extend(10)


def test_a_checkpoint_that_is_not_this_run_s_is_refused_and_kept(tmp_path, monkeypatch):
    options = SHORT | {"num_samples": 12, "checkpoint": (path := tmp_path / "chains")}
    quiet_fit(npb.DPMixture(), X, **options)
    whole = path.read_bytes()
    with pytest.raises(ValueError, match="another model"):
        quiet_fit(npb.DPMixture(concentration=2.0), X, **options)
    monkeypatch.setattr(checkpoint, "_VERSION", 0)
    with pytest.raises(ValueError, match="newer release"):
        quiet_fit(npb.DPMixture(), X, **options)
    assert path.read_bytes() == whole
    for length in (0, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            quiet_fit(npb.DPMixture(), X, **options)


@pytest.mark.slow
def test_a_full_disk_or_a_kill_leaves_the_earlier_files_whole(tmp_path):
    script = """
import errno, resource, signal, warnings, numpy as np, npbayes as npb
fitted = lambda n: npb.fit(
    npb.DPMixture(), np.load("x.npy"), num_chains=2, num_warmup=10, num_samples=n, progress_bar=False,
    checkpoint="chains",
)
fitted(12).save("fit.nc")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, -1))  # a write past this fails, as on a full disk
with warnings.catch_warnings(record=True) as caught:
    longer = fitted(200)
assert any("not brought up to date" in str(warning.message) for warning in caught)
try:
    longer.save("fit.nc")
except OSError as error:
    print(error.errno == errno.EFBIG, flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
while True:
    longer.save("fit.nc")
"""
    np.save(tmp_path / "x.npy", X)
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as victim:
        try:
            assert victim.stdout.readline() == b"True\n"
            while victim.poll() is None and not any(tmp_path.glob(".*.tmp")):
                time.sleep(0.001)
        finally:
            victim.kill()
    survivor = npb.load(tmp_path / "fit.nc")
    assert survivor.assignments().sizes["draw"] in (12, 200)
    resumed = quiet_fit(npb.DPMixture(), X, num_samples=20, checkpoint=tmp_path / "chains", **SHORT)
    np.testing.assert_array_equal(resumed.assignments()[:, :12], survivor.assignments()[:, :12])
    resumed.save(tmp_path / "fit.nc")
    assert not any(tmp_path.glob(".*.tmp"))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (npb.DPMixture(), {"num_samples": 10**12}, r"GiB; keep fewer, with thinning="),
        (npb.DPMixture(), {"num_samples": 1500}, r"4 chains of 1,500 draws would take about"),
        (npb.DPMixture(truncation=5000), {"method": "nuts"}, r"90 rows × 5000 clusters .* method='svi'"),
    ],
)
def test_what_memory_cannot_hold_is_refused(model, options, message, monkeypatch):
    small = psutil.virtual_memory()._replace(total=2**22)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    with pytest.raises(ValueError, match=message):
        quiet_fit(model, X, **options)


def test_a_model_that_cannot_be_sharded_says_so():
    with pytest.raises(ValueError, match="cannot be sharded"):
        quiet_fit(npb.HDPLDA(), COUNTS, method=npb.Gibbs(sharded=True))
