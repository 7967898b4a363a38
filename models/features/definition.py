"""The feature models as NumPyro models."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from npbayes.datasets.matrices import Matrix
from npbayes.inference.hyperparameters import Hyperparameter
from npbayes.inference.serialization import registered
from npbayes.models.features.problem import FeatureProblem
from npbayes.models.matrix.definition import FIRST_LEVEL, OneScaleModel, Product, standard_normals
from npbayes.priors.features import ibp_sticks, log_odds


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _BuffetModel(OneScaleModel):
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 1.0))
    noise_scale: Hyperparameter | None = None
    feature_scale: Hyperparameter | None = None
    center: Any = False
    scale: float | None = None
    truncation: int | Literal["auto"] = "auto"

    _hyperparameter_names = ("concentration", "feature_scale", "noise_scale")
    _weighted: ClassVar[bool]
    _problem = FeatureProblem

    def _sample(self, num_rows: int, num_columns: int, values: dict[str, Any]) -> tuple[Product, dict[str, Array]]:
        log_probabilities, features, weights = self._sample_continuous(num_rows, num_columns, values)
        logits = log_odds(log_probabilities)
        z = numpyro.sample("z", dist.Bernoulli(logits=logits[:, None]).expand([len(logits), num_rows]).to_event(2))
        return Product(weights * z, features, values["noise_scale"] / self.scale), {"logits": logits}

    def _sample_continuous(self, num_rows: int, num_columns: int, values: dict[str, Any]) -> tuple[Array, Array, Array]:
        size = int(self.truncation)
        log_probabilities = ibp_sticks("probabilities", values["concentration"], size)
        features = dist.Normal(0.0, values["feature_scale"] / self.scale).expand([size, num_columns]).to_event(2)
        weights = standard_normals("weights", size, num_rows) if self._weighted else jnp.ones((size, num_rows))
        return log_probabilities, jnp.asarray(numpyro.sample("features", features)), weights

    def _first_level(self, matrix: Matrix) -> int:
        return FIRST_LEVEL

    def _defaults(self, matrix: Matrix) -> dict[str, Any]:
        found = super()._defaults(matrix)
        usual = dist.LogNormal(float(np.log(found["scale"] / 2)), 1.0)
        return found | {"feature_scale": usual if self.feature_scale is None else self.feature_scale}


@registered("IBPFeatures")
class IBPFeatures(_BuffetModel):
    """Each row as a sum of the features that it holds, with no number of features to choose.

    ::

        ν_k ~ Beta(concentration, 1)        z_ik ~ Bernoulli(∏_{l≤k} ν_l)
        A_kj ~ Normal(0, feature_scale²)    x_ij ~ Normal(center_j + Σ_k z_ik·A_kj, noise_scale²)

    The data are a table whose cells may be missing, with all columns in one unit.

    Parameters
    ----------
    concentration
        The mean number of features in a row. Like the next two, it is a number, or a prior to learn it under. By
        default Gamma(2, 1).
    noise_scale, feature_scale
        In the data's units. By default log-uniform from 0.0001 to 10 times `scale`, and log-normal around half of it.
    center
        ``True`` subtracts the columns' means, and numbers subtract those. Centring hides features that add up from 0.
    scale
        The size of a typical cell, by default their root mean square.
    truncation
        ``"auto"`` is the infinite process. Gibbs targets that exactly, and NUTS and SVI pick a number of features and
        raise it as needed. An integer keeps that many sticks.

    References
    ----------
    Griffiths and Ghahramani (2011); Teh, Görür and Ghahramani (2007).
    """

    _weighted = False


@registered("IBPFactorAnalysis")
class IBPFactorAnalysis(_BuffetModel):
    """Beta-process factor analysis: as `IBPFeatures`, with a real weight on each feature that a row holds.

    ::

        w_ik ~ Normal(0, 1)                 x_ij ~ Normal(center_j + Σ_k z_ik·w_ik·A_kj, noise_scale²)

    It takes the same parameters. The weights have mean 0, so use ``center=True`` unless the columns' means are near 0.

    References
    ----------
    Knowles and Ghahramani (2007); Paisley and Carin (2009).
    """

    _weighted = True
