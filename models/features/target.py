"""The posterior that every engine aims at, and the algebra of the features given the rows' coefficients."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.features.buffets import Buffet, Infinite, Truncated
from npbayes.models.features.coefficients import Coefficients
from npbayes.models.matrix.cells import Dense, Product, log_likelihood, scale_log_likelihood
from npbayes.priors.compiling import pytree


class Values(NamedTuple):
    """The hyperparameters, in standardised units."""

    concentration: Array
    noise: Array
    feature_scale: Array


class Features(NamedTuple):
    """The features' normal conditional: each column has this mean, and the covariance `root`·`root`ᵀ."""

    mean: Array
    root: Array

    def draw(self, key: Key) -> Array:
        return self.mean + self.root @ jax.random.normal(key, self.mean.shape)


@pytree
@dataclass(frozen=True)
class Target:
    """The cells are standardised, and `unit` is the scale that they were divided by."""

    cells: Dense
    hyperparameters: Hyperparameters
    unit: Array
    weighted: bool = field(metadata={"static": True})
    infinite: bool = field(metadata={"static": True})
    has_missing: bool = field(metadata={"static": True})

    @property
    def buffet(self) -> Buffet:
        return (Infinite if self.infinite else Truncated)(self.cells.shape[0])

    @property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.weighted)

    def values(self, position: Array) -> Values:
        found = self.hyperparameters.values(position)
        return Values(found["concentration"], found["noise_scale"] / self.unit, found["feature_scale"] / self.unit)

    def filled(self, guesses: Array) -> Array:
        return jnp.where(self.cells.mask > 0, self.cells.values, guesses) if self.has_missing else self.cells.values

    def with_scale(self, key: Key | None, position: Array, name: str, count: Array, squares: Array) -> Array:
        return self.hyperparameters.move_one(
            key, position, name, lambda s: scale_log_likelihood(count, squares, s / self.unit)
        )

    def describe(self, left: Array, right: Array, logits: Array, position: Array) -> dict[str, Array]:
        """Return a draw, with the features in use first."""
        used, product = jnp.any(left != 0, 1), Product(left, right, self.values(position).noise)
        return self.describe_features(used, right, logits, position) | {
            "left": (left if self.weighted else left.astype(jnp.int8))[jnp.argsort(~used)],
            "total_log_likelihood": log_likelihood(self.cells, product),
        }

    def describe_features(self, used: Array, right: Array, logits: Array, position: Array) -> dict[str, Array]:
        values, size = self.values(position), self.cells.shape[1]
        order, probabilities = jnp.argsort(~used), jax.nn.sigmoid(logits)
        return self.hyperparameters.values(position) | {
            "right": (right * used[:, None])[order],
            "probabilities": (probabilities * used)[order],
            "noise": jnp.full(size, values.noise),
            "offset": jnp.zeros(size),
            "num_features": used.sum(dtype=jnp.int32),
            "left_out": jnp.zeros(()) if self.infinite else values.concentration * probabilities.min(),
        }


def features_given(gram: Array, pulls: Array, values: Values) -> Features:
    """`gram` is the coefficients' cross-products, and `pulls` their products with the data."""
    # The floor, at the resolution of the diagonal, keeps equal features from breaking the root.
    ridge = jnp.maximum((values.noise / values.feature_scale) ** 2, 4 * np.finfo(gram.dtype).eps * jnp.diag(gram))
    inverse = solve_triangular(jnp.linalg.cholesky(gram + jnp.diag(ridge)), jnp.eye(len(gram)), lower=True)
    return Features(inverse.T @ (inverse @ pulls), values.noise * inverse.T)


def log_evidence(features: Features, squares: Array, values: Values) -> Array:
    """Return the log-likelihood's terms with the features integrated out, given the squared errors at their mean."""
    occam = features.mean.shape[1] * jnp.sum(jnp.log(jnp.diag(features.root) / values.feature_scale))
    return occam - (squares / values.noise**2 + jnp.sum(features.mean**2) / values.feature_scale**2) / 2
