"""The two passes through all rows: one shares each row among the clusters, and the other draws its cluster.

They run in JAX, chunk by chunk, but for complete Gaussian rows on one processor, which go through `tiles`.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from npbayes.arrays import Bools, Floats, Ints, Key, Numbers
from npbayes.inference.process_group import ROWS
from npbayes.models.mixture.rows import tiles
from npbayes.models.mixture.rows.blocks import Block, Rows
from npbayes.models.mixture.rows.scorers import Clusters, Monomials, Scorer
from npbayes.models.mixture.rows.tiles import Singles
from npbayes.models.mixture.slots import padded, picked
from npbayes.priors.compiling import THOROUGH, jit
from npbayes.priors.components.family import Family, Statistics, map_statistics

T = TypeVar("T")
Arrays = tuple[Array, ...]
OnChunk = Callable[[Scorer, Family, Arrays, Arrays], tuple[Statistics, Arrays, Arrays]]
"""From what all chunks share and one chunk, to its statistics, further sums, and results that are not added up."""
Tiled = tuple[Floats, tuple[Floats, ...], tuple[Numbers, ...]]
"""The same for a whole block in Numba, with sums of monomials for statistics."""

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


class _Totals(NamedTuple):
    statistics: Statistics
    sums: tuple[Floats, ...]
    log_jacobian: float


_Sums = tuple[Floats, tuple[Floats, ...], float]
"""`_Totals` with sums of monomials for statistics. They add up without a call into JAX."""


def share(rows: Rows, clusters: Clusters, occupied: Bools, partners: Ints) -> Shared:
    def in_tiles(block: Block, coefficients: Singles, factors: Ints) -> Tiled:
        sums, entropies, lowest, place = tiles.share(
            coefficients, factors, block.on_host(), partners[: len(coefficients)]
        )
        alone, joint = padded(entropies.T[: len(partners)], len(partners)).T
        return sums, (alone, joint, np.zeros(())), (np.array([lowest]), np.array([place]))

    def misfit(block: Block, lowest: Numbers, places: Numbers) -> Misfit:
        worst = int(lowest.argmin() * rows.layout.shape[1] + places[lowest.argmin()])
        return Misfit(float(lowest.min()), block.start + worst, block.values[worst].copy())

    totals, misfits = _run(rows, clusters, occupied, in_tiles, _share_chunk, (partners,), lambda block: (), misfit)
    entropies, joint_entropies, missing_entropy = totals.sums
    return Shared(totals.statistics, entropies, joint_entropies, float(missing_entropy), totals.log_jacobian, misfits)


def draw(key: Key, rows: Rows, clusters: Clusters, occupied: Bools, columns: Ints) -> tuple[Ints, Statistics, float]:
    """Return the rows' new columns, their statistics, and the log-likelihood. `STAYING` rows add none."""
    layout = rows.layout

    def seeds(block: Block) -> np.random.SeedSequence:
        return np.random.SeedSequence([*key, layout.process_group.rank, block.start])

    def in_tiles(block: Block, coefficients: Singles, factors: Ints) -> Tiled:
        own = columns[block.start :][: len(block.values)].astype(np.int16)
        uniforms = np.random.default_rng(seeds(block)).random(len(own), np.float32)
        sums, log_likelihood = tiles.draw(coefficients, factors, block.on_host(), uniforms, own)
        return sums, (np.array(log_likelihood),), (own,)

    def keys_and_columns(block: Block) -> tuple[Ints, Ints]:
        own = np.resize(columns[block.start :][: layout.size], layout.shape)
        return seeds(block).generate_state(2 * layout.shape[0]).reshape(-1, 2), own

    def unpadded(block: Block, drawn: Ints) -> Ints:
        return drawn.ravel()[: len(block.values)]

    totals, drawn = _run(rows, clusters, occupied, in_tiles, _draw_chunk, (), keys_and_columns, unpadded)
    return np.concatenate(drawn), totals.statistics, float(totals.sums[0] + totals.log_jacobian)


@jit
def merge(family: Family, first: Statistics, second: Statistics) -> Statistics:
    return family.merge(first, second)


def _run(
    rows: Rows,
    clusters: Clusters,
    occupied: Bools,
    in_tiles: Callable[[Block, Singles, Ints], Tiled],
    on_chunk: OnChunk,
    common: tuple[Numbers, ...],
    by_chunk: Callable[[Block], tuple[Numbers, ...]],
    keep: Callable[..., T],
) -> tuple[_Totals, list[T]]:
    """Return the totals of all devices and processes, and what `keep` makes of each block and its chunks' results."""
    process_group, family = rows.layout.process_group, rows.layout.units.family
    quickest, general = process_group.copied((clusters.quickest(family, rows.layout.dtype, occupied), clusters))
    gaussians = quickest if process_group.is_one_processor and isinstance(quickest, Monomials) else None
    tiled = gaussians.for_tiles(rows.layout.units.dimension) if gaussians else None
    kernel = _kernel(process_group.mesh, on_chunk)

    def on_block(block: Block) -> tuple[list[_Totals], list[_Sums], T]:
        if tiled and not block.family.has_missing:
            monomials, sums, own = in_tiles(block, *tiled)
            return [], [(monomials, sums, block.log_jacobian)], keep(block, *own)
        scorer, chunks = general if block.family.has_missing else quickest, (block.x, block.real, *by_chunk(block))
        (statistics, sums), own = jax.device_get(kernel(scorer, block.family, common, chunks))
        devices = range(process_group.mesh.size)
        totals = [_Totals(picked(statistics, i), picked(sums, i), 0.0 if i else block.log_jacobian) for i in devices]
        return totals, [], keep(block, *own)

    def add(first: _Totals, second: _Totals) -> _Totals:
        return _Totals(merge(family, first.statistics, second.statistics), *jax.tree.map(np.add, first[1:], second[1:]))

    so_far: list[_Totals] = []
    from_tiles: list[_Sums] = []
    kept = []
    for totals, sums, own in rows.map(on_block):
        so_far = [reduce(add, so_far + totals)] if totals else so_far
        from_tiles = [jax.tree.map(lambda *parts: sum(parts), *from_tiles, *sums)] if sums else from_tiles
        kept.append(own)
    if gaussians:
        so_far += [_Totals(gaussians.from_tiles(family, sums[0]), sums[1], sums[2]) for sums in from_tiles]
    return jax.tree.map(np.asarray, reduce(add, process_group.gather(reduce(add, so_far)))), kept


@cache
def _kernel(mesh: Mesh, on_chunk: OnChunk) -> Callable[..., tuple[tuple[Statistics, Arrays], Arrays]]:
    """Each device goes through its own chunks, and returns its own totals."""

    def on_device(
        scorer: Scorer, family: Family, common: Arrays, chunks: Arrays
    ) -> tuple[tuple[Statistics, Arrays], Arrays]:
        def add(total: tuple[Statistics, Arrays], chunk: Arrays) -> tuple[tuple[Statistics, Arrays], Arrays]:
            summary, sums, own = on_chunk(scorer, family, common, chunk)
            return (scorer.add(family, total[0], summary), jax.tree.map(jnp.add, total[1], sums)), own

        shapes = jax.eval_shape(on_chunk, scorer, family, common, jax.tree.map(lambda values: values[0], chunks))[:2]
        nothing = jax.tree.map(lambda like: jnp.zeros(like.shape, jnp.float64), shapes)
        (total, sums), by_chunk = jax.lax.scan(add, nothing, chunks)
        return jax.tree.map(lambda values: values[None], (scorer.statistics_of(family, total), sums)), by_chunk

    whole, divided = PartitionSpec(), PartitionSpec(ROWS)
    specs = whole, whole, whole, divided
    return jit(jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=divided, check_vma=False), THOROUGH)


def _share_chunk(scorer: Scorer, family: Family, common: Arrays, chunk: Arrays) -> tuple[Statistics, Arrays, Arrays]:
    (partners,), (x, real) = common, chunk
    logits, odds, log_densities = _odds(scorer, family, x)
    weights = odds * (real / odds.sum(0))
    statistics, missing_entropy = scorer.summarise(family, x, weights)
    joint = weights + weights[partners]
    entropies = jnp.sum(weights * (log_densities - logits), 1), -jnp.sum(joint * jnp.log(joint + 1e-30), 1)
    fits = jnp.where(real, log_densities, jnp.inf)
    return statistics, (*entropies, jnp.asarray(missing_entropy)), (fits.min(), fits.argmin())


def _draw_chunk(scorer: Scorer, family: Family, common: Arrays, chunk: Arrays) -> tuple[Statistics, Arrays, Arrays]:
    x, real, key, columns = chunk
    _, odds, log_densities = _odds(scorer, family, x)
    cumulative = jnp.matmul(jnp.tri(len(odds), dtype=odds.dtype), odds, precision="highest")  # quicker than cumsum
    threshold = cumulative[-1] * (1 - jax.random.uniform(key, (len(x),), odds.dtype))
    places = jnp.arange(len(odds), dtype=jnp.int32)[:, None]
    # However the sums round, the column that is drawn has odds above 0.
    drawn = jnp.max(jnp.where((cumulative - odds < threshold) & (odds > 0), places, 0), 0)
    drawn = jnp.where(columns == STAYING, STAYING, drawn)
    statistics, _ = scorer.summarise(family, x, ((drawn == places) & real).astype(odds.dtype))
    return statistics, (jnp.sum(log_densities, where=real),), (drawn.astype(jnp.int16),)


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
