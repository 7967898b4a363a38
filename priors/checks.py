"""Refusals of bad arguments that the priors share."""

from numbers import Integral

import jax
import numpy as np
from numpy.typing import ArrayLike


def check_count(name: str, value: object, lowest: int = 0, *, optional: bool = False) -> None:
    """Refuse anything but an integer of at least `lowest`, or None if that is `optional`."""
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {value}")


def check_numbers(**arguments: ArrayLike) -> None:
    """Refuse anything but single real numbers."""
    for name, value in arguments.items():
        if np.ndim(value) or not (isinstance(value, jax.core.Tracer) or np.asarray(value).dtype.kind in "iuf"):
            raise TypeError(f"{name} must be a single number, not {value!r}")


def check_finite(*, positive: bool = False, **arguments: ArrayLike) -> None:
    """Refuse anything but finite numbers, or arrays of them. Values being traced pass unchecked."""
    for name, value in arguments.items():
        if isinstance(value, jax.core.Tracer):
            continue
        array = np.asarray(value)
        if array.dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a number or an array of numbers, not {value!r}")
        if not np.all(np.isfinite(array)) or (positive and not np.all(array > 0)):
            raise ValueError(f"{name} must be finite{' and positive' if positive else ''}, not {array}")
