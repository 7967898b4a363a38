"""The hierarchical mixture as a NumPyro model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import numpyro.distributions as dist
from numpy.typing import NDArray
from scipy.special import digamma

from npbayes.datasets.tables import take_column
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters
from npbayes.inference.protocol import Problem
from npbayes.inference.serialization import registered
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.base import Mixture
from npbayes.models.mixture.grouped_problem import GroupedProblem
from npbayes.models.mixture.tables.membership import read_groups
from npbayes.models.mixture.weights.hierarchical import Hierarchical

_CUSTOMERS_ONE_BY_ONE = 300


@registered("HDPMixture")
@dataclass(frozen=True, eq=False, repr=False)
class HDPMixture(Mixture):
    """A hierarchical Dirichlet process mixture: groups of rows share clusters, each group in its own proportions.

    ::

        β ~ stick breaking(top_concentration)       θ_k ~ the component's base measure
        π_g ~ Dirichlet(concentration·β)            z_i ~ Categorical(π_{g_i})      x_i ~ component(θ_{z_i})

    Fit it with ``fit(model, data, groups=...)``, where `groups` has a label for each row or names a column of the data.
    A small group borrows its proportions from β, and a large one follows its own rows.

    Parameters
    ----------
    component, truncation
        As for `DPMixture`, but the component must be conjugate.
    concentration
        How closely groups follow β. A number, or a prior to learn it under. By default LogNormal(1.5, 1.5).
    top_concentration
        Larger means more clusters. By default Gamma(2, 2).

    References
    ----------
    Teh, Jordan, Beal and Blei (2006).
    """

    component: Any = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.LogNormal(1.5, 1.5))
    top_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __call__(self, data: Any = None, groups: Any = None) -> None:  # type: ignore[override]
        """Run the generative process: observe `data`, or without them draw a row for each of the `groups`."""
        data, groups = take_column(data, groups, "groups")
        model, values = self._ready(data)
        codes, names = read_groups(groups, filled=not isinstance(values, np.ndarray) or ~np.isnan(values).all(1))
        _, log_weights = Hierarchical(len(names)).sample(model.hyperparameters.sample(), int(model.truncation))
        model._observe(log_weights[codes], values, len(codes))

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.component):
            raise TypeError("HDPMixture needs a conjugate component; for any other, write a model with hdp_weights")
        self._check_positive("concentration", "top_concentration")

    def resolve(self, data: Any, groups: Any = None) -> Self:
        """Return a copy with the component and its defaults set from `data`, and an integer truncation."""
        return self._read(take_column(data, groups, "groups")[0])[0]

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, top_concentration=self.top_concentration)

    def _first_level(self, num_rows: int) -> int:
        return levels.first(num_rows, Hyperparameters.of(concentration=self.top_concentration, discount=0.0))

    def _sufficient(self, num_rows: int, draws: Mapping[str, Any], level: int = 0, left_out: Any = 1.0) -> int:
        return levels.sufficient(
            num_rows, {"concentration": draws["top_concentration"], "discount": 0}, level, left_out
        )

    def _prior_restaurants(self, rng: np.random.Generator, values: dict[str, NDArray[Any]], sizes: Any) -> Any:
        """The top level's customers are the groups' tables. Late customers seldom open one, so theirs are Poisson."""
        alpha, early = values["concentration"], min(int(np.max(sizes)), _CUSTOMERS_ONE_BY_ONE)
        tables = sum(rng.binomial(np.sum(sizes > i), alpha / (alpha + i)) for i in range(early))
        late = sum(alpha * (digamma(alpha + size) - digamma(alpha + early)) for size in sizes[sizes > early])
        return values["top_concentration"], 0.0, tables + rng.poisson(late)

    def _bind(self, data: Any = None, groups: Any = None, *extra: Any, **unknown: Any) -> Problem:
        self._refuse_surplus("a table and its groups", extra, unknown)
        data, groups = take_column(data, groups, "groups")
        model, table = self._read(data)
        codes, names = read_groups(groups, table.rows, table.filled)
        return GroupedProblem.of(model, table, self.truncation == "auto", codes=codes, names=names)
