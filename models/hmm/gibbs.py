"""Blocked Gibbs (Fox, Sudderth, Jordan and Willsky 2011): the parameters are drawn, and then the whole path at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Bools, Floats, Ints, Key, Tensor
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.hmm import transitions
from npbayes.models.hmm.finite import Emitted, FiniteHMM, among
from npbayes.models.hmm.split_merge import num_attempts, split_and_merge
from npbayes.models.hmm.target import Path, State, Target, on_host
from npbayes.models.mixture.starts import scattered_start
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Atoms, Family, Statistics
from npbayes.priors.logspace import new_key
from npbayes.priors.partitions import InfiniteSticks, TruncatedSticks

_MIN_SLOTS = 64
_MIN_OPEN_WEIGHT = 1e-4


class Parameters(NamedTuple):
    """`hmm` is among the `slots` that are occupied or open, and `emitted` is 0 in those that are not open."""

    hmm: FiniteHMM
    slots: Ints
    is_open: Bools
    emitted: Emitted
    num_tables: float

    def renumbered(self, state: State) -> Path:
        return np.searchsorted(self.slots, np.arange(len(state.top)))[state.path]


def update_hyperparameters(rng: np.random.Generator, target: Target, state: State, *, swapping: bool = True) -> State:
    """Draw the tables, γ with β integrated out, the sticks' order, β, and α and κ with the rows integrated out."""
    tables = transitions.draw_tables(rng, state.counts, state.top, state.values)
    if target.truncation or "top_concentration" in target.hyperparameters.priors:
        given = new_key(rng), target.hyperparameters, state.position, tables
        position, values, order = on_host(_update_top_level(*given, truncated=bool(target.truncation)))
        state = state._replace(position=position, values=values)
        if order is not None and swapping:
            state, tables = _reordered(state, np.asarray(order)), tables[order]
    top = _draw_top(rng, target, state, tables)
    cells, key = transitions.Cells.of(state.counts, top).padded(), new_key(rng)
    position, values = on_host(transitions.update_concentrations(key, target.hyperparameters, state.position, cells))
    return state._replace(top=top, position=position, values=values)


def draw_parameters(
    rng: np.random.Generator, target: Target, state: State, *, closing: bool = False
) -> tuple[State, Parameters]:
    """Draw the tables, β, the rows and the atoms. With `closing`, an occupied state may be too light to be open.

    The open states are the heaviest in β. That choice does not depend on the path, so moving the path among them alone
    is an exact Gibbs step in the infinite model.
    """
    tables = transitions.draw_tables(rng, state.counts, state.top, state.values)
    top = _draw_top(rng, target, state, tables)
    is_open = top > (_min_open_weight(state) if target.truncation else _cut(state, top))
    slots = np.flatnonzero(is_open | (tables > 0))
    is_open = is_open[slots] | (not closing)
    rows = transitions.draw_rows(rng, state.counts[slots][:, slots], top[slots], state.values)
    statistics, allowed = among(state.statistics, slots, is_open, len(state.path))
    atoms, emitted = on_host(_draw_atoms(new_key(rng), target.steps.family, statistics, target.steps.x, allowed))
    parameters = Parameters(FiniteHMM(np.vstack([rows, top[slots]]), atoms), slots, is_open, emitted, tables.sum())
    return state._replace(top=top), parameters


def redraw_path(rng: np.random.Generator, target: Target, state: State) -> State:
    """Filter forwards and sample backwards. Steps in a state that is not open stay in it."""
    state, (hmm, slots, is_open, (likelihood, _), _) = draw_parameters(rng, target, state, closing=True)
    for closed in np.flatnonzero(~is_open):
        only = np.arange(likelihood.shape[1]) == closed
        likelihood = np.where(state.path[:, None] == slots[closed], only, likelihood)
    path = hmm.draw_path(rng, hmm.filter(likelihood, target.steps.starts)[0], target.steps.starts)
    return target.moved(state, slots.astype(np.int32)[path], target.filled(rng, hmm.atoms, path))


def described(target: Target, state: State, parameters: Parameters) -> Record:
    left_out = mass_left_out(state.top[-1], state.values) if target.truncation else 0.0
    draw = parameters.hmm.as_draw(parameters.renumbered(state), target.tracked)
    return {**draw, **state.values, "left_out": left_out, "num_tables": parameters.num_tables}


def mass_left_out(last_weight: float, values: Values) -> Array:
    return last_weight * values["top_concentration"] / (values["top_concentration"] + 1)


SWEEP = (split_and_merge, update_hyperparameters, redraw_path)


@dataclass(frozen=True)
class PathGibbs(MarkovKernel[State]):
    """For the infinite process, the slots double whenever the states come near to filling half of them."""

    target: Target
    moves: tuple[Callable[[np.random.Generator, Target, State], State], ...]

    @property
    def algorithm(self) -> str:  # type: ignore[override]
        return "Blocked Gibbs over whole paths" + ("" if self.target.truncation else ", with split-merge moves")

    def init(self, key: Key) -> State:
        rng, features = np.random.default_rng(key), self.target.features
        path = scattered_start(rng, features, min(int(rng.integers(4, 12)), self.target.truncation or 12))
        return self.state_at(path, self.target.hyperparameters.start(rng))

    def state_at(self, path: Path, position: Tensor) -> State:
        sizes = np.bincount(path, minlength=self.target.truncation or self._slots_for(int(path.max()) + 1))
        return self.target.state_at(path.astype(np.int32), np.maximum(sizes, 1) / (len(path) + len(sizes)), position)

    def step(self, key: Key, state: State) -> State:
        rng = np.random.default_rng(key)
        for move in self.moves:
            state = self._with_room(move(rng, self.target, state))
        return state

    def record(self, key: Key, state: State) -> Record:
        state, parameters = draw_parameters(np.random.default_rng(key), self.target, state)
        likelihood, log_scales = parameters.emitted
        log_likelihood = parameters.hmm.filter(likelihood, self.target.steps.starts)[1] + log_scales.sum()
        return {**described(self.target, state, parameters), "total_log_likelihood": log_likelihood}

    def _slots_for(self, num_states: int) -> int:
        needed = num_states + max(num_attempts(self.target) + 1, num_states // 4)
        return max(_MIN_SLOTS, 2 << (needed - 1).bit_length())

    def _with_room(self, state: State) -> State:
        missing = self._slots_for(int(np.count_nonzero(state.counts.any(0)))) - len(state.top)
        if self.target.truncation or missing <= 0:
            return state
        by_slot = state.statistics, state.top
        statistics, top = jax.tree.map(lambda s: np.pad(s, [(0, missing)] + [(0, 0)] * (s.ndim - 1)), by_slot)
        return state._replace(statistics=statistics, top=top, counts=self.target.count(state.path, len(top)))


def _reordered(state: State, order: Ints) -> State:
    return state._replace(
        path=np.argsort(order).astype(np.int32)[state.path],
        counts=state.counts[[*order, -1]][:, order],
        statistics=jax.tree.map(lambda values: values[order], state.statistics),
    )


def _min_open_weight(state: State) -> float:
    return min(_MIN_OPEN_WEIGHT, 1 / len(state.path))


def _cut(state: State, top: Floats) -> float:
    """Return the weight above which a state is open. At most half the slots are, so that all such atoms have one."""
    return max(_min_open_weight(state), float(np.sort(top)[len(top) // 2 - 1]))


def _draw_top(rng: np.random.Generator, target: Target, state: State, tables: Floats) -> Floats:
    concentration = float(state.values["top_concentration"])
    if target.truncation:
        return transitions.draw_truncated_top(rng, tables, concentration)
    return transitions.draw_infinite_top(rng, tables, concentration, _min_open_weight(state))


@partial(jit, static_argnames="truncated")
def _update_top_level(
    key: Key, hyperparameters: Hyperparameters, position: Array, tables: Array, truncated: bool
) -> tuple[Array, Values, Array | None]:
    def sticks_at(concentration: Array) -> TruncatedSticks | InfiniteSticks:
        return (TruncatedSticks if truncated else InfiniteSticks)(concentration, jnp.zeros(()))

    hyper_key, order_key = jax.random.split(key)
    position = hyperparameters.move_one(
        hyper_key, position, "top_concentration", lambda value: sticks_at(value).log_likelihood(tables)
    )
    values = hyperparameters.values(position)
    sticks = sticks_at(values["top_concentration"])
    return position, values, sticks.draw_order(order_key, tables) if isinstance(sticks, TruncatedSticks) else None


@jit
def _draw_atoms(key: Key, family: Family, statistics: Statistics, x: Array, allowed: Array) -> tuple[Atoms, Emitted]:
    atoms = family.draw(key, statistics)
    return atoms, Emitted.of(family.log_likelihood(atoms, x), allowed)
