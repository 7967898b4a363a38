"""The posterior that the hidden Markov model's engines aim at, and the state of a chain on it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from npbayes.arrays import Bools, Floats, Ints, Key, Tensor
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Atoms, Family, Statistics
from npbayes.priors.logspace import new_key

Path = Ints
T = TypeVar("T")


class Steps(NamedTuple):
    """Encoded sequences, end to end. `starts` marks the first step of each."""

    x: Array
    family: Family
    starts: Bools

    @classmethod
    def on_device(cls, x: Floats, family: Family, starts: Bools) -> "Steps":
        x, family = jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, float)), (x, family))
        return cls(x, family, starts)


class State(NamedTuple):
    """States sit in slots. `counts` has the path's transitions as (from, to), and in a last row the first states.

    `top` holds β, which means something only in occupied slots. `filled` has the steps with their missing cells drawn.
    """

    path: Path
    counts: Floats
    statistics: Statistics
    top: Floats
    position: Tensor
    values: Values
    filled: Array | None


@dataclass(frozen=True)
class Target:
    """With no `truncation`, states may take any slots. The paths are stored at the `tracked` steps."""

    steps: Steps
    hyperparameters: Hyperparameters
    truncation: int | None
    tracked: Ints

    @cached_property
    def features(self) -> Floats:
        return np.asarray(self.steps.family.features(self.steps.x))

    def count(self, path: Path, num_slots: int) -> Floats:
        sources = np.where(self.steps.starts, num_slots, np.roll(path, 1))
        cells = np.bincount(sources * num_slots + path, minlength=(num_slots + 1) * num_slots)
        return cells.reshape(-1, num_slots).astype(float)

    def state_at(self, path: Path, top: Floats, position: Tensor) -> State:
        x, family, _ = self.steps
        statistics, values = on_host((_summarise(family, x, path, len(top)), _values(self.hyperparameters, position)))
        return State(
            path, self.count(path, len(top)), statistics, top, position, values, x if family.has_missing else None
        )

    def filled(self, rng: np.random.Generator, atoms: Atoms, path: Path) -> Array | None:
        """Return the steps with a new draw in their missing cells, if the statistics need one."""
        x, family, _ = self.steps
        return _augment(new_key(rng), family, atoms, path, x) if family.has_missing else None

    def moved(self, state: State, path: Path, filled: Array | None) -> State:
        x, family, _ = self.steps
        statistics = on_host(_summarise(family, x if filled is None else filled, path, len(state.top)))
        return state._replace(path=path, counts=self.count(path, len(state.top)), statistics=statistics, filled=filled)


def on_host(tree: T) -> T:
    """Do what `jax.device_get` does, in a third of its time for small arrays."""
    moved: T = jax.tree.map(np.asarray, tree)
    return moved


@jit
def _values(hyperparameters: Hyperparameters, position: Array) -> dict[str, Array]:
    return hyperparameters.values(position)


@partial(jit, static_argnames="num_slots")
def _summarise(family: Family, x: Array, path: Array, num_slots: int) -> Statistics:
    return family.summarise(x, path, num_slots)


@jit
def _augment(key: Key, family: Family, atoms: dict[str, Array], path: Array, x: Array) -> Array:
    return family.augment(key, atoms, path, x)
