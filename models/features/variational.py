"""Mean-field variational inference for the feature models (Doshi-Velez, Miller, Van Gael and Teh 2009).

Each row holds each feature independently, with a normal weight given that it does. The features share one normal, their
probabilities are Beta, and the hyperparameters are points. Only the features in use have slots.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, entr

from npbayes.arrays import Key
from npbayes.inference.kernels import MarkovKernel
from npbayes.models.features.buffets import Infinite, harmonic, log_histories
from npbayes.models.features.coefficients import pull_on
from npbayes.models.features.gibbs import State
from npbayes.models.features.target import Features, Target, features_given, log_evidence
from npbayes.models.matrix.keeping import stateless_draws
from npbayes.models.matrix.sums import over_rows
from npbayes.priors.compiling import jit

_ALGORITHM = "Mean-field coordinate ascent, with a search from several starts"
_MIN_COUNT = 0.5


class Approximation(NamedTuple):
    """By slot and row: the `chances` of holding it, and the overall `means`. `variances` are the weights'."""

    chances: Array
    means: Array
    variances: Array
    features: Features
    position: Array
    x: Array
    elbo: Array

    @property
    def counts(self) -> Array:
        return self.chances.sum(1)

    @property
    def weights(self) -> Array:
        return self.means / jnp.maximum(self.chances, 1e-30)

    @property
    def spreads(self) -> Array:
        """Each slot's sum of its coefficients' variances."""
        return jnp.sum((1 - self.chances) * self.means * self.weights, 1) + self.counts * self.variances


def empty(target: Target, num_slots: int, position: Array) -> Approximation:
    num_rows, num_columns = target.cells.shape
    zeros = jnp.zeros((num_slots, num_rows))
    features = Features(jnp.zeros((num_slots, num_columns)), jnp.zeros((num_slots,) * 2))
    variances = jnp.full(num_slots, float(target.weighted), zeros.dtype)
    return Approximation(
        zeros, zeros, variances, features, position, target.cells.values, jnp.full((), -jnp.inf, zeros.dtype)
    )


def with_rows(target: Target, q: Approximation) -> Approximation:
    """Improve every row's coefficients, a feature at a time, and drop a feature that hardly any row holds."""
    (pulls, gram), counts, kind = _pulls_and_gram(target, q), q.counts, target.coefficients
    held, order = jnp.maximum(counts, 1), jnp.argsort(-counts)
    logits = digamma(held) - digamma(jnp.maximum(len(q.x) - held, 0) + 1)

    def improve_one(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slab = kind.slab(*pull_on(k := order[turn], carry[1], pulls, gram))
        chances = jax.nn.sigmoid(logits[k] + slab.gain)
        chances *= chances.sum() > _MIN_COUNT
        return carry[0].at[k].set(chances), carry[1].at[k].set(chances * slab.mean)

    chances, means = jax.lax.fori_loop(0, jnp.sum(counts > 0), improve_one, (q.chances, q.means))
    return q._replace(
        chances=chances, means=means, variances=jnp.zeros_like(counts) + kind.slab(counts, jnp.diag(gram)).variance
    )


def with_rows_afresh(target: Target, q: Approximation, shares: Array) -> Approximation:
    """Start each row from least squares with a normal prior, which frees those that hold a wrong set of features."""
    (pulls, gram), shares = _pulls_and_gram(target, q), shares[:, None]
    centres = 0 * shares if target.weighted else shares
    roots = jnp.sqrt(shares * (1.01 - centres))
    means = centres + roots * jnp.linalg.solve(
        roots * gram * roots.T + jnp.eye(len(gram)), roots * (pulls - gram @ centres)
    )
    means = means if target.weighted else jnp.clip(means, 0, 1)
    return with_rows(target, q._replace(chances=jnp.broadcast_to(shares, means.shape), means=means))


def with_features(target: Target, q: Approximation) -> Approximation:
    gram = over_rows(q.means, q.means.T) + jnp.diag(q.spreads)
    features = features_given(gram, over_rows(q.means, q.x), target.values(q.position))
    return q._replace(features=features, x=target.filled(q.means.T @ features.mean))


def with_balance(q: Approximation, feature_scale: Array) -> Approximation:
    """Stretch each feature's weights and shrink the feature alike, by the factor that suits their two priors best."""
    spare, size = q.counts - q.x.shape[1], q.x.shape[1]
    left = jnp.maximum(jnp.sum(q.means * q.weights, 1) + q.counts * q.variances, 1e-20)
    right = (jnp.sum(q.features.mean**2, 1) + size * jnp.sum(q.features.root**2, 1)) / feature_scale**2
    squares = jnp.where(q.counts > 0, (spare + jnp.sqrt(spare**2 + 4 * left * right)) / (2 * left), 1)
    factors = jnp.sqrt(squares)[:, None]
    features = Features(q.features.mean / factors, q.features.root / factors)
    return q._replace(means=q.means * factors, variances=q.variances * squares, features=features)


def with_hyperparameters(target: Target, q: Approximation) -> Approximation:
    used, size = q.counts > 0, q.x.shape[1]
    mean, root = q.features
    doubts = size * (jnp.sum((root.T @ q.means) ** 2) + q.spreads @ jnp.sum(root**2, 1))
    position = target.with_scale(None, q.position, "noise_scale", target.cells.mask.sum(), _errors(q) + doubts)
    squares = jnp.sum(jnp.sum(mean**2, 1) + size * jnp.sum(root**2, 1), where=used)
    position = target.with_scale(None, position, "feature_scale", size * used.sum(), squares)
    return q._replace(
        position=Infinite(len(q.x)).with_concentration(None, target.hyperparameters, position, used.sum())
    )


def relaxed(target: Target, q: Approximation, num_rounds: Array | int) -> Approximation:
    """Take rounds of coordinate ascent, and end with the ELBO."""

    def improve(_: int, q: Approximation) -> Approximation:
        q = with_features(target, with_rows(target, q))
        return with_balance(q, target.values(q.position).feature_scale) if target.weighted else q

    q = with_hyperparameters(target, jax.lax.fori_loop(0, num_rounds, improve, q))
    values, features = target.values(q.position), with_features(target, q).features
    q = q._replace(features=features)
    total = (
        log_evidence(features, _errors(q), values) - target.cells.mask.sum() * jnp.log(2 * jnp.pi * values.noise**2) / 2
    )
    total += jnp.sum(q.counts > 0) * jnp.log(values.concentration) - values.concentration * harmonic(len(q.x))
    total += log_histories(q.counts, len(q.x)).sum() + jnp.sum(entr(q.chances) + entr(1 - q.chances))
    if target.weighted:
        total -= (jnp.sum(q.means * q.weights) + q.counts @ (q.variances - 1 - jnp.log(q.variances))) / 2
    return q._replace(elbo=total + target.hyperparameters.log_prior(q.position))


@jit
def drawn_state(key: Key, target: Target, q: Approximation) -> State:
    keys, values = jax.random.split(key, 4), target.values(q.position)
    weights: Array | float = 1.0
    if target.weighted:
        weights = q.weights + jnp.sqrt(q.variances)[:, None] * jax.random.normal(keys[0], q.means.shape)
    left = jnp.where(jax.random.bernoulli(keys[1], q.chances), weights, jnp.zeros_like(q.means))
    logits = target.buffet.proposed(keys[2], jnp.sum(left != 0, 1, dtype=left.dtype), values.concentration)
    return State(left, q.features.draw(keys[3]), logits, q.position, q.x)


class Summary(NamedTuple):
    """What draws need of an approximation's rows. The `errors` and their `slopes` are at the features' mean."""

    counts: Array
    gram: Array
    slopes: Array
    errors: Array
    num_cells: Array
    features: Features
    position: Array

    @classmethod
    def of(cls, target: Target, q: Approximation) -> "Summary":
        gram = over_rows(q.means, q.means.T) + jnp.diag(q.spreads)
        slopes = gram @ q.features.mean - over_rows(q.means, q.x)
        return cls(q.counts, gram, slopes, _errors(q), target.cells.mask.sum(), q.features, q.position)

    def draw(self, key: Key, target: Target) -> dict[str, Array]:
        """Draw the features and their probabilities. The log-likelihood is averaged over the rows' coefficients."""
        (odds_key, feature_key), values = jax.random.split(key), target.values(self.position)
        right = self.features.draw(feature_key)
        logits = target.buffet.proposed(odds_key, self.counts, values.concentration)
        shift = right - self.features.mean
        squares = self.errors + jnp.sum(shift * (2 * self.slopes + self.gram @ shift))
        likelihood = -(squares / values.noise**2 + self.num_cells * jnp.log(2 * jnp.pi * values.noise**2)) / 2
        draw = target.describe_features(self.counts > 0, right, logits, self.position)
        return draw | {"total_log_likelihood": likelihood}


def draws(target: Target, q: Approximation, *, with_left: bool) -> MarkovKernel:
    """Return a kernel of draws. Without the rows' coefficients, it concludes with their distribution."""
    if with_left:
        return stateless_draws(_ALGORITHM, partial(_draw, target, q))
    # The slots in use, in the order of a draw's. With none in use, a draw has one empty slot.
    used = np.asarray(q.chances).any(1)
    slots = np.flatnonzero(used) if used.any() else [0]
    rows = {"chances": q.chances} | ({"weights": q.weights, "variances": q.variances} if target.weighted else {})
    shared = {name: np.asarray(values)[slots] for name, values in rows.items()}
    return stateless_draws(_ALGORITHM, partial(_summary_draw, _summary(target, q), target=target), shared)


_summary, _summary_draw = jit(Summary.of), jit(Summary.draw)


@jit
def _draw(target: Target, q: Approximation, key: Key) -> dict[str, Array]:
    state = drawn_state(key, target, q)
    return target.describe(state.left, state.right, state.logits, state.position)


def _errors(q: Approximation) -> Array:
    """Return the expected squared errors with the features at their mean."""
    return jnp.sum((q.x - q.means.T @ q.features.mean) ** 2) + q.spreads @ jnp.sum(q.features.mean**2, 1)


def _pulls_and_gram(target: Target, q: Approximation) -> tuple[Array, Array]:
    (mean, root), variance = q.features, target.values(q.position).noise ** 2
    return mean @ q.x.T / variance, (mean @ mean.T + mean.shape[1] * root @ root.T) / variance
