"""The variational kernel for rows in memory, with merge, delete and split moves (Hughes and Sudderth 2013)."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr

from npbayes.arrays import Floats, Ints
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel
from npbayes.models.mixture.slots import replaced
from npbayes.models.mixture.starts import longest_axis_sides, scattered_start
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.variational import mean_field
from npbayes.models.mixture.variational.mean_field import State, VariationalDraws, from_responsibilities
from npbayes.priors.compiling import jit
from npbayes.priors.logspace import new_key

_FIRST_SLOTS = 32
_PASSES_IN_A_STRIDE = 4
_MOMENTUM = 0.8
_MAX_PIECES = 8
_TOLERANCE_FOR_A_ROW = 2e-5


class MixtureSearch(VariationalKernel[State]):
    """`num_tracked` says for how many rows a draw has labels. The search starts from any `first` labels."""

    max_steps = 200_000

    def __init__(
        self,
        target: Target,
        batch_size: int | None,
        log_jacobian: float,
        num_tracked: Callable[[Schedule], int],
        first: Ints | None = None,
    ) -> None:
        assert target.truncation
        self._target, self._x, self._truncation = target, target.features(), target.truncation
        self._batch_size = batch_size if batch_size and batch_size < len(self._x) else None
        self._log_jacobian, self._num_tracked, self._rate = log_jacobian, num_tracked, 0.5
        self._first = first

    def init(self, search: Search[State], start: int) -> Iterate[State]:
        num_slots, labels = min(_FIRST_SLOTS, self._truncation), self._first
        if labels is None:
            labels = scattered_start(search.rng, self._x, min(num_slots, 1 + len(self._x) // 4))
        num_slots = max(num_slots, int(labels.max()) + 1)
        memberships = np.zeros((num_slots, len(self._target.x)), self._x.dtype)
        memberships[labels, np.arange(len(labels))] = 1
        position = self._target.hyperparameters.start(search.rng)
        return self._iterate(*from_responsibilities(self._target, memberships, position))

    def step(self, search: Search[State], current: Iterate[State]) -> Iterate[State]:
        stepped = self.trial_step(search, current)
        if not stepped.elbo > current.elbo + self.tolerance(current):
            # It has converged, or else momentum or the batches' noise hides the gain. A plain step tells.
            stepped = self._iterate(*mean_field.full_steps(self._target, current.state, 1, 0.0))
            self._rate /= 2
        return max(current, stepped, self._merged(stepped), key=lambda iterate: iterate.elbo)

    def trial_step(self, search: Search[State], trial: Iterate[State]) -> Iterate[State]:
        """Take a few steps on all rows, or an epoch of minibatch steps and one on all rows, which gives the ELBO."""
        if not search.steps_left:
            return trial
        state = trial.state
        if size := self._batch_size:
            num_steps = search.take(min(max(len(self._x) // size, 10), search.steps_left - 1))
            state = mean_field.minibatch_steps(new_key(search.rng), self._target, state, num_steps, self._rate, size)
        num_passes = search.take(1 if size else _PASSES_IN_A_STRIDE)
        return self._iterate(*mean_field.full_steps(self._target, state, num_passes, _MOMENTUM))

    def tolerance(self, current: Iterate[State]) -> float:
        rounding_error = 8 * float(np.finfo(self._x.dtype).eps) * abs(current.elbo - self._log_jacobian)
        return max(_TOLERANCE_FOR_A_ROW * len(self._x), rounding_error)

    def proposals(self, search: Search[State]) -> Iterator[State]:
        before = search.best
        yield from _for_each_cluster(search, _deleted)
        yield from _for_each_cluster(search, partial(self._divided, 2, longest_axis_sides))
        if search.best is before:  # an even row of clusters, fitted as one, gains nothing from a single cut
            scatter = partial(scattered_start, search.rng, num_clusters=_MAX_PIECES)
            yield from _for_each_cluster(search, partial(self._divided, _MAX_PIECES, scatter))

    def draws(self, state: State, schedule: Schedule) -> VariationalDraws:
        batches = f"batches of {self._batch_size:,}" if self._batch_size else "all rows"
        algorithm = f"Natural-gradient variational inference on {batches}, with merge, delete and split moves"
        return VariationalDraws.of(self._target, state, self._num_tracked(schedule), algorithm)

    def _iterate(self, state: State, elbo: Array) -> Iterate[State]:
        return Iterate(state, float(elbo) + self._log_jacobian)

    def _merged(self, current: Iterate[State]) -> Iterate[State]:
        """Merge disjoint pairs of clusters, each of which would raise the ELBO by itself."""
        memberships, partners, gains = map(np.array, _merge_gains(self._target, current.state))
        if not (pairs := list(mean_field.disjoint_merges(partners, gains))):
            return current
        for slot, partner in pairs:
            memberships[partner] += memberships[slot]
            memberships[slot] = 0
        return self._iterate(*from_responsibilities(self._target, memberships, current.state.position))

    def _divided(self, max_pieces: int, cut: Callable[[Floats], Ints], state: State, slot: int) -> State | None:
        """Hand pieces of a cluster to free slots, adding slots if too few are free."""
        counts, memberships = np.asarray(state.counts), np.array(mean_field.responsibilities(self._target, state))
        members = np.flatnonzero(memberships[:, : len(self._x)].argmax(0) == slot)
        if len(members) < max_pieces or np.count_nonzero(counts) == self._truncation:
            return None
        if np.count_nonzero(counts) + max_pieces - 1 > len(counts):
            memberships = np.pad(memberships, [(0, min(len(counts), self._truncation - len(counts))), (0, 0)])
        homes = np.append(slot, np.flatnonzero(np.pad(counts, (0, len(memberships) - len(counts))) == 0))
        shares, memberships[slot, members] = memberships[slot, members], 0
        memberships[homes[cut(self._x[members]) % len(homes)], members] = shares
        return from_responsibilities(self._target, memberships, state.position)[0]


def _for_each_cluster(search: Search[State], propose: Callable[[State, int], State | None]) -> Iterator[State]:
    """Go from the last slot to the first."""
    for slot in np.flatnonzero(search.best.state.counts)[::-1]:
        if np.asarray(search.best.state.counts)[slot] and (proposal := propose(search.best.state, int(slot))):
            yield proposal


def _deleted(state: State, slot: int) -> State | None:
    """Close a slot. The next step empties it."""
    counts = replaced(state.counts, slot, 0)
    statistics = state.expected.statistics._replace(count=counts)
    return state._replace(expected=state.expected._replace(statistics=statistics)) if counts.any() else None


@jit
def _merge_gains(target: Target, state: State) -> tuple[Array, Array, Array]:
    """Pair each cluster with the one that next best explains its rows, and find what merging them would gain."""
    logits = mean_field.logits(target, state)
    memberships, expected, is_open = jax.nn.softmax(logits, 0) * target.is_real, state.expected, state.counts > 0
    others = is_open & ~jnp.eye(len(is_open), dtype=bool)
    partners = jnp.argmax(jnp.where(others, memberships @ jnp.where(is_open[:, None], logits, 0).T, -jnp.inf), 1)
    joined = expected.merged(target, expected.in_order(partners))

    def log_joint_after(slot: Array) -> Array:
        merged = jax.tree.map(
            lambda all_, new: all_.at[partners[slot]].set(new[slot]).at[slot].set(0), expected, joined
        )
        return mean_field.log_joint(
            target, State(merged.in_order(jnp.argsort(-merged.statistics.count)), state.position)
        )

    entropies = entr(memberships).sum(1)
    gains = jax.lax.map(log_joint_after, jnp.arange(len(partners))) - mean_field.log_joint(target, state)
    gains += entr(memberships + memberships[partners]).sum(1) - entropies - entropies[partners]
    return memberships, partners, jnp.where(is_open & others.any(1), gains, -jnp.inf)
