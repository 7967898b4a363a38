"""The one form in which all engines hand over a draw: its clusters' weights and atoms, from the largest."""

from collections.abc import Mapping
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Numbers, Tensor
from npbayes.priors.components.family import Atoms, Family
from npbayes.priors.partitions import Weights

T = TypeVar("T")

ATOM_PREFIX = "atom_"


def atoms_of(draw: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(ATOM_PREFIX): values for name, values in draw.items() if name.startswith(ATOM_PREFIX)}


def is_by_cluster(name: str) -> bool:
    return name in ("weight", "group_weight") or name.startswith(ATOM_PREFIX)


def described(weights: Weights, atoms: Atoms, counts: Array, width: int | None = None) -> dict[str, Array]:
    """Return a draw's `width` largest clusters in order of size, and each slot's `rank` in that order."""
    order = jnp.argsort(-counts)
    arrays = {f"{ATOM_PREFIX}{name}": values for name, values in atoms.items()} | (weights.extras or {})
    arrays |= {"weight": jnp.exp(weights.log_occupied), "rest": jnp.exp(weights.log_rest)}
    return {name: values[order[:width]] if is_by_cluster(name) else values for name, values in arrays.items()} | {
        "left_out": weights.left_out,
        "num_clusters": jnp.sum(counts > 0, dtype=jnp.int32),
        "rank": jnp.zeros_like(order).at[order].set(jnp.arange(len(order))),
    }


def log_shares(family: Family, draw: Mapping[str, Array], x: Array, groups: Array | None) -> Array:
    """Return log(weight × density) of each row in each of a draw's clusters and, last, in a new cluster.

    A row of the group −1 is the first of a new one, and takes the top level's weights.
    """
    atoms, weight, rest = atoms_of(draw), draw["weight"][:, None], draw["rest"]
    if groups is not None:
        weight = jnp.hstack([draw["group_weight"], weight])[:, groups]
        rest = jnp.append(draw["group_rest"], rest)[groups]
    occupied = jnp.where(weight > 0, jnp.log(weight) + family.log_likelihood(atoms, x), -jnp.inf)
    return jnp.concatenate([occupied, (jnp.log(rest) + family.log_new_cluster(atoms, x))[None]])


def trimmed(draw: Mapping[str, Tensor], labels: Tensor, num_tracked: int) -> dict[str, Numbers]:
    """Bring a draw to the host, with its occupied clusters only and the first rows' assignments."""
    kept = {name: np.asarray(values) for name, values in draw.items()}
    num_clusters = int(kept["num_clusters"])
    for name in kept:
        if is_by_cluster(name):
            kept[name] = kept[name][:num_clusters]
    rank = kept.pop("rank").astype(np.int16 if num_clusters < 2**15 else np.int32)
    return kept | {"assignment": rank[np.asarray(labels)[:num_tracked]]}
