"""Collapsed Gibbs (Neal 2000, algorithm 3): weights and parameters are integrated out while rows move one by one."""

from functools import partial

import numpy as np

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference.loops import jitable, njit
from npbayes.models.mixture.gibbs import restaurant, sweep
from npbayes.models.mixture.gibbs.kernel import MixtureGibbs
from npbayes.models.mixture.gibbs.state import LoopTarget, State, complete_rows
from npbayes.models.mixture.loops import collapsed_loop as loop
from npbayes.models.mixture.loops.family import log_odds_of_split, table_rows
from npbayes.models.mixture.starts import scattered_start, with_hidden_cuts
from npbayes.models.mixture.target import Target
from npbayes.priors.components.units import Units

SWEEP = [loop.SPLIT_OR_MERGE, loop.REASSIGN]
# In many dimensions each piece of a cluster fits its own rows so well that exact moves never join the pieces.
_BURN_IN = [SWEEP * 3] * 4 + [[loop.MERGE_UPHILL] * 15 + [loop.REASSIGN]] * 8
_MAX_FIRST_CLUSTERS = 24
_SWEEPS_IN_A_ROUND = 2  # a round ends with a draw of the missing cells, which costs about as much


class CollapsedGibbs(MixtureGibbs):
    """A step makes the moves of `plan`, at least `num_sweeps` times. Chains start from any `first` labels."""

    def __init__(
        self,
        target: Target,
        units: Units,
        x: Floats,
        plan: list[int],
        num_tracked: int,
        num_sweeps: int = 1,
        first: Ints | None = None,
    ) -> None:
        super().__init__(target, units, x, num_tracked)
        self._weights, self.algorithm = target.weights, self._named("Collapsed Gibbs", "split-merge moves")
        self._num_rounds = -(-num_sweeps // _SWEEPS_IN_A_ROUND) if target.family.has_missing else 1
        self._plan = np.array(plan * -(-num_sweeps // self._num_rounds), np.int64)
        self._learns, self._first = bool(target.hyperparameters.priors), first

    def init(self, key: Key) -> State:
        """Start from rather too many clusters, and then join and cut them where that raises the posterior."""
        rng, num_rows = np.random.default_rng(key), len(self.rows.x)
        if self._first is not None:
            return self.state_at(self._first, self.first_values(rng))
        limit = min(_MAX_FIRST_CLUSTERS, 1 + num_rows // 4, self._weights.max_clusters(num_rows))
        labels = scattered_start(rng, self.target.features, int(rng.integers(1 + limit // 3, limit + 1)))
        state = self.state_at(labels, self.first_values(rng))
        for plan in [[], *_BURN_IN]:
            state = self._move(rng, state, np.array(plan, np.int64), 1)
        prior, x = self.target.family.prior, complete_rows(self.target, state)
        if prior.root_width == 1 or prior.is_tied:
            return state
        labels = with_hidden_cuts(x[:, : prior.dimension], state.labels, partial(log_odds_of_split, prior, x))
        is_allowed = labels.max() < self._weights.max_clusters(num_rows)
        return state._replace(labels=labels, top=np.ones(labels.max() + 1)) if is_allowed else state

    def swept(self, rng: np.random.Generator, state: State) -> State:
        return self._move(rng, state, self._plan, self._num_rounds)

    def _work_of_sweeps(self, num_clusters: float) -> float:
        return self._work(num_clusters, self._num_rounds * len(self._plan) // len(SWEEP), 1.0)

    def _move(self, rng: np.random.Generator, state: State, plan: Ints, num_rounds: int) -> State:
        """Make the moves of `plan` and redraw any missing cells, in each round, and then update the hyperparameters.

        A drawn cell ties its row to a cluster, so the rows also move with those cells integrated out.
        """
        target, (concentration, discount, _) = self.target, state.values.tolist()
        discount = -concentration if len(target.restaurant.counts) else discount
        openings = self._weights.openings(concentration, discount, len(target.x))
        has_cells = len(state.filled) > 0  # a complete table compiles none of what they need
        rounds = (_compiled_rounds if self.compiles else _rounds) if has_cells else _reseated
        state = rounds(rng, target, state, openings, discount, plan, num_rounds)
        if not self._learns:
            return state
        update = restaurant.compiled_hyperparameters if self.compiles else restaurant.draw_hyperparameters
        sizes = np.bincount(state.labels).astype(float)
        return state._replace(values=update(rng, target.restaurant, target.priors, sizes, state.values))


@jitable()
def _reseated(
    rng: np.random.Generator, target: LoopTarget, state: State, openings: Floats, discount: float, plan: Ints,
    num_rounds: int,
) -> State:  # fmt: skip
    labels, size = state.labels.copy(), len(state.top)
    for _ in range(num_rounds):
        rows = table_rows(target.family, rng, complete_rows(target, state), labels, size)
        size = loop.sweep(int(rng.random() * 2**32), target.family.prior, rows, labels, openings, discount, plan)
    return State(labels, np.ones(size), state.values, state.filled)


def _rounds(
    rng: np.random.Generator, target: LoopTarget, state: State, openings: Floats, discount: float, plan: Ints,
    num_rounds: int,
) -> State:  # fmt: skip
    for _ in range(num_rounds):
        state = sweep.redraw_rows(rng, target, _reseated(rng, target, state, openings, discount, plan, 1))
    return state


_compiled_rounds = njit()(_rounds)
