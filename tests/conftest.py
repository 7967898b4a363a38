import gc
import os

import matplotlib.pyplot as plt
import pytest
import unoptimised
from threadpoolctl import threadpool_limits

from npbayes.inference import runtime

plt.switch_backend("Agg")
gc.set_threshold(50_000)  # tracing and compiling make so many objects that collecting took 6% of the time
runtime.MAX_MEMORY_MAPS *= 3  # a test compiles more than a user's session, and would drop what the next one needs

# Workers that share cores spend much of their time waiting for one another's threads, so each gets its own.
if (_worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    _cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [_cores[int(_worker.removeprefix("gw")) % len(_cores)]])
    threadpool_limits(1)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Quick tests run as compiled for users, and so do slow ones beside them, since they share fixtures."""
    unoptimised.include_ours(item.config.option.markexpr == "slow" and not item.get_closest_marker("optimised"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def _bound_compiled_code():
    """Many tests reach JAX without passing through `fit`, which does this."""
    runtime.bound_compiled_code()
