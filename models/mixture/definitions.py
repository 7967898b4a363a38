"""The mixtures as NumPyro models."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.core import Tracer

from npbayes.datasets.tables import Table, read_table
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, checked_pitman_yor
from npbayes.inference.protocol import refuse_surplus
from npbayes.inference.serialization import Described, registered
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.problem import MixtureProblem
from npbayes.priors.components.gaussian import Gaussian
from npbayes.priors.sticks import check_truncation, stick_breaking

registered("Gaussian")(Gaussian)

_MOST_CATEGORIES = 5
_LEAST_ROWS_TO_TELL = 50


@dataclass(frozen=True, eq=False, repr=False)
class _StickBreakingMixture(Described):
    component: Gaussian | None = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __call__(self, data: Any = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `data`, or draw `num_rows` rows from a resolved model."""
        if data is None and num_rows is None:
            raise TypeError("give the data, or num_rows to draw from the prior")
        model = self if data is None or isinstance(data, Tracer) else self.resolve(data)
        if model.component is None or model.truncation == "auto":
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        if data is not None:
            data = data.reshape(len(data), -1) if isinstance(data, Tracer) else read_table(data).values

        log_weights = stick_breaking("weights", truncation=model.truncation, **model._hyperparameters.sample())
        atoms = model.component.base_measure("component", model.truncation)
        with numpyro.plate("row", (num_rows or 0) if data is None else len(data)):
            z = numpyro.sample("z", dist.Categorical(logits=log_weights), infer={"enumerate": "parallel"})
            numpyro.sample("x", atoms[z], obs=data)

    def __post_init__(self) -> None:
        if not (self.component is None or isinstance(self.component, Gaussian)):
            raise TypeError(f"component must be a family such as Gaussian(), not {self.component!r}")
        if not (isinstance(self.truncation, str) and self.truncation == "auto"):
            check_truncation(self.truncation)
            object.__setattr__(self, "truncation", int(self.truncation))
        for name, value in checked_pitman_yor(self.concentration, getattr(self, "discount", 0.0)).items():
            if hasattr(self, name):
                object.__setattr__(self, name, value)

    def resolve(self, data: Any) -> Self:
        """Return a copy with the component's defaults set from `data`, and an integer truncation."""
        return self._resolved(read_table(data))

    @property
    def _hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, discount=0.0)

    def _resolved(self, table: Table) -> Self:
        component = (self.component or _default_component(table)).resolve(table.values, list(table.columns))
        if self.truncation != "auto":
            return replace(self, component=component)
        return replace(self, component=component, truncation=levels.first(len(table.values), self._hyperparameters))

    def _bind(self, data: Any = None, *extra: Any, **unknown: Any) -> MixtureProblem:
        refuse_surplus(self, "one table of data", extra, unknown)
        table = read_table(data)
        return MixtureProblem(self._resolved(table), table, automatic=self.truncation == "auto")


@registered("DPMixture")
@dataclass(frozen=True, eq=False, repr=False)
class DPMixture(_StickBreakingMixture):
    """A Dirichlet process mixture: clusters, or a density, with no number of clusters to choose.

    ::

        v_k ~ Beta(1, concentration)        w_k = v_k ∏_{l<k} (1 − v_l)
        θ_k ~ the component's base measure
        z_i ~ Categorical(w)                x_i ~ component(θ_{z_i})

    The data are a table of shape (rows, columns) or one series. The posterior count of clusters does not settle on a
    true finite number, because a few tiny clusters always persist (Miller and Harrison 2014). Read ``labels()`` too.

    Parameters
    ----------
    component
        The clusters' family. By default ``Gaussian()``, with its prior set from the data.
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
class PitmanYorMixture(_StickBreakingMixture):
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

    @property
    def _hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, discount=self.discount)


def _default_component(table: Table) -> Gaussian:
    for name, column in zip(table.columns, table.values.T, strict=True):
        if len(column) >= _LEAST_ROWS_TO_TELL and 1 < (distinct := len(np.unique(column))) <= _MOST_CATEGORIES:
            raise ValueError(
                f"column {name!r} has only {distinct} distinct values, and a Gaussian would split every cluster by it; "
                "drop it, or insist with component=Gaussian()"
            )
    return Gaussian()
