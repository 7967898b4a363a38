"""Start-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from unittest.mock import patch

import jax
import numpy as np

import npbayes as npb
from benchmarks.figures import Figure, at_most
from benchmarks.harness import Inputs, apart, timed, timed_fit

MODELS = [name for name in npb.__all__ if hasattr(getattr(npb, name), "declare")]
LIBRARIES = "import jax, numpyro, arviz, numba, pandas"
FIRST_ANSWER = "import npbayes as npb; print(npb.fit(npb.DPMixture(), npb.datasets.{}, progress_bar=False))"
TABLES = {"galaxies": "galaxies()", "penguins": "penguins().filter(regex='_mm|_g').dropna()"}


def process_seconds(script: str, repeats: int = 3) -> float:
    runs = (
        timed(subprocess.run, [sys.executable, "-c", script], check=True, capture_output=True) for _ in range(repeats)
    )
    return min(run.seconds for run in runs)


def first_answer(_: Inputs) -> Iterator[Figure]:
    """A new process imports npbayes, makes a default fit and prints its report. The peer is one that only imports JAX,
    NumPyro, ArviZ, Numba and pandas."""
    imports = process_seconds(LIBRARIES)
    for name, table in TABLES.items():
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
            cold, warm = (process_seconds(FIRST_ANSWER.format(table), repeats) for repeats in (1, 3))
        yield Figure(f"The {name}", f"{warm:.1f} s", f"{imports:.1f} s", at_most(warm / imports, 1.5))
        yield Figure("The first time after installing", f"{cold:.1f} s")


def compiling(name: str) -> tuple[float, int]:
    table, counts = npb.datasets.faithful()[:100], np.random.default_rng(0).poisson(2.0, (50, 30))
    x, y = table["eruptions"], table["waiting"]
    data = {"HDPMixture": (table, np.arange(100) % 3), "HDPLDA": (counts,), "LDA": (counts,), "HDPHMM": (y,)}
    data |= {"PolyaTree": (y,), "PitmanYorSpecies": (1 + counts[0],), "GPClassification": (x, y > 70)}
    data |= {"DPRegression": (x, y), "GPRegression": (x, y)}
    sizes = {"FiniteMixture": {"num_components": 3}, "LDA": {"num_topics": 3}}.get(name, {})
    given = getattr(npb, name)(**sizes), *data.get(name, (table if "Mixture" in name else counts * 1.0,))
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    first, second = (timed_fit(*given, num_chains=2, num_warmup=10, num_samples=10).cpu_seconds for _ in range(2))
    return first - second, sum(event.endswith("backend_compile_duration") for event in events)


def costs(_: Inputs) -> Iterator[Figure]:
    """The CPU time of a first very short fit in a fresh process, less that of a second. "Once" is the same with only
    the models above it in Numba's cache."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        for name in sorted(MODELS):
            (cold, _), (warm, count) = apart(compiling, name), apart(compiling, name)
            result = (
                f"{count} programs of XLA's" if name.startswith("GP") else at_most(count, 0, "{} programs of XLA's")
            )
            yield Figure(f"`{name}`", f"{warm:.1f} s; once {cold:.0f} s", "", result)


PARTS = [first_answer, costs]
