"""The mixtures as NumPyro models. They differ in their weights, and share the rest of the generative process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.core import Tracer
from scipy.special import digamma, logsumexp, xlog1py

from npbayes.arrays import Floats, Ints, Tensor
from npbayes.datasets.tables import Table, read_observations, table_of, take_column
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters, Values, beta, checked_pitman_yor
from npbayes.inference.zoo import Definition
from npbayes.models.mixture import learning
from npbayes.models.mixture import truncation as sticks
from npbayes.models.mixture.coded import CodedAtoms, ComponentFunction
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.membership import RowGroups, read_groups
from npbayes.models.mixture.tables.outcome import classes_of, with_outcome
from npbayes.models.mixture.tables.parts import gaussian_parts, linear_parts
from npbayes.models.mixture.weights.finite import Dirichlet, first_weights
from npbayes.models.mixture.weights.hierarchical import Hierarchical
from npbayes.models.mixture.weights.protocol import LogWeights, Weights
from npbayes.models.mixture.weights.sticks import PitmanYor
from npbayes.priors.checks import check_count
from npbayes.priors.compiling import jit
from npbayes.priors.components.component import Component
from npbayes.priors.components.rows import Row
from npbayes.priors.components.units import BaseMeasure
from npbayes.priors.supports import in_support

A = TypeVar("A")

MAX_COMPONENTS = 1000
_CUSTOMERS_ONE_BY_ONE = 300


class RandomMeasure(NamedTuple, Generic[A]):
    values: Values
    log_weights: LogWeights
    atoms: A


class Restaurants(NamedTuple):
    """Draws of a Chinese restaurant whose tables are the clusters."""

    concentration: Floats
    discount: Floats | float
    num_customers: Ints


def sample_measure(
    hyperparameters: Hyperparameters, weights: Weights, truncation: int, base_measure: Callable[[str, int], A]
) -> RandomMeasure[A]:
    """Register all continuous latent sites. A model's call then draws the assignments, and NUTS sums them out."""
    values = hyperparameters.sample()
    return RandomMeasure(values, weights.sample(values, truncation), base_measure("component", truncation))


class Mixture(Definition):
    """A subclass is a dataclass with a `component`, a `truncation` and its hyperparameters.

    Members with no docstring serve the engines and the results, and so stay out of the manual.
    """

    has_ordered_sticks: ClassVar[bool] = True  # whether a truncation makes the components' order matter

    if TYPE_CHECKING:

        @property
        def component(self) -> Component | ComponentFunction | None: ...

        @property
        def truncation(self) -> int | Literal["auto"]: ...

    def __call__(self, data: object = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `data`, or draw `num_rows` rows from a resolved model."""
        if data is None and num_rows is None:
            raise TypeError("give the data, or num_rows to draw from the prior")
        model, values = self._ready(data)
        _generate(model, None, values, (num_rows or 0) if values is None else len(values))

    def __post_init__(self) -> None:
        is_code = callable(self.component) and not isinstance(self.component, type)
        if not (self.component is None or isinstance(self.component, Component) or is_code):
            raise TypeError(f"component must be a family such as Gaussian(), or a function, not {self.component!r}")
        self._check_truncation()

    def resolve(self, data: object) -> Self:
        """Return a copy with the component and its defaults set from `data`, and an integer truncation."""
        return self.read(data)[0]

    def read(self, data: object, *, counters: bool = False) -> tuple[Self, Table]:
        component: Component | ComponentFunction
        if callable(self.component):
            component, table = self.component, table_of(*read_observations(data), "data", missing=True)
        else:
            component, table = reading.read(data, self.component, learning.learned, counters=counters)
        size = self._first_truncation(int(table.filled.sum())) if self.truncation == "auto" else self.truncation
        changes = {"component": component} | ({"truncation": size} if "truncation" in vars(self) else {})
        return replace(self, **changes), table  # type: ignore[type-var]

    @property
    def conjugate(self) -> Component:
        assert isinstance(self.component, Component)
        return self.component

    @property
    def hyperparameters(self) -> Hyperparameters:
        raise NotImplementedError

    def make_weights(self, truncation: int | None, groups: RowGroups | None = None) -> Weights:
        return PitmanYor()

    def sample_count(self) -> Array | None:
        return None

    def sufficient_truncation(
        self, num_rows: int, draws: Mapping[str, Floats], size: int = 0, left_out: Floats | float = 1.0
    ) -> int:
        return sticks.sufficient(num_rows, draws, size, left_out)

    def draw_restaurants(
        self, rng: np.random.Generator, values: Mapping[str, Floats], sizes: Ints, truncation: int | None
    ) -> Restaurants:
        return Restaurants(values["concentration"], values["discount"], sizes.sum())

    def finite(self, num_components: int) -> "Mixture":
        raise NotImplementedError

    def _first_truncation(self, num_rows: int) -> int:
        return sticks.first(num_rows, self.hyperparameters)

    def _ready(self, data: object) -> tuple[Self, Tensor | None]:
        if data is not None and not isinstance(data, Tracer):
            model, table = self.read(data)
            return model, table.values
        if self.component is None or self.truncation == "auto":
            raise ValueError("this model takes its defaults from the data; call .resolve(data) first")
        return self, None if data is None else data.reshape(len(data), -1)


def _generate(model: Mixture, groups: RowGroups | None, values: Tensor | None, num_rows: int) -> None:
    size, component, count = int(model.truncation), model.component, model.sample_count()
    base = partial(CodedAtoms.of, component) if callable(component) else model.conjugate.base_measure
    measure: RandomMeasure[CodedAtoms | BaseMeasure]
    measure = sample_measure(model.hyperparameters, model.make_weights(size, groups), size, base)
    log_weights, atoms = measure.log_weights, measure.atoms
    logits = log_weights.top if groups is None else log_weights.local.T[groups.codes]
    logits = logits if count is None else first_weights(logits, count)
    with numpyro.plate("row", num_rows):
        z = numpyro.sample("z", dist.Categorical(logits=logits), infer={"enumerate": "parallel"})
        rows, values = atoms.observed(z, values) if isinstance(atoms, CodedAtoms) else (atoms[z], values)
        if isinstance(rows, dist.MultivariateNormal) and isinstance(values, np.ndarray) and np.isnan(values).any():
            rows = Row((rows,), (tuple(range(values.shape[1])),))
        numpyro.sample("x", rows, obs=values)


@dataclass(frozen=True, eq=False, repr=False)
class DPDefinition(Mixture):
    component: Component | ComponentFunction | None = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        checked = checked_pitman_yor(self.concentration, getattr(self, "discount", 0.0))
        self._set(**{name: value for name, value in checked.items() if hasattr(self, name)})

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, discount=getattr(self, "discount", 0.0))


@dataclass(frozen=True, eq=False, repr=False)
class PitmanYorDefinition(DPDefinition):
    discount: Hyperparameter = field(default_factory=lambda: beta(1.0, 3.0))


class RegressionDefinition(DPDefinition):
    def __call__(self, x: object = None, y: object = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `x` and `y`, or draw `num_rows` rows of both from a resolved model."""
        super().__call__(None if x is None else with_outcome(x, y), num_rows=num_rows)

    def resolve(self, x: object, y: object = None) -> Self:
        """Return a copy with the component and its defaults set from the data, and an integer truncation."""
        return self.read(with_outcome(x, y))[0]

    def read(self, data: object, *, counters: bool = True) -> tuple[Self, Table]:
        if callable(self.component):
            raise TypeError("DPRegression needs a conjugate component, such as Gaussian() or Columns({...})")
        model, table = super().read(data, counters=counters)
        if linear_parts(model.conjugate.make_units()):
            raise ValueError("DPRegression models x and y together; give a Regression component to DPMixture")
        last, name = len(table.columns) - 1, table.columns[-1]
        parts = [part.units for part in gaussian_parts(model.conjugate.make_units()) if last in part.places]
        if [(own.structure, own.is_gaussian) for own in parts] != [("full", True)] and not classes_of(
            model.conjugate, table.columns
        ):
            raise ValueError(
                f"the outcome {name!r} must be Categorical, Bernoulli, or in a Gaussian with a full covariance"
            )
        return model, table


class _DirichletMixture(Mixture):
    has_ordered_sticks = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(concentration=checked_pitman_yor(vars(self)["concentration"], 0.0)["concentration"])
        if self.truncation != "auto" and self.truncation > MAX_COMPONENTS:
            raise ValueError(f"a finite mixture has at most {MAX_COMPONENTS:,} components, not {self.truncation:,}")

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=vars(self)["concentration"])

    def make_weights(self, truncation: int | None, groups: RowGroups | None = None) -> Dirichlet:
        log_prior = self._log_prior()[:truncation]
        if not np.isfinite(log_prior).any():
            raise ValueError(f"the prior on num_components allows no number from 1 to {len(log_prior):,}")
        return Dirichlet(log_prior - logsumexp(log_prior))

    def draw_restaurants(
        self, rng: np.random.Generator, values: Mapping[str, Floats], sizes: Ints, truncation: int | None
    ) -> Restaurants:
        chances = np.exp(self.make_weights(truncation).log_prior)
        counts = 1 + rng.choice(len(chances), len(values["concentration"]), p=chances)
        return Restaurants(counts * values["concentration"], -values["concentration"], sizes.sum())

    def _log_prior(self) -> Floats:
        """Return that of 1, 2, 3 … components, up to a constant."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class FiniteDefinition(_DirichletMixture):
    num_components: int
    component: Component | ComponentFunction | None = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))

    def __post_init__(self) -> None:
        check_count("num_components", self.num_components, 1)
        self._set(num_components=int(self.num_components))
        super().__post_init__()

    @property
    def truncation(self) -> int:
        return self.num_components

    def _log_prior(self) -> Floats:
        return np.append(np.full(self.num_components - 1, -np.inf), 0.0)


@dataclass(frozen=True, eq=False, repr=False)
class RandomCountDefinition(_DirichletMixture):
    component: Component | ComponentFunction | None = None
    num_components: dist.Distribution = field(default_factory=lambda: dist.Geometric(0.1))
    concentration: Hyperparameter = 1.0
    truncation: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        prior = self.num_components
        if not (isinstance(prior, dist.Distribution) and prior.is_discrete and not prior.shape()):
            raise TypeError(
                f"num_components must be a NumPyro distribution of one integer, not {prior!r}; "
                "to fix the number, use FiniteMixture(num_components)"
            )
        super().__post_init__()

    def sample_count(self) -> Array:
        further = dist.Categorical(logits=self.make_weights(int(self.truncation)).log_prior, validate_args=False)
        count = 1 + numpyro.sample("further_components", further, infer={"enumerate": "parallel"})
        return jnp.asarray(numpyro.deterministic("num_components", count))

    def sufficient_truncation(
        self, num_rows: int, draws: Mapping[str, Floats], size: int = 0, left_out: Floats | float = 1.0
    ) -> int:
        return _rounded_up(max(2 * size - 1, int(np.max(draws["num_components"]))))

    def _first_truncation(self, num_rows: int) -> int:
        return _rounded_up(int(np.searchsorted(np.cumsum(np.exp(self.make_weights(None).log_prior)), 0.8)) + 1)

    def _log_prior(self) -> Floats:
        if isinstance(self.num_components, dist.GeometricProbs):  # the default, which then compiles nothing
            return np.asarray(xlog1py(np.arange(1, MAX_COMPONENTS + 1), -np.asarray(self.num_components.probs, float)))
        with jax.ensure_compile_time_eval():
            return np.asarray(_log_probabilities(self.num_components), float)


@jit
def _log_probabilities(prior: dist.Distribution) -> Array:
    counts = jnp.arange(1, MAX_COMPONENTS + 1)
    return jnp.where(in_support(prior, counts), prior.log_prob(counts), -np.inf)


def _rounded_up(count: int) -> int:
    return min(10 * (count // 10 + 1), MAX_COMPONENTS)


@dataclass(frozen=True, eq=False, repr=False)
class HierarchicalDefinition(Mixture):
    component: Component | None = None
    concentration: Hyperparameter = field(default_factory=lambda: dist.LogNormal(1.5, 1.5))
    top_concentration: Hyperparameter = field(default_factory=lambda: dist.Gamma(2.0, 2.0))
    truncation: int | Literal["auto"] = "auto"

    def __call__(self, data: object = None, groups: object = None) -> None:  # type: ignore[override]
        """Run the generative process: observe `data`, or without them draw a row for each of the `groups`."""
        data, groups = take_column(data, groups, "groups")
        model, values = self._ready(data)
        found = read_groups(groups, filled=not isinstance(values, np.ndarray) or np.asarray(~np.isnan(values).all(1)))
        _generate(model, found, values, len(found.codes))

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.component):
            raise TypeError("HDPMixture needs a conjugate component; for any other, write a model with hdp_weights")
        self._check_positive("concentration", "top_concentration")

    def resolve(self, data: object, groups: object = None) -> Self:
        """Return a copy with the component and its defaults set from `data`, and an integer truncation."""
        return self.read(take_column(data, groups, "groups")[0])[0]

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(concentration=self.concentration, top_concentration=self.top_concentration)

    def make_weights(self, truncation: int | None, groups: RowGroups | None = None) -> Hierarchical:
        assert groups
        return Hierarchical(len(groups.names), jax.device_put(groups.codes))

    def sufficient_truncation(
        self, num_rows: int, draws: Mapping[str, Floats], size: int = 0, left_out: Floats | float = 1.0
    ) -> int:
        return sticks.sufficient(num_rows, {"concentration": draws["top_concentration"], "discount": 0}, size, left_out)

    def draw_restaurants(
        self, rng: np.random.Generator, values: Mapping[str, Floats], sizes: Ints, truncation: int | None
    ) -> Restaurants:
        # The top level's customers are the groups' tables. Late customers seldom open one, so theirs are Poisson.
        alpha, early = values["concentration"], min(int(np.max(sizes)), _CUSTOMERS_ONE_BY_ONE)
        tables = sum(rng.binomial(np.sum(sizes > i), alpha / (alpha + i)) for i in range(early))
        late = sum(alpha * (digamma(alpha + size) - digamma(alpha + early)) for size in sizes[sizes > early])
        return Restaurants(values["top_concentration"], 0.0, np.asarray(tables + rng.poisson(late)))

    def _first_truncation(self, num_rows: int) -> int:
        return sticks.first(num_rows, Hyperparameters.of(concentration=self.top_concentration, discount=0.0))
