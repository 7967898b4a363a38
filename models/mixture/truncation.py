"""How many sticks a mixture needs. A truncation is too small when too many rows would lie in the sticks beyond it."""

import math
from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions import Beta, Distribution, Gamma
from scipy.special import betaln

from npbayes.arrays import Floats
from npbayes.inference.hyperparameters import Hyperparameters

MAX_ROWS_BEYOND = 0.1
CAPS = {"gibbs": 1000, "nuts": 100, "svi": 1000}
MAX_STICKS = 10_000
BEYOND_REACH = 10**6


def first(num_rows: int, hyperparameters: Hyperparameters) -> int:
    """Return a truncation that suits the prior, with room for a learned concentration to double."""
    guess: dict[str, ArrayLike] = dict(hyperparameters.fixed)
    if "concentration" in hyperparameters.priors:
        guess["concentration"] = 2 * _mean(hyperparameters.priors["concentration"], 1.0)
    if "discount" in hyperparameters.priors:
        guess["discount"] = _mean(hyperparameters.priors["discount"], 0.25)
    return min(sufficient(num_rows, guess), max(CAPS.values()))


def is_too_small(num_rows: float, left_out: Floats | float) -> bool:
    return bool(num_rows * np.mean(left_out) > MAX_ROWS_BEYOND)


def sufficient(num_rows: float, values: Mapping[str, ArrayLike], size: int = 0, left_out: Floats | float = 1.0) -> int:
    """Return a round truncation that is large enough, or `BEYOND_REACH`.

    `values` holds the hyperparameters and `left_out` the mass beyond `size`, as numbers or as matching draws.
    """
    concentration, discount = (np.asarray(values[name], float) for name in ("concentration", "discount"))

    def is_enough(tens: int) -> bool:
        further = max(10 * tens - size, 0)
        return not is_too_small(num_rows, left_out * mass_beyond(further, concentration + size * discount, discount))

    return 10 * bisect_left(range(BEYOND_REACH // 10), True, lo=size // 10 + 1, key=is_enough)


def mass_beyond(size: int, concentration: Floats, discount: Floats) -> Floats:
    """Return the expected mass beyond `size` sticks: ∏_k (α + k·d) / (α + 1 + (k − 1)·d)."""
    discount = np.maximum(discount, 1e-7)  # the closed form's limit at 0 is the Dirichlet process
    start, step = concentration / discount + 1, (1 - discount) / discount
    return np.asarray(np.exp(betaln(start + size, step) - betaln(start, step)))


def _mean(prior: Distribution, fallback: float) -> float:
    """NumPyro would compile to give even the default priors' means."""
    if isinstance(prior, Gamma):
        return float(np.asarray(prior.concentration) / np.asarray(prior.rate))
    if isinstance(prior, Beta):
        return float(1 / (1 + np.asarray(prior.concentration0) / np.asarray(prior.concentration1)))
    try:
        mean = float(prior.mean)
    except NotImplementedError:
        return fallback
    return mean if math.isfinite(mean) else fallback
