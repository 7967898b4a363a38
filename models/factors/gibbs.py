"""The Gibbs kernel of both low-rank models, which sweeps through the moves that its target lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.factors import factor_gibbs, svd_gibbs
from npbayes.models.factors.scales import Scales
from npbayes.models.factors.target import Starts, Target, describe, describe_columns
from npbayes.models.matrix.cells import Product
from npbayes.priors.compiling import jit

State = svd_gibbs.State | factor_gibbs.State
Moves = tuple[Callable[..., State], ...]


@dataclass(frozen=True)
class LowRankGibbs(MarkovKernel[State]):
    """With `condensed` cells, a draw takes its log-likelihood from the packed rows."""

    target: Target
    starts: Starts
    num_sweeps: int
    keeps_left: bool = True
    condensed: bool = False
    algorithm: str = "Conjugate Gibbs, with moves of scale between the two sides"

    def init(self, key: Key) -> State:
        return _state_near(self.target, *self.starts(key))

    def step(self, key: Key, state: State) -> State:
        return _swept(key, state, self.target, self.num_sweeps)

    def record(self, key: Key, state: State) -> Record:
        return _packed_draw(self.target, state) if self.condensed else _draw(key, self.target, state, self.keeps_left)

    def sites(self, key: Key) -> dict[str, Array]:
        """Return the definition's latent sites after one step from a start."""
        return _sites(key, self.target, self.step(key, self.init(key)))


def swept(key: Key, state: State, target: Target, num_sweeps: int, moves: Moves | None = None) -> State:
    plan: Moves = moves or target.moves

    def sweep(turn: Array, state: State) -> State:
        for move, move_key in zip(plan, jax.random.split(jax.random.fold_in(key, turn), len(plan)), strict=True):
            state = move(move_key, target, state)
        return state

    last: State = jax.lax.fori_loop(0, num_sweeps, sweep, state)
    return last


_swept = jit(swept, static_argnames="moves")


@jit
def _state_near(target: Target, product: Product, scales: Scales) -> State:
    return target.state_near(product, scales)


@jit
def _sites(key: Key, target: Target, state: Any) -> dict[str, Array]:
    return target.sites(key, state) | target.hyperparameters.learned(state.scales.position)


@partial(jit, static_argnames="with_left")
def _draw(key: Key, target: Target, state: Any, with_left: bool) -> dict[str, Array]:
    draw = describe(target, target.product(key, state), target.hyperparameters.values(state.scales.position))
    return {name: values for name, values in draw.items() if with_left or name != "left"}


@jit
def _packed_draw(target: factor_gibbs.FactorTarget, state: factor_gibbs.State) -> dict[str, Array]:
    product = Product(state.scores[1:], state.scaled[1:], jax.lax.rsqrt(state.precisions), state.scaled[0])
    values = target.hyperparameters.values(state.scales.position)
    return describe_columns(target, product, values, factor_gibbs.packed_log_likelihood(target, state))
