"""The variational kernel for rows in blocks, with merge, split and birth moves (Hughes and Sudderth 2013).

A pass is costly, so every move is made for all clusters at once. The search runs first on a sample, and then on all
rows, where it only has to find what the sample was too small to show.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from npbayes.arrays import Bools, Floats, Ints, Key
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel, optimize
from npbayes.models.mixture.rows import passes
from npbayes.models.mixture.rows.anchors import about_anchors, choose_anchors
from npbayes.models.mixture.rows.blocks import Layout, Rows
from npbayes.models.mixture.rows.passes import Misfit
from npbayes.models.mixture.rows.scorers import CLOSED, Clusters
from npbayes.models.mixture.slots import joined, padded, picked
from npbayes.models.mixture.tables.parts import interval_columns
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.variational import agglomeration, mean_field
from npbayes.models.mixture.variational.mean_field import Draw, Expected, State, VariationalDraws
from npbayes.models.mixture.variational.proposals import MAX_BIRTHS, Sample
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Statistics
from npbayes.priors.components.whitening import Whitening

_TOLERANCE_FOR_A_ROW = 5e-5
_CUT_PASSES_ON_THE_SAMPLE = 9
_CUT_PASSES_ON_ALL = 2
_SLICE_PASSES = 30
_PASSES_TO_CATCH_UP = 10
_MAX_LOSS_OF_A_MERGE = 0.02
_NEGLIGIBLE_MOVE = 1.0  # of the sizes, in their standard errors
_MAX_EXTRAPOLATION = 100
_MIN_SLOTS = 64


class Point(NamedTuple):
    """The clusters in use, with what the last pass found out.

    Attributes
    ----------
    merged
        The clusters after the merges that should raise the ELBO, if any do.
    nearly_merged
        The clusters after the one merge that loses least for each row, if that is little.
    born
        The rows that have seeded clusters.
    grace
        The passes that a proposal's new clusters get before any merge.
    """

    statistics: Statistics
    position: Floats
    merged: Statistics | None = None
    nearly_merged: Statistics | None = None
    misfits: tuple[Misfit, ...] = ()
    born: tuple[Misfit, ...] = ()
    grace: int = 0

    @property
    def size(self) -> int:
        return len(self.statistics.count)


@dataclass(frozen=True)
class SearchInPasses(VariationalKernel[Point]):
    """`target` has no rows of its own. `sampled` is the `sample` in blocks, and is `rows` itself if those are few."""

    target: Target
    rows: Rows
    sample: Sample
    sampled: Rows
    is_pilot: bool = False

    max_steps = 2_000
    trial_steps = 1

    def init(self, search: Search[Point], start: int) -> Iterate[Point]:
        if self.sampled is self.rows:
            position = self.target.hyperparameters.start(search.rng)
            return Iterate(Point(self.sample.seeds(search.rng, self._max_clusters), position))
        found = optimize(replace(self, rows=self.sampled, is_pilot=True), search.key).state
        return Iterate(Point(found.statistics, found.position))

    def step(self, search: Search[Point], current: Iterate[Point]) -> Iterate[Point]:
        point = current.state
        if point.merged is None:
            return self.one_pass(point)
        stepped = self.one_pass(point._replace(statistics=point.merged))
        # The merges' gain was only estimated.
        return stepped if stepped.elbo > current.elbo - 1 else self.one_pass(point, merging=False)

    def has_converged(self, before: Iterate[Point], after: Iterate[Point]) -> bool:
        return not after.elbo - before.elbo > self._min_gain and after.state.merged is None

    def proposals(self, search: Search[Point]) -> Iterator[Point]:
        """Try the cheaper moves first, and begin again after any success."""
        best = search.best
        for propose in (self._with_births, self._with_a_merge, self._coarsened, self._with_cuts, self._with_slices):
            if search.best is best and (proposal := propose(best.state)):
                yield proposal

    def trial_step(self, search: Search[Point], trial: Iterate[Point]) -> Iterate[Point]:
        """Go on until merges have undone what does not pay, and it has converged or is too slow to catch up."""
        for _ in range(search.take(trial.state.grace)):
            trial = self.one_pass(trial.state, merging=False)
        while search.take(1):
            before, trial = trial.elbo, self.step(search, trial)
            needed = max(self._min_gain, (search.best.elbo - trial.elbo) / _PASSES_TO_CATCH_UP)
            if not trial.elbo - before > needed and trial.state.merged is None:
                break
        # Fewer clusters win by any gain. Otherwise a small gain may come from the further passes alone.
        margin = 0.0 if trial.state.size < search.best.state.size else self._min_gain
        return trial if trial.elbo > search.best.elbo + margin else Iterate(trial.state)

    def polish(self, search: Search[Point]) -> Iterator[Iterate[Point]]:
        """Overlapping clusters creep towards their optimum as a geometric series, so extrapolate to its sum."""
        best = search.best
        counts = [best.state.statistics.count]
        while not self.is_pilot and search.take(1):
            last, best = best, self.one_pass(best.state, merging=False)
            yield best
            counts = [*(counts if best.state.size == last.state.size else ()), best.state.statistics.count]
            moves = [np.linalg.norm((new - old) / np.sqrt(new + 1)) for old, new in pairwise(counts)]
            if moves and moves[-1] < _NEGLIGIBLE_MOVE / _MAX_EXTRAPOLATION:
                return
            if len(moves) < 3:
                continue
            if (length := 1 / max(moves[-2] / moves[-1] - 1, 1 / _MAX_EXTRAPOLATION)) * moves[-1] < _NEGLIGIBLE_MOVE:
                return
            two = best.state.statistics, last.state.statistics
            ahead = jax.tree.map(lambda new, old, length=length: new + length * (new - old), *two)
            if (ahead.count > 0).all():
                extrapolated = self.one_pass(best.state._replace(statistics=ahead), merging=False)
                best = max(best, extrapolated, key=lambda iterate: iterate.elbo)
            if not best.elbo > last.elbo + _TOLERANCE_FOR_A_ROW / 50 * self.rows.total:
                return
            counts = [best.state.statistics.count]

    def draws(self, state: Point, schedule: Schedule) -> MarkovKernel[Draw]:
        """The rows that seeded clusters join the sample, since it may have no other rows of those."""
        sample, layout, truncation = self.sample, self.rows.layout, self.target.truncation or 0
        born = {row.place: row.values for row in state.born if row.place not in sample.places}
        values, places = np.vstack([sample.values, *born.values()]), np.append(sample.places, list(born)).astype(int)
        logits = replace(sample, values=values, places=places).logits(*self.clusters(state))
        chosen = choose_anchors(logits.argmax(0), layout.process_group)
        width = min(passes.width_for(state.size), truncation)
        memberships = padded(layout.process_group.joined(softmax(logits[:, chosen].astype(float), 0).T).T, width)
        statistics, cumulative = padded(state.statistics, width), np.cumsum(memberships, 0)
        others = padded(np.round(np.maximum(statistics.count - memberships.sum(1), 0)), truncation)
        parts = self.target, (Expected(statistics), state.position), cumulative / cumulative[-1], others
        target, own, cumulative, others = jax.device_put(jax.tree.map(lambda a: np.asarray(a, layout.dtype), parts))
        inner = VariationalDraws(target, State(*own), cumulative, others, _AnchoredDraws.algorithm)
        return _AnchoredDraws(inner, layout, places[chosen], values[chosen])

    def start(self, point: Point | None, key: Key) -> tuple[Clusters, Bools, Floats]:
        """Return the `clusters` and the position at an optimum, for a chain to start from. Search if given none."""
        point = point or optimize(self, key).state
        return *self.clusters(point), point.position

    def clusters(self, point: Point) -> tuple[Clusters, Bools]:
        """Return the clusters padded to a usual width, and which of the columns they are."""
        log_weights = np.asarray(_log_weights(self.target, self._in_slots(point)))
        occupied = np.arange(passes.width_for(point.size)) < point.size
        log_weights = np.where(occupied, np.resize(log_weights, len(occupied)), CLOSED)
        return Clusters(log_weights, statistics=padded(point.statistics, len(occupied))), occupied

    def one_pass(self, point: Point, *, merging: bool = True) -> Iterate[Point]:
        """Take a natural-gradient step of length 1, and find the merges that would then raise the ELBO."""
        family, own = self.target.family, np.arange(point.size)
        partners = agglomeration.best_partners(family, point.statistics)[0] if merging else own
        current, occupied = self.clusters(point)
        shared = passes.share(self.rows, current, occupied, np.resize(partners, len(occupied)))
        statistics, fewer, nearly = picked(shared.statistics, own), None, None
        if merging and len(own) > 1:
            gains = agglomeration.merge_gains(family, statistics, np.column_stack([own, partners]))
            gains += shared.joint_entropies[own] - shared.entropies[own] - shared.entropies[partners]
            fewer = agglomeration.merged(family, statistics, partners, gains)
            rates = gains / (statistics.count + statistics.count[partners] + 1e-9) + _MAX_LOSS_OF_A_MERGE
            nearly = agglomeration.merged(family, statistics, partners, np.where(own == rates.argmax(), rates, 0))
        entropy = shared.entropies.sum() + shared.missing_entropy
        best, elbo = jax.device_get(
            _best_state(self.target, self._in_slots(Point(statistics, point.position)), entropy)
        )
        in_use = picked(best.expected.statistics, best.counts > 0)
        stepped = Point(in_use, best.position, fewer, nearly, tuple(shared.misfits), point.born)
        return Iterate(stepped, float(elbo + shared.log_jacobian))

    @property
    def _max_clusters(self) -> int:
        return min(self.target.truncation or 0, self.target.weights.max_clusters(self.rows.total))

    @property
    def _min_gain(self) -> float:
        return max(_TOLERANCE_FOR_A_ROW * self.rows.total, 1e-3)

    def _with_births(self, point: Point) -> Point | None:
        """Give a cluster to each row that fits none."""
        worst = sorted(point.misfits, key=lambda misfit: misfit.log_density)[:MAX_BIRTHS]
        new = self.sample.births(point.statistics, worst, self._max_clusters - point.size)
        if not len(new.count):
            return None
        return Point(joined([point.statistics, new]), point.position, born=(*point.born, *worst), grace=1)

    def _with_a_merge(self, point: Point) -> Point | None:
        """A merge that loses a little at once may gain when the neighbours have adapted."""
        return None if point.nearly_merged is None else Point(point.nearly_merged, point.position, born=point.born)

    def _coarsened(self, point: Point) -> Point | None:
        fewer = agglomeration.coarsened(self.target.family, point.statistics) if self.rows is self.sampled else None
        return None if fewer is None else Point(fewer, point.position, born=point.born, grace=_SLICE_PASSES)

    def _with_cuts(self, point: Point) -> Point | None:
        """Cut in two every cluster that might gain."""
        grace = _CUT_PASSES_ON_THE_SAMPLE if self.rows is self.sampled else _CUT_PASSES_ON_ALL
        return self._divided(point, self.sample.halves, grace)

    def _with_slices(self, point: Point) -> Point | None:
        units = self.rows.layout.units
        is_gaussian = isinstance(units, Whitening) and not interval_columns(
            units
        )  # labels and ratings always look flat
        return (
            self._divided(point, self.sample.slices, _SLICE_PASSES)
            if is_gaussian and self.rows is self.sampled
            else None
        )

    def _divided(
        self, point: Point, divide: Callable[[Statistics, Ints, int], tuple[Ints, Statistics]], grace: int
    ) -> Point | None:
        labels = self.sample.logits(*self.clusters(point)).argmax(0)
        cut, pieces = divide(point.statistics, labels, self._max_clusters - point.size)
        if not len(cut):
            return None
        whole = picked(point.statistics, np.delete(np.arange(point.size), cut))
        return Point(joined([whole, pieces]), point.position, born=point.born, grace=grace)

    def _in_slots(self, point: Point) -> State:
        num_slots = min(max(_MIN_SLOTS, 1 << (point.size - 1).bit_length()), self.target.truncation or 0)
        return State(Expected(padded(point.statistics, num_slots)), jax.device_put(point.position))


@dataclass(frozen=True)
class _AnchoredDraws(MarkovKernel[Draw]):
    """Draws from the approximation, in the rows' own precision. Every process makes the same ones."""

    inner: VariationalDraws
    layout: Layout
    places: Ints
    values: Floats
    algorithm = "Variational inference in passes over blocks of rows, with merge, split and birth moves"

    def init(self, key: Key) -> Draw:
        with jax.enable_x64(self.layout.dtype == np.float64):
            return self.inner.init(key)

    def step(self, key: Key, state: Draw) -> Draw:
        with jax.enable_x64(self.layout.dtype == np.float64):
            return self.inner.step(key, state)

    def record(self, key: Key, state: Draw) -> Record:
        return self.inner.record(key, state)

    def complete(self, draws: Draws) -> Draws:
        return about_anchors(draws, self.layout, self.places, self.values)


_best_state = jit(mean_field.best_state)
_log_weights = jit(mean_field.expected_log_weights)
