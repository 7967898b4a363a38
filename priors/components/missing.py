"""Gaussian families for rows with missing cells.

A row is its whitened values, followed by a mask with 1 for each missing cell. The likelihood integrates those cells
out, whatever they hold. Statistics take the values as they stand, so Gibbs keeps a draw in them, by `augment`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from npbayes.arrays import Key
from npbayes.priors.compiling import padded_size, pytree
from npbayes.priors.components.family import Atoms, FamilyOf
from npbayes.priors.components.normal import LOG_2PI, Moments, NormalFamily
from npbayes.priors.components.normal_diagonal import DiagonalNormal
from npbayes.priors.components.triangular import orthonormalised

_ELEMENTS_AT_ONCE = 2**21

Inner = TypeVar("Inner", bound=NormalFamily)
T = TypeVar("T")


class _Conditional(NamedTuple):
    """Given its observed cells, a row is its present values plus `spread`·(ε − `pull`), for a standard normal ε."""

    pull: Array
    spread: Array
    log_volume: Array


@dataclass(frozen=True)
class AugmentedNormal(FamilyOf[Moments], Generic[Inner]):
    """A Gaussian family whose rows begin with their whitened values, of which some are draws."""

    inner: Inner

    @property
    def has_missing(self) -> bool:
        return True

    def features(self, x: Array) -> Array:
        return x[:, : self.inner.dimension]

    def summarise(self, x: Array, labels: Array, size: int) -> Moments:
        return self.inner.summarise(self.features(x), labels, size)

    def summarise_weighted(self, x: Array, weights: Array) -> Moments:
        return self.inner.summarise_weighted(self.features(x), weights)

    def log_predictive(self, statistics: Moments, x: Array) -> Array:
        return self.inner.log_predictive(statistics, self.features(x))

    def merge(self, first: Moments, second: Moments) -> Moments:
        return self.inner.merge(first, second)

    def reweight(self, statistics: Moments, factor: Array | float) -> Moments:
        return self.inner.reweight(statistics, factor)

    def log_marginal_terms(self, statistics: Moments) -> Array:
        return self.inner.log_marginal_terms(statistics)

    def draw(self, key: Key, statistics: Moments) -> Atoms:
        return self.inner.draw(key, statistics)

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        return self.inner.draw_rows(key, atoms, new)

    def sample_atoms(self, name: str, size: int) -> Atoms:
        return self.inner.sample_atoms(name, size)

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return self.inner.site_values(name, atoms)


@dataclass(frozen=True)
class _MaskedNormal(AugmentedNormal[Inner], ABC):
    """Column j of `directions` is where the data's column j points in whitened units, with length 1.

    Of a table with `num_rows` rows, `num_incomplete` have missing cells, and the others are spared the algebra.
    """

    directions: Array
    max_missing: int = field(metadata={"static": True})
    num_rows: int = field(metadata={"static": True})
    num_incomplete: int = field(metadata={"static": True})

    @abstractmethod
    def _given(self, mean: Array, root: Array, x: Array) -> _Conditional:
        """Condition one atom on each row."""

    @abstractmethod
    def _spread_out(self, given: _Conditional, noise: Array) -> Array: ...

    @abstractmethod
    def _weighted_covariance(self, given: _Conditional, weights: Array) -> Array: ...

    @abstractmethod
    def _log_student(self, shrinkage: Array, x: Array) -> Array:
        """Return the prior predictive, for a precision with a Wishart or gamma prior times `shrinkage` squared."""

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        return self._integrated(self.inner.log_likelihood(atoms, self.features(x)), atoms["mean"], atoms["root"], x)

    def expected_log_likelihood(self, statistics: Moments, x: Array) -> Array:
        whole = self.inner.expected_log_likelihood(statistics, self.features(x))
        mean, root = self.inner.typical_atoms(statistics)
        return self._integrated(whole, mean, root, x)

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        shrinkage = jax.lax.rsqrt(1 + 1 / self.inner.mean_precision)
        if not self.inner.shares_covariance:
            return self._log_student(shrinkage, x)
        return self.log_likelihood({"mean": 0 * atoms["mean"][:1], "root": shrinkage * atoms["root"][:1]}, x)[0]

    def expect(self, statistics: Moments, x: Array, weights: Array) -> tuple[Moments, Array]:
        rows = self._incomplete(x)

        def for_cluster(mean: Array, root: Array, weights: Array) -> tuple[Moments, Array]:
            given = self._given(mean, root, x[rows])
            filled = self.features(x).at[rows].add(self._spread_out(given, -given.pull))
            count, centre, scatter = (part[0] for part in self.inner.summarise_weighted(filled, weights[None]))
            entropy = weights[rows] @ (given.log_volume + self._missing(x[rows]).sum(1) * (1 + LOG_2PI) / 2)
            return Moments(count, centre, scatter + self._weighted_covariance(given, weights[rows])), entropy

        moments, entropies = self._map(for_cluster, x, *self.inner.typical_atoms(statistics), weights)
        return moments, entropies.sum()

    def augment(self, key: Key, atoms: Atoms, labels: Array, x: Array) -> Array:
        rows = self._incomplete(x)
        own = {name: values[labels[rows]] for name, values in atoms.items()}
        return x.at[rows, : self.inner.dimension].set(self.fill(key, own, x[rows]))

    def fill(self, key: Key, atoms: Atoms, x: Array) -> Array:
        each = jax.vmap(self._given)(atoms["mean"], atoms["root"], x[:, None])
        given = _Conditional(*(part[:, 0] for part in each))
        return self.features(x) + self._spread_out(given, jax.random.normal(key, given.pull.shape) - given.pull)

    def _missing(self, x: Array) -> Array:
        return x[:, self.inner.dimension : 2 * self.inner.dimension] > 0

    def _incomplete(self, x: Array) -> Array:
        if len(x) != self.num_rows:
            return jnp.arange(len(x))
        return jnp.flatnonzero(self._missing(x).any(1), size=self.num_incomplete, fill_value=len(x) - 1)

    def _integrated(self, log_densities: Array, mean: Array, root: Array, x: Array) -> Array:
        rows = self._incomplete(x)

        def gain(mean: Array, root: Array) -> Array:
            given = self._given(mean, root, x[rows])
            return given.log_volume + (jnp.sum(given.pull**2, 1) + self._missing(x[rows]).sum(1) * LOG_2PI) / 2

        return log_densities.at[:, rows].add(self._map(gain, x, mean, root))

    def _map(self, function: Callable[..., T], x: Array, *arrays: Array) -> T:
        if len(arrays[0]) * x.size * self.max_missing <= _ELEMENTS_AT_ONCE:
            return jax.vmap(function)(*arrays)
        mapped: T = jax.lax.map(lambda one: function(*one), arrays)
        return mapped


@pytree
@dataclass(frozen=True)
class IndependentMasked(_MaskedNormal[DiagonalNormal]):
    """For a diagonal or spherical covariance, under which a missing cell learns nothing from the other cells."""

    def _given(self, mean: Array, root: Array, x: Array) -> _Conditional:
        missing = self._missing(x)
        return _Conditional(
            missing * (self.features(x) - mean) * root, missing / root, -(missing * jnp.log(root)).sum(1)
        )

    def _spread_out(self, given: _Conditional, noise: Array) -> Array:
        return given.spread * noise

    def _weighted_covariance(self, given: _Conditional, weights: Array) -> Array:
        return weights @ given.spread**2

    def _log_student(self, shrinkage: Array, x: Array) -> Array:
        seen = ~self._missing(x)
        counts, squares = self.inner.pool(seen * 1.0), self.inner.pool(seen * (shrinkage * self.features(x)) ** 2)
        return jnp.sum(student_density(self.inner.degrees_of_freedom, counts, squares) + counts * jnp.log(shrinkage), 1)


@pytree
@dataclass(frozen=True)
class CorrelatedMasked(_MaskedNormal[NormalFamily]):
    """For a covariance matrix. A row costs the cube of `max_missing` for each cluster."""

    def _given(self, mean: Array, root: Array, x: Array) -> _Conditional:
        root = root * jnp.eye(self.inner.dimension) if root.ndim == 1 else root
        missing, effects = self._missing(x), self.directions.T @ root
        ranked = jnp.cumsum(missing, 1)[:, None] > jnp.arange(self.max_missing)[:, None]
        places, real = ranked.argmax(2), ranked[..., -1]
        precision = (effects @ effects.T)[places[..., None], places[:, None]]
        factor = orthonormalised(jnp.where(real[..., None] & real[:, None], precision, jnp.eye(self.max_missing)))
        pulls = real * jnp.take_along_axis((self.features(x) - mean) @ root @ effects.T, places, 1)
        return _Conditional(
            jnp.sum(pulls[..., None] * factor, 1),
            factor.mT @ (real[..., None] * self.directions.T[places]),
            jnp.log(jnp.diagonal(factor, 0, 1, 2)).sum(1),
        )

    def _spread_out(self, given: _Conditional, noise: Array) -> Array:
        return jnp.sum(noise[..., None] * given.spread, 1)

    def _weighted_covariance(self, given: _Conditional, weights: Array) -> Array:
        spreads = given.spread.reshape(-1, self.inner.dimension)
        return self.inner.weighted_squares(spreads.T, jnp.repeat(weights, self.max_missing))

    def _log_student(self, shrinkage: Array, x: Array) -> Array:
        size = self.inner.dimension
        given = self._given(jnp.zeros(size), jnp.full(size, shrinkage), x)
        squares = jnp.sum((shrinkage * (self.features(x) + self._spread_out(given, -given.pull))) ** 2, 1)
        density = student_density(self.inner.degrees_of_freedom - size + 1, size - self._missing(x).sum(1), squares)
        return jnp.asarray(density + size * jnp.log(shrinkage) + given.log_volume)


def with_padding(family: T, num_rows: int) -> T:
    """Return the family for its rows followed by padding, of which the last stands in for spare incomplete rows."""

    def is_masked(part: object) -> bool:
        return isinstance(part, _MaskedNormal) and part.num_rows > 0

    def padded(part: Any) -> Any:
        return (
            replace(part, num_rows=num_rows, num_incomplete=padded_size(part.num_incomplete))
            if is_masked(part)
            else part
        )

    return cast(T, jax.tree.map(padded, family, is_leaf=is_masked))


def student_density(freedom: float, count: Array, squares: Array) -> Array:
    """Return the log density of `count` normals with this sum of squares, under one Gamma(freedom/2, 1/2) precision."""
    power = (freedom + count) / 2
    return gammaln(power) - gammaln(freedom / 2) - count / 2 * jnp.log(jnp.pi) - power * jnp.log1p(squares)
