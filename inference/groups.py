"""ArviZ's groups, as the datasets that a fit holds."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

N = TypeVar("N", bound=np.generic)
Groups = dict[str, xr.Dataset]


def pooled(draws: NDArray[N]) -> NDArray[N]:
    """Put the draws of all chains on one axis."""
    return draws.reshape(-1, *draws.shape[2:])


def draws_dataset(variables: Mapping[str, object], **coords: object) -> xr.Dataset:
    """Make a group from arrays of shape (chain, draw), or pairs of further dimensions and an array."""
    pairs = {name: value if isinstance(value, tuple) else ((), value) for name, value in variables.items()}
    group = xr.Dataset({name: (("chain", "draw", *dims), values) for name, (dims, values) in pairs.items()})
    positions = {dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw")}
    return group.assign_coords(positions | {dim: labels for dim, labels in coords.items() if dim in group.dims})
