"""The mixture's mean-field approximation: its natural-gradient steps, its bound, and draws from it.

The optimal factors for sticks and parameters follow from the rows' weighted statistics, so those are the whole state.
The bound is then the marginal likelihood of the statistics, plus the entropy of the assignments and of any gaps,
which have a factor for each cluster. The hyperparameters sit at their mode while the bound is raised, and are drawn
given each draw's cluster sizes afterwards.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.protocol import MarkovKernel
from npbayes.models.mixture.draws import trimmed
from npbayes.models.mixture.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Statistics, map_statistics

_NEGLIGIBLE_COUNT = 1e-3
_LOWEST_LOGIT = -1e30
_ROUNDS_FOR_GAPS = 6


class State(NamedTuple):
    """Slots with a count of 0 are closed, and there may be fewer slots than sticks."""

    statistics: Statistics
    position: Array
    bound: Array


def _law(target: Target, values: dict[str, Array]) -> Any:
    return target.process.variational_law(values, target.truncation or 0)


def _sizes(target: Target, statistics: Statistics) -> Array:
    return target.process.sizes(statistics, target.truncation or 0)


def expected_log_weights(target: Target, statistics: Statistics, position: Array) -> Any:
    law = _law(target, target.hyperparameters.values(position))
    return law.expected_log_weights(_sizes(target, statistics))[: len(statistics.count)]


def logits(target: Target, state: State, x: Array) -> Array:
    log_weights = target.process.by_row(expected_log_weights(target, state.statistics, state.position), x)
    open_ = jnp.where(state.statistics.count[:, None] > 0, log_weights, -jnp.inf)
    return open_ + target.family.expected_log_likelihood(state.statistics, x)


@jit
def responsibilities(target: Target, state: State) -> Array:
    """Return each row's probability of each slot, with shape (slots, rows)."""
    return jax.nn.softmax(logits(target, state, target.x), 0)


@jit
def from_responsibilities(target: Target, weights: Array, position: Array) -> State:
    """Return the best state for these responsibilities, with its sticks in order."""
    family, found = target.family, (target.family.summarise_weighted(target.x, weights), jnp.zeros(()))
    if family.has_missing:  # their conditionals and the statistics depend on each other
        found = jax.lax.fori_loop(0, _ROUNDS_FOR_GAPS, lambda _, last: family.expect(last[0], target.x, weights), found)
    return best_state(target, found[0], found[1] + entr(weights).sum(), position)


@jit
def full_steps(target: Target, state: State, num_steps: int, momentum: float) -> State:
    """Take natural-gradient steps of length 1 on all rows. With `momentum`, the rows' logits run on ahead of them.

    The bound holds for any responsibilities, so it stays a bound, though with momentum it may fall.
    """

    def step(turn: Array, last: tuple[Statistics, Array, Array]) -> tuple[Statistics, Array, Array]:
        statistics, before, _ = last
        now = jnp.maximum(logits(target, state._replace(statistics=statistics), target.x), _LOWEST_LOGIT)
        ahead = now + jnp.where(turn > 0, momentum, 0) * (now - before)
        ahead -= ahead.max(0)
        odds = jnp.exp(ahead)
        weights = odds * (1 / (total := odds.sum(0)))
        statistics, entropy = target.family.expect(statistics, target.x, weights)
        return _without_dust(target, statistics), now, entropy + jnp.sum(jnp.log(total) - (weights * ahead).sum(0))

    start = state.statistics, jnp.zeros((len(state.statistics.count), len(target.x))), jnp.zeros(())
    statistics, _, entropy = jax.lax.fori_loop(0, num_steps, step, start)
    return best_state(target, statistics, entropy, state.position)


def _without_dust(target: Target, statistics: Statistics) -> Statistics:
    return target.family.reweight(statistics, statistics.count > _NEGLIGIBLE_COUNT)


def best_state(target: Target, statistics: Statistics, entropy: Array, position: Array) -> State:
    statistics = _in_best_order(target, _without_dust(target, statistics), position)
    sizes = _sizes(target, statistics)
    position = target.hyperparameters.improve(position, lambda values: _law(target, values).log_likelihood(sizes))
    bound = log_joint(target, statistics, position) + entropy + target.hyperparameters.log_prior(position)
    return State(statistics, position, bound)


def log_joint(target: Target, statistics: Statistics, position: Array) -> Any:
    from_weights = _law(target, target.hyperparameters.values(position)).log_terms(_sizes(target, statistics))
    return from_weights.sum() + target.family.log_marginal_terms(statistics).sum()


def _in_best_order(target: Target, statistics: Statistics, position: Array) -> Statistics:
    """Sort by size. The largest may do better in the last stick, which takes the rest, if every stick has a slot."""
    order = jnp.argsort(-statistics.count)
    if len(order) == target.truncation:
        law, orders = _law(target, target.hyperparameters.values(position)), jnp.stack([order, jnp.roll(order, -1)])
        order = orders[jnp.argmax(jax.vmap(law.log_terms)(_sizes(target, statistics)[orders]).sum(1))]
    return map_statistics(lambda values: values[order], statistics)


@partial(jit, static_argnames="batch_size")
def minibatch_steps(key: Key, target: Target, state: State, num_steps: int, rate: float, batch_size: int) -> State:
    """Take natural-gradient steps of length `rate`, each on a random batch. The bound is left as it was."""
    family, num_rows = target.family, len(target.x)

    def step(turn: Array, state: State) -> State:
        x = target.x[jax.random.randint(jax.random.fold_in(key, turn), (batch_size,), 0, num_rows)]
        batch = family.expect(state.statistics, x, jax.nn.softmax(logits(target, state, x), 0))[0]
        old, new = family.reweight(state.statistics, 1 - rate), family.reweight(batch, rate * num_rows / batch_size)
        return state._replace(statistics=family.merge(old, new))

    return State(*jax.lax.fori_loop(0, num_steps, step, state))


class _Draw(NamedTuple):
    labels: Array
    position: Array
    draw: dict[str, Array]


@dataclass(frozen=True)
class VariationalDraws(MarkovKernel):
    """Draws from the approximation. `cumulative` holds the tracked rows' running sums of responsibility."""

    target: Target
    state: State
    cumulative: Array
    untracked_counts: Array
    algorithm: str

    @classmethod
    def of(cls, target: Target, state: State, num_tracked: int, algorithm: str) -> "VariationalDraws":
        weights = np.asarray(responsibilities(target, state))
        cumulative = np.cumsum(weights[:, :num_tracked], 0)
        rest: tuple[Any, Any] = weights[:, num_tracked:], np.asarray(target.x)[num_tracked:]
        untracked = np.round(target.process.sizes_of(*rest, target.truncation or 0))
        return cls(target, state, jax.device_put(cumulative / cumulative[-1]), jax.device_put(untracked), algorithm)

    def init(self, key: Key) -> _Draw:
        return self._draw(key, self.state.position)

    def step(self, key: Key, state: _Draw) -> _Draw:
        return self._draw(key, state.position)

    def record(self, key: Key, state: _Draw) -> dict[str, NDArray[Any]]:
        return trimmed(state.draw, state.labels, len(state.labels))

    def _draw(self, key: Key, position: Array) -> _Draw:
        return _Draw(*_draw(key, self.target, self.state.statistics, self.cumulative, self.untracked_counts, position))


@jit
def _draw(
    key: Key, target: Target, statistics: Statistics, cumulative: Array, untracked_counts: Array, position: Array
) -> _Draw:
    row_key, hyper_key, weight_key, atom_key = jax.random.split(key, 4)
    labels = jnp.sum(cumulative <= jax.random.uniform(row_key, cumulative.shape[1:]), 0, dtype=jnp.int32)
    members = jax.nn.one_hot(labels, len(cumulative), axis=0)
    sizes = untracked_counts + target.process.sizes_of(members, target.x[: len(labels)], target.truncation or 0)
    position = target.hyperparameters.update(
        hyper_key, position, lambda values: _law(target, values).log_likelihood(sizes)
    )
    values, counts = target.hyperparameters.values(position), sizes.reshape(len(sizes), -1).sum(1)[: len(cumulative)]
    weights = _law(target, values).draw_weights(weight_key, sizes)
    return _Draw(labels, position, target.describe(weights, target.family.draw(atom_key, statistics), counts) | values)
