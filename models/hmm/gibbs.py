"""The hidden Markov model's sweep as a kernel for the runner."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npbayes.arrays import Bools, Ints, Key
from npbayes.inference import univariate
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.loops import generator
from npbayes.inference.partitions.point import by_size
from npbayes.models.hmm.finite import FiniteHMM
from npbayes.models.hmm.starts import joined_stretches
from npbayes.models.hmm.sweep import Draw, compiled_sweep, sweep
from npbayes.models.hmm.target import GAMMA, NAMES, State, Target
from npbayes.models.mixture.loops.rows import JaxRows, LoopRows
from npbayes.models.mixture.starts import scattered_start

_PILOT_SWEEPS = 150


@dataclass(frozen=True)
class PathGibbs(MarkovKernel[tuple[State, Draw]]):
    """A step draws `num_paths` paths. They are stored at the `tracked` steps.

    Duplicate states of a long series take thousands of sweeps to merge. So it starts from a chain on an `excerpt`,
    unless it is given a `first` path.
    """

    rows: LoopRows | JaxRows
    target: Target
    tracked: Ints
    num_paths: int = 1
    excerpt: Callable[[np.random.Generator], "PathGibbs"] | None = None
    first: Ints | None = None

    @classmethod
    def of(
        cls,
        rows: LoopRows | JaxRows,
        starts: Bools,
        hyperparameters: Hyperparameters,
        truncation: int | None,
        tracked: Ints,
    ) -> Self:
        given = hyperparameters.fixed | hyperparameters.priors
        alpha, kappa, gamma = (univariate.prior_of(given[name]) for name in NAMES)
        family: Any = rows.family
        features = np.ascontiguousarray(rows.features)
        return cls(rows, Target(family, starts, features, (alpha, kappa, gamma), truncation or 0), tracked)

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return "Blocked Gibbs over whole paths" + ("" if self.target.truncation else ", with split-merge moves")

    def init(self, key: Key) -> tuple[State, Draw]:
        rng = np.random.default_rng(key)
        if self.first is not None:
            return self.swept(rng, self.state_at(self.first, [univariate.start(rng, p) for p in self.target.priors]))
        if self.excerpt and not self.target.truncation:
            short = self.excerpt(rng)
            state, draw = short.run(key[::-1], _PILOT_SWEEPS)
            atoms: Any = draw.atoms
            path = FiniteHMM(draw.rows, short.rows.named(atoms)).draw_posterior_path(
                rng, self.rows, self.target.starts
            )[0]
            return self.swept(rng, self.state_at(by_size(path), state.values.tolist()))
        prior, size = self.target.family.prior, int(rng.integers(4, 12))
        if prior.linear_width:
            path = joined_stretches(
                rng, prior, self.rows.x, self.target.starts, min(2 * size, self.target.truncation or 24)
            )
        else:
            path = scattered_start(rng, self.target.features, min(size, self.target.truncation or 12))
        values = [univariate.start(rng, prior) for prior in self.target.priors]
        return self.swept(rng, self.state_at(path, values))

    def state_at(self, path: Ints, values: list[float]) -> State:
        sizes = np.bincount(path, minlength=self.target.truncation)
        top = np.maximum(sizes, 1) / (len(path) + len(sizes))
        return State(path.astype(np.int64), top, np.array(values, float), self.rows.x)

    def step(self, key: Key, state: tuple[State, Draw]) -> tuple[State, Draw]:
        return self.swept(generator(key), state[0])

    def swept(self, rng: np.random.Generator, state: State) -> tuple[State, Draw]:
        compiles = isinstance(self.rows, LoopRows) and all(isinstance(prior, tuple) for prior in self.target.priors)
        return (compiled_sweep if compiles else sweep)(rng, self.target, state, self.num_paths)

    def run(self, key: Key, num_sweeps: int) -> tuple[State, Draw]:
        rng, current = np.random.default_rng(key), self.init(key)
        for _ in range(num_sweeps):
            current = self.swept(rng, current[0])
        return current

    def pilot(self, key: Key) -> State:
        """Return a state within the truncation, with the states in order of size, from a short run without one."""
        state = replace(self, target=self.target._replace(truncation=0)).run(key, _PILOT_SWEEPS)[0]
        path = np.minimum(by_size(state.path), self.target.truncation - 1)
        return self.state_at(path, state.values.tolist())._replace(x=state.x)

    def record(self, key: Key, state: tuple[State, Draw]) -> Record:
        return {**self.described(*state), "total_log_likelihood": state[1].log_likelihood}

    def work(self, draws: Draws) -> float:
        size, (num_steps, width) = float(draws["num_atoms"].mean()), self.rows.x.shape
        in_python = 0.0 if isinstance(self.rows, LoopRows) else 5e6
        for_a_state: float = num_steps * (15 + size / 4 + width**2 / 4) + 150 * size
        return float(1e5 + in_python + 30 * num_steps * min(num_steps // 2000, 6) + self.num_paths * size * for_a_state)

    def described(self, state: State, draw: Draw) -> Record:
        atoms: Any = draw.atoms
        left_out = mass_left_out(state.top[-1], state.values[GAMMA]) if self.target.truncation else 0.0
        arrays = FiniteHMM(draw.rows, self.rows.named(atoms)).as_draw(draw.path, self.tracked)
        return {
            **arrays,
            **dict(zip(NAMES, state.values, strict=True)),
            "left_out": left_out,
            "num_tables": draw.num_tables,
        }


def mass_left_out(last_weight: float, top_concentration: float) -> float:
    return last_weight * top_concentration / (top_concentration + 1)
