"""What all mixtures' NumPyro models share: the component, the data, and the last two lines of the process."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.core import Tracer
from numpy.typing import NDArray

from npbayes.datasets.batches import batches_of
from npbayes.datasets.tables import Table, read_observations, table_of
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.protocol import Problem
from npbayes.inference.zoo import Definition
from npbayes.models.mixture import truncation as levels
from npbayes.models.mixture.large_problem import LargeProblem, ScalableProblem
from npbayes.models.mixture.results import coded
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.weights.sticks import Sticks
from npbayes.priors.components.component import Component
from npbayes.priors.components.rows import Row


class Mixture(Definition):
    """A subclass is a dataclass with a `component`, a `truncation` and its hyperparameters."""

    _has_labelled_sticks: ClassVar[bool] = True
    """Whether a truncation makes the order of the components matter."""

    component: Any
    truncation: Any

    def __call__(self, data: Any = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `data`, or draw `num_rows` rows from a resolved model."""
        if data is None and num_rows is None:
            raise TypeError("give the data, or num_rows to draw from the prior")
        model, values = self._ready(data)
        log_weights = model._sample_log_weights(model.hyperparameters.sample())
        model._observe(log_weights, values, (num_rows or 0) if values is None else len(values))

    def __post_init__(self) -> None:
        is_code = callable(self.component) and not isinstance(self.component, type)
        if not (self.component is None or isinstance(self.component, Component) or is_code):
            raise TypeError(f"component must be a family such as Gaussian(), or a function, not {self.component!r}")
        self._check_truncation()

    def resolve(self, data: Any) -> Self:
        """Return a copy with the component and its defaults set from `data`, and an integer truncation."""
        return self._read(data)[0]

    @property
    def hyperparameters(self) -> Hyperparameters:
        raise NotImplementedError

    def _process(self, level: int | None) -> Sticks:
        return Sticks()

    def _sample_log_weights(self, values: dict[str, Any]) -> Any:
        return self._process(self.truncation).sample(values, self.truncation)

    def _first_level(self, num_rows: int) -> int:
        return levels.first(num_rows, self.hyperparameters)

    def _sufficient(self, num_rows: int, draws: Mapping[str, Any], level: int = 0, left_out: Any = 1.0) -> int:
        """Return a level that would not bind, given the mass beyond `level`."""
        return levels.sufficient(num_rows, draws, level, left_out)

    def _prior_restaurants(self, rng: np.random.Generator, values: dict[str, NDArray[Any]], sizes: Any) -> Any:
        """Return draws of the concentration, discount and customers of a restaurant whose tables are the clusters."""
        return values["concentration"], values["discount"], np.sum(sizes)

    def _with(self, **changes: Any) -> Self:
        return replace(self, **{name: value for name, value in changes.items() if name in vars(self)})  # type: ignore[type-var]

    def _read(self, data: Any, *, counters: bool = False) -> tuple[Self, Table]:
        if callable(self.component):
            component, table = self.component, table_of(*read_observations(data), "data", missing=True)
        else:
            component, table = reading.read(data, self.component, counters=counters)
        level = self._first_level(int(table.filled.sum())) if self.truncation == "auto" else self.truncation
        return self._with(component=component, truncation=level), table

    def _ready(self, data: Any) -> tuple[Self, Any]:
        if data is not None and not isinstance(data, Tracer):
            model, table = self._read(data)
            return model, table.values
        if self.component is None or self.truncation == "auto":
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        return self, None if data is None else data.reshape(len(data), -1)

    def _observe(self, log_weights: Array, values: Any, num_rows: int) -> None:
        is_code, size = callable(self.component), self.truncation
        atoms: Any = coded.Atoms.of(self.component, size) if is_code else self.component.base_measure("component", size)
        with numpyro.plate("row", num_rows):
            z = numpyro.sample("z", dist.Categorical(logits=log_weights), infer={"enumerate": "parallel"})
            law, values = atoms.observed(z, values) if is_code else (atoms[z], values)
            if isinstance(law, dist.MultivariateNormal) and isinstance(values, np.ndarray) and np.isnan(values).any():
                law = Row((law,), (tuple(range(values.shape[1])),))
            numpyro.sample("x", law, obs=values)

    def _bind(self, data: Any = None, *extra: Any, **unknown: Any) -> Problem:
        self._refuse_surplus("one table of data", extra, unknown)
        if (batches := batches_of(data)) and not callable(self.component):
            return LargeProblem.reading(self, batches)
        model, table = self._read(data)
        if callable(self.component):
            return coded.declare_coded(model, table)  # type: ignore[return-value]
        return ScalableProblem.of(model, table, self.truncation == "auto")
