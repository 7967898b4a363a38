"""Sums over a matrix's observed cells, at the cost of the whole matrix or of those cells, whichever is less."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from npbayes.arrays import Floats
from npbayes.datasets.matrices import Matrix
from npbayes.models.matrix.sums import by_group, over_rows
from npbayes.priors.compiling import pytree

MIN_DENSITY = 0.15

Tree = TypeVar("Tree")


class Product(NamedTuple):
    """The standardised matrix is `offset` + `left`ᵀ·`right`, plus normal noise. Both sides are (component, ...)."""

    left: Array
    right: Array
    noise: Array
    offset: Array | float = 0.0


@pytree
@dataclass(frozen=True)
class Dense:
    """An array of cells is the whole matrix, with 0 in the missing ones. `mask` is 1 in the observed ones.

    With `weights`, each row stands for that many in a sum over the rows.
    """

    values: Array
    mask: Array
    weights: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def product(self, left: Array, right: Array) -> Array:
        return self.mask * (left.T @ right)

    def outer(self, by_row: Array, by_column: Array) -> Array:
        return self.mask * by_row[:, None] * by_column

    def row_sums(self, cells: Array, by_column: Array) -> Array:
        return cells @ by_column

    def column_sums(self, cells: Array, by_row: Array) -> Array:
        return over_rows(by_row * row_weights(self), cells)


@pytree
@dataclass(frozen=True)
class Sparse:
    """An array of cells is a list, in the order of `rows` and `columns`."""

    values: Array
    mask: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = field(metadata={"static": True})

    def product(self, left: Array, right: Array) -> Array:
        def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            return total + self.outer(*pair), None

        return jax.lax.scan(add, jnp.zeros_like(self.values), (left, right))[0]

    def outer(self, by_row: Array, by_column: Array) -> Array:
        return by_row[self.rows] * by_column[self.columns]

    def row_sums(self, cells: Array, by_column: Array) -> Array:
        return jax.ops.segment_sum(cells * by_column[self.columns], self.rows, self.shape[0], indices_are_sorted=True)

    def column_sums(self, cells: Array, by_row: Array) -> Array:
        return by_group(cells * by_row[self.rows], self.columns, self.shape[1])


Cells = Dense | Sparse


def cells_of(matrix: Matrix) -> Cells:
    if matrix.density >= MIN_DENSITY:
        return dense_cells(matrix.dense())
    rows, columns = jax.device_put((matrix.cell_rows, matrix.cell_columns))
    return Sparse(floats(matrix.values), floats(np.ones(len(matrix.values))), rows, columns, matrix.shape)


def dense_cells(whole: Floats, weights: Floats | None = None) -> Dense:
    seen = ~np.isnan(whole)
    values = floats(whole if seen.all() else np.where(seen, whole, 0))
    return Dense(values, floats(seen), None if weights is None else floats(weights))


def floats(values: ArrayLike) -> Array:
    """Bring numbers to the device in JAX's float type, so that no weak type causes a second compiling."""
    on_device: Array = jax.device_put(np.asarray(values, jnp.result_type(float)))
    return on_device


def with_floats(tree: Tree) -> Tree:
    mapped: Tree = jax.tree.map(floats, tree)
    return mapped


def row_weights(cells: Cells) -> Array:
    return cells.weights if isinstance(cells, Dense) and cells.weights is not None else jnp.ones(cells.shape[0])


def num_observed(cells: Cells) -> Array:
    if isinstance(cells, Dense) and cells.weights is not None:
        return jnp.sum(cells.weights[:, None] * cells.mask)
    return cells.mask.sum()


def column_totals(cells: Cells, values: Array) -> Array:
    return cells.column_sums(values, jnp.ones(cells.shape[0]))


def residuals(cells: Cells, product: Product) -> Array:
    offset = cells.outer(jnp.ones(cells.shape[0]), jnp.broadcast_to(product.offset, cells.shape[1]))
    return cells.values - offset - cells.product(product.left, product.right)


def log_likelihood(cells: Cells, product: Product) -> Array:
    squares, counts = column_totals(cells, residuals(cells, product) ** 2), column_totals(cells, cells.mask)
    return -jnp.sum(squares / product.noise**2 + counts * jnp.log(2 * jnp.pi * product.noise**2)) / 2


def scale_log_likelihood(count: Array, squares: Array, scale: Array) -> Array:
    """Return the log density of `count` centred normals, less its maximum, which would swamp it in float32."""
    distance = jnp.log(scale) - jnp.log(jnp.maximum(squares, 1e-30) / jnp.maximum(count, 1)) / 2
    return jnp.where(count > 0, -count * (distance + jnp.expm1(-2 * distance) / 2), 0.0)
