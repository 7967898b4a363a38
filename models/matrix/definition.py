"""The part of a matrix model's NumPyro model that is the same for all: its defaults, its units and its data."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray
from scipy import sparse

from npbayes.datasets.matrices import Matrix, read_matrix
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.zoo import Definition
from npbayes.priors.checks import check_finite, check_numbers

FIRST_LEVEL = 20
MIN_NOISE = 1e-4
"""The lower end of the default prior on the noise, as a share of the data's scale."""

_EXTREME_SCALE = 1e25


class Product(NamedTuple):
    """The standardised matrix is `offset` + `left`ᵀ·`right`, plus normal noise. Both sides are (component, ...)."""

    left: Array
    right: Array
    noise: Array
    offset: Any = 0.0


class MatrixModel(Definition):
    """A subclass is a dataclass with the fields `scale` and `truncation`, and its hyperparameters."""

    _hyperparameter_names: ClassVar[tuple[str, ...]]
    _takes_sparse: ClassVar[bool] = False
    scale: Any
    truncation: Any

    def __call__(self, data: Any = None, *, shape: tuple[int, int] | None = None) -> None:
        """Run the generative process: observe `data`, or draw a matrix of this `shape` from a resolved model."""
        matrix = None if data is None else read_matrix(data, takes_sparse=self._takes_sparse)
        model, shape = (self, shape) if matrix is None else (self._resolved(matrix), matrix.shape)
        if shape is None:
            raise TypeError("give the data, or a shape to draw from the prior")
        if not model._is_resolved:
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        left, right, noise, offset = model._sample(*shape, model.hyperparameters.sample())[0]
        centre, noise = model._centre(shape[1]) + model.scale * offset, model.scale * noise
        if matrix is not None and sparse.issparse(data):
            products = (left[:, matrix.cell_rows] * right[:, matrix.cell_columns]).sum(0)
            with numpyro.plate("cell", len(matrix.values)):
                numpyro.sample(
                    "x", dist.Normal(centre[matrix.cell_columns] + model.scale * products, noise), obs=matrix.values
                )
            return
        law = dist.Normal(centre + model.scale * (left.T @ right), noise)
        with numpyro.plate("row", shape[0], dim=-2), numpyro.plate("column", shape[1], dim=-1):
            if matrix is None:
                numpyro.sample("x", law)
            else:
                numpyro.sample("x", law.mask(~jnp.isnan(whole := matrix.dense())), obs=np.nan_to_num(whole))

    def __post_init__(self) -> None:
        self._check_positive(*(name for name in self._hyperparameter_names if getattr(self, name) is not None))
        if self.scale is not None:
            check_finite(scale=self.scale, positive=True)
        self._check_truncation()

    def resolve(self, data: Any) -> Self:
        """Return a copy with the defaults that follow the data, and an integer truncation."""
        return self._resolved(read_matrix(data, takes_sparse=self._takes_sparse).without_empty_rows())

    def _bind(self, data: Any = None, *extra: Any, **unknown: Any) -> Any:
        self._refuse_surplus("one matrix", extra, unknown)
        given = read_matrix(data, takes_sparse=self._takes_sparse)
        matrix = given.without_empty_rows()
        problem = self._problem(self._resolved(matrix), matrix, self.truncation == "auto")
        return problem if matrix is given else replace(problem, with_empty_rows=given)

    def _resolved(self, matrix: Matrix) -> Self:
        level = self._first_level(matrix) if self.truncation == "auto" else self.truncation
        return replace(self, truncation=level, **self._defaults(matrix))  # type: ignore[type-var]

    def _first_level(self, matrix: Matrix) -> int:
        return min(FIRST_LEVEL, *matrix.shape)

    def _standardised(self, values: NDArray[Any], columns: Any, num_columns: int) -> NDArray[np.float64]:
        scale = np.broadcast_to(self.scale, num_columns)
        return np.asarray((values - self._centre(num_columns)[columns]) / scale[columns])

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(**{name: getattr(self, name) for name in self._hyperparameter_names})

    @property
    def _is_resolved(self) -> bool:
        return self.truncation != "auto" and all(value is not None for value in vars(self).values())

    def _centre(self, num_columns: int) -> NDArray[np.float64]:
        raise NotImplementedError

    def _defaults(self, matrix: Matrix) -> dict[str, Any]:
        raise NotImplementedError

    def _sample(self, num_rows: int, num_columns: int, values: dict[str, Any]) -> tuple[Product, dict[str, Array]]:
        """Draw the standardised model, given the hyperparameters. Return it with the rest of a sampler's state."""
        raise NotImplementedError

    def _problem(self, model: Any, matrix: Matrix, automatic: bool) -> Any:
        raise NotImplementedError


class OneScaleModel(MatrixModel):
    """A model whose cells are all in one unit, with one noise scale, and which centres the columns only if asked."""

    center: Any
    noise_scale: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is not None:
            check_numbers(scale=self.scale)
        if not isinstance(self.center, bool | np.bool_):
            check_finite(center=self.center)

    @property
    def _is_resolved(self) -> bool:
        return super()._is_resolved and self.center is not True

    def _centre(self, num_columns: int) -> NDArray[np.float64]:
        return by_column("center", self.center, num_columns)

    def _defaults(self, matrix: Matrix) -> dict[str, Any]:
        is_wanted = isinstance(self.center, bool | np.bool_) and self.center
        center, scale = matrix.column_means(matrix.values) if is_wanted else self.center, self.scale
        if scale is None:
            deviations = matrix.values - by_column("center", center, matrix.shape[1])[matrix.cell_columns]
            scale = float(np.sqrt(np.mean(deviations**2)))
            if scale <= 1e-14 * np.abs(matrix.values).max():
                raise ValueError("data has nothing to explain: every cell is 0, or equals its column's centre")
        check_scale(scale, "data")
        noise = dist.LogUniform(MIN_NOISE * scale, 10 * scale) if self.noise_scale is None else self.noise_scale
        return {"center": center, "scale": scale, "noise_scale": noise}


def by_column(name: str, value: Any, num_columns: int) -> NDArray[np.float64]:
    if np.shape(value) not in ((), (num_columns,)):
        raise ValueError(
            f"{name} must be one number or {num_columns}, one for each column, not of shape {np.shape(value)}"
        )
    return np.broadcast_to(np.asarray(value, float), num_columns)


def check_scale(scale: float, place: str) -> None:
    if not 1 / _EXTREME_SCALE < scale < _EXTREME_SCALE:
        raise ValueError(f"{place} has a scale of {scale:.1g}, which float32 cannot hold; change its units")


def standard_normals(name: str, *shape: int) -> Array:
    return jnp.asarray(numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape))))
