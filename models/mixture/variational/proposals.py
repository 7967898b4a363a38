"""New clusters for the variational search, from a process's own sample of rows. Only their statistics are exchanged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import numpy as np
from jax import Array

from npbayes.arrays import Bools, Floats, Ints
from npbayes.models.mixture import starts
from npbayes.models.mixture.rows import passes
from npbayes.models.mixture.rows.blocks import Layout
from npbayes.models.mixture.rows.passes import Misfit
from npbayes.models.mixture.rows.scorers import Clusters, Scorer
from npbayes.models.mixture.slots import joined, padded, picked
from npbayes.models.mixture.tables.parts import gaussian_parts
from npbayes.models.mixture.target import features_of
from npbayes.models.mixture.variational import agglomeration
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics

_MAX_SEEDS = 128
_ROWS_FOR_SEEDS = 10_000
_ROWS_AT_ONCE = 2048
MAX_BIRTHS = 8
_SLICES = 8
# Cutting one Gaussian in two loses 0.19 a row, and a cut that loses much more than that cannot recover.
_MAX_LOSS_OF_A_CUT = 0.25
_MAX_LOSS_OF_A_BIRTH = 5.0


@dataclass(frozen=True)
class Sample:
    """Rows in a random order, with their `places` among the process's own."""

    values: Floats
    places: Ints
    layout: Layout

    def seeds(self, rng: np.random.Generator, max_clusters: int) -> Statistics:
        """Cut the rows into many small clusters by k-means, and merge those. A merge is easier to find than a split."""
        features = self._features
        few = features[:_ROWS_FOR_SEEDS]
        start = starts.scattered_start(rng, few, min(_MAX_SEEDS, 1 + len(few) // 4))
        labels = starts.k_means(few, start, features)
        own = joined([self._summarise(np.flatnonzero(labels == k)) for k in np.unique(labels)])
        own = agglomeration.agglomerated(self.layout.units.family, own, max_clusters)
        return (
            own
            if self.layout.process_group.size == 1
            else agglomeration.agglomerated(
                self.layout.units.family, self.layout.process_group.joined(own), max_clusters
            )
        )

    def logits(self, current: Clusters, occupied: Bools) -> Floats:
        """Return them as (cluster, row)."""
        family, x = self._encoded
        scorer = self.layout.process_group.copied(current.quickest(family, self.layout.dtype, occupied))
        chunks = (
            np.resize(x[i:][:_ROWS_AT_ONCE], (_ROWS_AT_ONCE, x.shape[1])) for i in range(0, len(x), _ROWS_AT_ONCE)
        )
        return np.hstack([_logits(scorer, family, chunk) for chunk in chunks])[occupied, : len(x)]

    def halves(self, statistics: Statistics, labels: Ints, max_clusters: int) -> tuple[Ints, Statistics]:
        """Return the clusters worth cutting, and their halves."""
        is_full = any(part.units.structure == "full" for part in gaussian_parts(self.layout.units))
        cut = starts.across_least_normal_axis if is_full else starts.across_longest_axis
        halves, pairs = self._pieces(cut, 2, statistics, labels)
        sizes = halves.count[pairs].sum(1)
        losses = np.where(
            sizes > 0, agglomeration.merge_gains(self.layout.units.family, halves, pairs) / statistics.count, np.inf
        )
        chosen = np.argsort(losses)[: min(np.count_nonzero(losses < _MAX_LOSS_OF_A_CUT), max_clusters)]
        return chosen, picked(halves, pairs[chosen].ravel())

    def slices(self, statistics: Statistics, labels: Ints, max_clusters: int) -> tuple[Ints, Statistics]:
        """Return the clusters that may hide an even row of others, which gains nothing from one cut, and slices."""
        slices, places = self._pieces(partial(starts.along_a_flat_axis, size=_SLICES), _SLICES, statistics, labels)
        chosen = np.flatnonzero(slices.count[places].sum(1))[: max_clusters // (_SLICES - 1)]
        return chosen, picked(slices, places[chosen].ravel())

    def births(self, statistics: Statistics, worst: list[Misfit], max_clusters: int) -> Statistics:
        """Return clusters of one row each, for the rows that no cluster explains much better than the prior does."""
        family, x, _ = self.layout.units.encode(np.array([misfit.values for misfit in worst]))
        lone = self.layout.process_group.joined(
            joined([passes.summarise(family, x, np.array([i])) for i in range(len(x))])
        )
        near = agglomeration.nearest(lone, statistics)
        pairs = np.column_stack([near.ravel(), len(statistics.count) + np.arange(len(near)).repeat(near.shape[1])])
        gains = agglomeration.merge_gains(self.layout.units.family, joined([statistics, lone]), pairs)
        losses = gains.reshape(near.shape).max(1)
        num_kept = min(np.count_nonzero(losses < _MAX_LOSS_OF_A_BIRTH), max_clusters, MAX_BIRTHS)
        return picked(lone, np.argsort(losses)[:num_kept])

    @cached_property
    def _encoded(self) -> tuple[Family, Floats]:
        family, x, _ = self.layout.units.encode(self.values)
        return family, x.astype(np.float64 if family.needs_64_bits else self.layout.dtype)

    @cached_property
    def _features(self) -> Floats:
        family, x = self._encoded
        features = features_of(family, x)
        return np.asarray(features - features.mean(0), np.float32)

    def _summarise(self, members: Ints) -> Statistics:
        return passes.summarise(*self._encoded, members)

    def _pieces(
        self, cut: Callable[[Floats], Ints], size: int, statistics: Statistics, labels: Ints
    ) -> tuple[Statistics, Ints]:
        """Return `size` pieces of each cluster from the process that has most of its rows, and their places."""
        own = [self._cut(cut, size, np.flatnonzero(labels == k), statistics) for k in range(len(statistics.count))]
        offers, places = self.layout.process_group.gather(joined(own)), np.arange(size * len(own)).reshape(-1, size)
        best = np.argmax([offer.count[places].sum(1) for offer in offers], 0)
        pieces = joined([picked(offers[by], places[k]) for k, by in enumerate(best)])
        factors = np.repeat(statistics.count / np.maximum(pieces.count[places].sum(1), 1), size)
        return jax.device_get(
            _reweight(self.layout.units.family, pieces, factors)
        ) if pieces.count.any() else pieces, places

    def _cut(self, cut: Callable[[Floats], Ints], size: int, members: Ints, like: Statistics) -> Statistics:
        x = self._features[members := members[: 2 * _ROWS_AT_ONCE]]
        if len(x) > 1 and len(np.unique(pieces := cut(x))) == size:
            return joined([self._summarise(members[pieces == piece]) for piece in range(size)])
        return padded(picked(like, []), size)


@jit
def _logits(scorer: Scorer, family: Family, x: Array) -> Array:
    return scorer.logits(family, x)


@jit
def _reweight(family: Family, statistics: Statistics, factors: Array) -> Statistics:
    return family.reweight(statistics, factors)
