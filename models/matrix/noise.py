"""The mean-field factor of a noise scale. The optimisation needs only its mode, and the draws its spread too."""

import math
from typing import NamedTuple

import numpy as np

from npbayes.inference import univariate

_SLICE_STEPS = 3


class _Residuals(NamedTuple):
    number: int
    spread: float

    def log_likelihood(self, value: float) -> float:
        return -self.number * (math.log(value) + (self.spread / value) ** 2 / 2)


def drawn_noise(rng: np.random.Generator, prior: univariate.Prior, mode: float, num_cells: int) -> float:
    value = mode
    for _ in range(_SLICE_STEPS):
        value = univariate.drawn(rng, prior, _Residuals(num_cells, mode), value)
    return value
