"""The one form in which all engines hand over a draw: its clusters' weights and atoms, from the largest."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.priors.components.family import Family

ATOM_PREFIX = "atom_"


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
