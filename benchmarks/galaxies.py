"""The DP mixture on the galaxies.

All samplers have the same prior, and times include warm-up.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

import npbayes as npb
from benchmarks.figures import Figure, at_least, at_most
from benchmarks.harness import Inputs, r_peer, timed_fit

SEEDS = (1, 2, 3)
MODEL = npb.DPMixture(npb.Gaussian(mean=20, mean_precision=0.01, degrees_of_freedom=4, scale=2), concentration=1.0)
Y = npb.datasets.galaxies()["velocity"].to_numpy() / 1000

FRESH_FIT = """
import time, npbayes as npb
npb.fit(npb.DPMixture(), npb.datasets.galaxies(), progress_bar=False)
print([time.time()])
"""
PLAIN_NUTS = f"""
import time, numpy
from benchmarks import textbook
textbook.run_plainly(numpy.array({Y.tolist()}))
print([time.time()])
"""
TUNED_NUTS = f"""
import json, time, numpy, numpyro
from benchmarks import textbook
numpyro.set_host_device_count(4)
run = textbook.sampler(numpy.array({Y.tolist()}))
run(0)
first, runs = time.time(), []
for seed in {SEEDS}:
    began = time.time()
    runs.append((run(seed).tolist(), time.time() - began))
print(json.dumps([first, runs]))
"""


def in_a_fresh_process(script: str, **environment: str) -> list[Any]:
    """Return the seconds from the start of the process to its first result, then whatever else it prints."""
    began, options = time.time(), {"cwd": Path(__file__).parents[1], "env": os.environ | environment}
    first, *rest = json.loads(subprocess.check_output([sys.executable, "-c", script], **options))
    return [first - began, *rest]


def ess(draws: Any) -> float:
    return float(az.ess(xr.Dataset({"x": (("chain", "draw"), np.atleast_2d(draws))}))["x"])


def count_rates(y: np.ndarray, seeds: tuple[int, ...], target: float) -> Iterator[Figure]:
    bnpmix, _ = r_peer("BNPmix"), timed_fit(MODEL, y)
    runs = [timed_fit(MODEL, y, seed=seed) for seed in seeds]
    counts = [run.value.idata["posterior"]["num_clusters"].values for run in runs]
    rate, by_core = np.median([ess(k) / np.array(run[1:]) for k, run in zip(counts, runs, strict=True)], 0)
    theirs = {method: [bnpmix(["counts", method, seed], y) for seed in seeds] for method in ("MAR", "ICS", "SLI")}
    rates = {method: np.median([ess(k) / seconds for seconds, k in found]) for method, found in theirs.items()}
    best = max(rates, key=rates.get)
    yield Figure(f"{len(y)} rows: mean count", f"{np.mean(counts):.2f}", f"{np.mean([k for _, k in theirs[best]]):.2f}")
    yield Figure(
        "Effective draws a second", f"{rate:,.0f}", f"{rates[best]:,.0f} ({best})", at_least(rate / rates[best], target)
    )
    yield Figure("For each CPU second", f"{by_core:,.0f}", "", at_least(by_core / rates[best], target / 2))


def bnpmix(_: Inputs) -> Iterator[Figure]:
    """The count of clusters, beside the best of BNPmix's three samplers. We use both cores, and it one."""
    yield from count_rates(Y, SEEDS, 10)
    yield from count_rates(timed_fit(MODEL, Y).value.sample(10 * len(Y)).to_numpy(), SEEDS[:1], 2)


def nuts(_: Inputs) -> Iterator[Figure]:
    """Beside NUTS on the tutorials' truncated model, with four chains of 500 + 500. A first fit is timed from the
    start of its process, with compiling."""
    runs = [timed_fit(MODEL, Y, seed=seed) for seed in (0, *SEEDS)][1:]
    rate = np.median([ess(run.value.idata["sample_stats"]["total_log_likelihood"]) / run.seconds for run in runs])
    (plain,), (tuned, theirs) = in_a_fresh_process(PLAIN_NUTS), in_a_fresh_process(TUNED_NUTS)
    rival = np.median([ess(draws) / seconds for draws, seconds in theirs])
    yield Figure(
        "Effective draws of the log-likelihood a second", f"{rate:,.0f}", f"{rival:.0f}", at_least(rate / rival, 20)
    )
    with tempfile.TemporaryDirectory() as cache:
        (cold,) = in_a_fresh_process(FRESH_FIT, NUMBA_CACHE_DIR=cache)
    yield Figure(
        "A first default fit, with nothing cached", f"{cold:.1f} s", f"{plain:.1f} s", at_most(cold / plain, 0.5)
    )
    yield Figure("The same, if NUTS has a device for each chain", "", f"{tuned:.1f} s", f"× {cold / tuned:.2f}")


PARTS = [bnpmix, nuts]
