"""Families that follow from three small methods: the statistics, the posterior and the likelihood."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from npbayes.arrays import Floats
from npbayes.priors.compiling import jit
from npbayes.priors.components.additive import AdditiveFamily, ConjugatePair
from npbayes.priors.components.component import Cells, Component, as_frame, refuse_cells
from npbayes.priors.components.product import Product
from npbayes.priors.components.rows import log_prob_observed
from npbayes.priors.components.units import Encoded, Units
from npbayes.priors.supports import in_support

_ROWS_CHECKED = 50
_ROWS_AT_ONCE = 4096


class Conjugate(Component):
    """The base of a family of your own, for independent columns with one parameter each and a conjugate prior.

    Write `statistics`, `posterior` and `likelihood` with ``jax.numpy``. The marginal likelihood, the predictive, the
    variational updates and the handling of missing cells follow from them. Before a fit, they are checked against one
    another by Bayes' rule. Make the subclass a frozen dataclass, so that a second fit need not compile.

    Attributes
    ----------
    parameter
        What results call the parameter.
    """

    parameter: ClassVar[str] = "parameter"
    _num_columns: ClassVar[int] = 1

    @abstractmethod
    def statistics(self, x: Array) -> Array:
        """Return what each cell adds to its cluster's totals, along a new last axis. `x` is (rows, columns)."""

    @abstractmethod
    def posterior(self, totals: Array) -> Distribution:
        """Return the parameter's posterior, given totals of shape (..., columns, statistics). Zeros give the prior."""

    @abstractmethod
    def likelihood(self, parameter: Array) -> Distribution:
        """Return the distribution of cells, given parameters of shape (..., columns)."""

    def resolve(self, data: Cells) -> Self:
        """Return a copy for the columns of `data`. Override it to set defaults from them, and then call this one."""
        frame, resolved = as_frame(data), copy.copy(self)
        object.__setattr__(resolved, "_num_columns", frame.shape[1])
        _check(AdditiveFamily(resolved, frame.shape[1]), frame)
        return resolved

    def make_units(self) -> Units:
        return units_of(self, self._num_columns)


def units_of(conjugate: Conjugate, num_columns: int) -> Product:
    return Product(((tuple(range(num_columns)), AdditiveUnits(AdditiveFamily(conjugate, num_columns))),))


def _check(family: AdditiveFamily, frame: pd.DataFrame) -> None:
    """Refuse values outside the likelihood's support, and methods that break Bayes' rule."""
    values, name = frame.to_numpy(float), type(family.conjugate).__name__
    with jax.enable_x64(True):
        possible = np.asarray(in_support(family.conjugate.likelihood(family.reference()), values))
        refuse_cells(frame, ~np.isnan(values) & ~possible, f"{name} gives that value no probability")
        direct, derived = np.asarray(_log_ratios(family, np.resize(values, (_ROWS_CHECKED, values.shape[1]))))
    if not np.allclose(direct, derived, rtol=1e-6, atol=1e-6):
        worst = np.argmax(abs(direct - derived))
        raise ValueError(
            f"the statistics, posterior and likelihood of {name} disagree: a row changes the log odds between two "
            f"parameters by {derived[worst]:.4g} under the posterior, and by {direct[worst]:.4g} under the likelihood"
        )


@jit
def _log_ratios(family: AdditiveFamily, x: Array) -> Array:
    """Compare two parameters on each row: by the likelihood, by the posterior, and by the posterior's linear form."""
    conjugate, reference, statistics = family.conjugate, family.reference(), family.row_statistics(x)
    other = family.draw(jax.random.key(0), family.summarise(x, jnp.zeros(len(x), int), 1))[conjugate.parameter]
    direct = log_prob_observed(conjugate.likelihood(other[0]), x) - _log_reference(family, x)
    posteriors = conjugate.posterior(statistics), conjugate.posterior(0 * statistics)
    odds = [jnp.subtract(posterior.log_prob(other[0]), posterior.log_prob(reference)) for posterior in posteriors]
    linear = family.log_likelihood({conjugate.parameter: other}, x)[0]
    return jnp.stack([jnp.tile(direct, 2), jnp.concatenate([(odds[0] - odds[1]).reshape(len(x), -1).sum(1), linear])])


@dataclass(frozen=True)
class AdditiveUnits:
    """Values go to the family as they are. With `categories`, each column's parameter has an entry for each of its."""

    family: AdditiveFamily
    categories: tuple[tuple[Hashable, ...], ...] | None = None

    @property
    def dimension(self) -> int:
        return self.family.num_columns

    @property
    def is_ours(self) -> bool:
        """Our own families also have their methods in NumPy, which a user's subclass of one might contradict."""
        return "arguments" in vars(type(self.family.conjugate))

    def draw_cells(self, rng: np.random.Generator, parameter: Floats) -> Floats:
        """For a family that `is_ours`."""
        return np.asarray(vars(type(self.family.conjugate))["draw_cells"](self.family.conjugate, rng, parameter), float)

    def encode(self, values: Floats, *, fitted: bool = False) -> Encoded:
        conjugate, own = self.family.conjugate, vars(type(self.family.conjugate))
        if self.is_ours:
            parts = (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
            found = np.hstack([[], *(self.family.arguments(part).log_likelihood() for part in parts)])
            return Encoded(self.family, values, found + own.get("log_base", lambda *_: 0)(conjugate, values))
        padded = np.resize(values, (max(512, 1 << (len(values) - 1).bit_length()), self.dimension))  # to compile less
        with jax.enable_x64(True):
            return Encoded(self.family, values, np.asarray(_log_reference(self.family, padded))[: len(values)])

    def decode(self, rows: Floats) -> Floats:
        return rows

    def parameters(self, atoms: dict[str, Floats]) -> dict[str, Floats]:
        return {name: values.reshape(len(values), -1) for name, values in atoms.items()}

    def labels(self, columns: Sequence[Hashable]) -> dict[str, list[Hashable]]:
        size = int(np.prod(jax.eval_shape(self.family.reference).shape)) // len(columns)
        entries = self.categories or [range(size)] * len(columns)
        named = [f"{column}={entry}" for column, own in zip(columns, entries, strict=True) for entry in own]
        return {self.family.conjugate.parameter: list(named if self.categories or size > 1 else columns)}

    def base_measure(self, name: str, size: int) -> "_Atoms":
        return _Atoms(self.family.conjugate, *self.family.sample_atoms(name, size).values())


@dataclass(frozen=True)
class _Atoms:
    conjugate: ConjugatePair
    parameter: Array

    def __getitem__(self, assignments: ArrayLike) -> Distribution:
        return self.conjugate.likelihood(self.parameter[assignments])


@jit
def _log_reference(family: AdditiveFamily, x: Array) -> Array:
    return log_prob_observed(family.conjugate.likelihood(family.reference()), x)
