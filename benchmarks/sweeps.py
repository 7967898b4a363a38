"""The cost of a mixture's sweep."""

from collections.abc import Iterator

import numpy as np

import npbayes as npb
from benchmarks.figures import Figure
from benchmarks.harness import Inputs, timed_fit


def sweep_milliseconds(x: np.ndarray, collapsed: bool) -> float:
    model, method = (
        npb.DPMixture(npb.DPMixture().resolve(x).component),
        npb.Gibbs(collapsed=collapsed, sweeps_per_draw=1),
    )
    _, again = (timed_fit(model, x, method=method, num_chains=2, num_warmup=15, num_samples=15) for _ in range(2))
    return 1e3 * again.seconds / 60


def sizes(_: Inputs) -> Iterator[Figure]:
    """A collapsed and a blocked sweep of eight clouds. `Gibbs(collapsed=None)` chooses by these."""
    for num_rows, width in [(1_000, 4), (10_000, 4), (100_000, 4), (1_000, 30), (10_000, 30)]:
        rng = np.random.default_rng(0)
        x = rng.normal((rng.normal(size=(8, width)) * 10 / width**0.4)[rng.integers(8, size=num_rows)])
        collapsed, blocked = sweep_milliseconds(x, True), sweep_milliseconds(x, False)
        yield Figure(f"{num_rows:,} × {width}", f"collapsed {collapsed:.1f} ms, blocked {blocked:.1f} ms")


PARTS = [sizes]
