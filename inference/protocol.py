"""The interface of the families that have no `Declaration`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from npbayes.arrays import Key
from npbayes.inference.kernels import Draws, MarkovKernel
from npbayes.inference.options import NUTS, SVI, Engine, Gibbs, Schedule
from npbayes.inference.result import Fit, Run

__all__ = ["Ascent", "Draws", "Foothold", "MarkovKernel", "Problem"]


class Ascent(Protocol):
    """A variational optimisation."""

    @property
    def most_steps(self) -> int:
        """The default limit on the steps."""

    def climb(self, key: Key, most_steps: int) -> Iterator["Foothold"]:
        """Yield the best approximation so far, again and again, and end when the bound has settled."""

    def sampler(self, state: Any, schedule: Schedule) -> MarkovKernel:
        """Return a sampler of draws from the approximation."""


@dataclass(frozen=True)
class Foothold:
    """A variational state, its evidence lower bound, and the steps taken in all."""

    state: Any
    bound: float
    num_steps: int


class Problem(Protocol):
    """A model with its data, checked and ready for any engine."""

    @property
    def needs_64_bits(self) -> bool:
        """Whether, once prepared, it runs with JAX's 64 bits on."""
        return False

    @property
    def can_shard(self) -> bool:
        """Whether, once prepared, it takes ``sharded=True``."""
        return False

    def choose_method(self) -> tuple[str, str]:
        """Return the engine for ``method="auto"``, and why."""

    def prepare(self, engine: Engine) -> "Problem":
        """Return the problem as this engine will fit it, or refuse before anything compiles."""

    def default_length(self, engine: Engine) -> tuple[int, int]:
        """Return the warm-up steps and draws of a chain."""

    def gibbs(self, options: Gibbs, schedule: Schedule) -> MarkovKernel: ...

    def nuts(self, options: NUTS, schedule: Schedule) -> MarkovKernel: ...

    def svi(self, options: SVI) -> Ascent: ...

    def enlarged(self, draws: Draws) -> "Problem | None":
        """Return a problem to fit in place of this one, if the draws show that an automatic truncation binds."""
        return None

    def result(self, draws: Draws, run: Run) -> Fit: ...

    def identity(self) -> Any:
        """Return a pytree that differs whenever the model or the data do, to tell checkpoints apart."""
