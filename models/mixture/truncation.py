"""How many sticks a mixture needs. A level binds when too many rows would lie in the sticks beyond it."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpyro.distributions import Distribution
from scipy.special import betaln

from npbayes.inference.hyperparameters import Hyperparameters

MAX_ROWS_BEYOND = 0.1
CAPS = {"gibbs": 1000, "nuts": 100, "svi": 1000}
MAX_STICKS = 10_000
BEYOND_REACH = 10**6


def first(num_rows: int, hyperparameters: Hyperparameters) -> int:
    """Return a level that suits the prior, with room for a learned concentration to double."""
    guess = dict(hyperparameters.fixed)
    if "concentration" in hyperparameters.priors:
        guess["concentration"] = 2 * _mean(hyperparameters.priors["concentration"], 1.0)
    if "discount" in hyperparameters.priors:
        guess["discount"] = _mean(hyperparameters.priors["discount"], 0.25)
    return min(sufficient(num_rows, guess), max(CAPS.values()))


def binds(num_rows: float, left_out: Any) -> bool:
    return bool(num_rows * np.mean(left_out) > MAX_ROWS_BEYOND)


def sufficient(num_rows: float, values: Mapping[str, Any], level: int = 0, left_out: Any = 1.0) -> int:
    """Return a round level that would not bind, or `BEYOND_REACH`.

    `values` holds the hyperparameters and `left_out` the mass beyond `level`, as numbers or as matching draws.
    """
    concentration, discount = (np.asarray(values[name], float) for name in ("concentration", "discount"))

    def is_enough(tens: int) -> bool:
        further = max(10 * tens - level, 0)
        return not binds(num_rows, left_out * mass_beyond(further, concentration + level * discount, discount))

    return 10 * bisect_left(range(BEYOND_REACH // 10), True, lo=level // 10 + 1, key=is_enough)


def mass_beyond(level: int, concentration: Any, discount: Any) -> Any:
    """Return the expected mass beyond `level` sticks: ∏_k (α + k·d) / (α + 1 + (k − 1)·d)."""
    discount = np.maximum(discount, 1e-7)  # the closed form's limit at 0 is the Dirichlet process
    start, step = concentration / discount + 1, (1 - discount) / discount
    return np.exp(betaln(start + level, step) - betaln(start, step))


def _mean(prior: Distribution, fallback: float) -> float:
    try:
        mean = float(prior.mean)
    except NotImplementedError:
        return fallback
    return mean if math.isfinite(mean) else fallback
