"""The part of a matrix model's NumPyro definition that is the same for all: its defaults, its units and its data."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Literal, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse

from npbayes.arrays import Floats, Ints
from npbayes.datasets.matrices import Matrix, read_matrix
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, Values, log_uniform
from npbayes.inference.zoo import Definition
from npbayes.models.matrix.cells import Product
from npbayes.models.matrix.screening import without_wild_cells
from npbayes.priors.checks import check_finite, check_numbers

FIRST_TRUNCATION = 20
MIN_NOISE = 1e-4
"""The lower end of the default prior on the noise, as a share of the data's scale."""

_MAX_SCALE = 1e25


class Prior(Protocol):
    """A model's latent sites, in standardised units. It is a pytree, so code compiled for one serves all like it."""

    def sample(self, num_rows: int, num_columns: int) -> tuple[Product, Values]:
        """Return the matrix's factors, and the hyperparameters."""


class Units(NamedTuple):
    """A cell is its column's `centre`, plus its `scale` times a standardised value."""

    centre: Floats
    scale: Floats

    def standardise(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        return (values - self.centre[columns]) / self.scale[columns]

    def restore(self, standard: Floats, columns: Ints | slice = slice(None)) -> Floats:
        return self.centre[columns] + self.scale[columns] * standard


class MatrixModel(Definition, ABC):
    """A subclass is a dataclass with the fields `scale` and `truncation`, and its hyperparameters."""

    takes_sparse = False
    scale: ArrayLike | None
    truncation: int | Literal["auto"]

    def __call__(self, data: object = None, *, shape: tuple[int, int] | None = None) -> None:
        """Run the generative process: observe `data`, or draw a matrix of this `shape` from a resolved model."""
        matrix = None if data is None else self.read(data)[0]
        model, shape = (self, shape) if matrix is None else (self.resolved_for(matrix), matrix.shape)
        if shape is None:
            raise TypeError("give the data, or a shape to draw from the prior")
        if model.truncation == "auto" or not model.has_defaults:
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        (left, right, noise, offset), units = model.prior.sample(*shape)[0], model.units(shape[1])
        centre, right, noise = units.centre + offset * units.scale, right * units.scale, noise * units.scale
        if matrix is not None and sparse.issparse(data):
            rows, columns = matrix.cell_rows, matrix.cell_columns
            means = centre[columns] + (left[:, rows] * right[:, columns]).sum(0)
            with numpyro.plate("cell", len(matrix.values)):
                numpyro.sample("x", dist.Normal(means, noise[columns]), obs=matrix.values)
            return
        cells = dist.Normal(centre + left.T @ right, noise)
        with numpyro.plate("row", shape[0], dim=-2), numpyro.plate("column", shape[1], dim=-1):
            if matrix is None:
                numpyro.sample("x", cells)
            else:
                numpyro.sample("x", cells.mask(~jnp.isnan(whole := matrix.dense())), obs=np.nan_to_num(whole))

    def __post_init__(self) -> None:
        self._check_positive(*(name for name in self._hyperparameter_names if getattr(self, name) is not None))
        if self.scale is not None:
            check_finite(scale=self.scale, positive=True)
        self._check_truncation()

    def resolve(self, data: object) -> Self:
        """Return a copy with the defaults that follow the data, and an integer truncation."""
        return self.resolved_for(self.read(data)[0].without_empty_rows())

    def read(self, data: object) -> tuple[Matrix, str]:
        # Return the matrix, and a notice of any cells that were set aside lest they set the default scale.
        matrix = read_matrix(data, takes_sparse=self.takes_sparse)
        return without_wild_cells(matrix) if self.scale is None else (matrix, "")

    def resolved_for(self, matrix: Matrix) -> Self:
        size = self._first_truncation(matrix) if self.truncation == "auto" else self.truncation
        return replace(self, truncation=size, **self._defaults(matrix))  # type: ignore[type-var]

    def units(self, num_columns: int) -> Units:
        return Units(self._centre(num_columns), by_column("scale", self.scale, num_columns))

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(**{name: getattr(self, name) for name in self._hyperparameter_names})

    @property
    def size(self) -> int:
        return int(self.truncation)

    @property
    @abstractmethod
    def prior(self) -> Prior: ...

    @property
    @abstractmethod
    def has_defaults(self) -> bool: ...

    @property
    @abstractmethod
    def _hyperparameter_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _centre(self, num_columns: int) -> Floats: ...

    @abstractmethod
    def _defaults(self, matrix: Matrix) -> dict[str, object]: ...

    def _first_truncation(self, matrix: Matrix) -> int:
        return min(FIRST_TRUNCATION, *matrix.shape)


class OneScaleModel(MatrixModel):
    """A model whose cells are all in one unit, with one noise scale, and which centres the columns only if asked."""

    center: ArrayLike
    scale: float | None
    noise_scale: Hyperparameter | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is not None:
            check_numbers(scale=self.scale)
        if not isinstance(self.center, bool | np.bool_):
            check_finite(center=self.center)

    @property
    def unit(self) -> float:
        assert self.scale is not None
        return self.scale

    @property
    def has_defaults(self) -> bool:
        return self.center is not True and all(value is not None for value in vars(self).values())

    def _centre(self, num_columns: int) -> Floats:
        return by_column("center", self.center, num_columns)

    def _defaults(self, matrix: Matrix) -> dict[str, object]:
        is_wanted = isinstance(self.center, bool | np.bool_) and self.center
        center, scale = matrix.column_means(matrix.values) if is_wanted else self.center, self.scale
        if scale is None:
            deviations = matrix.values - by_column("center", center, matrix.shape[1])[matrix.cell_columns]
            scale = float(np.sqrt(np.mean(deviations**2)))
            if scale <= 1e-14 * np.abs(matrix.values).max():
                raise ValueError("data has nothing to explain: every cell is 0, or equals its column's centre")
        check_scale(scale, "data")
        priors = {name: prior for name, prior in self._default_priors(scale).items() if getattr(self, name) is None}
        return {"center": center, "scale": scale, **priors}

    def _default_priors(self, scale: float) -> dict[str, dist.Distribution]:
        return {"noise_scale": log_uniform(MIN_NOISE * scale, 10 * scale)}


def by_column(name: str, value: ArrayLike | None, num_columns: int) -> Floats:
    values = np.asarray(value, float)
    if values.shape not in ((), (num_columns,)):
        raise ValueError(
            f"{name} must be one number or {num_columns}, one for each column, not of shape {values.shape}"
        )
    return np.broadcast_to(values, num_columns)


def column_spreads(matrix: Matrix) -> Floats:
    deviations = matrix.values - matrix.column_means(matrix.values)[matrix.cell_columns]
    return np.sqrt(matrix.column_means(deviations**2))


def check_scale(scale: float, place: str) -> None:
    if not 1 / _MAX_SCALE < scale < _MAX_SCALE:
        raise ValueError(f"{place} has a scale of {scale:.1g}, which float32 cannot hold; change its units")


def standard_normals(name: str, *shape: int) -> Array:
    return jnp.asarray(numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape))))
