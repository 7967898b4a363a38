"""The cost of a mixture's sweep."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import npbayes as npb
from benchmarks.figures import Figure, at_least
from benchmarks.harness import Inputs, timed, timed_fit
from npbayes.models.mixture.loops import collapsed_loop as loop
from npbayes.models.mixture.loops.table import FULL, make_prior

NUM_SWEEPS, NUM_SLOTS = 2000, 16
MEAN_PRECISION, FREEDOM = 0.01, 4.0


@jax.jit
def scanned_sweeps(key: Array, x: Array, by_size: Array) -> Array:
    """The collapsed sweep in JAX at its best: one dimension only, tabulated constants, and few slots."""
    terms = jnp.stack([jnp.ones_like(x), x, x**2], 1)

    def move_row(sums: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        label, term, uniform = row
        count, total, squares = (sums := sums.at[label].add(-term)).T
        precision, (constant, power) = MEAN_PRECISION + count, by_size[count.astype(int)].T
        scale = jnp.where(count > 0, 1 + squares - total**2 / precision, 1)
        ratio = precision / (precision + 1) * (term[1] - total / precision) ** 2 / scale
        seats = jnp.where(count > 0, count, 1 / jnp.sum(count == 0))
        odds = jnp.cumsum(seats * jnp.exp(constant - power * jnp.log1p(ratio)) * jax.lax.rsqrt(scale))
        label = jnp.sum(odds < uniform * odds[-1])
        return sums.at[label].add(term), label

    def sweep(labels: Array, uniforms: Array) -> tuple[Array, Array]:
        sums, labels = jax.lax.scan(move_row, jax.ops.segment_sum(terms, labels, NUM_SLOTS), (labels, terms, uniforms))
        return labels, jnp.sum(sums[:, 0] > 0)

    return jax.lax.scan(sweep, jnp.zeros(len(x), int), jax.random.uniform(key, (NUM_SWEEPS, len(x))))[1]


def numba(_: Inputs) -> Iterator[Figure]:
    """The collapsed loop over the galaxies in Numba, beside the same in `lax.scan`."""
    x = (npb.datasets.galaxies().to_numpy() / 1000 - 20) / np.sqrt(2)
    prior, plan = make_prior(FULL, MEAN_PRECISION, FREEDOM, *x.shape), np.zeros(NUM_SWEEPS, np.int64)
    openings = np.ones(len(x) + 1)
    runs = {
        "Numba": lambda: loop.sweep(0, prior, x, np.zeros(len(x), np.int64), openings, 0.0, plan),
        "lax.scan": lambda: np.asarray(scanned_sweeps(jax.random.key(0), x[:, 0], prior.by_size)),
    }
    costs = {name: min(timed(run).seconds for _ in range(4)) / NUM_SWEEPS / len(x) * 1e9 for name, run in runs.items()}
    yield Figure("A row", *(f"{ns:,.0f} ns" for ns in costs.values()), at_least(costs["lax.scan"] / costs["Numba"], 3))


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


PARTS = [numba, sizes]
