"""The DP mixture on the galaxies.

All samplers have the same prior, and times include warm-up.
"""

from collections.abc import Iterator
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

import npbayes as npb
from benchmarks.figures import Figure, at_least
from benchmarks.harness import Inputs, r_peer, timed_fit

SEEDS = (1, 2, 3)
MODEL = npb.DPMixture(npb.Gaussian(mean=20, mean_precision=0.01, degrees_of_freedom=4, scale=2), concentration=1.0)
Y = npb.datasets.galaxies()["velocity"].to_numpy() / 1000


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


PARTS = [bnpmix]
