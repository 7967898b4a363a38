"""Markov kernels: what a model may give the chain runner."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray
from typing_extensions import TypeVar

from npbayes.arrays import Key
from npbayes.inference.options import Schedule

State = TypeVar("State", default=Any)

Record = Mapping[str, ArrayLike]
"""The arrays of one draw."""

Draws = dict[str, NDArray[Any]]
"""Arrays of shape (chain, draw, ...), then any of shape (chain, ...) that the chains conclude with."""


class MarkovKernel(Protocol[State]):
    """A Markov chain that leaves the posterior as it is: pure functions of a key and a state, a pytree of arrays.

    The runner calls these from Python and from several threads. Each compiles what it needs, in JAX or Numba, and a
    state may change shape.
    """

    algorithm: str  # a phrase for the report

    def init(self, key: Key) -> State:
        """Return a first state."""

    def step(self, key: Key, state: State) -> State:
        """Return the next state."""

    def record(self, key: Key, state: State) -> Record:
        """Return the arrays of one draw. Those whose length varies between draws are padded with zeros."""

    def work(self, draws: Draws) -> float:
        """Return about the nanoseconds that a step takes, from sizes alone. By default no run is lengthened."""
        return float("inf")

    def rescheduled(self, schedule: Schedule) -> "MarkovKernel[State]":
        """Return the kernel for a longer schedule. One that differs from this starts its draws afresh."""
        return self

    def running(self) -> AbstractContextManager[object]:
        """Return a context that the calling thread holds while the chains run."""
        return nullcontext()

    def complete(self, draws: Draws) -> Draws:
        """Add to the records whatever is cheaper to compute for all of them at once."""
        return draws

    def conclude(self, state: State) -> Record:
        """Return arrays that sum up a whole chain, such as averages too large to record for each draw."""
        return {}


@dataclass(frozen=True)
class IndependentDraws(MarkovKernel[State]):
    """Draws that do not depend on one another: `sample` makes a state, and `describe` its record."""

    algorithm: str
    sample: Callable[[Key], State]
    describe: Callable[[Key, State], Record]
    conclusion: Record = field(default_factory=dict)

    def init(self, key: Key) -> State:
        return self.sample(key)

    def step(self, key: Key, state: State) -> State:
        return self.sample(key)

    def record(self, key: Key, state: State) -> Record:
        return self.describe(key, state)

    def conclude(self, state: State) -> Record:
        return self.conclusion
