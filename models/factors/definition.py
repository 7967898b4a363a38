"""The low-rank models as NumPyro models."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray

from npbayes.datasets.matrices import Matrix
from npbayes.inference.hyperparameters import Hyperparameter
from npbayes.inference.serialization import registered
from npbayes.models.factors.condensing import condensed
from npbayes.models.factors.factor_gibbs import LOCAL_FREEDOM, NOISE_SHAPE, FactorTarget
from npbayes.models.factors.problem import FactorProblem
from npbayes.models.factors.rows import PackedRows
from npbayes.models.factors.shrinkage import SLAB, Cumulative, Multiplicative
from npbayes.models.factors.svd_gibbs import SVDTarget
from npbayes.models.matrix.cells import cells_of, dense_cells, floats
from npbayes.models.matrix.definition import (
    MatrixModel,
    OneScaleModel,
    Product,
    by_column,
    check_scale,
    standard_normals,
)
from npbayes.priors.checks import check_finite
from npbayes.priors.shrinkage import cumulative_shrinkage_loadings, multiplicative_gamma_scales

_SHAPES = ("first_shape", "later_shape")
_LAWS: dict[str, Any] = {"multiplicative": (Multiplicative, _SHAPES), "cumulative": (Cumulative, ("concentration",))}


def _first_shape() -> dist.Distribution:
    return dist.LogNormal(1.5, 1.0)


def _later_shape() -> dist.Distribution:
    return dist.Uniform(2.0, 6.0)


@registered("ShrinkageSVD")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShrinkageSVD(OneScaleModel):
    """A low-rank matrix plus noise, with no rank to choose.

    ::

        δ_1 ~ Gamma(first_shape, 1)     δ_l ~ Gamma(later_shape, 1)     λ_k ~ Normal(0, 1 / ∏_{l≤k} δ_l)
        u_ik, v_jk ~ Normal(0, 1)       x_ij ~ Normal(center_j + scale·Σ_k λ_k·u_ik·v_jk, noise_scale²)

    The data are a table whose cells may be missing, or a SciPy sparse matrix whose stored cells are the observed ones.

    Parameters
    ----------
    center
        ``True`` subtracts the columns' means, and numbers subtract those.
    scale
        The size of a typical cell, by default their root mean square.
    noise_scale
        In the data's units. Like the next two, it is a number, or a prior to learn it under. By default log-uniform
        from 0.0001 to 10 times `scale`.
    first_shape, later_shape
        Larger means a smaller first component, and a faster decay. By default LogNormal(1.5, 1) and Uniform(2, 6).
    truncation
        The number of components. ``"auto"`` starts at 20, and doubles it while the weakest can still be detected.

    References
    ----------
    Bhattacharya and Dunson (2011), for the multiplicative gamma process.
    """

    center: Any = False
    scale: float | None = None
    noise_scale: Hyperparameter | None = None
    first_shape: Hyperparameter = field(default_factory=_first_shape)
    later_shape: Hyperparameter = field(default_factory=_later_shape)
    truncation: int | Literal["auto"] = "auto"

    _hyperparameter_names = ("noise_scale", *_SHAPES)
    _takes_sparse = True
    _packs_rows = False
    _problem = FactorProblem

    def _sample(self, num_rows: int, num_columns: int, values: dict[str, Any]) -> tuple[Product, dict[str, Array]]:
        size = int(self.truncation)
        log_scales = multiplicative_gamma_scales("scales", size, **{name: values[name] for name in _SHAPES})
        weights = standard_normals("standard_values", size) * jnp.exp(log_scales)
        u, v = standard_normals("u", size, num_rows), standard_normals("v", size, num_columns)
        return Product(u, weights[:, None] * v, values["noise_scale"] / self.scale), {"log_scales": log_scales}

    def _target(self, standard: Matrix, condense: bool = False) -> SVDTarget:
        cells = dense_cells(*condensed(standard.dense())) if condense else cells_of(standard)
        return SVDTarget(cells, *floats((self.hyperparameters, self.scale)))


@registered("InfiniteFactorAnalysis")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InfiniteFactorAnalysis(MatrixModel):
    """Factor analysis, with no number of factors to choose. In units of `scale` around `mean`:

    ::

        δ_1 ~ Gamma(first_shape, 1)     δ_l ~ Gamma(later_shape, 1)     Λ_jk ~ StudentT(3) / √∏_{l≤k} δ_l
        μ_j ~ Normal(0, 1)              ψ_j ~ InverseGamma(2, relative_noise²)
        η_i ~ Normal(0, I)              x_i ~ Normal(μ + Λ·η_i, diag ψ)

    The data are a table whose cells may be missing. Each column has its own units and its own noise.

    Parameters
    ----------
    shrinkage
        ``"multiplicative"`` is the above. Under ``"cumulative"``, a factor's loadings are normal, and are either of a
        useful size or next to 0, the more likely the later the factor (`priors.cumulative_shrinkage_loadings`).
    mean, scale
        For each column, by default its mean and standard deviation. They set the priors, and μ is still learned.
    relative_noise
        The typical noise as a share of a column's scale. Like the next three, it is a number, or a prior to learn it
        under. By default LogUniform(0.003, 3).
    first_shape, later_shape
        Of the multiplicative process, as for `ShrinkageSVD`.
    concentration
        Of the cumulative process: the expected number of useful factors. By default Gamma(2, 0.4).
    truncation
        The number of factors. ``"auto"`` starts at 20, and doubles it while the weakest can still be detected.

    References
    ----------
    Bhattacharya and Dunson (2011); Legramanti, Durante and Dunson (2020).
    """

    shrinkage: Literal["multiplicative", "cumulative"] = "multiplicative"
    mean: Any = None
    scale: Any = None
    relative_noise: Hyperparameter = field(default_factory=lambda: dist.LogUniform(0.003, 3.0))
    first_shape: Hyperparameter | None = None
    later_shape: Hyperparameter | None = None
    concentration: Hyperparameter | None = None
    truncation: int | Literal["auto"] = "auto"

    _packs_rows = True
    _problem = FactorProblem

    def _sample(self, num_rows: int, num_columns: int, values: dict[str, Any]) -> tuple[Product, dict[str, Array]]:
        size, rest = int(self.truncation), {}
        if self.shrinkage == "cumulative":
            loadings = cumulative_shrinkage_loadings(
                "loadings", values["concentration"], size, size=num_columns, **SLAB
            ).T
        else:
            rest["log_scales"] = multiplicative_gamma_scales("scales", size, **{name: values[name] for name in _SHAPES})
            standard = numpyro.sample(
                "standard_loadings", dist.StudentT(LOCAL_FREEDOM).expand([size, num_columns]).to_event(2)
            )
            loadings = jnp.exp(rest["log_scales"])[:, None] * standard
        variances = dist.InverseGamma(NOISE_SHAPE, values["relative_noise"] ** 2).expand([num_columns]).to_event(1)
        noise = jnp.sqrt(numpyro.sample("noise_variances", variances))
        return Product(
            standard_normals("scores", size, num_rows), loadings, noise, standard_normals("means", num_columns)
        ), rest

    def __post_init__(self) -> None:
        if self.shrinkage not in _LAWS:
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
    def _hyperparameter_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return "relative_noise", *_LAWS[self.shrinkage][1]

    @property
    def _is_resolved(self) -> bool:
        return self.truncation != "auto" and self.mean is not None and self.scale is not None

    def _centre(self, num_columns: int) -> NDArray[np.float64]:
        return by_column("mean", self.mean, num_columns)

    def _defaults(self, matrix: Matrix) -> dict[str, Any]:
        means, size = matrix.column_means(matrix.values), matrix.shape[1]
        spreads = np.sqrt(matrix.column_means((matrix.values - means[matrix.cell_columns]) ** 2))
        counts = np.bincount(matrix.cell_columns, minlength=size)
        for name, count, spread, mean in (
            zip(matrix.columns, counts, spreads, means, strict=True) if self.scale is None else ()
        ):
            if count < 2 or spread <= 1e-14 * abs(mean):
                cause = "is constant" if count > 1 else f"has {'only one' if count else 'no'} observed value"
                raise ValueError(f"column {name!r} {cause}, so it has no scale; drop it, or give scale=")
            check_scale(spread, f"column {name!r}")
        chosen = {
            "mean": means if self.mean is None else self.mean,
            "scale": spreads if self.scale is None else self.scale,
        }
        return {name: by_column(name, value, size).copy() for name, value in chosen.items()}

    def _target(self, standard: Matrix, condense: bool = False) -> FactorTarget:
        table, law = standard.dense(), _LAWS[self.shrinkage][0](floats(self.hyperparameters))
        rows = PackedRows.of(table, int(self.truncation))
        if condense:  # both forms start with the incomplete rows
            return FactorTarget(dense_cells(*condensed(table)), replace(rows, table_gaps=rows.gaps), law)
        return FactorTarget(dense_cells(table), rows, law)
