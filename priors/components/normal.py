"""What the Gaussian families share, in whitened units: the prior mean is 0 and the prior scale is the identity.

An atom is a `mean` and a `root` of its precision, such that (x − mean)·root is standard normal. Statistics are kept
about each cluster's own mean, since raw sums of squares lose a tight, distant cluster in float32.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.priors.components.family import Atoms, FamilyOf

LOG_2PI = float(np.log(2 * np.pi))
_ELEMENTS_AT_ONCE = 2**15


class Moments(NamedTuple):
    """Each cluster's row count, mean, and sum of squares about that mean."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array


def map_clusters(function: Callable[..., Array], x: Array, *arrays: Array, at_once: int = _ELEMENTS_AT_ONCE) -> Array:
    """Map over clusters a function whose work is the size of `x`, as many at a time as fit in the cache."""
    batch = 2 ** int(np.log2(max(1, at_once // x.size)))
    batch_size = min(batch, len(arrays[0])) if batch > 1 else None
    return jnp.asarray(jax.lax.map(lambda one: function(*one), arrays, batch_size=batch_size))


def scaled(factor: Array | float, array: Array) -> Array:
    """Multiply each cluster's part of `array` by its own factor."""
    return jnp.reshape(factor, jnp.shape(factor) + (1,) * (array.ndim - jnp.ndim(factor))) * array


@dataclass(frozen=True)
class NormalFamily(FamilyOf[Moments], ABC):
    """mean ~ Normal(0, cov / mean_precision). Subclasses give the covariance its structure and its prior."""

    mean_precision: float
    degrees_of_freedom: float
    dimension: int = field(metadata={"static": True})
    shares_covariance: ClassVar[bool] = False

    @abstractmethod
    def _square(self, vectors: Array) -> Array:
        """Return what each vector adds to a scatter."""

    @abstractmethod
    def weighted_squares(self, residuals: Array, weights: Array) -> Array:
        """Return the weighted sum of `_square` over residuals of shape (columns, rows)."""

    @abstractmethod
    def _distances(self, mean: Array, root: Array, x: Array) -> Array:
        """Return squared Mahalanobis distances of shape (clusters, rows)."""

    @abstractmethod
    def _log_root_determinant(self, root: Array) -> Array: ...

    @abstractmethod
    def _colour(self, root: Array, noise: Array) -> Array:
        """Turn standard normal noise into noise with the precision that `root` stands for."""

    @abstractmethod
    def _draw_root(self, key: Key, moments: Moments) -> Array: ...

    @abstractmethod
    def _expected_precision(self, moments: Moments) -> tuple[Array, Array]:
        """Return the root of the posterior mean precision, and half the posterior mean of its log determinant."""

    @abstractmethod
    def _covariance_evidence(self, moments: Moments) -> Array:
        """Return the marginal likelihood's terms from integrating over the covariance."""

    @abstractmethod
    def _draw_new_noise(self, key: Key, root: Array) -> Array:
        """Draw noise whose covariance is a fresh draw from the base measure."""

    @abstractmethod
    def log_predictive(self, statistics: Moments, x: Array) -> Array: ...

    def summarise(self, x: Array, labels: Array, size: int) -> Moments:
        count = jax.ops.segment_sum(jnp.ones(len(x), x.dtype), labels, size)
        mean = jax.ops.segment_sum(x, labels, size) / jnp.maximum(count, 1)[:, None]
        return Moments(count, mean, jax.ops.segment_sum(self._square(x - mean[labels]), labels, size))

    def summarise_weighted(self, x: Array, weights: Array) -> Moments:
        count = weights.sum(-1)
        mean = weights @ x / jnp.maximum(count, 1e-30)[:, None]
        columns = jax.lax.optimization_barrier(x.T)  # transposed once, and not again for each cluster
        scatter = map_clusters(
            lambda centre, row: self.weighted_squares(columns - centre[:, None], row), x, mean, weights
        )
        return Moments(count, mean, scatter)

    def merge(self, first: Moments, second: Moments) -> Moments:
        count, shift = first.count + second.count, second.mean - first.mean
        share = second.count / jnp.maximum(count, 1e-30)
        between = scaled(first.count * share, self._square(shift))
        return Moments(count, first.mean + scaled(share, shift), first.scatter + second.scatter + between)

    def reweight(self, statistics: Moments, factor: Array | float) -> Moments:
        return Moments(factor * statistics.count, statistics.mean, scaled(factor, statistics.scatter))

    def log_marginal_terms(self, statistics: Moments) -> Array:
        from_mean = self.dimension / 2 * jnp.log1p(statistics.count / self.mean_precision)
        return self._covariance_evidence(statistics) - from_mean - statistics.count * self.dimension / 2 * LOG_2PI

    def draw(self, key: Key, statistics: Moments) -> Atoms:
        root_key, mean_key = jax.random.split(key)
        root = self._draw_root(root_key, statistics)
        precision, mean = self._mean_posterior(statistics)
        noise = self._colour(root, jax.random.normal(mean_key, mean.shape))
        return {"mean": mean + scaled(precision**-0.5, noise), "root": root}

    def log_likelihood(self, atoms: Atoms, x: Array) -> Array:
        constant = self._log_root_determinant(atoms["root"]) - self.dimension / 2 * LOG_2PI
        return constant[:, None] - self._distances(atoms["mean"], atoms["root"], x) / 2

    def expected_log_likelihood(self, statistics: Moments, x: Array) -> Array:
        precision, mean = self._mean_posterior(statistics)
        root, log_root_determinant = self._expected_precision(statistics)
        constant = log_root_determinant - self.dimension / 2 * (LOG_2PI + 1 / precision)
        return constant[:, None] - self._distances(mean, root, x) / 2

    def log_new_cluster(self, atoms: Atoms, x: Array) -> Array:
        nothing = jnp.zeros((1, self.dimension))
        return self.log_predictive(Moments(jnp.zeros(1), nothing, self._square(nothing)), x)[0]

    def draw_rows(self, key: Key, atoms: Atoms, new: Array) -> Array:
        known_key, new_key = jax.random.split(key)
        known = atoms["mean"] + self._colour(atoms["root"], jax.random.normal(known_key, atoms["mean"].shape))
        fresh = jnp.sqrt(1 + 1 / self.mean_precision) * self._draw_new_noise(new_key, atoms["root"])
        return jnp.where(new[:, None], fresh, known)

    def site_values(self, name: str, atoms: Atoms) -> dict[str, Array]:
        return {f"{name}_whitened_mean": atoms["mean"]}

    def typical_atoms(self, statistics: Moments) -> tuple[Array, Array]:
        """Return the posterior mean of each mean, and the root of that of each precision."""
        return self._mean_posterior(statistics)[1], self._expected_precision(statistics)[0]

    def _mean_posterior(self, moments: Moments) -> tuple[Array, Array]:
        precision = self.mean_precision + moments.count
        return precision, scaled(moments.count / precision, moments.mean)

    def _spread(self, moments: Moments) -> Array:
        """Return what each cluster adds to the scale: its scatter, and its distance from the prior mean."""
        pull = self.mean_precision * moments.count / (self.mean_precision + moments.count)
        return moments.scatter + scaled(pull, self._square(moments.mean))
