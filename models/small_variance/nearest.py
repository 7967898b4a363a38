"""Each row's nearest centre, as float64 would find it, at the speed of float32.

A matrix product in float32 decides nearly every row. Those that its rounding error leaves in doubt are done again.
"""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from npbayes.arrays import Floats, Ints
from npbayes.inference.allowance import num_cores
from npbayes.inference.runtime import Pool, entry_point
from npbayes.models.small_variance.descent import squared_lengths

FAR, _DOUBTFUL = -1, -2
_MIN_CELLS_TO_COMPILE = 200_000
_BLOCK = 1024
_ELEMENTS_AT_ONCE = 2**20


class Rows:
    """Float64 `values` of shape (rows, columns), ready for many searches."""

    def __init__(self, values: Floats) -> None:
        self.values = np.ascontiguousarray(values)

    def nearest(self, centres: Floats, reach: float = np.inf) -> Ints:
        """Return each row's nearest centre, or `FAR` if its squared distance is above `reach`."""
        if self.values.size < _MIN_CELLS_TO_COMPILE:
            return nearest(self.values, centres, reach)
        labels = self._screened(centres, reach)
        doubtful = np.flatnonzero(labels == _DOUBTFUL)
        labels[doubtful] = nearest(self.values[doubtful], centres, reach)
        return labels

    def squared_error(self, centres: Floats, labels: Ints) -> float:
        parts = _slices(*self.values.shape)
        return float(sum(np.square(self.values[part] - centres[labels[part]]).sum() for part in parts))

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.values.mean(0))

    @cached_property
    def scatter(self) -> float:
        """The sum of squares about the mean."""
        return self.squared_error(self.mean[None], np.zeros(len(self.values), int))

    @property
    def _unit(self) -> float:
        return float(np.sqrt(self.scatter / len(self.values))) or 1.0

    @cached_property
    def _shares(self) -> list[tuple[Array, Array]]:
        """For each core, standardised rows as (block, column, row), and their squared lengths."""
        (num_rows, width), cores = self.values.shape, num_cores()
        blocks = np.zeros((-(-num_rows // (_BLOCK * cores)) * cores, width, _BLOCK), np.float32)
        for block, start in zip(blocks, range(0, num_rows, _BLOCK), strict=False):
            rows = self.values[start : start + _BLOCK]
            block[:, : len(rows)] = ((rows - self.mean) / self._unit).T
        return [jax.device_put((share, np.einsum("bcr,bcr->br", share, share))) for share in np.split(blocks, cores)]

    @entry_point
    def _screened(self, centres: Floats, reach: float) -> Ints:
        standard, spare = (centres - self.mean) / self._unit, -len(centres) % 8  # spare slots save compiling again
        lengths = np.minimum(squared_lengths(standard), 1e30)
        padded = np.pad(standard.clip(-1e15, 1e15), [(0, spare), (0, 0)]), np.append(lengths, np.full(spare, np.inf))
        arguments = [np.asarray(v, np.float32) for v in (*padded, lengths.max(), min(reach / self._unit**2, 1e35))]
        with Pool(len(self._shares)) as pool:
            found = pool.map(lambda share: np.asarray(_screen(*share, *arguments)), self._shares)
            return np.asarray(np.concatenate(list(found)).ravel()[: len(self.values)])


def nearest(values: Floats, centres: Floats, reach: float = np.inf) -> Ints:
    """Do as `Rows.nearest` does, directly."""
    labels = np.empty(len(values), np.int32)
    for part in _slices(len(values), len(centres)):
        squares = distances(values[part], centres)
        labels[part] = np.where(squares.min(1) > reach, FAR, squares.argmin(1))
    return labels


def distances(values: Floats, centres: Floats) -> Floats:
    """Return the squared distances, as (row, centre)."""
    return np.asarray(scipy.spatial.distance.cdist(values, centres, "sqeuclidean"))


def _slices(num_rows: int, width: int) -> list[slice]:
    size = max(_ELEMENTS_AT_ONCE // width, 1)
    return [slice(start, start + size) for start in range(0, num_rows, size)]


@jax.jit  # XLA's own options make this loop a third faster than ours do
def _screen(
    blocks: Array, lengths: Array, centres: Array, centre_lengths: Array, longest: Array, reach: Array
) -> Array:
    size = len(centres)
    codes = jnp.arange(size, 2 * size, dtype=jnp.float32)[:, None]  # any two add up to more than any one
    rounding = (2 * centres.shape[1] + 16) * float(np.finfo(np.float32).eps)

    def screen(block: tuple[Array, Array]) -> Array:
        columns, length = block
        scores = centre_lengths[:, None] - 2 * jnp.matmul(centres, columns, precision="highest")
        lowest, margin = scores.min(0), rounding * (length + longest)
        labels = jnp.where(scores <= lowest + margin, codes, 0).sum(0).astype(jnp.int32) - size
        excess = lowest + length - reach
        return jnp.where(excess > margin, FAR, jnp.where((labels < size) & (excess < -margin), labels, _DOUBTFUL))

    return jnp.asarray(jax.lax.map(screen, (blocks, lengths)), jnp.int32)
