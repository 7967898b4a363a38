"""One draw of the model, which is a finite hidden Markov model, and what it says about sequences."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Bools, Floats, Ints, Numbers
from npbayes.inference.kernels import Draws, Record
from npbayes.models.hmm import loops
from npbayes.models.hmm.target import Path, Steps, on_host
from npbayes.models.mixture.draws import ATOM_PREFIX, atoms_of
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Atoms, Family, Statistics


class Emitted(NamedTuple):
    """Each step's density under each state, divided by the largest, whose logarithm is `log_scales`."""

    likelihood: Floats
    log_scales: Floats

    @classmethod
    def of(cls, log_densities: Array, allowed: Array) -> "Emitted":
        """Scale log densities that come as (state, step), leaving the states that are not `allowed` at 0."""
        log_densities = jnp.where(allowed[:, None], log_densities, -jnp.inf)
        log_scales = log_densities.max(0)
        shifted = (log_densities - log_scales).T
        likelihood: Any = jnp.where(shifted > 2 * np.log(loops.NEGLIGIBLE), jnp.exp(shifted), 0)
        return cls(likelihood, log_scales)  # type: ignore[arg-type]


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
        rows, filtered = self._padded(likelihood), np.empty(likelihood.shape)
        return filtered, loops.forward(likelihood, rows[-1], rows[:-1], starts, filtered)

    def draw_path(self, rng: np.random.Generator, filtered: Floats, starts: Bools) -> Path:
        arrivals = self._padded(filtered)[:-1].T.copy()
        return np.asarray(loops.draw_backwards(rng.random(len(starts)), filtered, arrivals, starts))

    def smooth(self, likelihood: Floats, starts: Bools) -> Smoothed:
        """The backward pass is a forward pass through reversed time."""
        rows, (filtered, log_total) = self._padded(likelihood), self.filter(likelihood, starts)
        ends, reverse = np.roll(starts, -1), Markov(np.vstack([rows[:-1].T, np.ones(rows.shape[1])]))
        onwards = reverse.filter(np.ascontiguousarray(likelihood[::-1]), ends[::-1].copy())[0][::-1]
        before, after = np.roll(filtered @ rows[:-1], 1, 0), np.roll(onwards @ rows[:-1].T, -1, 0)
        before[starts], after[ends] = rows[-1], 1
        return Smoothed(filtered, before, after, log_total)

    def walk(self, rng: np.random.Generator, starts: Bools, state: int = 0) -> Path:
        """Draw a path from the prior, after a step in `state`."""
        return np.asarray(loops.draw_forwards(rng.random(len(starts)), np.cumsum(self.rows, 1), int(state), starts))

    def _padded(self, by_state: Floats) -> Floats:
        """Emissions come with spare states, whose likelihood is 0."""
        size, rows = self.rows.shape[1], np.zeros((by_state.shape[1] + 1, by_state.shape[1]))
        rows[:size, :size], rows[-1, :size] = self.rows[:-1], self.rows[-1]
        return np.maximum(rows, loops.NEGLIGIBLE)


@dataclass(frozen=True)
class FiniteHMM(Markov):
    atoms: Atoms

    @classmethod
    def from_draw(cls, draw: Draws) -> "FiniteHMM":
        size = int(draw["num_atoms"])
        rows = np.vstack([np.exp(draw["log_transition"][:size, :size], dtype=float), draw["weight"][:size]])
        return cls(rows, jax.device_get({name: values[:size] for name, values in atoms_of(draw).items()}))

    def as_draw(self, path: Path, tracked: Ints) -> Record:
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

    def emitted(self, steps: Steps) -> Emitted:
        size = self.rows.shape[1]
        which = np.arange(_padded_size(size, len(steps.starts)))
        atoms = {name: values[which % size] for name, values in self.atoms.items()}
        return Emitted(*on_host(_emitted(steps.family, atoms, steps.x, which < size)))

    def draw_posterior_path(self, rng: np.random.Generator, steps: Steps) -> tuple[Path, float]:
        """Return a path given the steps, and their log-likelihood."""
        likelihood, log_scales = self.emitted(steps)
        filtered, log_total = self.filter(likelihood, steps.starts)
        return self.draw_path(rng, filtered, steps.starts), log_total + float(log_scales.sum())

    def log_likelihoods(self, steps: Steps) -> Floats:
        """Return each sequence's."""
        likelihood, log_scales = self.emitted(steps)
        firsts = np.flatnonzero(steps.starts)
        parts = zip(np.split(likelihood, firsts[1:]), np.split(steps.starts, firsts[1:]), strict=True)
        return np.asarray(np.add.reduceat(log_scales, firsts) + [self.filter(*part)[1] for part in parts])

    def log_conditionals(self, steps: Steps) -> Floats:
        """Return each step's log density given all the others."""
        likelihood, log_scales = self.emitted(steps)
        smoothed, size = self.smooth(likelihood, steps.starts), self.rows.shape[1]
        odds = (smoothed.before * smoothed.after)[:, :size]
        return np.asarray(np.log(np.einsum("tk,tk->t", odds, likelihood[:, :size]) / odds.sum(1)) + log_scales)


def among(statistics: Statistics, slots: Ints, allowed: Bools | bool, num_steps: int) -> tuple[Statistics, Bools]:
    """Return the statistics of some slots, and which of those are allowed, both padded with empty ones."""

    def padded(values: Numbers) -> Numbers:
        grown = np.zeros((_padded_size(len(slots), num_steps), *values.shape[1:]), values.dtype)
        grown[: len(slots)] = values
        return grown

    is_allowed = padded(np.broadcast_to(allowed, len(slots))).astype(bool)
    return jax.tree.map(lambda values: padded(values[slots]), statistics), is_allowed


def _padded_size(num_states: int, num_steps: int) -> int:
    """Return one of a few sizes, so that little is compiled. Spare states cost little only in a short series."""
    step = 8 if num_steps > 2_000 else 16
    return -(-num_states // step) * step


@jit
def _emitted(family: Family, atoms: Atoms, x: Array, allowed: Array) -> Emitted:
    return Emitted.of(family.log_likelihood(atoms, x), allowed)
