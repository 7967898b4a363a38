"""The low-rank models as NumPyro definitions."""

from dataclasses import dataclass, field
from typing import Literal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike

from npbayes.arrays import Floats
from npbayes.datasets.matrices import Matrix
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, Values, log_uniform
from npbayes.models.matrix.cells import Product
from npbayes.models.matrix.definition import (
    MatrixModel,
    OneScaleModel,
    by_column,
    check_scale,
    column_spreads,
    standard_normals,
)
from npbayes.priors.checks import check_finite
from npbayes.priors.compiling import pytree
from npbayes.priors.shrinkage import cumulative_shrinkage_loadings, multiplicative_gamma_scales

LOCAL_FREEDOM = 3.0
NOISE_SHAPE = 2.0
SLAB = {"slab_shape": 2.0, "slab_scale": 0.05, "spike_variance": 1e-4}
"""For standardised columns. A slab loading is seldom under 0.1, and a spike's is lost in any noise."""

_SHAPES = ("first_shape", "later_shape")
_HYPERPARAMETERS = {"multiplicative": _SHAPES, "cumulative": ("concentration",)}


@pytree
@dataclass(frozen=True)
class SVDPrior:
    """`unit` is the scale that the cells are divided by."""

    hyperparameters: Hyperparameters
    unit: float
    size: int = field(metadata={"static": True})

    def sample(self, num_rows: int, num_columns: int) -> tuple[Product, Values]:
        values, size = self.hyperparameters.sample(), self.size
        scales = _scales(values, size)
        weights = standard_normals("standard_values", size) * scales
        u, v = standard_normals("u", size, num_rows), standard_normals("v", size, num_columns)
        return Product(u, weights[:, None] * v, values["noise_scale"] / self.unit), values


@pytree
@dataclass(frozen=True)
class FactorPrior:
    hyperparameters: Hyperparameters
    shrinkage: str = field(metadata={"static": True})
    size: int = field(metadata={"static": True})

    def sample(self, num_rows: int, num_columns: int) -> tuple[Product, Values]:
        values = self.hyperparameters.sample()
        loadings = self._sample_loadings(values, num_columns)
        variances = dist.InverseGamma(NOISE_SHAPE, values["relative_noise"] ** 2).expand([num_columns]).to_event(1)
        noise = jnp.sqrt(numpyro.sample("noise_variances", variances))
        scores = standard_normals("scores", self.size, num_rows)
        return Product(scores, loadings, noise, standard_normals("means", num_columns)), values

    def _sample_loadings(self, values: Values, num_columns: int) -> Array:
        size = self.size
        if self.shrinkage == "cumulative":
            return cumulative_shrinkage_loadings("loadings", values["concentration"], size, size=num_columns, **SLAB).T
        scales, standard = _scales(values, size), dist.StudentT(LOCAL_FREEDOM).expand([size, num_columns])
        return scales[:, None] * numpyro.sample("standard_loadings", standard.to_event(2))


def _scales(values: Values, size: int) -> Array:
    return jnp.exp(multiplicative_gamma_scales("scales", size, **{name: values[name] for name in _SHAPES}))


def _first_shape() -> dist.Distribution:
    return dist.LogNormal(1.5, 1.0)


def _later_shape() -> dist.Distribution:
    return dist.Uniform(2.0, 6.0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SVDDefinition(OneScaleModel):
    center: ArrayLike = False
    scale: float | None = None
    noise_scale: Hyperparameter | None = None
    first_shape: Hyperparameter = field(default_factory=_first_shape)
    later_shape: Hyperparameter = field(default_factory=_later_shape)
    truncation: int | Literal["auto"] = "auto"

    takes_sparse = True
    _hyperparameter_names = ("noise_scale", *_SHAPES)

    @property
    def prior(self) -> SVDPrior:
        return SVDPrior(self.hyperparameters, self.unit, self.size)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorDefinition(MatrixModel):
    shrinkage: Literal["multiplicative", "cumulative"] = "multiplicative"
    mean: ArrayLike | None = None
    scale: ArrayLike | None = None
    relative_noise: Hyperparameter = field(default_factory=lambda: log_uniform(0.003, 3.0))
    first_shape: Hyperparameter | None = None
    later_shape: Hyperparameter | None = None
    concentration: Hyperparameter | None = None
    truncation: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if self.shrinkage not in _HYPERPARAMETERS:
            raise ValueError(f"shrinkage must be 'multiplicative' or 'cumulative', not {self.shrinkage!r}")
        usual = {"first_shape": _first_shape(), "later_shape": _later_shape(), "concentration": dist.Gamma(2.0, 0.4)}
        for name, prior in usual.items():
            if name in self._hyperparameter_names and getattr(self, name) is None:
                self._set(**{name: prior})
            elif name not in self._hyperparameter_names and getattr(self, name) is not None:
                raise ValueError(f"{name} does not belong to shrinkage={self.shrinkage!r}; leave it out")
        if self.mean is not None:
            check_finite(mean=self.mean)
        super().__post_init__()

    @property
    def prior(self) -> FactorPrior:
        return FactorPrior(self.hyperparameters, self.shrinkage, self.size)

    @property
    def has_defaults(self) -> bool:
        return self.mean is not None and self.scale is not None

    @property
    def _hyperparameter_names(self) -> tuple[str, ...]:
        return "relative_noise", *_HYPERPARAMETERS[self.shrinkage]

    def _centre(self, num_columns: int) -> Floats:
        return by_column("mean", self.mean, num_columns)

    def _defaults(self, matrix: Matrix) -> dict[str, object]:
        chosen = {
            "mean": matrix.column_means(matrix.values) if self.mean is None else self.mean,
            "scale": _checked_spreads(matrix) if self.scale is None else self.scale,
        }
        return {name: by_column(name, value, matrix.shape[1]).copy() for name, value in chosen.items()}


LowRankDefinition = SVDDefinition | FactorDefinition


def _checked_spreads(matrix: Matrix) -> Floats:
    means, spreads = matrix.column_means(matrix.values), column_spreads(matrix)
    counts = np.bincount(matrix.cell_columns, minlength=matrix.shape[1])
    for name, count, spread, mean in zip(matrix.columns, counts, spreads, means, strict=True):
        if count < 2 or spread <= 1e-14 * abs(mean):
            cause = "is constant" if count > 1 else f"has {'only one' if count else 'no'} observed value"
            raise ValueError(f"column {name!r} {cause}, so it has no scale; drop it, or give scale=")
        check_scale(spread, f"column {name!r}")
    return spreads
