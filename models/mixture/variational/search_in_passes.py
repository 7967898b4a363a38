"""The variational search on many rows. Every move is made for all clusters at once, so it takes few passes.

It runs first on a sample, and then on all rows, where it only has to find what the sample was too small to show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from npbayes.arrays import Key
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold, MarkovKernel
from npbayes.models.mixture.rows import clusters, passes
from npbayes.models.mixture.rows.anchors import AnchoredDraws, choose_anchors
from npbayes.models.mixture.rows.blocks import Rows
from npbayes.models.mixture.rows.passes import Misfit
from npbayes.models.mixture.rows.scorers import CLOSED, Clusters
from npbayes.models.mixture.target import Target
from npbayes.models.mixture.variational import mean_field as variational
from npbayes.models.mixture.variational.proposals import MAX_BIRTHS, Sample
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Statistics

_SETTLED_GAIN_FOR_A_ROW = 5e-5
_TRIAL_PASSES_ON_THE_SAMPLE = 10
_TRIAL_PASSES_ON_ALL = 3
_MAX_LOSS_OF_A_MERGE = 0.02
_SETTLED_MOVE = 1.0  # of the sizes, in their standard errors
_LONGEST_LEAP = 100
_PASSES_TO_CATCH_UP = 10
_MIN_SLOTS = 64


class Point(NamedTuple):
    """It has only the clusters in use. `merged` has them after the merges that should raise the bound, if any do.

    `nearly_merged` has them after the one merge that loses least for each row, if that is little.
    """

    statistics: Statistics
    position: Any
    bound: float
    merged: Statistics | None = None
    nearly_merged: Statistics | None = None
    misfits: tuple[Misfit, ...] = ()


@dataclass
class LargeAscent:
    """`target` has no rows of its own. `sampled` is the `sample` in blocks, and is `rows` itself if those are few."""

    target: Target
    rows: Rows
    sample: Sample
    sampled: Rows
    most_steps = 2_000

    def __post_init__(self) -> None:
        self._level = min(self.target.truncation or 0, self.target.process.most_clusters(self.rows.total))
        self._born: dict[int, Any] = {}

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        rng = np.random.default_rng(key)
        position = self.target.hyperparameters.start(rng)
        best = Point(self.sample.seeds(rng, self._level), position, -np.inf)
        if self.sampled is not self.rows:
            *_, best = self._search(self.sampled, best, _TRIAL_PASSES_ON_THE_SAMPLE)
        trial_length = _TRIAL_PASSES_ON_THE_SAMPLE if self.sampled is self.rows else _TRIAL_PASSES_ON_ALL
        for num_passes, point in enumerate(self._search(self.rows, best, trial_length), 1):
            yield Foothold(point, point.bound, num_passes)

    def summit(self, key: Key) -> Point:
        *_, (_, last) = zip(range(self.most_steps), self.climb(key, self.most_steps), strict=False)
        return Point(*last.state)

    def sampler(self, state: Point, schedule: Schedule) -> MarkovKernel:
        """The rows that seeded clusters join the sample, since it may have no other rows of those."""
        born = [place for place in self._born if place not in self.sample.places]
        values = np.vstack([self.sample.values, *(self._born[place] for place in born)])
        pool = replace(self.sample, values=values, places=np.append(self.sample.places, born).astype(int))
        logits = pool.logits(*self.clusters(state))
        chosen = choose_anchors(logits.argmax(0), self.sample.process_group)
        weights = softmax(logits[:, chosen].astype(float), 0)
        return AnchoredDraws.of(self.target, state, pool, chosen, weights, self.rows.layout.dtype)

    def clusters(self, point: Point) -> tuple[Clusters, Any]:
        """Return the clusters padded to a usual width, and which of the columns they are."""
        size = len(point.statistics.count)
        log_weights = _log_weights(self.target, self._in_slots(point.statistics), point.position)
        occupied = np.arange(clusters.width_for(size)) < size
        log_weights = np.where(occupied, np.resize(log_weights, len(occupied)), CLOSED)
        return Clusters(log_weights, statistics=clusters.padded(point.statistics, len(occupied))), occupied

    def step(self, rows: Rows, point: Point, *, merging: bool = True) -> Point:
        """Take a natural-gradient step of length 1, and find the merges that would then raise the bound."""
        family, own = self.target.family, np.arange(len(point.statistics.count))
        partners = clusters.best_partners(family, point.statistics)[0] if merging else own
        current, occupied = self.clusters(point)
        shared = passes.share(rows, current, occupied, np.resize(partners, len(occupied)))
        statistics, fewer, nearly = clusters.picked(shared.statistics, own), None, None
        if merging and len(own) > 1:
            gains = clusters.merge_gains(family, statistics, np.column_stack([own, partners]))
            gains += shared.joint_entropies[own] - shared.entropies[own] - shared.entropies[partners]
            fewer = clusters.merged(family, statistics, partners, gains)
            rates = gains / (statistics.count + statistics.count[partners] + 1e-9) + _MAX_LOSS_OF_A_MERGE
            nearly = clusters.merged(family, statistics, partners, np.where(own == rates.argmax(), rates, 0))
        entropy = shared.entropies.sum() + shared.gap_entropy
        best = jax.device_get(_best_state(self.target, self._in_slots(statistics), entropy, point.position))
        in_use = clusters.picked(best.statistics, best.statistics.count > 0)
        return Point(
            in_use, best.position, float(best.bound + shared.log_jacobian), fewer, nearly, tuple(shared.misfits)
        )

    def _search(self, rows: Rows, start: Point, trial_length: int) -> Iterator[Point]:
        """Yield the best point after each pass. Try each kind of change by itself, until none changes the count."""
        tolerance = max(_SETTLED_GAIN_FOR_A_ROW * rows.total, 1e-3)
        for best in self._settle(rows, start._replace(bound=-np.inf, merged=None), tolerance):
            yield best
        changes = (
            (self._with_births, 1, tolerance),
            (self._with_a_merge, 0, 0.0),
            (self._with_cuts, trial_length - 1, tolerance),
        )
        waiting = list(changes)
        while waiting:
            propose, num_unmerged, margin = waiting.pop(0)
            if (statistics := propose(best, rows)) is None:
                continue
            trial = Point(statistics, best.position, -np.inf)
            for _ in range(num_unmerged):
                trial = self.step(rows, trial, merging=False)
                yield best
            for settled in self._settle(rows, trial, tolerance, best.bound):
                yield max(best, settled, key=_bound)
            if len(settled.statistics.count) != len(best.statistics.count) and settled.bound > best.bound + margin:
                best, waiting = settled, list(changes)
            elif len(settled.statistics.count) == len(best.statistics.count):
                best = max(best, settled, key=_bound)
        yield from self._polish(best) if rows is self.rows else [best]

    def _polish(self, best: Point) -> Iterator[Point]:
        """Overlapping clusters creep towards their optimum as a geometric series, so leap to its sum."""
        counts = [best.statistics.count]
        while True:
            last, best = best, self.step(self.rows, best, merging=False)
            yield best
            counts = (
                [*counts, best.statistics.count]
                if len(best.statistics.count) == len(counts[-1])
                else [best.statistics.count]
            )
            moves = [np.linalg.norm((new - old) / np.sqrt(new + 1)) for old, new in pairwise(counts)]
            if moves and moves[-1] < _SETTLED_MOVE / _LONGEST_LEAP:
                return
            if len(moves) < 3:
                continue
            if (leap := 1 / max(moves[-2] / moves[-1] - 1, 1 / _LONGEST_LEAP)) * moves[-1] < _SETTLED_MOVE:
                return
            ahead = jax.tree.map(lambda new, old, leap=leap: new + leap * (new - old), best.statistics, last.statistics)
            if (ahead.count > 0).all():
                best = max(best, self.step(self.rows, best._replace(statistics=ahead), merging=False), key=_bound)
            if not best.bound > last.bound + _SETTLED_GAIN_FOR_A_ROW / 50 * self.rows.total:
                return
            counts = [best.statistics.count]

    def _settle(self, rows: Rows, best: Point, tolerance: float, to_beat: float = -np.inf) -> Iterator[Point]:
        while True:
            stepped = self.step(rows, best if best.merged is None else best._replace(statistics=best.merged))
            if best.merged is not None and not stepped.bound > best.bound - 1:  # the merges' gain was only estimated
                stepped = self.step(rows, best, merging=False)
            gain, best = stepped.bound - best.bound, stepped
            yield best
            if not gain > max(tolerance, (to_beat - best.bound) / _PASSES_TO_CATCH_UP) and best.merged is None:
                return

    def _with_births(self, point: Point, rows: Rows) -> Statistics | None:
        """Give a cluster to each row that fits none."""
        worst = sorted(point.misfits, key=lambda misfit: misfit.log_density)[:MAX_BIRTHS]
        born = self.sample.births(point.statistics, worst, self._level - len(point.statistics.count))
        if len(born.count) and rows is self.rows:
            self._born |= {misfit.place: misfit.values for misfit in worst}
        return clusters.joined([point.statistics, born]) if len(born.count) else None

    def _with_a_merge(self, point: Point, rows: Rows) -> Statistics | None:
        """A merge that loses a little at once may gain when the neighbours have adapted."""
        return point.nearly_merged

    def _with_cuts(self, point: Point, rows: Rows) -> Statistics | None:
        """Cut in two every cluster that might gain."""
        size, labels = len(point.statistics.count), self.sample.logits(*self.clusters(point)).argmax(0)
        cut, halves = self.sample.halves(point.statistics, labels, self._level - size)
        whole = clusters.picked(point.statistics, np.delete(np.arange(size), cut))
        return clusters.joined([whole, halves]) if len(cut) else None

    def _in_slots(self, statistics: Statistics) -> Statistics:
        slots = max(_MIN_SLOTS, 1 << (len(statistics.count) - 1).bit_length())
        return clusters.padded(statistics, min(slots, self.target.truncation or 0))


def _bound(point: Point) -> float:
    return point.bound


_best_state = jit(variational.best_state)
_log_weights = jit(variational.expected_log_weights)
