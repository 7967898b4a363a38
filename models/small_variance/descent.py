"""What the three algorithms share: passes until the objective converges, and the best of several starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from npbayes.arrays import Floats

State = TypeVar("State")

_ROUGH_TOLERANCE = 1e-3


class Algorithm(Protocol[State]):
    def start(self, rng: np.random.Generator, number: int) -> State: ...

    def step(self, rng: np.random.Generator, state: State) -> State:
        """Make one pass over the rows, which cannot raise the objective."""

    def objective(self, state: State) -> float: ...


class Descent(NamedTuple, Generic[State]):
    """`history` has the objective at the start and after each pass."""

    state: State
    history: list[float]
    converged: bool


@dataclass(frozen=True)
class Search:
    """A start ends after `max_passes`, or when a pass lowers the objective by no more than the share `tolerance`."""

    num_starts: int
    max_passes: int
    tolerance: float
    seed: int

    def best(self, algorithm: Algorithm[State]) -> Descent[State]:
        """Take every start most of the way, and the best of them to the end."""
        rough = replace(self, tolerance=max(self.tolerance, _ROUGH_TOLERANCE))
        last, *rngs = np.random.default_rng(self.seed).spawn(1 + self.num_starts)
        descents = (rough.descend(algorithm, rng, algorithm.start(rng, number)) for number, rng in enumerate(rngs))
        best = min(descents, key=lambda descent: descent.history[-1])
        return self.descend(algorithm, last, best.state, best.history)

    def descend(
        self, algorithm: Algorithm[State], rng: np.random.Generator, state: State, history: Sequence[float] = ()
    ) -> Descent[State]:
        history = list(history) or [algorithm.objective(state)]
        while len(history) <= self.max_passes and not self._has_converged(history):
            state = algorithm.step(rng, state)
            history.append(algorithm.objective(state))
        return Descent(state, history, self._has_converged(history))

    def _has_converged(self, history: list[float]) -> bool:
        return len(history) > 1 and history[-2] - history[-1] <= self.tolerance * history[-1]


def squared_lengths(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...i,...i->...", vectors, vectors))


def refuse_beyond(limit: int, count: int, things: str, penalty: float) -> None:
    if count > limit:
        raise ValueError(
            f"a penalty of {penalty:.4g} opens more than {limit:,} {things}, which is the limit; "
            "it is a squared distance, so raise it, or leave it out and give rough_count"
        )
