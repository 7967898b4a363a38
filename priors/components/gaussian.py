"""The Gaussian component as users give it, with its prior in the data's units."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npbayes.arrays import Floats
from npbayes.priors.components import gaussian_defaults as defaults
from npbayes.priors.components.component import Cells, Component
from npbayes.priors.components.gaussian_defaults import Setting
from npbayes.priors.components.whitening import GaussianAtoms, Whitening

PRIOR_SETTINGS = ("mean", "mean_precision", "degrees_of_freedom", "scale")


@dataclass(frozen=True, eq=False)
class Gaussian(Component):
    """Gaussian clusters with a conjugate prior, which take every number as it stands. See also `Numeric`.

    cov ~ InverseWishart(degrees_of_freedom, scale) and mu ~ Normal(mean, cov / mean_precision), in the data's units.
    Whatever is left out is set from the data.

    Parameters
    ----------
    covariance
        ``"full"``; ``"diagonal"``, where each variance is InverseGamma(degrees_of_freedom / 2, scale / 2);
        ``"spherical"``, with one such variance for all columns; ``"tied"``, with one matrix for all clusters; or the
        known covariance, as a matrix, its diagonal or a variance.
    mean
        A number, or one for each column.
    mean_precision
        How many rows the prior mean is worth.
    degrees_of_freedom
        Above the number of columns minus 1 for a matrix, and above 0 otherwise.
    scale
        A matrix, its diagonal or a number.
    """

    covariance: str | Setting = "full"
    mean: Setting | None = None
    mean_precision: float | None = None
    degrees_of_freedom: float | None = None
    scale: Setting | None = None

    def __post_init__(self) -> None:
        for name, value in defaults.checked(_settings(self)).items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Gaussian)
            and type(other) is type(self)
            and all(map(np.array_equal, _settings(self).values(), _settings(other).values()))
        )

    def __hash__(self) -> int:
        return hash((self.mean_precision, self.degrees_of_freedom))

    def resolve(self, data: Cells) -> Self:
        """Return a copy whose defaults are fixed from `data`, of shape (rows, columns)."""
        values = np.asarray(data, float)
        values = values.reshape(len(values), -1)
        names = list(getattr(data, "columns", range(values.shape[1])))
        return replace(self, **defaults.completed(_settings(self), values, names))

    def latent_rows(self, data: Cells) -> Floats:
        """Return the rows from which the defaults were set.

        :meta private:
        """
        return defaults.sampled(np.asarray(data, float))

    def base_measure(self, name: str, size: int) -> GaussianAtoms:
        """Draw the parameters of `size` clusters inside a NumPyro model.

        This opens a plate called `name`, and records ``{name}_mean`` and ``{name}_covariance`` in the data's units.
        Index the result by assignments to get their distribution.
        """
        return whitening(self).base_measure(name, size)

    def make_units(self) -> Whitening:
        return whitening(self)


def _settings(component: Gaussian) -> dict[str, Any]:
    return {name: getattr(component, name) for name in ("covariance", *PRIOR_SETTINGS)}


def whitening(component: Gaussian) -> Whitening:
    """Return the units in which a fully specified component's prior is standard."""
    structure = defaults.structure_of(component.covariance)
    known = structure == "known"
    needed = ["mean", "mean_precision"] + ([] if known else ["degrees_of_freedom", "scale"])
    if absent := [name for name in needed if getattr(component, name) is None]:
        raise ValueError(f"this Gaussian has no {absent[0]}; give one, or call .resolve(data) first")
    mean, scale = np.asarray(component.mean), np.asarray(component.covariance if known else component.scale)
    dimension = max(mean.size, len(np.atleast_1d(scale)))
    return Whitening(
        structure,
        np.broadcast_to(mean, dimension),
        np.linalg.cholesky(defaults.as_matrix(scale, dimension)),
        component.mean_precision or 0.0,
        component.degrees_of_freedom or 0.0,
    )
