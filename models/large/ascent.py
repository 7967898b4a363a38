"""The variational search on many rows. Every move is made for all clusters at once, so it takes few passes.

It runs first on a sample, and then on all rows, where it only has to find what the sample was too small to show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold, Key, Sampler
from npbayes.models.large import clusters, passes
from npbayes.models.large.anchors import AnchoredDraws, choose_anchors
from npbayes.models.large.passes import Misfit
from npbayes.models.large.proposals import Sample
from npbayes.models.large.rows import Rows
from npbayes.models.large.scorers import CLOSED, Clusters
from npbayes.models.mixture import variational
from npbayes.models.mixture.target import Target
from npbayes.priors.compiling import quick_jit
from npbayes.priors.components.family import Statistics

_SETTLED_GAIN_FOR_A_ROW = 5e-5
_TRIAL_PASSES_ON_THE_SAMPLE = 10
_TRIAL_PASSES_ON_ALL = 3
_SLOWEST_RATIO = 0.99
_FEWEST_SLOTS = 64


class Point(NamedTuple):
    """It has only the clusters in use. `merged` has them after the merges that should raise the bound, if any do."""

    statistics: Statistics
    position: Any
    bound: float
    merged: Statistics | None = None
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

    def sampler(self, state: Point, schedule: Schedule) -> Sampler:
        """The rows that seeded clusters join the sample, since it may have no other rows of those."""
        born = [place for place in self._born if place not in self.sample.places]
        values = np.vstack([self.sample.values, *(self._born[place] for place in born)])
        pool = replace(self.sample, values=values, places=np.append(self.sample.places, born).astype(int))
        logits = pool.logits(*self.clusters(state))
        chosen = choose_anchors(logits.argmax(0), self.sample.team)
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
        statistics, fewer = clusters.picked(shared.statistics, own), None
        if merging and len(own) > 1:
            gains = clusters.merge_gains(family, statistics, np.column_stack([own, partners]))
            gains += shared.joint_entropies[own] - shared.entropies[own] - shared.entropies[partners]
            fewer = clusters.merged(family, statistics, partners, gains)
        entropy = shared.entropies.sum() + shared.gap_entropy
        best = jax.device_get(_best_state(self.target, self._in_slots(statistics), entropy, point.position))
        in_use = clusters.picked(best.statistics, best.statistics.count > 0)
        return Point(in_use, best.position, float(best.bound + shared.log_jacobian), fewer, tuple(shared.misfits))

    def _search(self, rows: Rows, start: Point, trial_length: int) -> Iterator[Point]:
        """Yield the best point after each pass. Settle, then try more clusters, until that keeps none of them."""
        tolerance = max(_SETTLED_GAIN_FOR_A_ROW * rows.total, 1e-3)
        for best in self._settle(rows, start._replace(bound=-np.inf, merged=None), tolerance):
            yield best
        while grown := self._grown(best, rows):
            trial, has_cuts = grown
            for _ in range(trial_length - 1 if has_cuts else 1):
                trial = self.step(rows, trial, merging=False)
                yield best
            for settled in self._settle(rows, trial, tolerance):
                yield max(best, settled, key=lambda point: point.bound)
            has_grown = len(settled.statistics.count) > len(best.statistics.count)
            has_gained, best = settled.bound > best.bound + tolerance, max(best, settled, key=lambda point: point.bound)
            if not (has_grown and has_gained):
                break
        if rows is self.rows:
            yield from self._polish(best, tolerance / 10)

    def _polish(self, best: Point, tolerance: float) -> Iterator[Point]:
        """Overlapping clusters creep, so stop only when the gains, summed as a geometric series, are small."""
        last_gain = to_come = np.inf
        while to_come > tolerance:
            stepped = self.step(self.rows, best, merging=False)
            gain, best = stepped.bound - best.bound, stepped
            ratio = min(gain / last_gain, _SLOWEST_RATIO) if last_gain < np.inf else _SLOWEST_RATIO
            last_gain, to_come = gain, gain / (1 - ratio)
            yield best

    def _settle(self, rows: Rows, best: Point, tolerance: float) -> Iterator[Point]:
        while True:
            stepped = self.step(rows, best if best.merged is None else best._replace(statistics=best.merged))
            if best.merged is not None and not stepped.bound > best.bound - 1:  # the merges' gain was only estimated
                stepped = self.step(rows, best, merging=False)
            gain, best = stepped.bound - best.bound, stepped
            yield best
            if not gain > tolerance and best.merged is None:
                return

    def _grown(self, point: Point, rows: Rows) -> tuple[Point, bool] | None:
        """Cut in two every cluster that might gain, and give a cluster to each row that fits none."""
        statistics, room = point.statistics, self._level - len(point.statistics.count)
        born = self.sample.births(statistics, list(point.misfits), room)
        if len(born.count) and rows is not self.sampled:
            self._born |= {misfit.place: misfit.values for misfit in sorted(point.misfits, key=lambda m: m[0])[:8]}
        labels = self.sample.logits(*self.clusters(point)).argmax(0)
        cut, halves = self.sample.halves(statistics, labels, room - len(born.count))
        whole = clusters.picked(statistics, np.delete(np.arange(len(statistics.count)), cut))
        grown = Point(clusters.joined([whole, halves, born]), point.position, -np.inf)
        return (grown, len(cut) > 0) if len(cut) or len(born.count) else None

    def _in_slots(self, statistics: Statistics) -> Statistics:
        slots = max(_FEWEST_SLOTS, 1 << (len(statistics.count) - 1).bit_length())
        return clusters.padded(statistics, min(slots, self.target.truncation or 0))


_best_state = quick_jit(variational.best_state)
_log_weights = quick_jit(variational.expected_log_weights)
