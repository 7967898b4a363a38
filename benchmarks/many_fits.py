"""Many fits in one process."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

import npbayes as npb
from benchmarks.figures import Figure, at_most
from benchmarks.harness import Inputs, gigabytes, timed_fit

NUM_FITS = 300
MAX_GROWTH = 1.1


def line(x, y):
    slope, noise = numpyro.sample("slope", dist.Normal()), numpyro.sample("noise", dist.HalfNormal())
    numpyro.sample("y", dist.Normal(slope * x, noise), obs=y)


def fit_of(number: int) -> npb.Fit:
    x = np.random.default_rng(number).normal(size=(30 + number, 2))
    given = [(npb.DPMixture(), x), (line, *x.T), (npb.PolyaTree(), x[:, 0])][number % 3]
    return timed_fit(*given, num_chains=2, num_warmup=20, num_samples=20).value


def shapes(_: Inputs) -> Iterator[Figure]:
    """300 short fits, each of another number of rows, and all kept: a DP mixture, a user's regression and a Pólya tree
    in turn. These are the most that the process held after any fit of each hundred. Linux allows 65,530 memory maps."""
    kept, held = [], []
    for number in range(NUM_FITS):
        kept.append(fit_of(number))
        held.append((Path("/proc/self/maps").read_bytes().count(b"\n"), gigabytes("VmRSS")))
    maps, memory = np.reshape(held, (3, -1, 2)).max(1).T
    for what, peaks, form in (("Memory maps", maps, "{:,.0f}"), ("Resident memory, in GB", memory, "{:.2f}")):
        growth = at_most(peaks[2] / peaks[1], MAX_GROWTH, "the last × {:.2f} the second")
        yield Figure(what, "; ".join(map(form.format, peaks)), "", growth)


PARTS = [shapes]
