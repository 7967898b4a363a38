"""The stick-breaking mixtures as NumPyro models. `base` has the rest of their generative process."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpyro.distributions as dist

from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, checked_pitman_yor
from npbayes.inference.serialization import registered
from npbayes.models.mixture.base import Mixture


@dataclass(frozen=True, eq=False, repr=False)
class StickBreakingMixture(Mixture):
    component: Any = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        checked = checked_pitman_yor(self.concentration, getattr(self, "discount", 0.0))
        self._set(**{name: value for name, value in checked.items() if hasattr(self, name)})

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, discount=getattr(self, "discount", 0.0))


@registered("DPMixture")
@dataclass(frozen=True, eq=False, repr=False)
class DPMixture(StickBreakingMixture):
    """A Dirichlet process mixture: clusters, or a density, with no number of clusters to choose.

    ::

        v_k ~ Beta(1, concentration)        w_k = v_k ∏_{l<k} (1 − v_l)
        θ_k ~ the component's base measure
        z_i ~ Categorical(w)                x_i ~ component(θ_{z_i})

    The data are a table of shape (rows, columns) or one series, and any cell may be missing. The posterior count of
    clusters does not settle on a true finite number, because a few tiny clusters always persist (Miller and Harrison
    2014). Read ``labels()`` too, or use `MixtureOfFiniteMixtures`.

    Parameters
    ----------
    component
        The clusters' family, such as ``Gaussian()`` or ``Columns({...})``, or a NumPyro function that draws a cluster's
        parameters and returns its distribution. By default numbers are jointly Gaussian, text is categorical, and so
        is a number column with at most five distinct values in 50 rows or more.
    concentration
        A number, or a prior to learn it under. Larger means more clusters. By default Gamma(2, 2).
    truncation
        ``"auto"`` is the infinite process. Gibbs targets that exactly, and NUTS and SVI pick a number of sticks and
        raise it as needed. An integer is the process cut to that many sticks, the last taking the rest.

    References
    ----------
    Escobar and West (1995); Ishwaran and James (2001).
    """


@registered("PitmanYorMixture")
@dataclass(frozen=True, eq=False, repr=False)
class PitmanYorMixture(StickBreakingMixture):
    """A Pitman-Yor mixture: as `DPMixture`, with a long tail of small clusters.

    ::

        v_k ~ Beta(1 − discount, concentration + k·discount)

    The count of clusters grows as rows^discount. A truncation's error falls only as a power, so prefer Gibbs.

    Parameters
    ----------
    component, concentration, truncation
        As for `DPMixture`. With a fixed discount, a fixed concentration may be anything above −discount.
    discount
        A number from 0 to below 1, or a prior to learn it under. By default Beta(1, 3).

    References
    ----------
    Pitman and Yor (1997); Ishwaran and James (2001).
    """

    discount: Hyperparameter = field(default_factory=lambda: dist.Beta(1.0, 3.0))
