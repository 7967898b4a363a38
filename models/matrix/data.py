"""A user's matrix as the kernels take it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from npbayes.datasets.matrices import Matrix
from npbayes.inference.runtime import warn
from npbayes.models.matrix.definition import MatrixModel, Units
from npbayes.models.matrix.screening import refuse_copied_columns

Model = TypeVar("Model", bound=MatrixModel)

MIN_TALL = 50_000
"""From this many rows on, a fit does without draws of the rows' coefficients where it can."""


@dataclass(frozen=True)
class MatrixData:
    """The kernels see `matrix`, which is the `given` one without its empty rows, so those change no count."""

    given: Matrix
    matrix: Matrix
    units: Units
    set_aside: str = ""  # the notice of any wild cells, which `given` lacks

    @cached_property
    def standard(self) -> Matrix:
        values = self.units.standardise(self.matrix.values, self.matrix.cell_columns)
        return replace(self.matrix, values=np.asarray(values, float))

    @property
    def has_empty_rows(self) -> bool:
        return self.given is not self.matrix

    @cached_property
    def log_jacobian(self) -> float:
        """What the log-likelihood gains on the way back to the data's units."""
        counts = np.bincount(self.matrix.cell_columns, minlength=self.matrix.shape[1])
        return -float(np.log(self.units.scale) @ counts)


def read(model: Model, data: object) -> tuple[Model, MatrixData]:
    """Return the resolved model and the checked data."""
    given, set_aside = model.read(data)
    matrix = given.without_empty_rows()
    if model.scale is None:
        refuse_copied_columns(matrix)
    if set_aside:
        warn(f"a cell is {set_aside}")
    model = model.resolved_for(matrix)
    return model, MatrixData(given, matrix, model.units(matrix.shape[1]), set_aside)
