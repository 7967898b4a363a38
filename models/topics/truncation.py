"""How many topics a truncated process needs."""

import math

import numpy as np

from npbayes.arrays import Floats, Ints

MAX_MASS_BEYOND = 0.005
MAX_TOPICS = 10_000
CAPS = {"gibbs": MAX_TOPICS, "nuts": 100, "svi": 1000}


def first(num_tokens: int) -> int:
    """Return a truncation to start from. In real text the count of topics grows about as the root of the tokens."""
    return min(max(_rounded_up(math.sqrt(num_tokens) / 2), 20), CAPS["svi"])


def is_too_small(num_tokens: int, left_out: Floats) -> bool:
    return bool(np.mean(left_out) > _allowed(num_tokens))


def sufficient(num_tokens: int, num_topics: Ints, top_concentration: Floats) -> int:
    """Return a round truncation that is enough, given draws of the count and of γ."""
    sticks = np.log(3 / _allowed(num_tokens)) / np.log1p(1 / np.quantile(top_concentration, 0.9))
    return min(_rounded_up(max(sticks, float(np.max(num_topics)) + 5)), MAX_TOPICS)


def _allowed(num_tokens: int) -> float:
    return max(MAX_MASS_BEYOND, 1 / (num_tokens + 1))


def _rounded_up(size: float) -> int:
    return 10 * math.ceil(size / 10)
