"""Uncollapsed Gibbs for the feature models, with reversible births and deaths (Green 1995).

All rows move at once, and only births and deaths change which slots are in use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.kernels import MarkovKernel
from npbayes.models.features.buffets import harmonic, log_histories
from npbayes.models.features.coefficients import pull_on
from npbayes.models.features.target import Features, Target, features_given, log_evidence
from npbayes.models.matrix.sums import over_rows
from npbayes.priors.buffet import draw_dishes
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import draw_categorical

NUM_BIRTHS = 3
NUM_UNTANGLINGS = 1


class State(NamedTuple):
    """By slot: the rows' coefficients, the feature, and its log odds. `x` is the data with its missing cells drawn."""

    left: Array
    right: Array
    logits: Array
    position: Array
    x: Array

    @property
    def counts(self) -> Array:
        return jnp.sum(self.left != 0, 1, dtype=self.logits.dtype)


Move = Callable[[Key, Target, State], State]
Plan = tuple[tuple[Move, int], ...]


def draw_rows(key: Key, target: Target, state: State) -> State:
    """Visit the features in a random order. A draw that would leave one with no rows is refused."""
    order_key, row_key = jax.random.split(key)
    kind, used, white = target.coefficients, state.counts > 0, state.right / target.values(state.position).noise ** 2
    pulls, gram, order = white @ state.x.T, white @ state.right.T, _shuffled_first(order_key, used)

    def draw_one(turn: Array, left: Array) -> Array:
        k, randomness = order[turn], kind.randomness(jax.random.fold_in(row_key, turn), left.shape[1:])
        drawn = kind.drawn(kind.slab(*pull_on(k, left, pulls, gram)), state.logits[k], *randomness)
        return left.at[k].set(jnp.where(jnp.any(drawn != 0), drawn, left[k]))

    return state._replace(left=jax.lax.fori_loop(0, used.sum(), draw_one, state.left))


def birth_or_death(key: Key, target: Target, state: State) -> State:
    """Add a feature or remove one, with that feature integrated out.

    Its rows come from the prior, which suits rare or faint features, or from a guess at what the residuals hold.
    """
    keys, kind = jax.random.split(key, 9), target.coefficients
    values, used = target.values(state.position), state.counts > 0
    is_birth, (num_rows, num_columns) = jax.random.bernoulli(keys[0]), state.x.shape
    k = _shuffled_first(keys[1], used != is_birth)[0]
    without = state._replace(left=state.left.at[k].set(0))
    residuals = state.x - without.left.T @ state.right

    pull, square, log_odds = kind.offered(keys[2], residuals, values.noise, values.feature_scale)
    slab, (logistic, normal) = kind.slab(pull, square), kind.randomness(keys[3], (num_rows,))
    plain = draw_dishes(keys[4], (num_rows, 1))[:, 0] * (normal if kind.weighted else 1.0)
    born = jnp.where(jax.random.bernoulli(keys[5]), plain, kind.drawn(slab, log_odds, logistic, normal))
    column = jnp.where(is_birth, born, state.left[k])
    guessed = jnp.sum(
        (column != 0) * log_odds + pull * column - square * column**2 / 2 - jax.nn.softplus(log_odds + slab.gain)
    )
    count = jnp.sum(column != 0)
    log_offer = jnp.logaddexp(guessed, log_histories(count, num_rows) - jnp.log(harmonic(num_rows))) - jnp.log(2)

    precision = column @ column / values.noise**2 + values.feature_scale**-2
    mean = over_rows(column, residuals) / values.noise**2 / precision
    gain = (precision * mean @ mean - num_columns * jnp.log(precision * values.feature_scale**2)) / 2
    feature = mean + jax.random.normal(keys[6], mean.shape) * jax.lax.rsqrt(precision)
    moved = state._replace(
        left=state.left.at[k].set(is_birth * column), right=state.right.at[k].set(is_birth * feature)
    )
    moved, prior_gain = _with_new_odds(keys[7], target, state, moved, k)
    others = jnp.sum(without.counts > 0)
    birth_odds = gain - log_offer + jnp.log((len(used) - others) / (others + 1))
    is_possible = (used[k] != is_birth) & (count > 0)
    log_ratio = jnp.where(is_possible, prior_gain + (2 * is_birth - 1) * birth_odds, -jnp.inf)
    return _accepted(keys[8], log_ratio, moved, state)


def flip_by_another(key: Key, target: Target, state: State) -> State:
    """Flip one feature in the rows that hold another, or in all rows, with all features integrated out.

    That undoes a sum, a difference or a complement of the true features, which one row at a time never could.
    """
    keys, used = jax.random.split(key, 5), state.counts > 0
    k, other = (_shuffled_first(part, used)[0] for part in keys[:2])
    flipped = jnp.abs(state.left[k] - jnp.where(k == other, 1, state.left[other]))
    moved = state._replace(left=state.left.at[k].set(flipped))
    moved, prior_gain = _with_new_odds(keys[2], target, state, moved, k)
    values = target.values(state.position)
    old, new = (_features(target, each) for each in (state, moved))
    old_errors, new_errors = state.x - state.left.T @ old.mean, state.x - moved.left.T @ new.mean
    gain = log_evidence(new, jnp.sum(new_errors**2 - old_errors**2), values) - log_evidence(old, jnp.zeros(()), values)
    log_ratio = jnp.where(used[k] & (moved.counts[k] > 0), gain + prior_gain, -jnp.inf)
    return _accepted(keys[4], log_ratio, moved._replace(right=new.draw(keys[3])), state)


def rotate_pair(key: Key, target: Target, state: State) -> State:
    """Rotate two weighted features into each other, with every row's two coefficients integrated out."""
    keys, used, noise = jax.random.split(key, 6), state.counts > 0, target.values(state.position).noise
    pair = _shuffled_first(keys[0], used)[jnp.minimum(jnp.arange(2), len(used) - 1)]
    angle = jax.random.normal(keys[1]) * 10 ** jax.random.uniform(keys[2], minval=-2, maxval=0)
    residuals = state.x - state.left.at[pair].set(0).T @ state.right
    holds = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])[..., None]

    def eliminate(features: Array) -> tuple[Array, ...]:
        """For each way to hold the two: the log weight, the first's normal, and the second's given the first."""
        gram, pulls = features @ features.T / noise**2, holds * (features @ residuals.T / noise**2)[:, None]
        last, cross = 1 + holds[1] * gram[1, 1], holds[0] * holds[1] * gram[0, 1]
        first, pull = 1 + holds[0] * gram[0, 0] - cross**2 / last, pulls[0] - cross * pulls[1] / last
        logs = (
            jnp.tensordot(state.logits[pair], holds, 1)
            + (pull**2 / first + pulls[1] ** 2 / last - jnp.log(first * last)) / 2
        )
        return logs, first, pull, last, pulls[1], cross

    features = rotated(state.right[pair], angle)
    logs, first, pull, last, last_pull, cross = eliminate(features)
    normals, ways = jax.random.normal(keys[3], (2, len(residuals))), draw_categorical(keys[4], logs, 0)
    weight = pull / first + normals[0] / jnp.sqrt(first)
    weights = holds * jnp.stack([weight, (last_pull - cross * weight) / last + normals[1] / jnp.sqrt(last)])
    left = jnp.take_along_axis(weights, ways[None, None], 1)[:, 0]
    gain = jnp.sum(jax.nn.logsumexp(logs, 0) - jax.nn.logsumexp(eliminate(state.right[pair])[0], 0))
    moved = state._replace(left=state.left.at[pair].set(left), right=state.right.at[pair].set(features))
    return _accepted(keys[5], jnp.where((used.sum() > 1) & jnp.any(left != 0, 1).all(), gain, -jnp.inf), moved, state)


def trade_lengths(key: Key, target: Target, state: State) -> State:
    """Stretch each feature's weights and shrink the feature alike, by a Metropolis step."""
    step_key, accept_key = jax.random.split(key)
    counts, size, scale = state.counts, state.right.shape[1], target.values(state.position).feature_scale
    steps = jax.random.normal(step_key, counts.shape) * jnp.sqrt(2 / (counts + size))
    costs = (
        jnp.expm1(2 * steps) * jnp.sum(state.left**2, 1) + jnp.expm1(-2 * steps) * jnp.sum(state.right**2, 1) / scale**2
    )
    accepted = jnp.log(jax.random.uniform(accept_key, counts.shape)) < (counts - size) * steps - costs / 2
    factors = jnp.exp(steps * (accepted & (counts > 0)))[:, None]
    return state._replace(left=state.left * factors, right=state.right / factors)


def draw_features(key: Key, target: Target, state: State) -> State:
    return state._replace(right=_features(target, state).draw(key))


def draw_hyperparameters(key: Key, target: Target, state: State) -> State:
    """Draw the scales, the buffet's own parameters and, since the noise was drawn without them, the missing cells."""
    keys, counts, fitted = jax.random.split(key, 4), state.counts, state.left.T @ state.right
    errors = jnp.sum((target.cells.mask * (state.x - fitted)) ** 2)
    position = target.with_scale(keys[0], state.position, "noise_scale", target.cells.mask.sum(), errors)
    squares = jnp.sum(state.right**2, where=counts[:, None] > 0)
    position = target.with_scale(keys[1], position, "feature_scale", jnp.sum(counts > 0) * fitted.shape[1], squares)
    position, logits = target.buffet.updated(keys[2], target.hyperparameters, position, counts, state.logits)
    x = target.filled(fitted + target.values(position).noise * jax.random.normal(keys[3], fitted.shape))
    return state._replace(logits=logits, position=position, x=x)


def plan(target: Target) -> Plan:
    """Return a sweep's moves, each with how often it is made."""
    own: Plan = ((flip_by_another, NUM_UNTANGLINGS),)
    if target.weighted:
        own = (rotate_pair, NUM_UNTANGLINGS), (trade_lengths, 1)
    return (draw_rows, 1), (birth_or_death, NUM_BIRTHS), *own, (draw_features, 1), (draw_hyperparameters, 1)


@dataclass(frozen=True)
class FeatureGibbs(MarkovKernel[State]):
    """For the infinite process the slots double before a sweep could fill them, so no birth is ever refused room."""

    target: Target
    start: Callable[[Key], State]
    sweeps_per_draw: int
    moves: Plan | None = None
    algorithm: str = "Gibbs over all rows at once, with births, deaths and untangling moves"

    def init(self, key: Key) -> State:
        return self.start(key)

    def step(self, key: Key, state: State) -> State:
        done = 0
        while done < self.sweeps_per_draw:
            state, made = _swept(key, self.target, state, done, self.sweeps_per_draw, self.moves or plan(self.target))
            if (done := int(made)) < self.sweeps_per_draw:
                state = state._replace(
                    left=doubled(state.left), right=doubled(state.right), logits=doubled(state.logits)
                )
        return state

    def record(self, key: Key, state: State) -> dict[str, Array]:
        return _described(self.target, state)


def doubled(by_slot: Array) -> Array:
    longer: Array = jax.device_put(np.concatenate([by_slot, np.zeros_like(by_slot)]))  # on the host, to compile nothing
    return longer


def rotated(pair: Array, angle: Array) -> Array:
    return jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]]) @ pair


@partial(jit, static_argnames="moves")
def _swept(key: Key, target: Target, state: State, done: int, wanted: int, moves: Plan) -> tuple[State, Array]:
    """Sweep until enough are done, or the slots run short."""

    def can_go_on(carry: tuple[State, Array]) -> Array:
        has_room = jnp.sum(carry[0].counts == 0) >= (NUM_BIRTHS if target.infinite else 0)
        return has_room & (carry[1] < wanted)

    def sweep(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, turn = carry
        keys = jax.random.split(jax.random.fold_in(key, turn), len(moves))
        for (move, times), move_key in zip(moves, keys, strict=True):
            state = _repeated(move, jax.random.split(move_key, times), target, state)
        return state, turn + 1

    return jax.lax.while_loop(can_go_on, sweep, (state, jnp.asarray(done)))


def _repeated(move: Move, keys: Array, target: Target, state: State) -> State:
    return jax.lax.scan(lambda at, key: (move(key, target, at), None), state, keys)[0]


@jit
def _described(target: Target, state: State) -> dict[str, Array]:
    return target.describe(state.left, state.right, state.logits, state.position)


def _features(target: Target, state: State) -> Features:
    return features_given(state.left @ state.left.T, state.left @ state.x, target.values(state.position))


def _shuffled_first(key: Key, chosen: Array) -> Array:
    """Return the slots in a random order, with the chosen ones first."""
    return jnp.argsort(jax.random.uniform(key, chosen.shape) - 2 * chosen)


def _with_new_odds(key: Key, target: Target, old: State, new: State, k: Array) -> tuple[State, Array]:
    buffet, concentration = target.buffet, target.values(old.position).concentration
    new = new._replace(logits=new.logits.at[k].set(buffet.proposed(key, new.counts, concentration)[k]))
    return new, jnp.subtract(*(buffet.log_weight(each.counts, each.logits, concentration) for each in (new, old)))


def _accepted(key: Key, log_ratio: Array, new: State, old: State) -> State:
    accepted = jnp.log(jax.random.uniform(key)) < log_ratio
    return old._replace(
        **{name: jnp.where(accepted, getattr(new, name), getattr(old, name)) for name in ("left", "right", "logits")}
    )
