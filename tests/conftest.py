import gc
import os

import matplotlib.pyplot as plt
import pytest
from jax._src import compiler
from threadpoolctl import threadpool_limits

from npbayes.inference.runtime import bound_compiled_code
from npbayes.priors.compiling import compiler_options

plt.switch_backend("Agg")
gc.set_threshold(50_000)  # tracing and compiling make so many objects that collecting took 6% of the time

# Workers that share cores spend much of their time waiting for one another's threads, so each gets its own.
if (_worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    _cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [_cores[int(_worker.removeprefix("gw")) % len(_cores)]])
    threadpool_limits(1)


def _cheap_options(*args, env_options_overrides=None, original=compiler.get_compile_options, **kwargs):
    """Leave unoptimised the programs that bring no options, most of which are tiny and run once."""
    options = env_options_overrides or compiler_options({"xla_backend_optimization_level": 0})
    return original(*args, env_options_overrides=options, **kwargs)


compiler.get_compile_options = _cheap_options  # XLA_FLAGS would reach the notebooks, and abort on a flag that has gone


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def _bound_compiled_code():
    """Many tests reach JAX without passing through `fit`, which does this."""
    bound_compiled_code()
