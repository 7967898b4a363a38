"""The posterior that every engine aims at, and the one form in which they all hand over a draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.priors.components.family import Atoms, Family
from npbayes.priors.partitions import InfiniteSticks, TruncatedSticks, Weights

ATOM_PREFIX = "atom_"

Pilot = Callable[[Any], tuple[NDArray[Any], Any]]
"""From a key to a start: labels of the first rows in order of size, and a position."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """Whitened rows in a random order, with the model. A `truncation` of None is the infinite process."""

    x: Array
    family: Family
    hyperparameters: Hyperparameters
    truncation: int | None = field(metadata={"static": True})

    def law(self, position: Array) -> InfiniteSticks | TruncatedSticks:
        return self._law(self.hyperparameters.values(position))

    def update_hyperparameters(self, key: Array, position: Array, counts: Array) -> Array:
        """Draw them given the cluster sizes alone. Given the sticks as well, they would hardly move."""
        return self.hyperparameters.update(key, position, lambda values: self._law(values).log_likelihood(counts))

    def describe(self, weights: Weights, atoms: Atoms, counts: Array, width: int | None = None) -> dict[str, Array]:
        """Return a draw's `width` largest clusters in order of size, and each slot's `rank` in that order."""
        order = jnp.argsort(-counts)
        kept = order[:width]
        return {f"{ATOM_PREFIX}{name}": values[kept] for name, values in atoms.items()} | {
            "weight": jnp.exp(weights.log_occupied[kept]),
            "rest": jnp.exp(weights.log_rest),
            "left_out": weights.left_out,
            "num_clusters": jnp.sum(counts > 0, dtype=jnp.int32),
            "rank": jnp.zeros_like(order).at[order].set(jnp.arange(len(order))),
        }

    def with_log_likelihood(self, draw: dict[str, Array]) -> dict[str, Array]:
        return draw | {"total_log_likelihood": jax.nn.logsumexp(log_shares(self.family, draw, self.x), 0).sum()}

    def _law(self, values: Mapping[str, Array]) -> InfiniteSticks | TruncatedSticks:
        law = InfiniteSticks if self.truncation is None else TruncatedSticks
        return law(values["concentration"], values["discount"])


def atoms_of(draw: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(ATOM_PREFIX): values for name, values in draw.items() if name.startswith(ATOM_PREFIX)}


def is_by_cluster(name: str) -> bool:
    return name == "weight" or name.startswith(ATOM_PREFIX)


def log_shares(family: Family, draw: Mapping[str, Array], x: Array) -> Array:
    """Return log(weight × density) of each row in each of a draw's clusters and, last, in a new cluster."""
    atoms, weight = atoms_of(draw), draw["weight"][:, None]
    occupied = jnp.where(weight > 0, jnp.log(weight) + family.log_likelihood(atoms, x), -jnp.inf)
    return jnp.concatenate([occupied, (jnp.log(draw["rest"]) + family.log_new_cluster(atoms, x))[None]])


def trimmed(draw: Mapping[str, Any], labels: Any, num_tracked: int) -> dict[str, NDArray[Any]]:
    """Bring a described draw to the host, with its occupied clusters only and the first rows' assignments."""
    kept = {name: np.asarray(values) for name, values in draw.items()}
    num_clusters = int(kept["num_clusters"])
    for name in kept:
        if is_by_cluster(name):
            kept[name] = kept[name][:num_clusters]
    rank = kept.pop("rank").astype(np.int16 if num_clusters < 2**15 else np.int32)
    return kept | {"assignment": rank[np.asarray(labels)[:num_tracked]]}


def scattered_start(rng: np.random.Generator, x: NDArray[Any], num_clusters: int) -> NDArray[np.int32]:
    """Label rows by the nearest of several far-apart rows (k-means++), numbering the labels from 0 with no gaps."""
    labels = np.zeros(len(x), np.int32)
    nearest = np.square(x - x[rng.integers(len(x))]).sum(1, dtype=float)
    for label in range(1, num_clusters):
        if not nearest.any():
            break
        distances = np.square(x - x[rng.choice(len(x), p=nearest / nearest.sum())]).sum(1, dtype=float)
        labels[distances < nearest] = label
        nearest = np.minimum(nearest, distances)
    return labels


def slots_for(num_clusters: int, x: Array) -> int:
    """Return a power of two that holds the clusters. Small data get spare slots, since compiling again costs more."""
    return max(32 if x.size <= 200_000 else 8, 1 << (num_clusters - 1).bit_length())
