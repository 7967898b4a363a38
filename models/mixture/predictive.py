"""Densities, cluster probabilities and new rows from a mixture's draws, in blocks of bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp

from npbayes.inference.result import central_interval
from npbayes.models.mixture.target import ATOM_PREFIX, atoms_of, log_shares
from npbayes.priors.components.family import Family
from npbayes.priors.components.whitening import Whitening
from npbayes.priors.logspace import draw_categorical

Floats = NDArray[np.floating[Any]]

_DRAWS_AT_ONCE = 100
_ROWS_AT_ONCE = 2048
_FARTHEST = 1e15  # its square still fits in float32


@dataclass(frozen=True)
class Predictive:
    """`draws` holds `weight`, `rest` and the atoms, with the draws of all chains on the first axis."""

    units: Whitening
    draws: dict[str, NDArray[Any]]

    @property
    def num_draws(self) -> int:
        return len(self.draws["rest"])

    def log_densities(self, values: Floats) -> Iterator[Floats]:
        """Yield each draw's log density of the rows, as blocks of rows with shape (draws, block)."""
        for x, length in self._row_blocks(values):
            blocks = [_log_density(self.units.family, draws, x) for draws in _draw_blocks(self.draws)]
            yield np.concatenate(blocks)[: self.num_draws, :length] + np.asarray(self.units.log_jacobian, x.dtype)

    def log_density(self, values: Floats) -> Floats:
        means = [logsumexp(block, 0).astype(float) for block in self.log_densities(values)]
        return np.asarray(np.concatenate(means) - np.log(self.num_draws))

    def band(self, values: Floats, interval: float) -> Floats:
        """Return three columns: the mean density of each row, and the ends of its central credible interval."""
        ends = central_interval(interval)
        densities = (np.exp(block, dtype=float) for block in self.log_densities(values))
        return np.concatenate([np.column_stack([block.mean(0), *np.quantile(block, ends, 0)]) for block in densities])

    def probabilities(self, values: Floats, shares: Floats) -> Floats:
        """Return each row's probability of each cluster, and last of a new one.

        `shares`, of shape (draws, atoms, clusters), says how each atom is divided among the clusters.
        """
        blocks = []
        for x, length in self._row_blocks(values):
            parts = [
                _shared_out(self.units.family, draws, x) for draws in _draw_blocks(self.draws | {"shares": shares})
            ]
            log_scales, masses = (np.array(part, float) for part in zip(*parts, strict=True))
            total = (np.exp(log_scales - log_scales.max(0))[:, None] * masses).sum(0)[:, :length]
            blocks.append((total / total.sum(0)).T)
        return np.concatenate(blocks)

    def assignments(self, rng: np.random.Generator, values: Floats) -> NDArray[np.int16]:
        """Draw rows' atoms in every draw, among those that are occupied there."""
        blocks = []
        for x, length in self._row_blocks(values):
            parts = [_assign(_key(rng), self.units.family, draws, x) for draws in _draw_blocks(self.draws)]
            blocks.append(np.concatenate(parts)[: self.num_draws, :length])
        return np.concatenate(blocks, 1)

    def rows(self, rng: np.random.Generator, which: NDArray[np.integer[Any]]) -> Floats:
        """Draw one new row from each of the draws that `which` lists."""
        cumulative = np.cumsum(np.column_stack([self.draws["weight"], self.draws["rest"]]), 1, dtype=float)
        atoms = atoms_of(self.draws)
        width = max(2**20 // sum(values[0, 0].size for values in atoms.values()) // 16, 1)
        rows = np.empty((len(which), self.units.dimension))
        for start in range(0, len(which), width):
            block = np.resize(which[start : start + width], width)
            chosen = (cumulative[block] <= rng.random((width, 1)) * cumulative[block, -1:]).sum(1)
            new = chosen == cumulative.shape[1] - 1
            picked = {name: values[block, np.where(new, 0, chosen)] for name, values in atoms.items()}
            drawn = np.asarray(_draw_rows(_key(rng), self.units.family, picked, new))
            rows[start : start + width] = self.units.unwhiten(drawn[: len(which) - start])
        return rows

    def marginal(self, column: int) -> "Predictive":
        """Return the predictive of one column on its own."""
        occupied = self.draws["weight"] > 0
        units, atoms = self.units.marginal(column, {k: v[occupied] for k, v in atoms_of(self.draws).items()})
        spread = {f"{ATOM_PREFIX}{name}": scatter(values, occupied) for name, values in atoms.items()}
        return Predictive(units, self.draws | spread)

    def _row_blocks(self, values: Floats) -> Iterator[tuple[Floats, int]]:
        """Yield whitened rows, padded to one of a few lengths so that little is compiled, and their true number."""
        x = np.clip(self.units.whiten(values), -_FARTHEST, _FARTHEST).astype(jnp.result_type(float))
        width = next((width for width in (128, 512) if width >= len(x)), _ROWS_AT_ONCE)
        for start in range(0, len(x), width):
            block = x[start : start + width]
            yield np.pad(block, [(0, width - len(block)), (0, 0)]), len(block)


def scatter(values: NDArray[Any], occupied: NDArray[np.bool_]) -> NDArray[Any]:
    """Undo ``array[occupied]``, with zeros elsewhere."""
    array = np.zeros((*occupied.shape, *values.shape[1:]), values.dtype)
    array[occupied] = values
    return array


def _draw_blocks(draws: dict[str, NDArray[Any]]) -> Iterator[dict[str, NDArray[Any]]]:
    """Yield equal blocks, padded with atoms and draws of no weight."""
    for start in range(0, len(draws["rest"]), _DRAWS_AT_ONCE):
        block = {name: values[start : start + _DRAWS_AT_ONCE] for name, values in draws.items()}
        padding = [(0, _DRAWS_AT_ONCE - len(block["rest"])), (0, -block["weight"].shape[1] % 8), (0, 0), (0, 0)]
        yield {name: np.pad(values, padding[: values.ndim]) for name, values in block.items()}


def _key(rng: np.random.Generator) -> NDArray[np.uint32]:
    return rng.integers(2**32, size=2, dtype=np.uint32)


@jax.jit
def _log_density(family: Family, draws: dict[str, Array], x: Array) -> Any:
    return jax.lax.map(lambda draw: jax.nn.logsumexp(log_shares(family, draw, x), 0), draws)


@jax.jit
def _shared_out(family: Family, draws: dict[str, Array], x: Array) -> tuple[Array, Array]:
    """Sum weight × density over draws by cluster. Returns each row's log scale, and the sums divided by the scale."""

    def add(carry: tuple[Array, Array], draw: dict[str, Array]) -> tuple[tuple[Array, Array], None]:
        terms = log_shares(family, draw, x)
        log_scale = jnp.maximum(carry[0], terms.max(0))
        masses = jnp.exp(terms - log_scale)
        by_cluster = jnp.concatenate([draw["shares"].T @ masses[:-1], masses[-1:]])
        return (log_scale, carry[1] * jnp.exp(carry[0] - log_scale) + by_cluster), None

    start = jnp.full(len(x), np.finfo(x.dtype).min), jnp.zeros((draws["shares"].shape[-1] + 1, len(x)))
    return jax.lax.scan(add, start, draws)[0]


@jax.jit
def _assign(key: Array, family: Family, draws: dict[str, Array], x: Array) -> Any:
    def assign(pair: tuple[Array, dict[str, Array]]) -> Array:
        return draw_categorical(pair[0], log_shares(family, pair[1], x)[:-1], axis=0).astype(jnp.int16)

    return jax.lax.map(assign, (jax.random.split(key, _DRAWS_AT_ONCE), draws))


@jax.jit
def _draw_rows(key: Array, family: Family, atoms: dict[str, Array], new: Array) -> Array:
    return family.draw_rows(key, atoms, new)
