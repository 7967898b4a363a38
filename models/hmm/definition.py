"""The sticky HDP hidden Markov model (Fox, Sudderth, Jordan and Willsky 2011) as a NumPyro model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.core import Tracer

from npbayes.arrays import Ints, Tensor
from npbayes.datasets.leftovers import refuse_totals
from npbayes.datasets.sequences import read_sequences
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, Values, checked_hyperparameter
from npbayes.inference.zoo import Definition
from npbayes.models.hmm.sequences import Series, with_lags
from npbayes.models.hmm.switching import SwitchingAutoregression, lagged_parts
from npbayes.models.mixture.learning import learned
from npbayes.models.mixture.tables import reading
from npbayes.priors.components.component import Component
from npbayes.priors.components.rows import Row
from npbayes.priors.markov import HiddenMarkovModel, sticky_transitions
from npbayes.priors.sticks import stick_breaking

Lengths = int | Sequence[int] | Ints

_FIRST_TRUNCATION = 10


class Drawn(NamedTuple):
    values: Values
    log_top: Array
    log_rows: Array
    emissions: dist.Distribution


def process(
    hyperparameters: Hyperparameters,
    truncation: int,
    draw_emissions: Callable[[], dist.Distribution],
    lengths: Lengths,
    steps: Tensor | None,
) -> Drawn:
    """Run the generative process, with the path summed out."""
    values = hyperparameters.sample()
    log_top = stick_breaking("weights", values["top_concentration"], truncation)
    log_rows = sticky_transitions("transitions", values["concentration"], log_top, values["stickiness"])
    emissions = draw_emissions()
    chain = SwitchingAutoregression if lagged_parts(emissions) else HiddenMarkovModel
    numpyro.sample("x", chain(log_top, log_rows, emissions, lengths), obs=steps)
    return Drawn(values, log_top, log_rows, emissions)


@dataclass(frozen=True, eq=False, repr=False)
class HMMDefinition(Definition):
    component: Component | None = None
    stickiness: Hyperparameter = field(default_factory=lambda: dist.LogNormal(2.0, 2.5))
    concentration: Hyperparameter = field(default_factory=lambda: dist.LogNormal(1.0, 1.0))
    top_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __call__(self, data: object = None, sequences: object = None, *, lengths: Lengths | None = None) -> None:
        """Run the generative process with the path summed out: observe `data`, or draw sequences of these `lengths`."""
        model = self
        steps: Tensor | None = None
        if isinstance(data, Tracer):
            steps = jnp.reshape(data, (len(data), -1))
            lengths = len(steps) if lengths is None else lengths
        elif data is not None:
            model, series = self.read(data, sequences)
            steps, lengths = series.table.values, series.lengths if lengths is None else lengths
        if lengths is None:
            raise TypeError("give the data, or lengths to draw from the prior")
        component, size = model.resolved
        units = with_lags(component.make_units(), tuple(np.atleast_1d(lengths).tolist()))

        def draw_emissions() -> dist.Distribution:
            emissions = units.base_measure("component", size)[jnp.arange(size)]
            if (
                isinstance(emissions, dist.MultivariateNormal)
                and isinstance(steps, np.ndarray)
                and np.isnan(steps).any()
            ):
                return Row((emissions,), (tuple(range(steps.shape[1])),))
            return emissions

        process(model.hyperparameters, size, draw_emissions, lengths, steps)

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

    def resolve(self, data: object, sequences: object = None) -> Self:
        """Return a copy with the component and its defaults set from `data`, and an integer truncation."""
        return self.read(data, sequences)[0]

    def read(self, data: object, sequences: object) -> tuple[Self, Series]:
        found = read_sequences(data, sequences)
        if len(later := np.flatnonzero(found.starts)[1:]):  # each sequence may end in its own totals
            refuse_totals(pd.DataFrame(found.steps.iloc[: later[0]]), "data")
        component, table = reading.read(found.steps, self.component, learned, starts=found.starts)
        size = _FIRST_TRUNCATION if self.truncation == "auto" else self.truncation
        return replace(self, component=component, truncation=size), Series(table, found.starts, found.names)

    @property
    def resolved(self) -> tuple[Component, int]:
        if self.component is None or self.truncation == "auto":
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        return self.component, self.truncation

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(
            stickiness=self.stickiness, concentration=self.concentration, top_concentration=self.top_concentration
        )
