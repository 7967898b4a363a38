"""The way between the data's units and those in which a Gaussian prior is standard.

The engines see only whitened rows. This side works in float64, so a large offset or an extreme unit costs nothing.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from npbayes.arrays import Bools, Floats
from npbayes.priors.components.missing import CorrelatedMasked, IndependentMasked
from npbayes.priors.components.normal import NormalFamily
from npbayes.priors.components.normal_diagonal import DiagonalNormal, KnownNormal, SphericalNormal
from npbayes.priors.components.normal_matrix import FullNormal, TiedNormal
from npbayes.priors.components.readings import Bounds, Reading
from npbayes.priors.components.units import Encoded

_FAMILIES: dict[str, Callable[[float, float, int], NormalFamily]] = {
    "full": FullNormal,
    "tied": TiedNormal,
    "diagonal": DiagonalNormal,
    "spherical": SphericalNormal,
    "known": KnownNormal,
}


@dataclass(frozen=True)
class GaussianAtoms:
    """Clusters' means and covariances. ``atoms[z]`` is the distribution of rows assigned to clusters `z`."""

    mean: Array
    covariance: Array

    def __getitem__(self, assignments: ArrayLike) -> dist.Distribution:
        scale_tril = jnp.linalg.cholesky(self.covariance)[assignments]
        return dist.MultivariateNormal(self.mean[assignments], scale_tril=scale_tril, validate_args=False)


@dataclass(frozen=True)
class Whitening:
    """A row is ``mean + factor @ whitened``, with `factor` lower triangular."""

    structure: str
    mean: Floats
    factor: Floats
    mean_precision: float
    degrees_of_freedom: float

    @property
    def dimension(self) -> int:
        return len(self.mean)

    @property
    def family(self) -> NormalFamily:
        # In one dimension a matrix is its diagonal, which needs no factorising.
        structure = "diagonal" if (self.structure, self.dimension) == ("full", 1) else self.structure
        return _FAMILIES[structure](self.mean_precision, self.degrees_of_freedom, self.dimension)

    @property
    def is_gaussian(self) -> bool:
        return True

    @property
    def readings(self) -> tuple[Reading, ...]:
        return (Reading(),) * self.dimension

    @property
    def latent(self) -> "Whitening":
        """The plain Gaussian behind a subclass."""
        return Whitening(self.structure, self.mean, self.factor, self.mean_precision, self.degrees_of_freedom)

    @property
    def coordinates(self) -> Floats:
        """What turns whitened rows into the data's columns, each in units of its prior scale."""
        return np.asarray(self.factor / np.linalg.norm(self.factor, axis=1, keepdims=True))

    @property
    def log_jacobian(self) -> float:
        """What a log density gains on the way from whitened units to the data's."""
        return -float(np.log(np.diag(self.factor)).sum())

    @property
    def directions(self) -> tuple[Any, Floats]:
        """Where each of the data's columns points in whitened units, as a column of length 1, and its true length."""
        directions = solve_triangular(self.factor, np.eye(self.dimension), lower=True)
        return directions / (lengths := np.linalg.norm(directions, axis=0)), lengths

    def bounds(self, values: Floats) -> Bounds:
        return Bounds(values, values, np.zeros(len(values)))

    def whiten(self, values: Floats) -> Floats:
        return np.ascontiguousarray(solve_triangular(self.factor, (values - self.mean).T, lower=True).T)

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        if not (missing := np.isnan(values)).any():
            return Encoded(self.family, self.whiten(values), np.full(len(values), self.log_jacobian))
        (directions, lengths), counts = self.directions, missing.sum(1)
        sizes = (len(values), int(np.count_nonzero(counts))) if fitted else (0, 0)
        family: CorrelatedMasked | IndependentMasked
        if isinstance(inner := self.family, DiagonalNormal) and not isinstance(inner, KnownNormal):
            family = IndependentMasked(inner, directions, 1, *sizes)
        else:
            most = int(counts.max())
            max_missing = most if fitted else min(1 << (most - 1).bit_length(), self.dimension)
            family = CorrelatedMasked(inner, directions, max_missing, *sizes)
        x = np.hstack([self.whiten(np.where(missing, self.mean, values)), missing])
        return Encoded(family, x, self.log_jacobian - missing @ np.log(lengths))

    def log_prior_predictive(self, x: Floats, missing: Bools) -> Floats:
        """Return whitened rows' Student densities under a learned covariance, with `missing` cells integrated out."""
        shrinkage, freedom, log_volume = 1 / (1 + 1 / self.mean_precision), self.degrees_of_freedom, np.zeros(len(x))
        counts, squares = 1.0 - missing, x**2 * ~missing
        if self.structure != "diagonal":
            counts, squares = counts.sum(1, keepdims=True), squares.sum(1, keepdims=True)
        if self.structure == "full":
            freedom, rows = freedom - self.dimension + 1, np.flatnonzero(missing.any(1))
            directions = self.directions[0] * missing[rows, None]
            gram = directions.mT @ directions + np.eye(self.dimension) * ~missing[rows, None]
            inside = directions @ np.linalg.solve(gram, directions.mT @ x[rows, :, None])
            squares[rows, 0] = np.square(x[rows] - inside[..., 0]).sum(1)
            log_volume[rows] = -np.linalg.slogdet(gram)[1] / 2
        power = (freedom + counts) / 2
        constant = gammaln(power) - gammaln(freedom / 2) + counts / 2 * np.log(shrinkage / np.pi)
        return np.asarray((constant - power * np.log1p(shrinkage * squares)).sum(1) + log_volume)

    def decode(self, rows: Floats) -> Floats:
        return self.mean + rows @ self.factor.T

    def covariances(self, atoms: dict[str, Floats]) -> Floats:
        """Return atoms' covariance matrices in the data's units."""
        root = atoms["root"].astype(float)
        factor = self.factor / root[:, None, :] if root.ndim == 2 else self.factor @ np.linalg.inv(root).mT
        return np.asarray(factor @ factor.mT)

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        """Return atoms' means and standard deviations in the data's units."""
        root = atoms["root"].astype(float)
        if root.ndim == 2:
            variances = np.broadcast_to(root**-2, atoms["mean"].shape) @ np.square(self.factor).T
        else:
            variances = np.diagonal(self.covariances(atoms), axis1=1, axis2=2)
        return {"mean": self.decode(atoms["mean"]), "sd": np.sqrt(variances)}

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        return {"mean": list(columns), "sd": list(columns)}

    def base_measure(self, name: str, size: int) -> GaussianAtoms:
        atoms = self.family.sample_atoms(name, size)
        root = atoms["root"]
        if root.ndim == 2:
            root = root[..., None] * jnp.eye(self.dimension)
        factor = self.factor @ jnp.linalg.inv(root).mT
        mean = numpyro.deterministic(f"{name}_mean", self.mean + atoms["mean"] @ self.factor.T)
        covariance = numpyro.deterministic(f"{name}_covariance", factor @ factor.mT)
        return GaussianAtoms(jnp.asarray(mean), jnp.asarray(covariance))

    def marginal(self, column: int, atoms: dict[str, Floats]) -> tuple["Whitening", dict[str, Floats]]:
        """Return the units, and the atoms, of one column on its own."""
        factor = np.linalg.norm(self.factor[column]).reshape(1, 1)
        freedom = self.degrees_of_freedom - (self.dimension - 1 if self.structure in ("full", "tied") else 0)
        units = Whitening(self.structure, self.mean[[column]], factor, self.mean_precision, freedom)
        mean, sd = (values[:, [column]] for values in self.parameters(atoms).values())
        root = factor / sd
        return units, {"mean": units.whiten(mean), "root": root[..., None] if self.structure == "tied" else root}
