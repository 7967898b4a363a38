"""The point partition of a fit, and every draw matched to it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.intervals import blocks, spread_evenly
from npbayes.inference.partitions.matching import matched_shares
from npbayes.inference.partitions.point import (
    by_size,
    by_size_among,
    overlaps,
    point_partition,
    spread_out,
)
from npbayes.models.mixture.draws import atoms_of
from npbayes.models.mixture.slots import picked
from npbayes.models.mixture.summaries.matching import Pools
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.models.mixture.tables.parts import gaussian_parts, gaussian_places

_DRAWS_FOR_UNTRACKED_ROWS = 100
_CELLS_FOR_UNTRACKED_ROWS = 10_000_000
_SURE = 0.999


@dataclass(frozen=True)
class Clustering:
    """`assignments` has shape (draws, tracked rows), and `tracked` gives those rows' places among all `labels`.

    If `assignments` covers other processes' rows too, `anchor_labels` has the labels of all those. Atoms that make up
    one cluster count by their weights, or with `by_rows` by their rows, where the weights are a hierarchy's top level.
    """

    predictive: Predictive
    assignments: Ints
    tracked: Ints
    labels: Ints
    anchor_labels: Ints | None = None
    by_rows: bool = False

    @classmethod
    def find(
        cls,
        predictive: Predictive,
        assignments: Ints,
        tracked: Ints,
        values: Floats,
        filled: Bools,
        loss: str = "vi",
        groups: Ints | None = None,
    ) -> "Clustering":
        """Partition the tracked rows, and give the others their most probable clusters. Sizes count `filled` rows."""
        labels: Ints = np.zeros(len(values), np.int64)
        counted = filled.copy()
        counted[tracked] = True
        is_sample = len(tracked) < counted.sum()
        labels[tracked] = point_partition(assignments, loss)
        if loss == "vi":
            in_need = np.isnan(values[tracked]).any(1) | is_sample
            labels[tracked] = without_doubtful_singletons(assignments, labels[tracked], in_need)
        if len(tracked) < len(values):
            others, known = slice(None) if is_sample else ~counted, labels[tracked]
            labels[others] = cls(predictive, assignments, tracked, labels).likeliest(*picked((values, groups), others))
            labels[tracked] = known
        return cls(predictive, assignments, tracked, by_size_among(labels, counted))

    @property
    def num_clusters(self) -> int:
        return int(self._overlaps.shape[2])

    def likeliest(self, values: Floats, groups: Ints | None = None) -> Ints:
        """Return each row's most probable cluster. Only rows that the first draws leave in doubt get more of them."""
        labels, doubtful = np.zeros(len(values), np.int64), np.arange(len(values))
        for limit in (2, _DRAWS_FOR_UNTRACKED_ROWS):
            affordable = _CELLS_FOR_UNTRACKED_ROWS // max(len(doubtful) * values.shape[1], 1)
            few = spread_evenly(len(self.assignments), int(np.clip(affordable, limit // 10 or 1, limit)))
            is_sure = np.zeros(len(doubtful), bool)
            for block in blocks(len(doubtful), 4 * self.num_clusters) if len(doubtful) else ():
                chances = self.probabilities(*picked((values, groups), doubtful[block]), few)[:, :-1]
                labels[doubtful[block]], is_sure[block] = chances.argmax(1), chances.max(1) > _SURE
            doubtful = doubtful[~is_sure]
        return labels

    def probabilities(self, values: Floats, groups: Ints | None = None, which: Ints | slice = slice(None)) -> Floats:
        return self.predictive.thinned(which).probabilities(values, self.atom_shares[which], groups)

    def relabelled(self, values: Floats, filled: Bools, loss: str, groups: Ints | None = None) -> Ints:
        """Return the point partition under another loss."""
        return self.find(self.predictive, self.assignments, self.tracked, values, filled, loss, groups).labels

    def weights(self, name: str = "weight") -> Floats:
        """Return each draw's weight of each cluster: that of the atoms matched to it."""
        return np.asarray(np.einsum("sk...,skc->s...c", self.predictive.draws[name], self.atom_shares), float)

    def parameters(self) -> dict[str, Floats]:
        """Return each draw's parameters of each cluster: those of the atoms matched to it, pooled."""
        return self.pools.parameters(self.predictive.units, atoms_of(self.predictive.draws))

    def latent_moments(self, places: list[int], which: Ints) -> tuple[Floats, Floats]:
        """Return each cluster's mean and covariance of the latent Gaussians behind some columns, from some draws."""
        atoms, pools = atoms_of(self.predictive.thinned(which).draws), Pools(self.pools.shares[which])
        parts = [(part.units.latent, part.atoms(atoms)) for part in gaussian_parts(self.predictive.units)]
        own = [gaussian_places(self.predictive.units).index(place) for place in places]
        means = np.hstack([pools.parameters(*part)["mean"].mean(0) for part in parts])
        return means[:, own], pools.covariances(parts)[:, own][:, :, own]

    def covariances(self) -> Floats:
        """Return each cluster's posterior mean covariance of the Gaussian columns."""
        atoms, parts = atoms_of(self.predictive.draws), gaussian_parts(self.predictive.units)
        return self.pools.covariances([(part.units, part.atoms(atoms)) for part in parts])

    @cached_property
    def _overlaps(self) -> Floats:
        labels = self.labels[self.tracked] if self.anchor_labels is None else self.anchor_labels
        return overlaps(self.assignments, labels, self.predictive.draws["weight"].shape[1])

    @cached_property
    def atom_shares(self) -> Floats:
        return matched_shares(self._overlaps)

    @cached_property
    def pools(self) -> Pools:
        sizes = self._overlaps.sum(2) if self.by_rows else np.maximum(self.predictive.draws["weight"], 1e-30)
        masses = self.atom_shares * sizes[..., None]
        return Pools(masses / np.maximum(masses.sum(1, keepdims=True), 1e-300))


def without_doubtful_singletons(assignments: Ints, labels: Ints, in_need: Bools | bool) -> Ints:
    """The loss leaves a row alone if it could be in any of several clusters. Give those `in_need` their likeliest.

    That suits a row whose missing values are the cause, and one that stands for many others.
    """
    labels, draws = labels.copy(), spread_out(assignments, _DRAWS_FOR_UNTRACKED_ROWS)
    for row in np.flatnonzero(in_need & (np.bincount(labels)[labels] == 1)):
        company = draws == draws[:, [row]]
        company[:, row] = False
        if company.any(1).mean() > 0.5:
            labels[row] = np.bincount(labels, (company / np.maximum(company.sum(1, keepdims=True), 1)).sum(0)).argmax()
    return by_size(labels)
