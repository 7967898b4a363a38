"""A stochastic search over variational states: change the features, let the rest adjust, and keep what raises the ELBO.

It is SVI's kernel, and it gives each chain its start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npbayes.arrays import Floats
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel, optimize
from npbayes.models.features import coefficients, variational
from npbayes.models.features.algebra import residuals_of
from npbayes.models.features.pairs import rotated
from npbayes.models.features.target import Priors, Target, scales
from npbayes.models.features.variational import Approximation, Rows, relaxed, with_features, with_rows_afresh
from npbayes.models.matrix.data import MIN_TALL

TYPICAL_FEATURES = 16
"""What the cost of a step is reckoned for, before the number is known."""

_NUM_STARTS = 3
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
        has_gained = q.elbo > self.q.elbo + 1 + _WORTHWHILE_GAIN * q.x.size
        return Trials(q, 0 if has_gained else self.failures + num_trials)


@dataclass(frozen=True)
class FeatureSearch(VariationalKernel[Trials]):
    """A search from no features, with the hyperparameters at these `values`. A step is one trial."""

    target: Target
    priors: Priors
    values: Floats
    max_features: int
    max_steps = _MAX_TRIALS
    thoroughness = 1.0

    def init(self, search: Search[Trials], start: int) -> Iterate[Trials]:
        return Iterate(Trials(Approximation.empty(self.target, self.values)))

    @one_blas_thread()
    def step(self, search: Search[Trials], current: Iterate[Trials]) -> Iterate[Trials]:
        """Make a batch of trials. The last changes nothing, and so only takes the best one further."""
        search.take(_TRIALS_AT_ONCE)
        best = current.state.q
        for _ in range(_TRIALS_AT_ONCE - 1):
            best = _better(best, self._relaxed(self._changed(search.rng, best), _ROUNDS))
        best = _better(best, self._relaxed(with_features(self.target, best), 3 * _ROUNDS))
        return self._scored(current.state.followed_by(best, _TRIALS_AT_ONCE))

    def has_converged(self, before: Iterate[Trials], after: Iterate[Trials]) -> bool:
        """Stop once many trials have gained nothing. More features need more trials."""
        q, failures = after.state
        size = min(max(q.num_features, TYPICAL_FEATURES), self.max_features)
        affordable = max(_MAX_MULTIPLICATIONS / 20 / (size * len(q.x) * (size + q.x.shape[1])), 40)
        return failures >= self.thoroughness * min(100 + 6 * q.num_features**2, affordable)

    def draws(self, state: Trials, schedule: Schedule) -> MarkovKernel:
        return variational.draws(self.target, self.priors, state.q, with_left=True)

    @one_blas_thread()
    def from_sample(self, rng: np.random.Generator, max_trials: int = _MAX_TRIALS) -> tuple[Approximation, int]:
        """Search on some of the rows, and then fit all rows to the features found. Return the trials made too."""
        target, num_rows = self.target, len(self.target.cells)
        sample = target.with_rows(rng.choice(num_rows, _SAMPLE_ROWS, False)) if num_rows > _SAMPLE_ROWS else target
        found = optimize(replace(self, target=sample), np.zeros(2, np.uint32), max_trials, rng=rng)
        q = found.state.q
        if sample is not target:
            x = np.where(target.missing, q.x.mean(0), target.cells) if target.missing.any() else target.cells
            q = self._relaxed(with_rows_afresh(target, q._replace(x=x), q.rows.counts / len(q.x)), 2 * _ROUNDS)
        return q, found.steps[-1]

    def _changed(self, rng: np.random.Generator, q: Approximation) -> Approximation:
        """Return the start of a trial. After a removal the rows may go first, so that others can take over its work."""
        order, (rows_first, afresh) = rng.permutation(q.num_features).tolist(), rng.random(2) < 0.5
        change = rng.choice(["add", "remove", "untangle", "untangle", "recentre"]) if order else "add"
        if change == "add":
            q = _added(rng, self.target, q if len(order) < self.max_features else _removed(q, order[0]))
        elif change == "untangle":
            q = q._replace(rows=_untangled(rng, self.target, q.rows, order[0], order[-1]))
        else:
            q = _removed(q, order[0])
            q = _recentred(q) if change == "recentre" and not self.target.weighted else q
        q = q if change == "remove" and rows_first else with_features(self.target, q)
        return with_rows_afresh(self.target, q, q.rows.counts / len(q.x)) if afresh else q

    def _relaxed(self, q: Approximation, num_rounds: int) -> Approximation:
        return relaxed(self.target, self.priors, q, num_rounds)

    def _scored(self, state: Trials) -> Iterate[Trials]:
        return Iterate(state, state.q.elbo)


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
        on_samples = FeatureSearch(self.target, self.priors, self.values, self.max_features)
        q, num_trials = on_samples.from_sample(search.rng, min(search.steps_left, _MAX_TRIALS))
        search.take(num_trials)
        return self._scored(Trials(q))

    @one_blas_thread()
    def step(self, search: Search[Trials], current: Iterate[Trials]) -> Iterate[Trials]:
        if not self._is_tall:
            return super().step(search, current)
        q = current.state.q
        with_room = q if q.num_features < self.max_features else _removed(q, int(q.rows.counts.argmin()))
        rival = self._relaxed(with_features(self.target, _added(search.rng, self.target, with_room)), _ROUNDS)
        q = self._relaxed(q, _ROUNDS)
        return self._scored(
            current.state.followed_by(rival if rival.elbo > q.elbo + 1 + _RESOLUTION * q.x.size else q, 1)
        )

    def has_converged(self, before: Iterate[Trials], after: Iterate[Trials]) -> bool:
        return after.state.failures >= _MAX_FAILED_BIRTHS if self._is_tall else super().has_converged(before, after)

    def draws(self, state: Trials, schedule: Schedule) -> MarkovKernel:
        return self.sampler(state.q, schedule)

    @property
    def _is_tall(self) -> bool:
        return len(self.target.cells) >= MIN_TALL

    def _scored(self, state: Trials) -> Iterate[Trials]:
        return Iterate(state, state.q.elbo + self.log_jacobian)


def _better(best: Approximation, rival: Approximation) -> Approximation:
    return rival if rival.elbo > best.elbo else best


def _added(rng: np.random.Generator, target: Target, q: Approximation) -> Approximation:
    """Give the rows a feature that is guessed from the residuals. The features have yet to follow."""
    residuals = residuals_of(q.x, q.rows.means, q.features.mean)
    pulls, square, log_odds = coefficients.guessed(rng, target.weighted, residuals, *scales(target, q.values))
    new = *coefficients.expected(target.weighted, pulls, square, log_odds)[:2], target.weighted / (1 + square)
    return q._replace(rows=Rows(*(np.concatenate([old, [own]]) for old, own in zip(q.rows, new, strict=True))))


def _removed(q: Approximation, k: int) -> Approximation:
    return q.keeping(np.arange(q.num_features) != k)


def _untangled(rng: np.random.Generator, target: Target, rows: Rows, k: int, other: int) -> Rows:
    """Rotate two weighted features. Flip a plain one where another is held, or join the two, or take its complement."""
    chances, own, theirs = rows.chances.copy(), rows.chances[k], rows.chances[other] * (other != k)
    if target.weighted:
        chances[[k, other]] = np.maximum(own, theirs)
        return Rows(chances, rotated(rows.means, k, other, rng.uniform(0, np.pi / 2)), rows.variances)
    ways = [own + theirs - 2 * own * theirs, own + theirs - own * theirs, own * (1 - theirs), own * theirs, 1 - own]
    chances[k] = ways[rng.integers(len(ways))].clip(0, 1)
    return Rows(chances, chances, rows.variances)


def _recentred(q: Approximation) -> Approximation:
    """After a removal, take the complements of the features that add up to the intercept which the rows then need.

    Several features can be upside down at once, with a spare one making up the constant. No single change mends that.
    """
    design = np.vstack([q.rows.chances, np.ones(len(q.x))])
    fitted = np.linalg.solve(design @ design.T + np.eye(len(design)), design @ q.x)
    features, intercept = fitted[:-1], fitted[-1]
    shares = np.linalg.solve(features @ features.T + 1e-3 * np.eye(len(features)), -features @ intercept)
    chances = np.where(shares[:, None] > 0.5, 1 - q.rows.chances, q.rows.chances)
    return q._replace(rows=Rows(chances, chances, q.rows.variances))
