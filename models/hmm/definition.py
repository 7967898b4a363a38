"""The infinite hidden Markov model as a NumPyro model."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.core import Tracer

from npbayes.datasets.leftovers import refuse_totals
from npbayes.datasets.sequences import Sequences, read_sequences
from npbayes.datasets.tables import Table
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, checked_hyperparameter
from npbayes.inference.protocol import Problem
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import Definition
from npbayes.models.hmm.problem import FIRST_LEVEL, HMMProblem
from npbayes.models.mixture.tables import reading
from npbayes.priors.components.component import Component
from npbayes.priors.components.rows import Row
from npbayes.priors.markov import HiddenMarkovModel, sticky_transitions
from npbayes.priors.sticks import stick_breaking


@registered("HDPHMM")
@dataclass(frozen=True, eq=False, repr=False)
class HDPHMM(Definition):
    """A hidden Markov model that learns its number of states: the sticky hierarchical Dirichlet process HMM.

    ::

        β ~ stick breaking(top_concentration)       π_j ~ Dirichlet(concentration·β + stickiness·δ_j)
        θ_k ~ the component's base measure          z_1 ~ Categorical(β)
        z_t ~ Categorical(π_{z_{t−1}})              x_t ~ component(θ_{z_t})

    Fit it to a series or a table with a row for each step, or to a list of them. For a long table that holds several
    sequences, ``fit(model, data, sequences=...)`` takes a label for each row or the name of a column. NaN is a gap.

    Parameters
    ----------
    component
        As for `DPMixture`, but it must be conjugate.
    stickiness
        The extra weight on staying in a state, in transitions. A number, which may be 0, or a prior to learn it under.
        By default LogNormal(2, 2.5), which allows both none and stays of thousands of steps.
    concentration
        How closely the rows of the transition matrix follow β. By default LogNormal(1, 1).
    top_concentration
        Larger means more states. By default Gamma(2, 2).
    truncation
        ``"auto"`` for the infinite process, or the most states.

    References
    ----------
    Teh, Jordan, Beal and Blei (2006); Fox, Sudderth, Jordan and Willsky (2011).
    """

    component: Any = None
    stickiness: Hyperparameter = field(default_factory=lambda: dist.LogNormal(2.0, 2.5))
    concentration: Hyperparameter = field(default_factory=lambda: dist.LogNormal(1.0, 1.0))
    top_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __call__(self, data: Any = None, sequences: Any = None, *, lengths: Any = None) -> None:
        """Run the generative process with the path summed out: observe `data`, or draw sequences of these `lengths`."""
        model, values, lengths = self._ready(data, sequences, lengths)
        learned, level = model.hyperparameters.sample(), int(model.truncation)
        log_top = stick_breaking("weights", learned["top_concentration"], level)
        log_rows = sticky_transitions("transitions", learned["concentration"], log_top, learned["stickiness"])
        emissions = model.component.base_measure("component", level)[jnp.arange(level)]
        if isinstance(emissions, dist.MultivariateNormal) and isinstance(values, np.ndarray) and np.isnan(values).any():
            emissions = Row((emissions,), (tuple(range(values.shape[1])),))
        numpyro.sample("x", HiddenMarkovModel(log_top, log_rows, emissions, lengths), obs=values)

    def __post_init__(self) -> None:
        if not (self.component is None or isinstance(self.component, Component)):
            raise TypeError(
                f"component must be a conjugate family such as Gaussian(), not {self.component!r}; for any other, "
                "write a model with priors.sticky_transitions and priors.HiddenMarkovModel"
            )
        self._check_truncation()
        self._check_positive("concentration", "top_concentration")
        self._set(stickiness=checked_hyperparameter("stickiness", self.stickiness, 0))
        if self.stickiness != 0:
            self._check_positive("stickiness")

    def resolve(self, data: Any, sequences: Any = None) -> Self:
        """Return a copy with the component and its defaults set from `data`, and an integer truncation."""
        return self._read(data, sequences)[0]

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(
            stickiness=self.stickiness, concentration=self.concentration, top_concentration=self.top_concentration
        )

    def _read(self, data: Any, sequences: Any) -> tuple[Self, Table, Sequences]:
        found = read_sequences(data, sequences)
        if len(later := np.flatnonzero(found.starts)[1:]):  # each sequence may end in its own totals
            refuse_totals(pd.DataFrame(found.steps.iloc[: later[0]]), "data")
        component, table = reading.read(found.steps, self.component)
        level = FIRST_LEVEL if self.truncation == "auto" else self.truncation
        return replace(self, component=component, truncation=level), table, found

    def _ready(self, data: Any, sequences: Any, lengths: Any) -> tuple[Self, Any, Any]:
        if data is not None and not isinstance(data, Tracer):
            model, table, found = self._read(data, sequences)
            own = np.diff(np.flatnonzero([*found.starts, True]))
            return model, table.values, own if lengths is None else lengths
        if data is None and lengths is None:
            raise TypeError("give the data, or lengths to draw from the prior")
        if self.component is None or self.truncation == "auto":
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        if data is None:
            return self, None, lengths
        return self, data.reshape(len(data), -1), len(data) if lengths is None else lengths

    def _bind(self, data: Any = None, sequences: Any = None, *extra: Any, **unknown: Any) -> Problem:
        self._refuse_surplus("a sequence or a list of them", extra, unknown)
        model, table, found = self._read(data, sequences)
        return HMMProblem.of(model, table, found.starts, found.names, self.truncation == "auto")
