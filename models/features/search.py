"""A stochastic search over variational states: change the features, let the rest adjust, and keep what raises the ELBO.

It is SVI's kernel, and it gives each chain its start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npbayes.arrays import Key
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel, optimize
from npbayes.models.features import variational
from npbayes.models.features.gibbs import doubled, rotated
from npbayes.models.features.target import Features, Target
from npbayes.models.features.variational import Approximation, relaxed, with_features
from npbayes.models.matrix.cells import floats
from npbayes.models.matrix.data import MIN_TALL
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
_RESOLUTION = 1e-6  # of the ELBO, for each cell


class Trials(NamedTuple):
    """The best approximation so far, and the trials since one last gained anything worthwhile."""

    q: Approximation
    failures: int = 0

    def followed_by(self, q: Approximation, num_trials: int) -> "Trials":
        has_gained = float(q.elbo) > float(self.q.elbo) + 1 + _WORTHWHILE_GAIN * q.x.size
        return Trials(q, 0 if has_gained else self.failures + num_trials)


@dataclass(frozen=True)
class FeatureSearch(VariationalKernel[Trials]):
    """A search from no features, with the hyperparameters at `position`. A step is one trial.

    The `num_slots` may double up to `max_slots`.
    """

    target: Target
    position: Array
    num_slots: int
    max_slots: int
    max_steps = _MAX_TRIALS
    thoroughness = 1.0

    def init(self, search: Search[Trials], start: int) -> Iterate[Trials]:
        return Iterate(Trials(_empty(self.target, self.num_slots, self.position)))

    def step(self, search: Search[Trials], current: Iterate[Trials]) -> Iterate[Trials]:
        search.take(_TRIALS_AT_ONCE)
        q = _tried(new_key(search.rng), self.target, self._with_room(current.state.q, spare=2))
        return self._scored(current.state.followed_by(q, _TRIALS_AT_ONCE))

    def has_converged(self, before: Iterate[Trials], after: Iterate[Trials]) -> bool:
        """Stop once many trials have gained nothing. More features need more trials."""
        q, failures = after.state
        num_slots = self._slots_wanted(q, spare=2)
        cost = num_slots * len(q.x) * (num_slots + q.x.shape[1])
        affordable = max(_MAX_MULTIPLICATIONS / 20 / cost, 40)
        return failures >= self.thoroughness * min(100 + 6 * _num_features(q) ** 2, affordable)

    def draws(self, state: Trials, schedule: Schedule) -> MarkovKernel:
        return variational.draws(self.target, state.q, with_left=True)

    def from_sample(self, rng: np.random.Generator, max_trials: int = _MAX_TRIALS) -> tuple[Approximation, int]:
        """Search on some of the rows, and then fit all rows to the features found. Return the trials made too."""
        sample, num_rows = self.target, self.target.cells.shape[0]
        if num_rows > _SAMPLE_ROWS:
            rows = rng.choice(num_rows, _SAMPLE_ROWS, replace=False)
            sample = replace(sample, cells=jax.tree.map(lambda whole: np.asarray(whole)[rows], sample.cells))
        found = optimize(replace(self, target=jax.device_put(sample)), np.zeros(2, np.uint32), max_trials, rng=rng)
        q = found.state.q
        if num_rows >= MIN_TALL and self.max_slots > self.num_slots:
            q = _with_few_slots(q)
        if num_rows > _SAMPLE_ROWS:
            q = _relaxed(self.target, _extended(self.target, q), 2 * _ROUNDS)
        return q, found.steps[-1]

    def _scored(self, state: Trials) -> Iterate[Trials]:
        return Iterate(state, float(state.q.elbo))

    def _slots_wanted(self, q: Approximation, spare: int) -> int:
        size = len(q.chances)
        return 2 * size if _num_features(q) + spare > size and 2 * size <= self.max_slots else size

    def _with_room(self, q: Approximation, spare: int) -> Approximation:
        return _with_more_slots(q) if self._slots_wanted(q, spare) > len(q.chances) else q


@dataclass(frozen=True)
class RestartedSearch(FeatureSearch):
    """Several searches on samples, and then a shorter one from the best on all rows.

    On a tall table that tries only births, since the rows beyond the samples may hold rare features.
    """

    log_jacobian: float
    sampler: Callable[[Approximation, Schedule], MarkovKernel]
    num_starts = _NUM_STARTS
    max_steps = (_NUM_STARTS + 1) * _MAX_TRIALS
    thoroughness = 0.02

    def init(self, search: Search[Trials], start: int) -> Iterate[Trials]:
        on_samples = FeatureSearch(self.target, self.position, self.num_slots, self.max_slots)
        q, num_trials = on_samples.from_sample(search.rng, min(search.steps_left, _MAX_TRIALS))
        search.take(num_trials)
        return self._scored(Trials(q))

    def step(self, search: Search[Trials], current: Iterate[Trials]) -> Iterate[Trials]:
        if not self._is_tall:
            return super().step(search, current)
        q = self._with_room(current.state.q, spare=1)
        rival = _relaxed(self.target, _born(new_key(search.rng), self.target, q), _ROUNDS)
        q = _relaxed(self.target, q, _ROUNDS)
        return self._scored(
            current.state.followed_by(rival if rival.elbo > q.elbo + 1 + _RESOLUTION * q.x.size else q, 1)
        )

    def has_converged(self, before: Iterate[Trials], after: Iterate[Trials]) -> bool:
        return after.state.failures >= _MAX_FAILED_BIRTHS if self._is_tall else super().has_converged(before, after)

    def draws(self, state: Trials, schedule: Schedule) -> MarkovKernel:
        return self.sampler(state.q, schedule)

    @property
    def _is_tall(self) -> bool:
        return self.target.cells.shape[0] >= MIN_TALL

    def _scored(self, state: Trials) -> Iterate[Trials]:
        return Iterate(state, float(state.q.elbo) + self.log_jacobian)


def _num_features(q: Approximation) -> int:
    return int(np.count_nonzero(np.asarray(q.chances).any(1)))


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


def _with_slot(q: Approximation, k: Array, chances: Array | float, means: Array | float) -> Approximation:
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
        better: Approximation = jax.lax.cond(q.elbo > best.elbo, lambda: q, lambda: best)
        return better

    found: Approximation = jax.lax.fori_loop(0, _TRIALS_AT_ONCE, trial, q)
    return found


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
    features = Features(floats(mean[kept]), floats(root[kept][:, kept]))
    return Approximation(
        floats(chances[kept]), floats(means[kept]), floats(variances[kept]), features, q.position, q.x, q.elbo
    )


def _with_more_slots(q: Approximation) -> Approximation:
    size = len(q.chances)
    features = Features(doubled(q.features.mean), floats(np.pad(q.features.root, (0, size))))
    return q._replace(
        chances=doubled(q.chances), means=doubled(q.means), variances=jnp.tile(q.variances, 2), features=features
    )
