"""Collapsed Gibbs (Neal 2000, algorithm 3): weights and parameters are integrated out while rows move one by one."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference import univariate
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.models.mixture.draws import ATOM_PREFIX
from npbayes.models.mixture.gibbs import collapsed_loop as loop
from npbayes.models.mixture.gibbs import collapsed_step as steps
from npbayes.models.mixture.loops.rows import loop_rows
from npbayes.models.mixture.starts import scattered_start
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.weights.finite import Dirichlet
from npbayes.priors.components.units import Units

SWEEP = [loop.SPLIT_OR_MERGE, loop.REASSIGN]
# In many dimensions each piece of a cluster fits its own rows so well that exact moves never join the pieces.
_BURN_IN = [SWEEP * 3] * 4 + [[loop.MERGE_UPHILL] * 15 + [loop.REASSIGN]] * 8
_MAX_FIRST_CLUSTERS = 24
_SWEEPS_IN_A_ROUND = 2  # a round ends with a draw of the missing cells, which costs about as much
_NAMES = ("concentration", "discount")


class State(NamedTuple):
    """`values` are the concentration and the discount. With missing cells, `filled` has the loops' rows with a draw."""

    labels: Ints
    values: Floats
    filled: Floats | None = None


class CollapsedGibbs(MarkovKernel[State]):
    """`x` is the target's rows in float64. A step makes the moves of `plan`, at least `num_sweeps` times."""

    algorithm = "Collapsed Gibbs with split-merge moves"

    def __init__(
        self, target: Target, units: Units, x: Floats, plan: list[int], num_tracked: int, num_sweeps: int = 1
    ) -> None:
        self._weights, self._rows, self._num_tracked = target.weights, loop_rows(units, target.family, x), num_tracked
        self._has_missing, self._dtype = target.family.has_missing, np.dtype(jnp.result_type(float))
        self._num_rounds = -(-num_sweeps // _SWEEPS_IN_A_ROUND) if self._has_missing else 1
        self._plan = np.array(plan * -(-num_sweeps // self._num_rounds), np.int64)
        given = {"discount": 0.0} | target.hyperparameters.fixed | target.hyperparameters.priors
        self._priors = univariate.prior_of(given["concentration"]), univariate.prior_of(given["discount"])
        self._names = [name for name in _NAMES if name in target.hyperparameters.fixed | target.hyperparameters.priors]
        log_prior = np.asarray(self._weights.log_prior if isinstance(self._weights, Dirichlet) else [], float)
        self._counts = steps.Counts(1.0 + np.flatnonzero(np.isfinite(log_prior)), log_prior[np.isfinite(log_prior)])
        self._fresh = self._rows.log_new_cluster()

    def init(self, key: Key) -> State:
        """Start from a random number of clusters, and rather too many, then join those that belong together."""
        rng, num_rows = np.random.default_rng(key), len(self._rows.x)
        limit = min(_MAX_FIRST_CLUSTERS, 1 + num_rows // 4, self._weights.max_clusters(num_rows))
        labels = scattered_start(rng, self._rows.features, int(rng.integers(1 + limit // 3, limit + 1)))
        state = self.state_at(labels, [univariate.start(rng, prior) for prior in self._priors])
        for plan in [[], *_BURN_IN]:
            state = self._move(rng, state, np.array(plan, np.int64), 1)
        return state

    def state_at(self, labels: Ints, values: list[float]) -> State:
        return State(labels.astype(np.int64), np.array(values, float), self._rows.x if self._has_missing else None)

    def position(self, state: State) -> Floats:
        """Return the learned hyperparameters as `Hyperparameters` holds them."""
        pairs = zip(self._priors, state.values, strict=True)
        return np.array([univariate.position_of(*pair) for pair in pairs if pair[0].low < pair[0].high], self._dtype)

    def step(self, key: Key, state: State) -> State:
        return self._move(np.random.default_rng(key), state, self._plan, self._num_rounds)

    def record(self, key: Key, state: State) -> Record:
        given = self._rows.family, self._counts, state.labels, state.values, self._x(state), self._fresh
        labels, weights, count, atoms, log_likelihood = steps.draw(np.random.default_rng(key), *given)
        arrays = {f"{ATOM_PREFIX}{name}": values[:-1] for name, values in self._rows.named(atoms).items()}
        arrays |= {"weight": weights[:-1], "rest": weights[-1], **dict(zip(self._names, state.values, strict=False))}
        left_out = 1 / count if count and count == self._counts.sizes[-1] else 0.0
        return {name: np.asarray(values, self._dtype) for name, values in arrays.items()} | {
            "assignment": labels[: self._num_tracked].astype(np.int16 if len(labels) <= 2**15 else np.int32),
            "num_clusters": np.int32(len(weights) - 1),
            "left_out": np.asarray(left_out, self._dtype),
            "total_log_likelihood": log_likelihood,
            **({"num_components": np.int32(count)} if count else {}),
        }

    def _move(self, rng: np.random.Generator, state: State, plan: Ints, num_rounds: int) -> State:
        """Make the moves of `plan` and redraw any missing cells, in each round, and then update the hyperparameters."""
        family, labels, x, (concentration, discount) = (
            self._rows.family,
            state.labels.copy(),
            self._x(state),
            state.values,
        )
        discount = -concentration if len(self._counts.sizes) else discount
        openings = self._weights.openings(concentration, discount, len(x))
        for _ in range(num_rounds):
            rows = family.table_rows(rng, x, labels, int(labels.max()) + 1)
            loop.sweep(int(rng.random() * 2**32), family.prior, rows, labels, openings, discount, plan)
            if self._has_missing:
                x = steps.redraw_missing(rng, family, self._counts, labels, state.values, x)
        is_usual = all(isinstance(prior, tuple) for prior in self._priors)
        update = steps.compiled_update if is_usual else steps.update_hyperparameters
        return State(
            labels, update(rng, self._counts, self._priors, labels, state.values), x if self._has_missing else None
        )

    def _x(self, state: State) -> Floats:
        return self._rows.x if state.filled is None else state.filled
