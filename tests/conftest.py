import gc
import os
import re
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
from threadpoolctl import threadpool_limits

plt.switch_backend("Agg")

# Most of the tests' time goes on compiling programs that run for a second. These flags shorten that.
_QUICK_COMPILING = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
_OLDER_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILING + _OLDER_EMITTERS)

# Workers that share cores spend much of their time waiting for one another's threads, so each gets its own.
if (_worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    _cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [_cores[int(_worker.removeprefix("gw")) % len(_cores)]])
    threadpool_limits(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    lines = Path(__file__).with_name("exhaustive.txt").read_text(encoding="utf-8").splitlines()
    pattern = re.compile("|".join(line for line in lines if not line.startswith("#")))
    for item in items:
        if item.get_closest_marker("slow") and pattern.search(item.nodeid):
            item.add_marker(pytest.mark.exhaustive)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_code():
    """Every compiled program takes memory maps, and a process that reaches Linux's limit of 65,530 crashes."""
    yield
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()
