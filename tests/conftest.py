import os

import jax
import matplotlib.pyplot as plt
import pytest

plt.switch_backend("Agg")

# Most of the tests' time goes on compiling programs that run for a second. These flags shorten that.
_QUICK_COMPILING = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
_OLDER_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILING + _OLDER_EMITTERS)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
