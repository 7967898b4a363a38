"""The cost of a Gibbs sweep: Numba against JAX for the collapsed loop, and collapsed against blocked by size.

Run with ``python benchmarks/sweeps.py``. The second table is what `Gibbs(collapsed=None)` chooses by.
"""

import jax
import jax.numpy as jnp
import numpy as np
from harness import describe_machine, timed, timed_fit
from jax import Array

import npbayes as npb
from npbayes.models.mixture import collapsed_loop as loop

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


def numba_against_jax() -> None:
    x = (npb.datasets.galaxies().to_numpy() / 1000 - 20) / np.sqrt(2)
    prior, plan = loop.make_prior(loop.FULL, MEAN_PRECISION, FREEDOM, *x.shape), np.zeros(NUM_SWEEPS, np.int64)
    buffers, openings = loop.buffers(prior, len(x)), np.ones(len(x) + 1)
    table, work, queue = buffers
    runs = {
        "Numba": lambda: loop.sweep(0, prior, table, x, np.zeros(len(x), np.int64), openings, 0.0, plan, work, queue),
        "lax.scan": lambda: np.asarray(scanned_sweeps(jax.random.key(0), x[:, 0], prior.by_size)),
    }
    costs = {name: min(timed(run).seconds for _ in range(4)) / NUM_SWEEPS / len(x) * 1e9 for name, run in runs.items()}
    print("Collapsed sweep of the galaxies, a row: " + ", ".join(f"{name} {ns:.0f} ns" for name, ns in costs.items()))
    print(f"  ratio {costs['lax.scan'] / costs['Numba']:.1f}; lax.scan's mean count {runs['lax.scan']().mean():.1f}")


def collapsed_against_blocked(num_rows: int, dimension: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal((rng.normal(size=(8, dimension)) * 10 / dimension**0.4)[rng.integers(8, size=num_rows)])
    model, cells = npb.DPMixture().resolve(x), []
    model = npb.DPMixture(model.component)
    for collapsed in (True, False):
        options = {"method": npb.Gibbs(collapsed=collapsed, sweeps_per_draw=1), "num_chains": 2}
        first, again = (timed_fit(model, x, num_warmup=15, num_samples=15, **options).seconds for _ in range(2))
        cells.append(f"{1e3 * again / 60:>15.1f}{first - again:>13.1f}")
    print(f"{num_rows:>8,}{dimension:>9}", *cells, sep="")


def main() -> None:
    describe_machine()
    numba_against_jax()
    print(f"{'rows':>8}{'columns':>9}{'collapsed (ms)':>15}{'compile (s)':>13}{'blocked (ms)':>15}{'compile (s)':>13}")
    for num_rows, dimension in [(1_000, 4), (10_000, 4), (100_000, 4), (1_000, 30), (10_000, 30)]:
        collapsed_against_blocked(num_rows, dimension)


if __name__ == "__main__":
    main()
