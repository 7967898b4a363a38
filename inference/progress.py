"""How far a chain has come, and how its draws become arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Numbers
from npbayes.inference.kernels import Draws


class Progress(NamedTuple):
    step: int = 0
    state: object = None
    draws: tuple[Draws, ...] = ()


def stack_padded(draws: Sequence[Draws]) -> Draws:
    """Stack draws along a new first axis, padding with zeros those that are shorter than others."""
    return {name: _stack([draw[name] for draw in draws]) for name in (draws[0] if draws else ())}


def _stack(arrays: list[Numbers]) -> Numbers:
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1:
        return np.array(arrays)
    dtype = np.result_type(*{array.dtype for array in arrays})
    stacked = np.zeros((len(arrays), *np.max(list(shapes), axis=0)), dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked
