"""The posterior that the hidden Markov model's engines aim at, and the state of a chain on it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from npbayes.arrays import Floats, Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics
from npbayes.priors.logspace import new_key

Path = NDArray[np.integer[Any]]


class Steps(NamedTuple):
    """Encoded sequences, end to end. `starts` marks the first step of each."""

    x: Array
    family: Family
    starts: NDArray[np.bool_]

    @classmethod
    def on_device(cls, x: Floats, family: Family, starts: NDArray[np.bool_]) -> "Steps":
        x, family = jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, float)), (x, family))
        return cls(x, family, starts)


class State(NamedTuple):
    """States sit in slots. `counts` has the path's transitions as (from, to), and in a last row the first states.

    `top` holds β, which means something only in occupied slots. With gaps, `filled` has the steps with a draw in them.
    """

    path: Path
    counts: Floats
    statistics: Statistics
    top: Floats
    position: Any
    values: dict[str, Any]
    filled: Array | None


@dataclass(frozen=True)
class Target:
    """With no `truncation`, states may take any slots. The paths are stored at the `tracked` steps."""

    steps: Steps
    hyperparameters: Hyperparameters
    truncation: int | None
    tracked: NDArray[np.intp]

    @cached_property
    def features(self) -> Floats:
        return np.asarray(self.steps.family.features(self.steps.x))

    def count(self, path: Path, num_slots: int) -> Floats:
        sources = np.where(self.steps.starts, num_slots, np.roll(path, 1))
        cells = np.bincount(sources * num_slots + path, minlength=(num_slots + 1) * num_slots)
        return cells.reshape(-1, num_slots).astype(float)

    def state_at(self, path: Path, top: Floats, position: Any) -> State:
        blank = State(path, top, None, top, position, on_host(_values(self.hyperparameters, position)), None)  # type: ignore[arg-type]
        return self.moved(blank, path, self.steps.x if self.steps.family.has_missing else None)

    def filled(self, rng: np.random.Generator, atoms: dict[str, Any], path: Path) -> Array | None:
        """Return the steps with a new draw in their gaps, if the statistics need one."""
        x, family, _ = self.steps
        return _augment(new_key(rng), family, atoms, path, x) if family.has_missing else None

    def moved(self, state: State, path: Path, filled: Array | None) -> State:
        x, family, _ = self.steps
        statistics = on_host(_summarise(family, x if filled is None else filled, path, len(state.top)))
        return state._replace(path=path, counts=self.count(path, len(state.top)), statistics=statistics, filled=filled)


def on_host(tree: Any) -> Any:
    """Do what `jax.device_get` does, in a third of its time for small arrays."""
    return jax.tree.map(np.asarray, tree)


@jit
def _values(hyperparameters: Hyperparameters, position: Array) -> dict[str, Array]:
    return hyperparameters.values(position)


@partial(jit, static_argnames="num_slots")
def _summarise(family: Family, x: Array, path: Array, num_slots: int) -> Statistics:
    return family.summarise(x, path, num_slots)


@jit
def _augment(key: Key, family: Family, atoms: dict[str, Array], path: Array, x: Array) -> Array:
    return family.augment(key, atoms, path, x)
