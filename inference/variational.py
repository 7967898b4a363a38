"""The one variational loop: starts, steps to convergence, proposed moves, progress and interruption."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic

import numpy as np
from tqdm import tqdm

from npbayes.arrays import Floats, Key
from npbayes.inference.kernels import MarkovKernel, State
from npbayes.inference.options import Schedule


@dataclass(frozen=True)
class Iterate(Generic[State]):
    """A variational state and its ELBO, in the data's units. That is −∞ until it is known."""

    state: State
    elbo: float = -np.inf


@dataclass
class Search(Generic[State]):
    """One optimisation as far as it has come. `best` is set once the first start is made."""

    key: Key
    rng: np.random.Generator
    max_steps: int
    num_steps: int = 0
    best: Iterate[State] = field(init=False)

    @property
    def steps_left(self) -> int:
        return max(self.max_steps - self.num_steps, 0)

    def take(self, wanted: int) -> int:
        """Count up to this many steps as taken, and return how many the limit allowed."""
        allowed = min(wanted, self.steps_left)
        self.num_steps += allowed
        return allowed


class VariationalKernel(ABC, Generic[State]):
    """What a model gives the loop. A call that makes several updates counts them by `Search.take`.

    Attributes
    ----------
    max_steps
        The default limit on the steps.
    num_starts
        The loop goes on from the best of these.
    trial_steps
        The most steps that a proposal gets to overtake the best state.
    """

    num_starts = 1
    trial_steps = 5

    @property
    @abstractmethod
    def max_steps(self) -> int: ...

    @abstractmethod
    def init(self, search: Search[State], start: int) -> Iterate[State]:
        """Return the start of this number."""

    @abstractmethod
    def step(self, search: Search[State], current: Iterate[State]) -> Iterate[State]:
        """Update the state. It counts as one step if it takes none."""

    @abstractmethod
    def draws(self, state: State, schedule: Schedule) -> MarkovKernel:
        """Return a kernel of draws from the approximation."""

    def log_ratios(self, state: State, rng: np.random.Generator) -> Floats | None:
        """Return log(posterior / approximation), up to a constant, at draws of the latter, if that can be found."""
        return None

    def tolerance(self, current: Iterate[State]) -> float:
        """Return the gain in the ELBO that is too small to count."""
        return 0.0

    def has_converged(self, before: Iterate[State], after: Iterate[State]) -> bool:
        return not after.elbo - before.elbo > self.tolerance(after)

    def proposals(self, search: Search[State]) -> Iterator[State]:
        """Yield one round of merges, splits and deletions, each made from `search.best` as it then is."""
        return iter(())

    def trial_step(self, search: Search[State], trial: Iterate[State]) -> Iterate[State]:
        """Update a proposal that has yet to overtake the best state."""
        return self.step(search, trial)

    def polish(self, search: Search[State]) -> Iterator[Iterate[State]]:
        """Yield further states, once no proposal helps."""
        return iter(())


@dataclass(frozen=True)
class Optimum(Generic[State]):
    """Where an optimisation ended, with the ELBO on the way and the steps taken by then."""

    state: State
    steps: list[int]
    elbos: list[float]
    converged: bool
    interrupted: bool


def optimize(
    kernel: VariationalKernel[State],
    key: Key,
    max_steps: int | None = None,
    bar: tqdm | None = None,
    *,
    rng: np.random.Generator | None = None,
) -> Optimum[State]:
    """Raise the ELBO until nothing helps or the steps run out. With a `bar`, Ctrl-C returns the best state so far.

    A search within another may go on with that one's `rng`.
    """
    search = Search[State](key, rng or np.random.default_rng(np.asarray(key)), max_steps or kernel.max_steps)
    steps: list[int] = []
    elbos: list[float] = []
    converged = interrupted = False
    if bar is not None:
        bar.reset(search.max_steps)
        bar.set_description("optimising")
    try:
        for _ in _advance(kernel, search):
            steps.append(search.num_steps)
            elbos.append(float(search.best.elbo))
            if bar is not None:
                bar.update(min(search.num_steps, search.max_steps) - bar.n)
            if not search.steps_left:
                break
        else:
            converged = True
    except KeyboardInterrupt:
        if bar is None or not elbos:
            raise
        interrupted = True
    if not np.isfinite(elbos[-1]):
        raise FloatingPointError("the ELBO is not finite; check that the priors suit the data's scale")
    return Optimum(search.best.state, steps, elbos, converged, interrupted)


def _advance(kernel: VariationalKernel[State], search: Search[State]) -> Iterator[None]:
    """Keep `search.best` current, and pause after each piece of work."""
    for number in range(kernel.num_starts):
        start = kernel.init(search, number)
        if not number or start.elbo > search.best.elbo or np.isnan(search.best.elbo):
            search.best = start
        del start  # a state may hold a number for every row
        if search.num_steps and np.isfinite(search.best.elbo):
            yield
    yield from _converge(kernel, search)
    improved = True
    while improved:
        improved = False
        for proposal in kernel.proposals(search):
            if _overtakes(kernel, search, Iterate(proposal)):
                improved = True
                yield from _converge(kernel, search)
            yield
    for polished in kernel.polish(search):
        search.best = polished
        yield


def _converge(kernel: VariationalKernel[State], search: Search[State]) -> Iterator[None]:
    has_converged = False
    while not has_converged:
        taken, stepped = search.num_steps, kernel.step(search, search.best)
        search.take(search.num_steps == taken)
        has_converged, search.best = kernel.has_converged(search.best, stepped), stepped
        yield


def _overtakes(kernel: VariationalKernel[State], search: Search[State], trial: Iterate[State]) -> bool:
    """Give a proposal a few steps, for as long as it gains fast enough to pass the best state, and keep it if so."""
    for number in range(kernel.trial_steps):
        if not search.steps_left:
            break
        taken, before, trial = search.num_steps, trial.elbo, kernel.trial_step(search, trial)
        search.take(search.num_steps == taken)
        # The margin is what the same steps could have gained with no change at all.
        deficit = search.best.elbo + (number + 1) * kernel.tolerance(search.best) - trial.elbo
        if deficit < 0:
            search.best = trial
            return True
        if not deficit < (trial.elbo - before) * (kernel.trial_steps - number):
            break
    return False
