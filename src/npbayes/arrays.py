"""The types of the arrays that every layer passes."""

import numpy as np
from jax import Array
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
Numbers = NDArray[np.number | np.bool_]

Tensor = Array | Numbers
"""An array on the host or on a device."""

Key = Array | NDArray[np.integer]
"""A raw JAX key: two uint32, which a step outside JAX can use as its seed."""
