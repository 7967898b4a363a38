"""The search for the best variational mixture: steps, then merges, deletions and splits, until nothing helps."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr
from numpy.typing import NDArray

from npbayes.arrays import Key
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold
from npbayes.models.mixture.starts import scattered_start
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.variational import mean_field as variational
from npbayes.models.mixture.variational.mean_field import (
    State,
    VariationalDraws,
    from_responsibilities,
    responsibilities,
)
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import new_key

_FIRST_SLOTS = 32
_PASSES_IN_A_STRIDE = 4
_MOMENTUM = 0.8
_MAX_STRIDES_IN_A_TRIAL = 5
_MAX_PIECES = 8
_SETTLED_GAIN_FOR_A_ROW = 2e-5

Rows = NDArray[np.floating[Any]]
Labels = NDArray[np.integer[Any]]
Search = Generator[Foothold, None, bool]


class MixtureAscent:
    """Every change is kept only if it raises the bound on all rows. `num_tracked` gives the rows to draw labels for."""

    most_steps = 200_000

    def __init__(
        self, target: Target, batch_size: int | None, log_jacobian: float, num_tracked: Callable[[Schedule], int]
    ) -> None:
        assert target.truncation
        self._target, self._x, self._level = target, target.features(), target.truncation
        self._batch_size = batch_size if batch_size and batch_size < len(self._x) else None
        self._log_jacobian, self._num_tracked = log_jacobian, num_tracked

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        self._rng, self._steps, self._most_steps, self._rate = np.random.default_rng(key), 0, most_steps, 0.5
        num_slots = min(_FIRST_SLOTS, self._level)
        labels = scattered_start(self._rng, self._x, min(num_slots, 1 + len(self._x) // 4))
        weights = (labels == np.arange(num_slots)[:, None]).astype(self._x.dtype)
        self._best = from_responsibilities(self._target, weights, self._target.hyperparameters.start(self._rng))
        improved = True
        while improved:
            yield from self._settle()
            deleted = yield from self._try_each(self._without)
            split = yield from self._try_each(self._halved)
            improved = deleted or split or (yield from self._try_each(self._shattered))

    def sampler(self, state: State, schedule: Schedule) -> VariationalDraws:
        batches = f"batches of {self._batch_size:,}" if self._batch_size else "all rows"
        algorithm = f"Natural-gradient variational inference on {batches}, with merge, delete and split moves"
        return VariationalDraws.of(self._target, state, self._num_tracked(schedule), algorithm)

    @property
    def _tolerance(self) -> float:
        """The gain too small to count, which stays above the rounding error of the bound."""
        noise = 8 * np.finfo(self._x.dtype).eps * abs(float(self._best.bound))
        return float(max(_SETTLED_GAIN_FOR_A_ROW * len(self._x), noise))

    def _foothold(self) -> Foothold:
        return Foothold(self._best, float(self._best.bound) + self._log_jacobian, self._steps)

    def _stride(self, state: State) -> State:
        """Take a few steps on all rows, or an epoch of minibatch steps and one on all rows, which gives the bound."""
        if self._batch_size:
            num_steps = min(max(len(self._x) // self._batch_size, 10), max(self._most_steps - self._steps - 1, 0))
            key = new_key(self._rng)
            state = variational.minibatch_steps(key, self._target, state, num_steps, self._rate, self._batch_size)
            self._steps += num_steps
        num_passes = 1 if self._batch_size else min(_PASSES_IN_A_STRIDE, self._most_steps - self._steps)
        if num_passes < 1:
            return state
        self._steps += num_passes
        return State(*variational.full_steps(self._target, state, num_passes, _MOMENTUM))

    def _settle(self) -> Generator[Foothold, None, None]:
        gain = np.inf
        while gain > self._tolerance:
            before, stepped = float(self._best.bound), self._stride(self._best)
            if not float(stepped.bound) > before + self._tolerance:
                # The bound has settled, or else momentum or the batches' noise hides the gain. A plain step tells.
                stepped, self._rate = variational.full_steps(self._target, self._best, 1, 0.0), self._rate / 2
            self._best = max(self._best, stepped, self._merged(stepped), key=lambda state: float(state.bound))
            gain = float(self._best.bound) - before
            yield self._foothold()

    def _merged(self, state: State) -> State:
        """Merge disjoint pairs of clusters, each of which would raise the bound by itself."""
        weights, partners, gains = map(np.array, _merge_gains(self._target, state))
        used: set[int] = set()
        for slot in np.argsort(-gains)[: np.count_nonzero(gains > 0)]:
            if not used & {slot, partners[slot]}:
                used |= {slot, partners[slot]}
                weights[partners[slot]] += weights[slot]
                weights[slot] = 0
        return State(*from_responsibilities(self._target, weights, state.position)) if used else state

    def _try_each(self, propose: Callable[[int], State | None]) -> Search:
        """Propose a change to each cluster, from the last slot to the first, and give it a few strides to pay off."""
        improved = False
        for slot in np.flatnonzero(self._best.statistics.count)[::-1]:
            if np.asarray(self._best.statistics.count)[slot] and (trial := propose(int(slot))):
                if self._overtakes(trial):
                    improved = True
                    yield from self._settle()
                yield self._foothold()
        return improved

    def _overtakes(self, trial: State) -> bool:
        before = -np.inf
        for stride in range(_MAX_STRIDES_IN_A_TRIAL):
            trial = self._stride(trial)
            # The margin is what the same strides could have gained with no change at all.
            gap = float(self._best.bound) + (stride + 1) * self._tolerance - float(trial.bound)
            if gap < 0:
                self._best = trial
                return True
            if not gap < (float(trial.bound) - before) * (_MAX_STRIDES_IN_A_TRIAL - stride):
                break
            before = float(trial.bound)
        return False

    def _without(self, slot: int) -> State | None:
        counts = np.array(self._best.statistics.count)
        counts[slot] = 0
        return self._best._replace(statistics=self._best.statistics._replace(count=counts)) if counts.any() else None

    def _halved(self, slot: int) -> State | None:
        """Cut a cluster across its longest axis."""

        def sides(x: Rows) -> Labels:
            residuals = x - x.mean(0)
            return np.asarray(residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1] > 0, int)

        return self._divided(slot, 2, sides)

    def _shattered(self, slot: int) -> State | None:
        """Cut a cluster into many pieces. An even row of clusters, fitted as one, gains nothing from a single cut."""
        return self._divided(slot, _MAX_PIECES, lambda x: scattered_start(self._rng, x, _MAX_PIECES))

    def _divided(self, slot: int, most_pieces: int, cut: Callable[[Rows], Labels]) -> State | None:
        """Hand pieces of a cluster to free slots, adding slots if too few are free."""
        counts = np.asarray(self._best.statistics.count)
        weights = np.array(responsibilities(self._target, self._best))
        members = np.flatnonzero(weights.argmax(0) == slot)
        if len(members) < most_pieces or np.count_nonzero(counts) == self._level:
            return None
        if np.count_nonzero(counts) + most_pieces - 1 > len(counts):
            weights = np.pad(weights, [(0, min(len(counts), self._level - len(counts))), (0, 0)])
        free = np.flatnonzero(np.pad(counts, (0, len(weights) - len(counts))) == 0)
        homes = np.append(slot, free)
        shares, weights[slot, members] = weights[slot, members], 0
        weights[homes[cut(self._x[members]) % len(homes)], members] = shares
        return State(*from_responsibilities(self._target, weights, self._best.position))


@jit
def _merge_gains(target: Target, state: State) -> tuple[Array, Array, Array]:
    """Pair each cluster with the one that next best explains its rows, and find what merging them would gain."""
    logits = variational.logits(target, state, target.x)
    weights, statistics, is_open = jax.nn.softmax(logits, 0), state.statistics, state.statistics.count > 0
    others = is_open & ~jnp.eye(len(is_open), dtype=bool)
    partners = jnp.argmax(jnp.where(others, weights @ jnp.where(is_open[:, None], logits, 0).T, -jnp.inf), 1)
    joined = target.family.merge(statistics, jax.tree.map(lambda values: values[partners], statistics))

    def log_joint_after(slot: Array) -> Any:
        merged = jax.tree.map(
            lambda all_, new: all_.at[partners[slot]].set(new[slot]).at[slot].set(0), statistics, joined
        )
        order = jnp.argsort(-merged.count)
        return variational.log_joint(target, jax.tree.map(lambda values: values[order], merged), state.position)

    entropies = entr(weights).sum(1)
    gains = jax.lax.map(log_joint_after, jnp.arange(len(partners))) - variational.log_joint(
        target, statistics, state.position
    )
    gains += entr(weights + weights[partners]).sum(1) - entropies - entropies[partners]
    return weights, partners, jnp.where(is_open & others.any(1), gains, -jnp.inf)
