"""What every engine records of a draw of a low-rank model."""

import jax.numpy as jnp
import numpy as np

from npbayes.datasets.matrices import Matrix
from npbayes.inference.kernels import Record
from npbayes.models.factors import rank
from npbayes.models.factors.definition import LowRankDefinition, SVDDefinition

_MAX_COLUMNS_TO_RECORD = 50


@np.errstate(all="ignore")  # the last components underflow, and the report tells of draws that are not finite
def completed(model: LowRankDefinition, matrix: Matrix, draw: Record, *, keeps_left: bool = True) -> Record:
    """Add what follows from a draw that has the fields of a `Product`. Of `left`, only its cross-products are read."""
    right, num_cells = np.asarray(draw["right"], float), len(matrix.values)
    noise, offset = (np.full(matrix.shape[1], np.asarray(draw[name]), float) for name in ("noise", "offset"))
    if isinstance(model, SVDDefinition):
        found = rank.of_matrix(np.asarray(draw["left"], float), right, noise[0], matrix.shape[0], num_cells)
    else:
        found = rank.of_covariance(right, noise, num_cells) | {"column_noise": noise}
        if len(noise) <= _MAX_COLUMNS_TO_RECORD:  # on a long table, few draws' matrices can be kept
            found["covariance"] = right.T @ right + np.diag(noise**2)
    whole, dtype = {**draw, "noise": noise, "offset": offset, **found}, jnp.result_type(float)
    kept = {name: np.asarray(values) for name, values in whole.items() if keeps_left or name != "left"}
    return {name: values.astype(dtype, "C") if values.ndim else values for name, values in kept.items()}
