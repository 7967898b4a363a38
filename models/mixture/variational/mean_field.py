"""Mean-field variational inference for mixtures (Blei and Jordan 2006): natural-gradient steps, the ELBO, and draws.

The optimal factors for sticks and parameters follow from the rows' weighted statistics, so those are the whole state.
The ELBO is then the marginal likelihood of the statistics, plus the entropy of the assignments and of any missing
values, which have a factor for each cluster. The hyperparameters sit at their mode while the ELBO is raised, and are
drawn given each draw's cluster sizes afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.hyperparameters import Values
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.mixture.draws import described, trimmed
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.protocol import MeanField
from npbayes.priors.compiling import THOROUGH, jit
from npbayes.priors.components.family import Statistics

_NEGLIGIBLE_COUNT = 1e-3
_MIN_LOGIT = -1e30
_ROUNDS_FOR_MISSING = 6


class Expected(NamedTuple):
    """The expected sufficient statistics of the atoms and, with groups, of the weights. Empty slots are closed."""

    statistics: Statistics
    group_sizes: Array | None = None

    def in_order(self, order: Array) -> "Expected":
        return Expected(*jax.tree.map(lambda values: values[order], self))

    def reweighted(self, target: Target, factor: Array | float) -> "Expected":
        sizes = None if self.group_sizes is None else jnp.asarray(factor)[..., None] * self.group_sizes
        return Expected(target.family.reweight(self.statistics, factor), sizes)

    def merged(self, target: Target, other: "Expected") -> "Expected":
        sizes = jax.tree.map(jnp.add, self.group_sizes, other.group_sizes)
        return Expected(target.family.merge(self.statistics, other.statistics), sizes)

    def sizes(self, target: Target) -> Array:
        return target.weights.sizes(self.statistics.count, self.group_sizes, target.truncation or 0)


class State(NamedTuple):
    """There may be fewer slots than sticks."""

    expected: Expected
    position: Array

    @property
    def counts(self) -> Array:
        return self.expected.statistics.count


def _mean_field(target: Target, values: Values) -> MeanField:
    return target.weights.mean_field(values, target.truncation or 0)


def expected_log_weights(target: Target, state: State) -> Array:
    factor = _mean_field(target, target.hyperparameters.values(state.position))
    return factor.expected_log_weights(state.expected.sizes(target))[: len(state.counts)]


def logits(target: Target, state: State) -> Array:
    log_weights = target.weights.by_row(expected_log_weights(target, state))
    open_ = jnp.where(state.counts[:, None] > 0, log_weights, -jnp.inf)
    return open_ + target.family.expected_log_likelihood(state.expected.statistics, target.x)


@jit
def responsibilities(target: Target, state: State) -> Array:
    """Return each row's probability of each slot, with shape (slots, rows)."""
    return jax.nn.softmax(logits(target, state), 0) * target.is_real


def _expect(target: Target, before: Expected, memberships: Array) -> tuple[Expected, Array | float]:
    statistics, entropy = target.family.expect(before.statistics, target.x, memberships)
    return Expected(statistics, target.weights.group_sizes(memberships)), entropy


@jit
def from_responsibilities(target: Target, memberships: Array, position: Array) -> tuple[State, Array]:
    """Return the best state for these responsibilities, with its sticks in order, and its ELBO."""
    statistics = target.family.summarise_weighted(target.x, memberships)
    found = Expected(statistics, target.weights.group_sizes(memberships)), jnp.zeros(())
    if target.family.has_missing:  # their conditionals and the statistics depend on each other
        found = jax.lax.fori_loop(0, _ROUNDS_FOR_MISSING, lambda _, last: _expect(target, last[0], memberships), found)
    return best_state(target, State(found[0], position), found[1] + entr(memberships).sum())


@partial(jit, options=THOROUGH)
def full_steps(target: Target, state: State, num_steps: int, momentum: float) -> tuple[State, Array]:
    """Take natural-gradient steps of length 1 on all rows. With `momentum`, the rows' logits run on ahead of them.

    The ELBO is a lower bound for any responsibilities, so it stays one, though with momentum it may fall.
    """

    def step(turn: Array, last: tuple[Expected, Array, Array]) -> tuple[Expected, Array, Array]:
        expected, before, _ = last
        now = jnp.maximum(logits(target, State(expected, state.position)), _MIN_LOGIT)
        ahead = now + jnp.where(turn > 0, momentum, 0) * (now - before)
        ahead -= ahead.max(0)
        odds = jnp.exp(ahead)
        memberships = odds * (target.is_real / (total := odds.sum(0)))
        expected, entropy = _expect(target, expected, memberships)
        return (
            _pruned(target, expected),
            now,
            entropy + jnp.sum(jnp.log(total) - (memberships * ahead).sum(0), where=target.is_real),
        )

    start = state.expected, jnp.zeros((len(state.counts), len(target.x))), jnp.zeros(())
    expected, _, entropy = jax.lax.fori_loop(0, num_steps, step, start)
    return best_state(target, State(expected, state.position), entropy)


@partial(jit, static_argnames="batch_size")
def minibatch_steps(key: Key, target: Target, state: State, num_steps: int, rate: float, batch_size: int) -> State:
    """Take natural-gradient steps of length `rate`, each on a random batch (Hoffman et al. 2013)."""
    num_rows = target.is_real.sum()

    def step(turn: Array, old: Expected) -> Expected:
        batch = target.of_rows(jax.random.randint(jax.random.fold_in(key, turn), (batch_size,), 0, num_rows))
        new = _expect(batch, old, responsibilities(batch, State(old, state.position)))[0]
        return old.reweighted(target, 1 - rate).merged(target, new.reweighted(target, rate * num_rows / batch_size))

    return State(jax.lax.fori_loop(0, num_steps, step, state.expected), state.position)


def best_state(target: Target, state: State, entropy: Array) -> tuple[State, Array]:
    """Close negligible slots, order the rest, improve the hyperparameters, and return the ELBO too."""
    expected, hyperparameters = (
        _in_best_order(target, _pruned(target, state.expected), state.position),
        target.hyperparameters,
    )
    sizes = expected.sizes(target)
    position = hyperparameters.improve(state.position, lambda values: _mean_field(target, values).log_likelihood(sizes))
    state = State(expected, position)
    return state, log_joint(target, state) + entropy + hyperparameters.log_prior(position)


def log_joint(target: Target, state: State) -> Array:
    factor = _mean_field(target, target.hyperparameters.values(state.position))
    from_atoms = target.family.log_marginal_terms(state.expected.statistics)
    return factor.log_terms(state.expected.sizes(target)).sum() + from_atoms.sum()


def disjoint_merges(partners: Ints, gains: Floats) -> Iterator[tuple[int, int]]:
    """Yield pairs of a cluster and its partner that gain by merging, the best first, with no cluster twice."""
    free = np.ones(len(partners), bool)
    for own in np.argsort(-gains)[: np.count_nonzero(gains > 0)]:
        if free[pair := [own, partners[own]]].all():
            free[pair] = False
            yield own, partners[own]


def _pruned(target: Target, expected: Expected) -> Expected:
    return expected.reweighted(target, expected.statistics.count > _NEGLIGIBLE_COUNT)


def _in_best_order(target: Target, expected: Expected, position: Array) -> Expected:
    """Sort by size. The largest may do better in the last stick, which takes the rest, if every stick has a slot."""
    order = jnp.argsort(-expected.statistics.count)
    if len(order) == target.truncation:
        factor, orders = (
            _mean_field(target, target.hyperparameters.values(position)),
            jnp.stack([order, jnp.roll(order, -1)]),
        )
        order = orders[jnp.argmax(jax.vmap(factor.log_terms)(expected.sizes(target)[orders]).sum(1))]
    return expected.in_order(order)


class Draw(NamedTuple):
    labels: Array
    position: Array
    arrays: dict[str, Array]


@dataclass(frozen=True)
class VariationalDraws(MarkovKernel[Draw]):
    """Draws from the approximation. `cumulative` holds the tracked rows' running sums of responsibility.

    They are 0 for padding, which so gets no cluster. A record has the labels of `num_tracked` rows.
    """

    target: Target
    state: State
    cumulative: Array
    untracked_sizes: Array
    algorithm: str
    num_tracked: int | None = None

    @classmethod
    def of(cls, target: Target, state: State, num_tracked: int, algorithm: str) -> Self:
        memberships = np.asarray(responsibilities(target, state))
        cumulative = np.cumsum(memberships[:, :num_tracked], 0)
        cumulative = jax.device_put(cumulative / np.maximum(cumulative[-1], 1e-30))
        untracked = np.round(_sizes_among(target, num_tracked, memberships[:, num_tracked:]))
        return cls(target, state, cumulative, jax.device_put(untracked), algorithm, min(num_tracked, target.num_rows))

    def init(self, key: Key) -> Draw:
        return self._draw(key, self.state.position)

    def step(self, key: Key, state: Draw) -> Draw:
        return self._draw(key, state.position)

    def record(self, key: Key, state: Draw) -> Record:
        return trimmed(state.arrays, state.labels, self.num_tracked or len(state.labels))

    def _draw(self, key: Key, position: Array) -> Draw:
        return _draw(key, self.target, self.state._replace(position=position), self.cumulative, self.untracked_sizes)


@partial(jit, static_argnames="first_row")
def _sizes_among(target: Target, first_row: int, memberships: Array) -> Array:
    weights = target.weights.of_rows(slice(first_row, first_row + memberships.shape[1]))
    return weights.sizes(memberships.sum(1), weights.group_sizes(memberships), target.truncation or 0)


@jit
def _draw(key: Key, target: Target, state: State, cumulative: Array, untracked_sizes: Array) -> Draw:
    row_key, hyper_key, weight_key, atom_key = jax.random.split(key, 4)
    labels = jnp.sum(cumulative <= jax.random.uniform(row_key, cumulative.shape[1:]), 0, dtype=jnp.int32)
    sizes = untracked_sizes + _sizes_among(target, 0, jax.nn.one_hot(labels, len(cumulative), axis=0))
    position = target.hyperparameters.update(
        hyper_key, state.position, lambda values: _mean_field(target, values).log_likelihood(sizes)
    )
    values, counts = target.hyperparameters.values(position), sizes.reshape(len(sizes), -1).sum(1)[: len(cumulative)]
    weights = _mean_field(target, values).draw_weights(weight_key, sizes)
    atoms = target.family.draw(atom_key, state.expected.statistics)
    return Draw(labels, position, described(weights, atoms, counts) | values)
