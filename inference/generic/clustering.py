"""A start for a mixture that has found its clusters: EM from too many components, deleting a few at a time.

The scheme is that of Figueiredo and Jain (2002). Under a vague prior an empty component never lands near the data, so
a chain can lose clusters but cannot gain them, and all chains from random points would agree on too few. The search
knows the model only by each row's log-likelihood in each component. It cannot change the posterior.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from npbayes.arrays import Ints
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.components import Components
from npbayes.inference.generic.lbfgs import Floats, minimize_within
from npbayes.inference.generic.target import Target

_MIN_ROWS = 2.5  # of a component, which could otherwise shrink onto a row
_ROWS_IN_FIRST_CLUSTERS = 5
_MAX_ROWS = 10_000
_MAX_SCORES = 200
_NUM_PROBES = 6
_FIRST_ROUNDS = 20
_EM_ROUNDS = 4
_MIN_GAIN = 0.5
_MAX_LOGIT = 10.0
_EVALUATIONS = 20
_LLOYD_STEPS = 10
_WEAK_PRIOR = 0.01
_PLAUSIBLE_NATS = 3.0
_SMALL_TABLE = 50_000


@dataclass(frozen=True)
class ClusterSearch:
    """Moves the continuous sites of a random start to a mixture's clusters. Calls trace nothing.

    `expected` gives the objective of EM's M step, and `density` the model's own, each with its gradient.
    """

    components: Components
    expected: Program[tuple[Array, Array]]
    density: Program[tuple[Array, Array]]

    @classmethod
    def all_for(cls, target: Target, unconstrained: Values, values: Values) -> Iterator["ClusterSearch"]:
        """Yield a search for each set of clusters that has parameters and rows. The arguments give only shapes."""
        discrete = {name: values[name] for name in target.discrete}
        for piece in () if target.layout.params else target.layout.mixtures():
            components = Components(target, piece, unconstrained)
            if not components.slots.size or piece.size == 1:
                continue
            vector = jax.ShapeDtypeStruct((components.flat.size,), jnp.result_type(float))
            table = jax.eval_shape(components.table, vector, discrete)[0]
            if table.shape[1] >= 2 * _ROWS_IN_FIRST_CLUSTERS:
                expected = jax.value_and_grad(partial(_expected, components), has_aux=True)
                is_small = bool(piece.labels) and table.shape[1] * components.slots.size < _SMALL_TABLE
                yield cls(
                    components,
                    Program(expected, vector, discrete, table, 0.0, seldom_run=is_small),
                    Program(jax.value_and_grad(components.log_density), vector, discrete, seldom_run=is_small),
                )

    def __call__(
        self, rng: np.random.Generator, point: Values, discrete: Values, labels: Ints | None = None
    ) -> tuple[Values, Values]:
        """Return better unconstrained values, or the same ones if there are none, and units for the components'.

        With `labels` the clusters are those, and only their parameters are sought.
        """
        first = self.components.flat.joined(point)
        with np.errstate(all="ignore"):
            found = _Run(self, rng, first, discrete).result(labels) or (first, np.ones_like(first))
        point, units = (self.components.flat.split(each.astype(self.density.shapes[1].dtype)) for each in found)
        return point, {name: units[name] for name in self.components.names}


def _expected(components: Components, vector: Array, discrete: Values, shares: Array, prior_share: Array) -> Any:
    table, is_data, rest = components.table(vector, discrete)
    return jnp.where(shares != 0, shares * table, 0).sum() + prior_share * rest, (table, is_data, rest)


class _Run:
    """One search, from the vector `first`. `shares` are responsibilities, as (component, row of data in use)."""

    def __init__(self, search: ClusterSearch, rng: np.random.Generator, first: Floats, discrete: Values) -> None:
        self._search, self._rng, self._first, self._discrete = search, rng, first, discrete
        self._parts, self._slots = search.components, search.components.slots
        table = search.expected.shapes[0][1][0]
        self._size, self._dtype, self._is_data = table.shape[0], table.dtype, np.ones(table.shape[1], bool)
        self._is_data = np.asarray(self._evaluate(first, np.zeros(table.shape))[0][1][1])
        if self._is_data.sum() > _MAX_ROWS:
            chosen = rng.choice(np.flatnonzero(self._is_data), _MAX_ROWS, replace=False)
            self._is_data = np.isin(np.arange(len(self._is_data)), chosen)
        self._num_rows = int(self._is_data.sum())
        # The mode of a hierarchy has its scale at 0, and a simplex's density is clipped near its corners.
        self._highest = np.where(self._parts.is_weight, np.maximum(first, _MAX_LOGIT), np.inf)
        self._lowest = np.where(self._parts.is_weight, np.minimum(first, -_MAX_LOGIT), -np.inf)
        self._lowest[self._parts.is_scale] = first[self._parts.is_scale] - 1

    def result(self, labels: Ints | None) -> tuple[Floats, Floats] | None:
        if self._num_rows < 2 * _ROWS_IN_FIRST_CLUSTERS or not np.isfinite(self._first).all():
            return None
        shares = np.eye(self._size)[:, np.zeros(self._num_rows, int)]
        # Far from the data the rows' scores say nothing of the curvature, so the first steps go by the values' sizes.
        vector = self._maximise(self._first, shares, _WEAK_PRIOR, self._magnitudes(self._first), 10 * _EVALUATIONS)
        vector = self._fitted(vector, shares)
        if labels is not None and len(labels) == len(self._is_data):
            shares, used = np.eye(self._size)[:, labels[self._is_data]], np.unique(labels)
            vector[self._slots[used]] = vector[self._slots[0]]
            return self._completed(self._fitted(vector, shares), shares, may_reorder=False)
        candidates = [(self._score(self._table(vector), shares), vector, shares)]
        vector, shares = self._split(vector, shares)
        vector = self._fitted(vector, shares)
        while np.count_nonzero(shares.any(1)) > 1:
            score, vector, shares = self._em(vector, shares)
            candidates.append((score, vector, shares))
            table = self._table(vector)
            shares = self._responsibilities(table, _without_least_useful(table, shares.sum(1)))
        if not np.isfinite(best := max(score for score, _, _ in candidates)):
            return None
        # Chains start apart wherever the data leave the number of clusters in doubt.
        plausible = [candidate for candidate in candidates if candidate[0] >= best - _PLAUSIBLE_NATS]
        return self._completed(*plausible[self._rng.integers(len(plausible))][1:])

    def _fitted(self, vector: Floats, shares: Floats) -> Floats:
        """Fit components to given rows, under a weakened prior, since a hierarchy would hold them where they are."""
        value = -np.inf
        for _ in range(_FIRST_ROUNDS):
            vector = self._maximise(vector, shares, _WEAK_PRIOR)
            previous, value = value, float(self._evaluate(vector, shares, _WEAK_PRIOR)[0][0])
            if not value - previous > _MIN_GAIN:
                break
        return vector

    def _em(self, vector: Floats, shares: Floats) -> tuple[float, Floats, Floats]:
        score, scales = -np.inf, self._standard_errors(vector, shares)
        for _ in range(_EM_ROUNDS):
            vector = self._maximise(vector, shares, scales=scales)
            shares = self._responsibilities(table := self._table(vector), shares.sum(1))
            previous, score = score, self._score(table, shares)
            if not abs(score - previous) > _MIN_GAIN:
                break
        return score, vector, shares

    def _evaluate(self, vector: Floats, shares: Floats, prior_share: float = 1.0) -> Any:
        dtype, padded = self._dtype, np.zeros((self._size, len(self._is_data)), self._dtype)
        padded[:, self._is_data] = shares
        return self._search.expected(vector.astype(dtype), self._discrete, padded, dtype.type(prior_share))

    def _table(self, vector: Floats) -> Floats:
        table = np.asarray(self._evaluate(vector, np.zeros((self._size, self._num_rows)))[0][1][0])
        table = table.compress(self._is_data, 1).astype(float)
        return np.where(np.isfinite(table), table, -1e30)

    def _responsibilities(self, table: Floats, sizes: Floats) -> Floats:
        shares = softmax(table + np.log(sizes)[:, None], 0)
        while 0 < (small := np.where(shares.any(1), shares.sum(1), np.inf)).min() < _MIN_ROWS:
            sizes = np.where(np.arange(self._size) == small.argmin(), 0, sizes)
            shares = softmax(table + np.log(sizes)[:, None], 0)
        return np.asarray(shares)

    def _score(self, table: Floats, shares: Floats) -> float:
        """Return the log evidence as BIC estimates it."""
        sizes = shares.sum(1)
        penalty = np.count_nonzero(sizes) * (self._slots.shape[1] + 1) / 2 * np.log(self._num_rows)
        return float(np.nan_to_num(_log_likelihood(table, sizes) - penalty, nan=-np.inf))

    def _standard_errors(self, vector: Floats, shares: Floats) -> Floats:
        """Estimate the Fisher information's diagonal from sums of the rows' scores with random signs."""
        signs = self._rng.choice([-1.0, 1.0], (_NUM_PROBES, *shares.shape))
        gradients = [np.asarray(self._evaluate(vector, each * np.sqrt(shares), 0.0)[1], float) for each in signs]
        return np.asarray((np.nan_to_num(np.square(gradients).mean(0)) + self._magnitudes(vector) ** -2) ** -0.5)

    def _magnitudes(self, vector: Floats) -> Floats:
        sites = self._parts.flat.split(vector).values()
        return np.concatenate([np.full(site.size, np.abs(site).max(initial=1.0)) for site in sites])

    def _maximise(
        self,
        vector: Floats,
        shares: Floats,
        prior_share: float = 1.0,
        scales: Floats | None = None,
        evaluations: int = _EVALUATIONS,
    ) -> Floats:
        scales = self._standard_errors(vector, shares) if scales is None else scales
        is_free = ~(self._parts.is_local | self._parts.is_weight)  # a value for each row would explain that row away
        is_free[self._slots[~shares.any(1)]] = False

        def objective(vector: Floats) -> tuple[Any, Any]:
            (value, _), gradient = self._evaluate(vector, shares, prior_share)
            return value, gradient

        return self._ascend(objective, vector, scales, is_free, evaluations)

    def _ascend(
        self, objective: Callable[[Floats], Any], start: Floats, scales: Floats, is_free: Any, evaluations: int
    ) -> Floats:
        def loss(vector: Floats) -> tuple[float, Floats]:
            value, gradient = objective(vector)
            return -float(value), np.where(is_free, -np.asarray(gradient, float), 0)

        return minimize_within(loss, start, scales * is_free, self._lowest, self._highest, evaluations)

    def _split(self, vector: Floats, shares: Floats) -> tuple[Floats, Floats]:
        """From the fit of one component, deal the rows among copies of it by k-means on their score vectors."""
        steps = 0.1 * np.sqrt(self._num_rows) * self._standard_errors(vector, shares)[self._slots[0]]
        copies = vector.copy()
        copies[self._slots] = vector[self._slots[0]]
        base, scores = self._table(copies)[0], []
        chosen = self._rng.permutation(self._slots.shape[1])[:_MAX_SCORES]
        for parameters in np.split(chosen, range(self._size, len(chosen), self._size)):
            nudged = copies.copy()
            nudged[self._slots[np.arange(len(parameters)), parameters]] += steps[parameters]
            scores.append(self._table(nudged)[: len(parameters)] - base)
        features = np.vstack(scores).T
        features = np.nan_to_num((features - features.mean(0)) / features.std(0), posinf=0, neginf=0)
        # Kurtosis less squared skewness is 1 for two points, 3 for a normal, and 7 for the score of a scale.
        features /= np.maximum((features**4).mean(0) - (features**3).mean(0) ** 2, 1)
        count = min(self._size, self._num_rows // _ROWS_IN_FIRST_CLUSTERS)
        labels = _k_means(self._rng, features, count)
        copies[self._slots[count:]] = self._first[self._slots[count:]]
        return copies, np.eye(self._size)[:, labels]

    def _completed(self, vector: Floats, shares: Floats, may_reorder: bool = True) -> tuple[Floats, Floats] | None:
        """Put the large clusters first if the prior has no other use for the order, and fit the weights to them."""
        vector, unused = vector.copy(), self._slots[~shares.any(1)]
        vector[unused] = self._first[unused]
        ordered, order = vector.copy(), np.argsort(-shares.sum(1), kind="stable")
        ordered[self._slots] = vector[self._slots[order]]
        before, after = (float(self._evaluate(each, shares)[0][1][2]) for each in (vector, ordered))
        vector, shares = (ordered, shares[order]) if may_reorder and after > before - 1 else (vector, shares)

        def density(vector: Floats) -> Any:
            return self._search.density(vector.astype(self._dtype), self._discrete)

        is_free = ~(self._parts.is_local | self._parts.is_read)
        vector = self._ascend(density, vector, np.ones(len(vector)), is_free, 5 * _EVALUATIONS)
        value, gradient = density(vector)
        return (vector, self._units(vector, shares)) if np.isfinite(value + gradient).all() else None

    def _units(self, vector: Floats, shares: Floats) -> Floats:
        """Return the uncertainty that one row leaves in a component's parameter, or for an empty one its prior's."""
        units, sizes = self._magnitudes(vector) / 3, shares.sum(1, keepdims=True)
        of_one_row = np.where(sizes > 0, self._standard_errors(vector, shares)[self._slots] * np.sqrt(sizes), np.inf)
        units[self._slots] = np.minimum(units[self._slots], np.maximum(of_one_row, np.finfo(np.float32).tiny))
        return units


def _k_means(rng: np.random.Generator, features: Floats, count: int) -> NDArray[np.int64]:
    """Seed by k-means++, and take a few of Lloyd's steps. SciPy's `kmeans2` would warn of any cluster that empties."""
    distances = [np.square(features - rng.choice(features)).sum(1)]
    while len(distances) < count and (nearest := np.min(distances, 0)).any():
        distances.append(np.square(features - rng.choice(features, p=nearest / nearest.sum())).sum(1))
    labels = np.argmin(distances, 0)
    for _ in range(_LLOYD_STEPS):
        labels = scipy.cluster.vq.vq(features, np.array([features[labels == k].mean(0) for k in np.unique(labels)]))[0]
    return np.asarray(labels)


def _log_likelihood(table: Floats, sizes: Floats) -> float:
    used = sizes > 0
    return float(logsumexp(table[used] + np.log(sizes[used] / sizes.sum())[:, None], 0).sum())


def _without_least_useful(table: Floats, sizes: Floats) -> Floats:
    """Return the sizes with a 0 for the component whose rows the others explain best.

    Of many components up to a quarter go at once, as long as each is missed about as little as the first.
    """
    sizes, first_loss = sizes.copy(), np.inf
    for _ in range(max((count := int(np.count_nonzero(sizes))) // 4, count > 1)):
        used = np.flatnonzero(sizes)
        logits = table[used] + np.log(sizes[used])[:, None]
        totals, is_best = logsumexp(logits, 0), np.arange(len(used))[:, None] == logits.argmax(0)
        without_best = logsumexp(np.where(is_best, -np.inf, logits), 0) - totals
        changes = np.where(is_best, without_best, np.log1p(-np.exp(logits - totals)))
        losses = table.shape[1] * np.log1p(-sizes[used] / sizes.sum()) - changes.sum(1)
        if losses.min() > 2 * first_loss + _PLAUSIBLE_NATS:
            break
        first_loss, sizes[used[losses.argmin()]] = min(first_loss, abs(losses.min())), 0
    return sizes
