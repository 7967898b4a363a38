"""The feature models as a NumPyro definition."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from npbayes.datasets.matrices import Matrix
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, Values
from npbayes.models.matrix.cells import Product
from npbayes.models.matrix.definition import FIRST_TRUNCATION, OneScaleModel, standard_normals
from npbayes.priors.compiling import pytree
from npbayes.priors.features import ibp_sticks, log_odds


@pytree
@dataclass(frozen=True)
class BuffetPrior:
    """`unit` is the scale that the cells are divided by. The values of a draw include the features' ``logits``."""

    hyperparameters: Hyperparameters
    unit: float
    size: int = field(metadata={"static": True})
    weighted: bool = field(metadata={"static": True})

    def sample(self, num_rows: int, num_columns: int) -> tuple[Product, Values]:
        values, size = self.hyperparameters.sample(), self.size
        logits = log_odds(ibp_sticks("probabilities", values["concentration"], size))
        weights = standard_normals("weights", size, num_rows) if self.weighted else jnp.ones((size, num_rows))
        entries = dist.Normal(0.0, values["feature_scale"] / self.unit).expand([size, num_columns])
        features = jnp.asarray(numpyro.sample("features", entries.to_event(2)))
        z = numpyro.sample("z", dist.Bernoulli(logits=logits[:, None]).expand([size, num_rows]).to_event(2))
        return Product(weights * z, features, values["noise_scale"] / self.unit), values | {"logits": logits}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BuffetDefinition(OneScaleModel):
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 1.0))
    noise_scale: Hyperparameter | None = None
    feature_scale: Hyperparameter | None = None
    center: ArrayLike = False
    scale: float | None = None
    truncation: int | Literal["auto"] = "auto"

    weighted: ClassVar[bool] = False
    _hyperparameter_names = ("concentration", "feature_scale", "noise_scale")

    @property
    def prior(self) -> BuffetPrior:
        return BuffetPrior(self.hyperparameters, self.unit, self.size, self.weighted)

    def _first_truncation(self, matrix: Matrix) -> int:
        return FIRST_TRUNCATION

    def _default_priors(self, scale: float) -> dict[str, dist.Distribution]:
        return super()._default_priors(scale) | {"feature_scale": dist.LogNormal(float(np.log(scale / 2)), 1.0)}
