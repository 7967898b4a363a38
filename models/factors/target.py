"""What the kernels of both low-rank models share: the posterior that they aim at, their start, and a draw's arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.datasets.matrices import Matrix
from npbayes.inference.hyperparameters import Values
from npbayes.models.factors.condensing import Moments, condensed
from npbayes.models.factors.definition import LowRankDefinition, SVDDefinition
from npbayes.models.factors.factor_gibbs import FactorTarget
from npbayes.models.factors.rows import PackedRows
from npbayes.models.factors.scales import Cumulative, Multiplicative, Scales, scales_at
from npbayes.models.factors.starting import MaximumLikelihood, spectral_start
from npbayes.models.factors.svd_gibbs import SVDTarget
from npbayes.models.matrix.cells import MIN_DENSITY, Product, cells_of, dense_cells, floats, log_likelihood, with_floats
from npbayes.models.matrix.data import MIN_TALL

Target = SVDTarget | FactorTarget

_MIN_ROWS_FOR_A_COLUMN = 10
_MIN_ROWS_FOR_MOMENTS = 500


def target_of(model: LowRankDefinition, standard: Matrix, condense: bool = False) -> Target:
    hyperparameters = with_floats(model.hyperparameters)
    if isinstance(model, SVDDefinition):
        cells = dense_cells(*condensed(standard.dense())) if condense else cells_of(standard)
        return SVDTarget(cells, hyperparameters, floats(model.unit))
    table, process = standard.dense(), (Cumulative if model.shrinkage == "cumulative" else Multiplicative)
    rows = PackedRows.of(table, model.size)
    if condense:  # both forms start with the incomplete rows
        rows = replace(rows, missing_in_table=rows.missing)
    return FactorTarget(
        dense_cells(*condensed(table)) if condense else dense_cells(table), rows, process(hyperparameters)
    )


def has_complete_rows(matrix: Matrix, min_rows: int) -> bool:
    min_rows = max(min_rows, _MIN_ROWS_FOR_A_COLUMN * matrix.shape[1])
    return matrix.density >= MIN_DENSITY and matrix.num_complete_rows >= min_rows


@dataclass(frozen=True)
class Starts:
    """Called with a key, it returns a product near the posterior, with its scales."""

    model: LowRankDefinition
    standard: Matrix
    target: Target

    def __call__(self, key: Key) -> tuple[Product, Scales]:
        rng, size, matrix = np.random.default_rng(key), self.model.size, self.standard
        if has_complete_rows(matrix, min(MIN_TALL, max(_MIN_ROWS_FOR_MOMENTS, matrix.shape[1] ** 2))):
            start = self._maximum.start(rng, np.asarray(self.target.cells.values), size)
        else:
            start = spectral_start(rng, matrix, size)
        noise, scale = float(np.mean(start.noise)), float(np.mean(np.asarray(self.model.scale)))
        near = {"noise_scale": noise * scale, "relative_noise": noise, "concentration": size / 2}
        product = Product(floats(start.left), floats(start.right), floats(start.noise), floats(start.offset))
        position = floats(self.model.hyperparameters.position_near(**near))
        return product, scales_at(floats(np.log(start.scales)), position)

    @cached_property
    def _maximum(self) -> MaximumLikelihood:
        moments, one_noise = Moments.of_complete_rows(self.standard.dense()), isinstance(self.target, SVDTarget)
        return MaximumLikelihood.of(moments.about_zero() if one_noise else moments, self.model.size, one_noise)


def describe(target: Target, product: Product, values: Values) -> dict[str, Array]:
    """Return the arrays of a draw, given its hyperparameters' `values`."""
    return describe_columns(target, product, values, log_likelihood(target.cells, product)) | {"left": product.left}


def describe_columns(target: Target, product: Product, values: Values, likelihood: Array) -> dict[str, Array]:
    """Return them without the rows' side, of which only the cross-products need be right."""
    by_column = {name: jnp.broadcast_to(getattr(product, name), target.cells.shape[1]) for name in ("noise", "offset")}
    return {"right": product.right, "total_log_likelihood": likelihood} | by_column | values | target.describe(product)
