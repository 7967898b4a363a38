"""The driver of a variational optimisation: its step limit, its progress and its interruption."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from npbayes.inference.protocol import Ascent


@dataclass(frozen=True)
class Summit:
    """Where an ascent ended, and the bound on the way."""

    state: Any
    steps: list[int]
    bounds: list[float]
    settled: bool
    interrupted: bool


def ascend(ascent: Ascent, most_steps: int | None, seed: np.random.SeedSequence, bar: tqdm) -> Summit:
    """Climb until the bound settles, the steps run out or the user interrupts."""
    limit = most_steps or ascent.most_steps
    state, steps, bounds, settled, interrupted = None, [], [], False, False
    bar.reset(limit)
    bar.set_description("optimising")
    try:
        for foothold in ascent.climb(seed.generate_state(2), limit):
            state = foothold.state
            steps.append(foothold.num_steps)
            bounds.append(foothold.bound)
            bar.update(min(foothold.num_steps, limit) - bar.n)
            if foothold.num_steps >= limit:
                break
        else:
            settled = True
    except KeyboardInterrupt:
        if not bounds:
            raise
        interrupted = True
    if not np.isfinite(bounds[-1]):
        raise FloatingPointError("the variational bound is not finite; check that the priors suit the data's scale")
    return Summit(state, steps, bounds, settled, interrupted)
