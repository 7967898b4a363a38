"""The posterior that every engine aims at, and the one form in which they all hand over a draw."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.mixture.draws import ATOM_PREFIX, is_by_cluster, log_shares
from npbayes.models.mixture.weights.sticks import Sticks
from npbayes.priors.compiling import jit, pytree
from npbayes.priors.components.family import Atoms, Family
from npbayes.priors.partitions import Weights

MAX_ROWS_FOR_GIBBS = 50_000
"""Beyond these, SVI is the default, and every engine but NUTS works in passes over blocks."""

Pilot = Callable[[Any], tuple[NDArray[Any], Any]]
"""From a key to a start: labels of the first rows in order of size, and a position."""


@pytree
@dataclass(frozen=True)
class Target:
    """Encoded rows in a random order, with the model. With no `truncation`, clusters may take any slots."""

    x: Array
    family: Family
    hyperparameters: Hyperparameters
    truncation: int | None = field(metadata={"static": True})
    process: Sticks = field(default_factory=Sticks)

    def features(self) -> NDArray[Any]:
        return np.asarray(_features(self.family, self.x))

    def law(self, position: Array) -> Any:
        return self._law(self.hyperparameters.values(position))

    def update_hyperparameters(self, key: Key, position: Array, counts: Array) -> Array:
        """Draw them given the cluster sizes alone. Given the sticks as well, they would hardly move."""
        return self.hyperparameters.update(key, position, lambda values: self._law(values).log_likelihood(counts))

    def describe(self, weights: Weights, atoms: Atoms, counts: Array, width: int | None = None) -> dict[str, Array]:
        """Return a draw's `width` largest clusters in order of size, and each slot's `rank` in that order."""
        order = jnp.argsort(-counts)
        arrays = {f"{ATOM_PREFIX}{name}": values for name, values in atoms.items()} | (weights.extras or {})
        arrays |= {"weight": jnp.exp(weights.log_occupied), "rest": jnp.exp(weights.log_rest)}
        return {name: values[order[:width]] if is_by_cluster(name) else values for name, values in arrays.items()} | {
            "left_out": weights.left_out,
            "num_clusters": jnp.sum(counts > 0, dtype=jnp.int32),
            "rank": jnp.zeros_like(order).at[order].set(jnp.arange(len(order))),
        }

    def with_log_likelihood(self, draw: dict[str, Array]) -> dict[str, Array]:
        return draw | {"total_log_likelihood": jax.nn.logsumexp(log_shares(self.family, draw, self.x), 0).sum()}

    def _law(self, values: dict[str, Array]) -> Any:
        return self.process.law(values, self.truncation is not None)


@jit
def _features(family: Family, x: Array) -> Array:
    return family.features(x)


def slots_for(num_clusters: int, x: Array) -> int:
    """Return a power of two that holds the clusters. Small data get spare slots, since compiling again costs more."""
    return max(32 if x.size <= 200_000 else 8, 1 << (num_clusters - 1).bit_length())
