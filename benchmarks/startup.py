"""Start-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np

import npbayes as npb
from benchmarks.figures import Figure
from benchmarks.harness import Inputs, apart, timed_fit

MODELS = [name for name in npb.__all__ if hasattr(getattr(npb, name), "declare")]
CACHING = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "PYTHONHASHSEED": "0"}
IMPORTING = "import time; began = time.process_time(); import npbayes; print(time.process_time() - began)"


def compiling(name: str) -> float:
    table, counts = npb.datasets.faithful()[:100], np.random.default_rng(0).poisson(2.0, (50, 30))
    x, y = table["eruptions"], table["waiting"]
    data = {"HDPMixture": (table, np.arange(100) % 3), "HDPLDA": (counts,), "LDA": (counts,), "HDPHMM": (y,)}
    data |= {"PolyaTree": (y,), "PitmanYorSpecies": (1 + counts[0],), "GPClassification": (x, y > 70)}
    data |= {"DPRegression": (x, y), "GPRegression": (x, y)}
    sizes = {"FiniteMixture": {"num_components": 3}, "LDA": {"num_topics": 3}}.get(name, {})
    given = getattr(npb, name)(**sizes), *data.get(name, (table if "Mixture" in name else counts * 1.0,))
    first, second = (timed_fit(*given, num_chains=2, num_warmup=10, num_samples=10).cpu_seconds for _ in range(2))
    return first - second


def costs(_: Inputs) -> Iterator[Figure]:
    """The CPU time of a first very short fit in a fresh process, less that of a second, with Numba's cache in place.
    The second figure is with JAX's cache on disk too, set as [the page on large data](scale.md) says."""
    yield Figure("`import npbayes`", f"{float(subprocess.check_output([sys.executable, '-c', IMPORTING])):.1f} s")
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, CACHING, JAX_COMPILATION_CACHE_DIR=folder):
            yield Figure(f"`{name}`", f"{apart(compiling, name):.1f} s, {apart(compiling, name):.1f} s")


PARTS = [costs]
