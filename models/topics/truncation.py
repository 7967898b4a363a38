"""How many topics a truncated process needs."""

import math
from typing import Any

import numpy as np

MAX_MASS_BEYOND = 0.005
MAX_TOPICS = 10_000
CAPS = {"gibbs": MAX_TOPICS, "nuts": 100, "svi": 1000}


def first(num_tokens: int) -> int:
    """Return a level to start from. In real text the count of topics grows about as the root of the tokens."""
    return min(max(_rounded_up(math.sqrt(num_tokens) / 2), 20), CAPS["svi"])


def binds(num_tokens: int, left_out: Any) -> bool:
    return bool(np.mean(left_out) > _allowed(num_tokens))


def sufficient(num_tokens: int, num_topics: Any, top_concentration: Any) -> int:
    """Return a round level that would not bind, given draws of the count and of γ."""
    sticks = np.log(3 / _allowed(num_tokens)) / np.log1p(1 / np.quantile(top_concentration, 0.9))
    return min(_rounded_up(max(sticks, np.max(num_topics) + 5)), MAX_TOPICS)


def _allowed(num_tokens: int) -> float:
    return max(MAX_MASS_BEYOND, 1 / (num_tokens + 1))


def _rounded_up(level: float) -> int:
    return 10 * math.ceil(level / 10)
