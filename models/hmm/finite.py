"""One draw of the model, which is a finite hidden Markov model, and what it says about sequences."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.kernels import Draws, Record
from npbayes.models.hmm import loops
from npbayes.models.mixture.draws import ATOM_PREFIX, atoms_of
from npbayes.models.mixture.loops.densities import exponentiate
from npbayes.models.mixture.loops.family import Named
from npbayes.models.mixture.loops.rows import JaxRows, LoopRows


class Smoothed(NamedTuple):
    """Each step's state given the steps `before` it, and the relative likelihood of those `after` it, by state."""

    filtered: Floats
    before: Floats
    after: Floats
    log_total: float


@dataclass(frozen=True)
class Markov:
    """`rows` holds the transition matrix and, below it, the first state's probabilities. Rows may fall short of 1."""

    rows: Floats

    def filter(self, likelihood: Floats, starts: Bools) -> tuple[Floats, float]:
        filtered = np.empty(likelihood.shape)
        return filtered, loops.forward(likelihood, np.ascontiguousarray(self.rows), starts, filtered)

    def draw_path(self, rng: np.random.Generator, filtered: Floats, starts: Bools) -> Ints:
        return loops.draw_backwards(rng, filtered, np.ascontiguousarray(self.rows), starts)

    def smooth(self, likelihood: Floats, starts: Bools) -> Smoothed:
        """The backward pass is a forward pass through reversed time."""
        rows, (filtered, log_total) = np.maximum(self.rows, loops.NEGLIGIBLE), self.filter(likelihood, starts)
        ends, reverse = np.roll(starts, -1), Markov(np.vstack([rows[:-1].T, np.ones(rows.shape[1])]))
        onwards = reverse.filter(likelihood[::-1].copy(), ends[::-1].copy())[0][::-1]
        before, after = np.roll(filtered @ rows[:-1], 1, 0), np.roll(onwards @ rows[:-1].T, -1, 0)
        before[starts], after[ends] = rows[-1], 1
        return Smoothed(filtered, before, after, log_total)

    def walk(self, rng: np.random.Generator, starts: Bools, state: int = 0) -> Ints:
        """Draw a path from the prior, after a step in `state`."""
        return loops.draw_forwards(rng.random(len(starts)), np.cumsum(self.rows, 1), int(state), starts)


@dataclass(frozen=True)
class FiniteHMM(Markov):
    atoms: Named

    @classmethod
    def from_draw(cls, draw: Draws) -> "FiniteHMM":
        size = int(draw["num_atoms"])
        rows = np.vstack([np.exp(draw["log_transition"][:size, :size], dtype=float), draw["weight"][:size]])
        return cls(rows, {name: values[:size] for name, values in atoms_of(draw).items()})

    def as_draw(self, path: Ints, tracked: Ints) -> Record:
        """Return its arrays, with the states in order of their steps in `path`."""
        sizes = np.bincount(path, minlength=self.rows.shape[1])
        order = np.argsort(-sizes, kind="stable")
        rows = np.maximum(self.rows[:, order], loops.NEGLIGIBLE)
        rows /= rows.sum(1, keepdims=True)
        return {f"{ATOM_PREFIX}{name}": values[order] for name, values in self.atoms.items()} | {
            "weight": rows[-1],
            "log_transition": np.log(rows[order]).astype(np.float32),
            "num_atoms": np.int32(len(order)),
            "num_states": np.int32(np.count_nonzero(sizes)),
            "assignment": np.argsort(order).astype(np.int16)[path[tracked]],
        }

    def emitted(self, steps: LoopRows | JaxRows) -> tuple[Floats, Floats]:
        """Return each step's density under each state, divided by the largest, and the logarithm of that."""
        atoms: Any = steps.unnamed(self.atoms)
        densities = steps.scorer(atoms)(slice(None))
        return densities, exponentiate(densities)

    def draw_posterior_path(
        self, rng: np.random.Generator, steps: LoopRows | JaxRows, starts: Bools
    ) -> tuple[Ints, float]:
        """Return a path given the steps, and their log-likelihood."""
        likelihood, log_scales = self.emitted(steps)
        filtered, log_total = self.filter(likelihood, starts)
        return self.draw_path(rng, filtered, starts), log_total + float(log_scales.sum())

    def log_likelihoods(self, steps: LoopRows | JaxRows, starts: Bools) -> Floats:
        """Return each sequence's."""
        likelihood, log_scales = self.emitted(steps)
        firsts = np.flatnonzero(starts)
        parts = zip(np.split(likelihood, firsts[1:]), np.split(starts, firsts[1:]), strict=True)
        return np.asarray(np.add.reduceat(log_scales, firsts) + [self.filter(*part)[1] for part in parts])

    def log_conditionals(self, steps: LoopRows | JaxRows, starts: Bools) -> Floats:
        """Return each step's log density given all the others."""
        likelihood, log_scales = self.emitted(steps)
        smoothed = self.smooth(likelihood, starts)
        odds = smoothed.before * smoothed.after
        return np.asarray(np.log(np.einsum("tk,tk->t", odds, likelihood) / odds.sum(1)) + log_scales)
