"""A fit as a guest in someone's process: its settings, limits, workers, permissions and compiled code."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from fitting import matrix_products, short_fit
from threadpoolctl import threadpool_info, threadpool_limits
from zoo import PAIR, X, Y

import npbayes as npb
from npbayes.inference import allowance, runtime
from npbayes.inference.generic import compiling
from npbayes.models.mixture.gibbs.collapsed import CollapsedGibbs
from npbayes.priors.compiling import jit

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def level(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal(0, 10))), obs=y)


def run_script(script, **environment):
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=400)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_caller_s_settings_hold_in_the_chains_threads(monkeypatch):
    seen = set()

    def step(*args, original=CollapsedGibbs.step):
        settings = jax.default_matmul_precision.value, jax.default_device.value, np.geterr()["under"]
        seen.add((threading.current_thread() is threading.main_thread(), *settings))
        return original(*args)

    monkeypatch.setattr(CollapsedGibbs, "step", step)
    device = jax.devices()[0]
    with jax.default_matmul_precision("float32"), jax.default_device(device), np.errstate(under="print"):
        short_fit(npb.DPMixture(), PAIR)
    assert seen == {(False, "float32", device, "print")}


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "found"), [(None, "HIGHEST"), ("tensorfloat32", "HIGH")])
def test_matrix_products_are_in_full_precision_unless_the_caller_says_otherwise(asked, found, tmp_path):
    def plane(x, y):
        numpyro.sample("y", dist.Normal(x @ numpyro.sample("slopes", dist.Normal().expand([2]))), obs=y)

    with matrix_products(tmp_path) as products, jax.default_matmul_precision(asked):
        short_fit(plane, PAIR.to_numpy(), Y.to_numpy(), method="nuts")
    assert products
    assert [line for line in products if f"[{found}, {found}]" not in line] == []


@pytest.mark.slow
def test_blas_keeps_its_threads_after_a_gaussian_process():
    import scipy.linalg  # noqa: F401

    with threadpool_limits(2, "blas"):
        short_fit(npb.GPRegression(), X, Y, num_chains=4).predict(X)
        assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} == {2}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2**20, "job/step/memory.max": "max", "job/step/cpu.max": "50000 100000"}),
        ("0::/hidden/by/the/container", {"memory.max": 2**20, "cpu.max": "100000 100000"}),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {"memory/job/memory.limit_in_bytes": 2**20, "cpu/job/cpu.cfs_quota_us": 9, "cpu/job/cpu.cfs_period_us": 9},
        ),
    ],
)
def test_a_container_s_limits_are_respected(membership, files, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(allowance, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(allowance, "_CGROUPS", tmp_path)
    (tmp_path / "cgroup").write_text(membership)
    assert allowance.num_cores() == 64
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert (allowance.num_cores(), allowance.total_memory()) == (1, 2**20)
    with pytest.raises(ValueError, match="would take about"):
        npb.fit(npb.DPMixture(), PAIR)


def test_an_option_that_xla_does_not_know_is_left_out():
    assert jit(lambda x: x + 1, {"xla_no_such_option": True})(1.0) == 2


def test_the_slurm_recipe_uses_every_gpu(monkeypatch):
    from jax._src.clusters import ClusterEnv

    manual = (Path(__file__).parents[2] / "docs" / "scale.md").read_text(encoding="utf-8")
    num_gpus, num_tasks = (int(re.search(rf"--{what}-per-node=(\d+)", manual)[1]) for what in ("gpus", "ntasks"))
    used = []
    for task in range(num_tasks):
        for name, value in {"JOB_ID": 1, "STEP_NODELIST": "a", "NTASKS": 9, "PROCID": task, "LOCALID": task}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        used += ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, "slurm", None)[3]
    assert used == list(range(num_gpus))


@on_linux
@pytest.mark.slow
def test_a_forked_worker_fits_or_names_spawn():
    script = """
import multiprocessing, npbayes as npb
def work(_=None):
    return npb.fit(npb.DPMixture(), npb.datasets.galaxies(), num_samples=20, progress_bar=False).method
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work).get(200)
print(in_a_fork())
work()
try:
    in_a_fork()
except RuntimeError as error:
    print(error)
"""
    before, after = run_script(script).splitlines()
    assert (before, "'spawn'" in after) == ("gibbs", True)


@on_linux
@pytest.mark.slow
def test_it_runs_where_nothing_can_be_written(tmp_path):
    """Root may write anywhere, so folders are made impossible, and Numba is told that the package's is read-only."""
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "folder")
    script = """
import os
from numba.core.caching import InTreeCacheLocator
def refuse(_):
    raise PermissionError
InTreeCacheLocator.ensure_cache_path = refuse
import npbayes as npb, npbayes.models.hmm.loops, npbayes.models.topics.token_loop
fit = npb.fit(npb.DPMixture(), npb.datasets.galaxies(), num_samples=20, progress_bar=False)
print(fit.idata["posterior"].sizes["draw"], os.environ["XDG_CACHE_HOME"])
"""
    printed = run_script(script, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR=nowhere)
    assert printed.split() == ["20", nowhere]


@on_linux
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::npbayes.DiagnosticWarning")
def test_memory_maps_level_off_over_fits_of_many_shapes(monkeypatch):
    monkeypatch.setattr(runtime, "MAX_MEMORY_MAPS", 20)
    monkeypatch.setattr(compiling, "_MAX_KEPT", 4)
    monkeypatch.setattr(compiling, "_executables", type(compiling._executables)())
    kept, counts = [], []
    for size in range(20, 28):
        kept.append(short_fit(level if size % 2 else npb.PolyaTree(), Y[:size].to_numpy(), num_chains=1))
        counts.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    assert max(counts[-2:]) < max(counts[2:4]) + 100, counts
    assert kept[1].extend(10, progress_bar=False).idata["posterior"].sizes["draw"] == 110
