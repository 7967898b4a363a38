"""The posterior that every engine aims at, and the one form in which they all hand over a draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.models.mixture.processes import Sticks
from npbayes.priors.compiling import jit, pytree
from npbayes.priors.components.family import Atoms, Family
from npbayes.priors.partitions import Weights

ATOM_PREFIX = "atom_"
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


def atoms_of(draw: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(ATOM_PREFIX): values for name, values in draw.items() if name.startswith(ATOM_PREFIX)}


def is_by_cluster(name: str) -> bool:
    return name in ("weight", "group_weight") or name.startswith(ATOM_PREFIX)


def log_shares(family: Family, draw: Mapping[str, Array], x: Array) -> Array:
    """Return log(weight × density) of each row in each of a draw's clusters and, last, in a new cluster.

    If the draw has weights by group, a row's last column is its group, or −1 for a new one.
    """
    atoms, weight, rest = atoms_of(draw), draw["weight"][:, None], draw["rest"]
    if "group_weight" in draw:
        groups = x[:, -1].astype(int)
        weight, rest = (
            jnp.hstack([draw["group_weight"], weight])[:, groups],
            jnp.append(draw["group_rest"], rest)[groups],
        )
    occupied = jnp.where(weight > 0, jnp.log(weight) + family.log_likelihood(atoms, x), -jnp.inf)
    return jnp.concatenate([occupied, (jnp.log(rest) + family.log_new_cluster(atoms, x))[None]])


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
    nearest = _squared_distances(x, x[rng.integers(len(x))])
    for label in range(1, num_clusters):
        if not nearest.any():
            break
        distances = _squared_distances(x, x[rng.choice(len(x), p=nearest / nearest.sum())])
        labels[distances < nearest] = label
        nearest = np.minimum(nearest, distances)
    return labels


def _squared_distances(x: NDArray[Any], row: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.einsum("ij,ij->i", offsets := x - row, offsets), float)


def slots_for(num_clusters: int, x: Array) -> int:
    """Return a power of two that holds the clusters. Small data get spare slots, since compiling again costs more."""
    return max(32 if x.size <= 200_000 else 8, 1 << (num_clusters - 1).bit_length())
