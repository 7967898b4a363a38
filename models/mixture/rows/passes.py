"""The two passes through all rows: one shares each row among the clusters, and the other draws its cluster."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from npbayes.arrays import Bools, Floats, Ints, Key
from npbayes.inference.process_group import ROWS
from npbayes.models.mixture.rows.blocks import Block, Rows
from npbayes.models.mixture.rows.scorers import Clusters, Scorer
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics, map_statistics

_ROWS_AT_ONCE = 2048

STAYING = -1
"""The column of a row whose cluster is not among those that are open."""


class Misfit(NamedTuple):
    """The row of a block that the clusters explain worst."""

    log_density: float
    place: int
    values: Floats


class Shared(NamedTuple):
    """`entropies` are by cluster, and `joint_entropies` what they would be if each were one with its partner."""

    statistics: Statistics
    entropies: Floats
    joint_entropies: Floats
    missing_entropy: float
    log_jacobian: float
    misfits: list[Misfit]


def share(rows: Rows, clusters: Clusters, occupied: Bools, partners: Ints) -> Shared:
    run, totals, misfits = _runner(rows, clusters, occupied, _share_chunk), _Totals(rows), []
    for block, (by_device, (lowest, places)) in rows.map(lambda block: run(block, partners, ())):
        totals.add(by_device, block)
        worst = int(lowest.argmin() * rows.layout.shape[1] + places[lowest.argmin()])
        misfits.append(Misfit(float(lowest.min()), block.start + worst, block.values[worst].copy()))
    statistics, sums, log_jacobian = totals.of_all()
    return Shared(statistics, sums[0], sums[1], float(sums[2]), log_jacobian, misfits)


def draw(key: Key, rows: Rows, clusters: Clusters, occupied: Bools, columns: Ints) -> tuple[Ints, Statistics, float]:
    """Return the rows' new columns, their statistics, and the log-likelihood. `STAYING` rows add none."""
    run, totals, (layout, drawn) = _runner(rows, clusters, occupied, _draw_chunk), _Totals(rows), (rows.layout, [])

    def on_block(block: Block) -> Any:
        seeds = np.random.SeedSequence([*key, layout.process_group.rank, block.start]).generate_state(
            2 * layout.shape[0]
        )
        own = np.resize(columns[block.start :][: layout.size], layout.shape)
        return run(block, (), (seeds.reshape(-1, 2), own))

    for block, (by_device, new) in rows.map(on_block):
        totals.add(by_device, block)
        drawn.append(new.ravel()[: len(block.values)])
    statistics, log_likelihood, log_jacobian = totals.of_all()
    return np.concatenate(drawn), statistics, float(log_likelihood + log_jacobian)


@jit
def merge(family: Family, first: Statistics, second: Statistics) -> Statistics:
    return family.merge(first, second)


class _Totals:
    """Adds up the devices' results block by block, and then those of the processes."""

    def __init__(self, rows: Rows) -> None:
        self._layout, self._family = rows.layout, rows.layout.units.family
        self._total: Any = None

    def add(self, by_device: Any, block: Block) -> None:
        for device in range(self._layout.process_group.mesh.size):
            statistics, sums = jax.tree.map(lambda values, device=device: values[device], by_device)
            own = statistics, sums, 0.0 if device else block.log_jacobian
            self._total = own if self._total is None else self._sum(self._total, own)

    def of_all(self) -> Any:
        return jax.tree.map(np.asarray, reduce(self._sum, self._layout.process_group.gather(self._total)))

    def _sum(self, first: Any, second: Any) -> Any:
        return merge(self._family, first[0], second[0]), *jax.tree.map(np.add, first[1:], second[1:])


def _runner(rows: Rows, clusters: Clusters, occupied: Bools, on_chunk: Any) -> Callable[[Block, Any, Any], Any]:
    layout = rows.layout
    quickest, general = layout.process_group.copied(
        (clusters.quickest(layout.units.family, layout.dtype, occupied), clusters)
    )

    def run(block: Block, common: Any, by_chunk: Any) -> Any:
        scorer, kernel = general if block.family.has_missing else quickest, _kernel(layout.process_group.mesh, on_chunk)
        return jax.tree.map(np.asarray, kernel(scorer, block.family, common, (block.x, block.real, *by_chunk)))

    return run


@cache
def _kernel(mesh: Mesh, on_chunk: Any) -> Any:
    """Each device goes through its own chunks, and returns its own totals."""

    def on_device(scorer: Scorer, family: Family, common: Any, chunks: Any) -> Any:
        def add(total: Any, chunk: Any) -> tuple[Any, Any]:
            statistics, sums, own = on_chunk(scorer, family, common, chunk)
            return (scorer.add(family, total[0], statistics), jax.tree.map(jnp.add, total[1], sums)), own

        shapes = jax.eval_shape(on_chunk, scorer, family, common, jax.tree.map(lambda values: values[0], chunks))[:2]
        nothing = jax.tree.map(lambda like: jnp.zeros(like.shape, jnp.float64), shapes)
        (total, sums), by_chunk = jax.lax.scan(add, nothing, chunks)
        return jax.tree.map(lambda values: values[None], (scorer.statistics_of(family, total), sums)), by_chunk

    whole, divided = PartitionSpec(), PartitionSpec(ROWS)
    specs = whole, whole, whole, divided
    return jit(jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=divided, check_vma=False))


def _share_chunk(scorer: Scorer, family: Family, partners: Array, chunk: tuple[Array, Array]) -> Any:
    x, real = chunk
    logits, odds, log_densities = _odds(scorer, family, x)
    weights = odds * (real / odds.sum(0))
    statistics, missing_entropy = scorer.summarise(family, x, weights)
    joint = weights + weights[partners]
    entropies = jnp.sum(weights * (log_densities - logits), 1), -jnp.sum(joint * jnp.log(joint + 1e-30), 1)
    fits = jnp.where(real, log_densities, jnp.inf)
    return statistics, (*entropies, jnp.asarray(missing_entropy)), (fits.min(), fits.argmin())


def _draw_chunk(scorer: Scorer, family: Family, _: Any, chunk: tuple[Array, Array, Array, Array]) -> Any:
    x, real, key, columns = chunk
    _, odds, log_densities = _odds(scorer, family, x)
    cumulative = jnp.matmul(jnp.tri(len(odds), dtype=odds.dtype), odds, precision="highest")  # quicker than cumsum
    threshold = cumulative[-1] * (1 - jax.random.uniform(key, (len(x),), odds.dtype))
    places = jnp.arange(len(odds), dtype=jnp.int32)[:, None]
    # However the sums round, the column that is drawn has odds above 0.
    drawn = jnp.max(jnp.where((cumulative - odds < threshold) & (odds > 0), places, 0), 0)
    drawn = jnp.where(columns == STAYING, STAYING, drawn)
    statistics, _ = scorer.summarise(family, x, ((drawn == places) & real).astype(odds.dtype))
    return statistics, jnp.sum(log_densities, where=real), drawn.astype(jnp.int16)


def _odds(scorer: Scorer, family: Family, x: Array) -> tuple[Array, Array, Array]:
    logits = scorer.logits(family, x)
    highest = logits.max(0)
    odds = jnp.exp(logits - highest)
    return logits, odds, highest + jnp.log(odds.sum(0))


def summarise(family: Family, x: Floats, members: Ints) -> Statistics:
    """Return the statistics of some rows as one cluster. Many rows are stood for by the first few thousand."""
    weights = (np.arange(_ROWS_AT_ONCE) < len(members)) * max(len(members) / _ROWS_AT_ONCE, 1.0)
    rows = x[np.resize(members, _ROWS_AT_ONCE)].astype(float)
    return map_statistics(np.asarray, _summarise(family, rows, weights[None]))


@jit
def _summarise(family: Family, x: Array, weights: Array) -> Statistics:
    return family.summarise_weighted(x, weights)


def width_for(num_clusters: int) -> int:
    """Return 8, 16, 24, 32, 48, 64, 96 and so on: few sizes to compile, with little padding."""
    step = max(8, 1 << max((num_clusters - 1).bit_length() - 2, 0))
    return -(-num_clusters // step) * step
