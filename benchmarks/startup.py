"""Starting and stopping."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np

import npbayes as npb
from benchmarks.figures import Figure, at_most
from benchmarks.harness import Inputs, apart, timed, timed_fit

MODELS = (
    *("DPMixture", "GPRegression", "HDPHMM", "HDPLDA", "HDPMixture"),
    *("IBPFeatures", "InfiniteFactorAnalysis", "PitmanYorSpecies", "PolyaTree"),
)
LIBRARIES = "import jax, numpyro, arviz, numba, pandas"
FIRST_ANSWER = "import npbayes as npb; print(npb.fit(npb.DPMixture(), npb.datasets.{}, progress_bar=False))"
TABLES = {"galaxies": "galaxies()", "penguins": "penguins().filter(regex='_mm|_g').dropna()"}


def process_seconds(script: str, repeats: int = 3) -> float:
    runs = (
        timed(subprocess.run, [sys.executable, "-c", script], check=True, capture_output=True) for _ in range(repeats)
    )
    return min(run.seconds for run in runs)


def first_answer(inputs: Inputs) -> Iterator[Figure]:
    """A new process imports npbayes, makes a default fit and prints its report. The peer is one that only imports JAX,
    NumPyro, ArviZ, Numba and pandas. With Numba's cache empty, it is release 0.1.0."""
    source, imports = str(inputs.released() / "src"), process_seconds(LIBRARIES)
    for name, table in TABLES.items():
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
            cold, warm = (process_seconds(FIRST_ANSWER.format(table), repeats) for repeats in (1, 3))
        yield Figure(f"The {name}", f"{warm:.1f} s", f"{imports:.1f} s", at_most(warm / imports, 1.5))
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder, PYTHONPATH=source):
            old = process_seconds(FIRST_ANSWER.format(table), 1)
        yield Figure("With an empty cache", f"{cold:.1f} s", f"{old:.1f} s", at_most(cold / old, 1))


def compiling(name: str) -> float:
    table, counts = npb.datasets.faithful()[:100], np.random.default_rng(0).poisson(2.0, (50, 30))
    x, y = table["eruptions"], table["waiting"]
    data = {"HDPMixture": (table, np.arange(100) % 3), "HDPLDA": (counts,), "HDPHMM": (y,)}
    data |= {"PolyaTree": (y,), "PitmanYorSpecies": (1 + counts[0],), "GPRegression": (x, y)}
    given = getattr(npb, name)(), *data.get(name, (table if "Mixture" in name else counts * 1.0,))
    first, second = (timed_fit(*given, num_chains=2, num_warmup=10, num_samples=10).cpu_seconds for _ in range(2))
    return first - second


def costs(_: Inputs) -> Iterator[Figure]:
    """The CPU time of a first very short fit in a fresh process, less that of a second. "Once" is the same with only
    the models above it in Numba's cache."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        for name in MODELS:
            cold, warm = apart(compiling, name), apart(compiling, name)
            yield Figure(f"`{name}`", f"{warm:.1f} s; once {cold:.0f} s")


def delay(model: Any, data: Any, seconds: float) -> float:
    pressed = time.perf_counter() + seconds
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
    with suppress(KeyboardInterrupt):  # it came before any draw
        timed_fit(model, data, method="gibbs", num_warmup=10, num_samples=2_000, thinning=10)
    return time.perf_counter() - pressed


def interruption(inputs: Inputs) -> Iterator[Figure]:
    """The longest of three waits from Ctrl-C, 2 to 8 s into a Gibbs run, until `fit` returns the draws so far."""
    rng = np.random.default_rng(0)
    many = rng.normal(5 * rng.integers(9, size=(1_000_000, 1)), size=(1_000_000, 4))
    fits = {
        "`DPMixture` on `gvhd`": (npb.DPMixture(), inputs.table("gvhd.csv.gz").iloc[:, 1:]),
        "On a million rows": (npb.DPMixture(), many),
        "`HDPHMM` on `well_log`": (npb.HDPHMM(), inputs.table("well_log.csv")),
        "`HDPLDA` on `ap`": (npb.HDPLDA(), inputs.path("ap.ldac.gz")),
        "`InfiniteFactorAnalysis` on `golub`": (npb.InfiniteFactorAnalysis(), inputs.table("golub.csv.gz").iloc[:, 1:]),
    }
    for name, (model, data) in fits.items():
        timed_fit(model, data, method="gibbs", num_warmup=2, num_samples=4)
        yield Figure(name, "", "", at_most(max(delay(model, data, seconds) for seconds in (2, 5, 8)), 2, "{:.1f} s"))


PARTS = [first_answer, costs, interruption]
