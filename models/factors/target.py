"""The posterior that mean-field inference aims at, on the device, and the mode of its noise."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from npbayes.datasets.matrices import Matrix
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.models.factors.condensing import condensed
from npbayes.models.factors.definition import NOISE_SHAPE, LowRankDefinition, SVDDefinition
from npbayes.models.factors.scale_modes import Cumulative, Multiplicative
from npbayes.models.matrix.cells import (
    Cells,
    Product,
    cells_of,
    column_totals,
    dense_cells,
    floats,
    log_likelihood,
    num_observed,
    scale_log_likelihood,
    with_floats,
)
from npbayes.priors.compiling import pytree


@pytree
@dataclass(frozen=True)
class SVDTarget:
    """The cells are standardised, and `unit` is the scale that they were divided by."""

    cells: Cells
    hyperparameters: Hyperparameters
    unit: Array

    @property
    def shrinkage(self) -> Multiplicative:
        return Multiplicative(self.hyperparameters)

    def best_noise(self, position: Array, squares: Array) -> tuple[Array, Array]:
        """Given each column's sum of squared errors, return its precision, and the hyperparameters' position."""

        def height(noise_scale: Array) -> Array:
            return scale_log_likelihood(num_observed(self.cells), squares.sum(), noise_scale / self.unit)

        position = self.hyperparameters.improve_one(position, "noise_scale", height)
        noise = self.hyperparameters.values(position)["noise_scale"] / self.unit
        return jnp.full_like(squares, noise**-2), position


@pytree
@dataclass(frozen=True)
class FactorTarget:
    cells: Cells
    shrinkage: Multiplicative | Cumulative

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.shrinkage.hyperparameters

    @property
    def has_local(self) -> bool:
        return isinstance(self.shrinkage, Multiplicative)

    def best_noise(self, position: Array, squares: Array) -> tuple[Array, Array]:
        """As for `SVDTarget`. The precisions' common scale is found with them integrated out."""
        shapes = NOISE_SHAPE + column_totals(self.cells, self.cells.mask) / 2

        def height(scale: Array) -> Array:
            return jnp.sum(2 * NOISE_SHAPE * jnp.log(scale) - shapes * jnp.log1p(2 * scale**2 / (squares + 1e-20)))

        position = self.hyperparameters.improve_one(position, "relative_noise", height)
        return shapes / (self.hyperparameters.values(position)["relative_noise"] ** 2 + squares / 2), position


Target = SVDTarget | FactorTarget


def target_of(model: LowRankDefinition, standard: Matrix, condense: bool = False) -> Target:
    hyperparameters = with_floats(model.hyperparameters)
    if condense:
        cells: Cells = dense_cells(*condensed(standard.dense()))
    else:
        cells = cells_of(standard) if model.takes_sparse else dense_cells(standard.dense())
    if isinstance(model, SVDDefinition):
        return SVDTarget(cells, hyperparameters, floats(model.unit))
    return FactorTarget(cells, (Cumulative if model.shrinkage == "cumulative" else Multiplicative)(hyperparameters))


def with_log_likelihood(cells: Cells, product: Product, values: Values) -> dict[str, Array]:
    """Return the arrays of a draw that are worked out on the device, given its hyperparameters' `values`."""
    return product._asdict() | values | {"total_log_likelihood": log_likelihood(cells, product)}
