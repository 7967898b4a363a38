"""A model's sites, end to end in one vector."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npbayes.arrays import Bools, Tensor


class FlatSites:
    """The sites come in the order of `shapes`. Unlike JAX's `ravel_pytree`, it leaves NumPy's arrays to NumPy."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._shapes, self._sizes = shapes, [prod(shape) for shape in shapes.values()]
        self.size = sum(self._sizes)

    def joined(self, point: Mapping[str, Tensor]) -> NDArray[np.float64]:
        return np.concatenate([np.ravel(point[name]) for name in self._shapes], dtype=float)

    def split(self, vector: Any) -> dict[str, Any]:
        point, start = {}, 0
        for (name, shape), size in zip(self._shapes.items(), self._sizes, strict=True):
            point[name], start = vector[start : start + size].reshape(shape), start + size
        return point

    def marking(self, names: Collection[str]) -> Bools:
        """Mark the places of these sites."""
        return np.repeat(np.array([name in names for name in self._shapes], bool), self._sizes)
