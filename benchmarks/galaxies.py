"""Effective draws a second on the galaxies, beside textbook NUTS and BNPmix, and the time of a first fit.

Run with ``python benchmarks/galaxies.py``. All three have the same prior, and times include warm-up.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import xarray as xr
from harness import describe_machine, has_r_package, run_r, timed_fit

import npbayes as npb

SEEDS = (1, 2, 3)
MODEL = npb.DPMixture(npb.Gaussian(mean=20, mean_precision=0.01, degrees_of_freedom=4, scale=2), concentration=1.0)
Y = npb.datasets.galaxies()["velocity"].to_numpy() / 1000

FRESH_FIT = """
import json, time, jax, npbayes as npb
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append("compile" in event))
npb.fit(npb.DPMixture(), npb.datasets.galaxies(), progress_bar=False)
first, _ = time.time(), compiled.clear()
npb.fit(npb.DPMixture(), npb.datasets.galaxies() * 2, seed=1, progress_bar=False)
print(json.dumps([first, time.time() - first, sum(compiled)]))
"""
PLAIN_NUTS = f"""
import time, numpy, textbook
textbook.run_plainly(numpy.array({Y.tolist()}))
print([time.time()])
"""
TUNED_NUTS = f"""
import json, time, numpy, numpyro, textbook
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
    began, options = time.time(), {"cwd": Path(__file__).parent, "env": os.environ | environment}
    first, *rest = json.loads(subprocess.check_output([sys.executable, "-c", script], **options))
    return [first - began, *rest]


def ess(draws: Any) -> float:
    return float(az.ess(xr.Dataset({"x": (("chain", "draw"), np.atleast_2d(draws))}))["x"])


def against_bnpmix(y: np.ndarray, seeds: tuple[int, ...] = SEEDS) -> float:
    """Print the rates for the cluster count, and return ours for the log-likelihood."""
    timed_fit(MODEL, y)
    runs = [timed_fit(MODEL, y, seed=seed) for seed in seeds]
    counts = [run.value.idata["posterior"]["num_clusters"].values for run in runs]
    rate, by_core = np.median(
        [ess(k) / np.array([r.seconds, r.cpu_seconds]) for k, r in zip(counts, runs, strict=True)], 0
    )
    print(f"{len(y)} rows, count: npbayes {rate:.0f} ESS/s, {by_core:.0f} a CPU second, mean {np.mean(counts):.2f}")
    for method in ("MAR", "ICS", "SLI") if has_r_package("BNPmix") else ():
        theirs = [run_r("bnpmix.R", ["counts", method, seed], y) for seed in seeds]
        peer, mean = np.median([ess(k) / seconds for seconds, k in theirs]), np.mean([k for _, k in theirs])
        print(f"  BNPmix {method} {peer:.1f} ESS/s, mean {mean:.2f}: {rate / peer:.1f}, {by_core / peer:.1f} a CPU")
    return float(np.median([ess(r.value.idata["sample_stats"]["total_log_likelihood"]) / r.seconds for r in runs]))


def main() -> None:
    describe_machine()
    rate = against_bnpmix(Y)
    against_bnpmix(timed_fit(MODEL, Y).value.sample(10 * len(Y)).to_numpy(), SEEDS[:1])

    (plain,), (tuned, runs) = in_a_fresh_process(PLAIN_NUTS), in_a_fresh_process(TUNED_NUTS)
    peer = np.median([ess(draws) / seconds for draws, seconds in runs])
    print(f"Log-likelihood: npbayes {rate:.0f} ESS/s, textbook NUTS {peer:.1f}: ratio {rate / peer:.0f}")
    print(f"Textbook NUTS in a fresh process: {plain:.1f} s plainly, {tuned:.1f} s with a device for each chain")
    with tempfile.TemporaryDirectory() as cache:
        for label in ("nothing cached", "Numba's cache filled"):
            first, second, compiled = in_a_fresh_process(FRESH_FIT, NUMBA_CACHE_DIR=cache)
            print(f"A first default fit, {label}: {first:.1f} s, {first / plain:.2f} and {first / tuned:.2f} of those")
            print(f"  a second fit: {second:.1f} s, with {compiled} compilations")


if __name__ == "__main__":
    main()
