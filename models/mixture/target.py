"""The posterior that every kernel aims at: weights, a component family, and rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Floats, Ints, Key, Numbers, Tensor
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.models.mixture.draws import log_shares
from npbayes.models.mixture.weights.protocol import PartitionPrior, Weights
from npbayes.models.mixture.weights.sticks import PitmanYor
from npbayes.priors.compiling import jit, pytree
from npbayes.priors.components.family import Family

MAX_ROWS_FOR_GIBBS = 50_000
"""Beyond these, SVI is the default, and every engine but NUTS works in passes over blocks."""

Pilot = Callable[[Key], tuple[Ints, Floats]]
"""From a key to a start: labels of the first rows in order of size, and a position."""


@pytree
@dataclass(frozen=True)
class Target:
    """Encoded rows in a random order, with the model. With no `truncation`, clusters may take any slots.

    Rows beyond the first `num_real` are padding, and count for nothing.
    """

    x: Array
    family: Family
    hyperparameters: Hyperparameters
    truncation: int | None = field(metadata={"static": True})
    weights: Weights = field(default_factory=PitmanYor)
    num_real: Array | None = None

    @classmethod
    def on_device(
        cls, x: Numbers, family: Family, hyperparameters: Hyperparameters, truncation: int | None, weights: Weights
    ) -> Self:
        """Give every array JAX's present precision, so that equal shapes share their compiled code."""

        def put(leaf: Tensor, kind: type = float) -> Array:
            array: Array = jax.device_put(np.asarray(leaf, jnp.result_type(kind)))
            return array

        family, hyperparameters = jax.tree.map(put, (family, hyperparameters))
        weights = jax.tree.map(lambda leaf: put(leaf, int if leaf.dtype.kind == "i" else float), weights)
        return cls(put(x), family, hyperparameters, truncation, weights)

    @property
    def num_rows(self) -> int:
        return len(self.x) if self.num_real is None else int(self.num_real)

    @property
    def is_real(self) -> Array:
        return jnp.arange(len(self.x)) < (len(self.x) if self.num_real is None else self.num_real)

    def of_rows(self, rows: Array | slice) -> Self:
        """Return some rows, which all count."""
        return replace(self, x=self.x[rows], weights=self.weights.of_rows(rows), num_real=None)

    def features(self) -> Floats:
        return features_of(self.family, self.x)[: self.num_rows]

    def partition_prior(self, position: Array) -> PartitionPrior:
        return self.weights.partition_prior(self.hyperparameters.values(position), self.truncation is not None)

    def update_hyperparameters(self, key: Key, position: Array, counts: Array) -> Array:
        """Draw them with the sticks integrated out. Given the sticks, they would hardly move."""

        def log_likelihood(values: Values) -> Array:
            return self.weights.partition_prior(values, self.truncation is not None).log_likelihood(counts)

        return self.hyperparameters.update(key, position, log_likelihood)

    def with_log_likelihood(self, draw: dict[str, Array]) -> dict[str, Array]:
        terms = log_shares(self.family, draw, self.x, self.weights.groups)
        return draw | {"total_log_likelihood": jax.nn.logsumexp(terms, 0).sum(where=self.is_real)}


def features_of(family: Family, x: Tensor) -> Floats:
    return np.asarray(_features(family, x))


@jit
def _features(family: Family, x: Array) -> Array:
    return family.features(x)
