"""The search for a good approximation: change the features boldly, let the rest adjust, and keep what raises the bound.

It is SVI's optimiser, and it gives each chain its start.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold, MarkovKernel
from npbayes.models.features import variational
from npbayes.models.features.gibbs import doubled, rotated
from npbayes.models.features.target import Features, Target
from npbayes.models.features.variational import Approximation, relaxed, with_features
from npbayes.models.matrix.problem import MIN_TALL
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import new_key

FIRST_SLOTS = 16
_NUM_STARTS = 3
_SPARE_SLOTS = 3
_SAMPLE_ROWS = 2000
_TRIALS_AT_ONCE = 20
_ROUNDS = 5
_MAX_FAILED_BIRTHS = 3
_MAX_TRIALS = 4000
_MAX_MULTIPLICATIONS = 2e10  # in one round of each of a search's trials
_WORTHWHILE_GAIN = 2e-5  # for each cell
_RESOLUTION = 1e-6  # of the bound, for each cell


@dataclass(frozen=True)
class Search:
    """`position` is where the hyperparameters start. The `num_slots` may double up to `most_slots`."""

    target: Target
    position: Any
    num_slots: int
    most_slots: int

    def from_sample(self, rng: np.random.Generator, most_trials: int = _MAX_TRIALS) -> tuple[Approximation, int]:
        """Search on some of the rows, and then fit all rows to the features found. Return the trials made too."""
        target, num_rows = self.target, self.target.cells.shape[0]
        if num_rows > _SAMPLE_ROWS:
            rows = rng.choice(num_rows, _SAMPLE_ROWS, replace=False)
            target = replace(target, cells=jax.tree.map(lambda whole: np.asarray(whole)[rows], target.cells))
        q, num_trials = _empty(target, self.num_slots, self.position), 0
        for found in replace(self, target=jax.device_put(target)).onwards(rng, q):
            q, num_trials = found, num_trials + _TRIALS_AT_ONCE
            if num_trials >= most_trials:
                break
        if num_rows >= MIN_TALL and self.most_slots > self.num_slots:
            q = _with_few_slots(q)
        return (
            _relaxed(self.target, _extended(self.target, q), 2 * _ROUNDS) if num_rows > _SAMPLE_ROWS else q
        ), num_trials

    def onwards(self, rng: np.random.Generator, q: Approximation, thoroughness: float = 1.0) -> Iterator[Approximation]:
        """Yield the best after each batch of trials, until many have gained nothing. More features need more trials."""
        fruitless, worthwhile = 0, 1 + _WORTHWHILE_GAIN * q.x.size
        while True:
            count = int(np.count_nonzero(np.asarray(q.chances).any(1)))
            if count + 2 > len(q.chances) and 2 * len(q.chances) <= self.most_slots:
                q = _with_more_slots(q)
            cost = len(q.chances) * len(q.x) * (len(q.chances) + q.x.shape[1])
            if fruitless >= thoroughness * min(100 + 6 * count**2, max(_MAX_MULTIPLICATIONS / 20 / cost, 40)):
                return
            before, q = float(q.bound), _tried(new_key(rng), self.target, q)
            fruitless = 0 if float(q.bound) > before + worthwhile else fruitless + _TRIALS_AT_ONCE
            yield q

    def polished(self, rng: np.random.Generator, q: Approximation) -> Iterator[Approximation]:
        """Yield the best after each trial on a tall table, whose rows beyond the samples may hold rare features."""
        failures, worthwhile = 0, 1 + _WORTHWHILE_GAIN * q.x.size
        while failures < _MAX_FAILED_BIRTHS:
            if np.asarray(q.chances).any(1).all() and 2 * len(q.chances) <= self.most_slots:
                q = _with_more_slots(q)
            before, key = float(q.bound), new_key(rng)
            rival = _relaxed(self.target, _born(key, self.target, q), _ROUNDS)
            q = _relaxed(self.target, q, _ROUNDS)
            q = rival if rival.bound > q.bound + 1 + _RESOLUTION * q.x.size else q
            failures = 0 if float(q.bound) > before + worthwhile else failures + 1
            del rival
            yield q


@dataclass(frozen=True)
class FeatureAscent:
    """Several searches, and then a shorter one from the best on all rows. A step is one trial."""

    search: Search
    make_sampler: Callable[[Approximation, Schedule], MarkovKernel]
    log_jacobian: float
    most_steps = (_NUM_STARTS + 1) * _MAX_TRIALS

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        rng, best, done = np.random.default_rng(key), None, 0
        for _ in range(_NUM_STARTS):
            q, num_trials = self.search.from_sample(rng, min(most_steps - done, _MAX_TRIALS))
            best, done = q if best is None or q.bound > best.bound else best, done + num_trials
            yield Foothold(best, float(best.bound) + self.log_jacobian, done)
        assert best is not None
        is_tall = len(best.x) >= MIN_TALL
        onwards = self.search.polished(rng, best) if is_tall else self.search.onwards(rng, best, thoroughness=0.02)
        del best, q  # each holds a number for every row and slot
        for q in onwards:
            yield Foothold(q, float(q.bound) + self.log_jacobian, done := done + (1 if is_tall else _TRIALS_AT_ONCE))

    def sampler(self, state: Approximation, schedule: Schedule) -> MarkovKernel:
        return self.make_sampler(state, schedule)


def _add(key: Key, target: Target, q: Approximation, k: Array, other: Array) -> Approximation:
    """Put a guess from the residuals in an empty slot, or in place of feature k if none is empty."""
    k, values = jnp.where(q.counts.min() > 0, k, q.counts.argmin()), target.values(q.position)
    residuals = q.x - q.means.at[k].set(0).T @ q.features.mean
    pull, square, log_odds = target.coefficients.offered(key, residuals, values.noise, values.feature_scale)
    slab = target.coefficients.slab(pull, square)
    chances = jax.nn.sigmoid(log_odds + slab.gain)
    return _with_slot(q, k, chances, chances * slab.mean)._replace(variances=q.variances.at[k].set(slab.variance))


def _remove(key: Key, target: Target, q: Approximation, k: Array, other: Array) -> Approximation:
    return _with_slot(q, k, 0, 0)


def _untangle(key: Key, target: Target, q: Approximation, k: Array, other: Array) -> Approximation:
    """Rotate two weighted features. Flip a plain one where another is held, or join the two, or take its complement."""
    if target.weighted:
        pair = jnp.array([k, other])
        means = rotated(q.means[pair], jax.random.uniform(key, maxval=jnp.pi / 2))
        return _with_slot(q, pair, q.chances[pair].max(0), means)
    own, theirs = q.chances[k], q.chances[other]
    ways = [own + theirs - 2 * own * theirs, own + theirs - own * theirs, own * (1 - theirs), own * theirs, 1 - own]
    chances = jnp.clip(jnp.stack(ways)[jax.random.randint(key, (), 0, len(ways))], 0, 1)
    return _with_slot(q, k, chances, chances)


def _recentre(key: Key, target: Target, q: Approximation, k: Array, other: Array) -> Approximation:
    """Remove feature k, and take the complements of those that add up to the intercept which the rows then need.

    Several features can be upside down at once, with a spare one making up the constant. No single change mends that.
    """
    if target.weighted:
        return _remove(key, target, q, k, other)
    chances = q.chances.at[k].set(0)
    design = jnp.vstack([chances, jnp.ones(len(q.x))])
    fitted = jnp.linalg.solve(design @ design.T + jnp.eye(len(design)), design @ q.x)
    features, intercept = fitted[:-1], fitted[-1]
    shares = jnp.linalg.solve(features @ features.T + 1e-3 * jnp.eye(len(features)), -features @ intercept)
    chances = jnp.where(shares[:, None] > 0.5, 1 - chances, chances)
    return q._replace(chances=chances, means=chances)


def _with_slot(q: Approximation, k: Array, chances: Any, means: Any) -> Approximation:
    return q._replace(chances=q.chances.at[k].set(chances), means=q.means.at[k].set(means))


@jit
def _tried(key: Key, target: Target, q: Approximation) -> Approximation:
    """Make a batch of trials. The last changes nothing, and so only takes the best one further."""
    changes = [partial(change, target=target) for change in (_add, _remove, _untangle, _recentre)]

    def trial(turn: Array, best: Approximation) -> Approximation:
        keys, used = jax.random.split(jax.random.fold_in(key, turn), 4), best.counts > 0
        is_last, order = turn == _TRIALS_AT_ONCE - 1, jnp.argsort(jax.random.uniform(keys[0], used.shape) - 2 * used)
        which = jnp.where(is_last, len(changes), jax.random.choice(keys[1], jnp.array([0, 1, 2, 2, 3])))
        branches = [
            lambda c=change: c(keys[2], q=best, k=order[0], other=order[min(1, len(order) - 1)]) for change in changes
        ]
        q = jax.lax.switch(which, [*branches, lambda: best])
        # After a removal the rows may go first, so that other features can take over its work.
        rows_first, afresh = jax.random.bernoulli(keys[3], shape=(2,))
        q = jax.lax.cond((which == 1) & rows_first, lambda: q, lambda: with_features(target, q))
        q = jax.lax.cond(
            afresh & ~is_last, lambda: variational.with_rows_afresh(target, q, q.counts / len(q.x)), lambda: q
        )
        q = relaxed(target, q, _ROUNDS * (1 + 2 * is_last))
        return jax.lax.cond(q.bound > best.bound, lambda: q, lambda: best)  # type: ignore[no-any-return]

    return jax.lax.fori_loop(0, _TRIALS_AT_ONCE, trial, q)  # type: ignore[no-any-return]


_empty = jit(variational.empty, static_argnames="num_slots")
_relaxed = jit(relaxed)


@jit
def _born(key: Key, target: Target, q: Approximation) -> Approximation:
    return with_features(target, _add(key, target, q, q.counts.argmin(), q.counts.argmin()))


@jit
def _extended(target: Target, found: Approximation) -> Approximation:
    shares = found.counts / len(found.x)
    q = variational.empty(target, len(shares), found.position)._replace(features=found.features)
    q = q._replace(x=target.filled(found.x.mean(0)))
    return variational.with_rows_afresh(target, q, shares)


def _with_few_slots(q: Approximation) -> Approximation:
    """Drop most empty slots, each of which costs a number for every row. Few sizes mean few programs to compile."""
    chances, means, variances, mean, root = map(np.asarray, (q.chances, q.means, q.variances, *q.features))
    used = chances.any(1)
    kept = np.argsort(~used, kind="stable")[: 2 ** int(np.ceil(np.log2(used.sum() + _SPARE_SLOTS)))]
    features = Features(mean[kept], root[kept][:, kept])  # type: ignore[arg-type]
    return q._replace(chances=chances[kept], means=means[kept], variances=variances[kept], features=features)  # type: ignore[arg-type]


def _with_more_slots(q: Approximation) -> Approximation:
    size = len(q.chances)
    features = Features(doubled(q.features.mean), np.pad(q.features.root, (0, size)))  # type: ignore[arg-type]
    return q._replace(
        chances=doubled(q.chances), means=doubled(q.means), variances=jnp.tile(q.variances, 2), features=features
    )
