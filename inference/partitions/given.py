"""A partition that a user gives, for chains to start from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from npbayes.arrays import Bools, Ints
from npbayes.inference.partitions.point import by_size


def checked_labels(init: object, shape: tuple[int, ...], limit: int, kept: Bools | None = None) -> Ints:
    """Return the labels of the `kept` rows as numbers from the largest cluster, of which there may be up to `limit`."""
    if isinstance(init, Mapping):
        raise ValueError("init must be a label for each row, since this model's sampler has no sites to set")
    given = np.asarray(init, object)
    if given.shape != shape:
        raise ValueError(f"init must have a label for each row, in the shape {shape}, not {given.shape}")
    places = np.arange(given.size) if kept is None else np.flatnonzero(kept)
    codes = pd.factorize(given.ravel()[places])[0]
    if (codes < 0).any():
        raise ValueError(f"init has no label at position {places[codes.argmin()]}")
    if codes.max() >= limit:
        raise ValueError(f"init has {codes.max() + 1:,} clusters, and the model only {limit:,} components")
    return by_size(codes)


def num_clusters(init: object) -> int:
    """Return how many clusters ``init=`` asks for, before it has been checked."""
    return 0 if init is None or isinstance(init, Mapping) else len(pd.unique(np.asarray(init, object).ravel()))
