"""The partitions that a user's model has, and each one's clusters with their own parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.diagnostics import element_labels
from npbayes.inference.generic.layout import MIXING_ROLES, Piece
from npbayes.inference.generic.target import Target
from npbayes.inference.groups import pooled
from npbayes.inference.intervals import Interval, labelled, summarised
from npbayes.inference.partitions.matching import matched_shares
from npbayes.inference.partitions.point import overlaps, point_partition


class Parts(NamedTuple):
    """Where a partition is in a model, in JSON's types.

    Attributes
    ----------
    sites
        The discrete sites that hold its labels, or the observed one whose hidden states they are.
    is_sequence
        Whether the labels are a Markov chain.
    rows
        The observed site whose rows they label, if any.
    masked
        The places of the labels that belong to no data.
    weights, parameters
        The site of the components' weights, if they have one set, and each parameter's site with its component axis.
    """

    sites: list[str]
    is_sequence: bool
    rows: str | None
    masked: list[int]
    size: int
    weights: str | None
    parameters: dict[str, tuple[str, int]]


def parts_of(target: Target) -> dict[str, Parts]:
    """Return each partition under the name of its prior, or of its site if it has none of ours."""
    layout, sites, found = target.layout, target.full.structure.sites, dict[str, Parts]()
    for piece in layout.mixtures():
        parameters = _parameters(target, piece)
        reads = {site for site, _ in parameters.values()}
        hidden = [name for name in layout.sequences if reads & set(sites[name].inputs)]
        if not (own := list(piece.labels) or hidden) or any(own == other.sites for other in found.values()):
            continue
        first = sites[own[0]]
        rows = [site.name for site in layout.observed() if len(own) == 1 and site.shape[:1] == first.shape[:1] != ()]
        rows = [
            name for name in rows if name in hidden or (len(first.shape) == 1 and layout.runs_along(own[0], name, 0))
        ]
        has_data = np.concatenate([layout.has_data(name).ravel() for name in piece.labels] or [np.ones(0, bool)])
        is_weights = piece.name not in piece.labels and layout.shapes[piece.name].shape == (piece.size,)
        has_shares = any(other.labels == piece.labels and not other.is_first for other in layout.pieces)
        found[piece.title] = Parts(
            sites=own,
            is_sequence=first.is_chain or not piece.labels,
            rows=rows[0] if rows else None,
            masked=np.flatnonzero(~has_data).tolist(),
            size=piece.size,
            weights=piece.name if is_weights and piece.labels and not has_shares else None,
            parameters=parameters,
        )
    return found


def _parameters(target: Target, piece: Piece) -> dict[str, tuple[str, int]]:
    if piece.process:
        return {key: (f"{site}_atoms", 0) for key, site in piece.process.sites}
    layout = target.layout
    weights = {piece.name, *layout.weight_sites(), *(each.name for each in layout.pieces if each.role in MIXING_ROLES)}
    return {name: (name, axis) for name, axis in layout.component_axes(piece).items() if name not in weights}


@dataclass(frozen=True)
class Partition:
    """`assignments` has some draws' labels as (draw, unit), and `draws` gives a site in the same draws."""

    parts: Parts
    assignments: Ints
    index: pd.Index
    draws: Callable[[str], xr.DataArray]

    @cached_property
    def counted(self) -> Bools:
        return ~np.isin(np.arange(len(self.index)), self.parts.masked)

    @cached_property
    def _usual(self) -> Ints:
        return point_partition(self.assignments[:, self.counted])

    def labels(self, loss: str = "vi") -> pd.Series:
        labels = np.full(len(self.index), -1)
        labels[self.counted] = self._usual if loss == "vi" else point_partition(self.assignments[:, self.counted], loss)
        return pd.Series(labels, self.index, name="state" if self.parts.is_sequence else "cluster")

    def clusters(self, interval: float | None) -> pd.DataFrame | Interval[pd.DataFrame]:
        """A cluster's parameter is that of the components matched to it in each draw, averaged over their units."""
        shared = overlaps(self.assignments[:, self.counted], self._usual, self.parts.size)
        shares = matched_shares(shared)
        masses = shares * shared.sum(2, keepdims=True)
        columns: dict[str, Any] = {"size": np.broadcast_to(np.bincount(self._usual), masses[:, 0].shape)}
        if self.parts.weights:
            columns["weight"] = np.einsum("sk,skc->sc", pooled(self.draws(self.parts.weights).values), shares)
        for name, (site, axis) in self.parts.parameters.items():
            columns |= _pooled(self.draws(site).rename(name), axis, masses / masses.sum(1, keepdims=True))
        draws = np.stack(list(columns.values()), -1)
        found = summarised(lambda block: draws[:, block], draws.shape[1], draws[:, 0].size, interval)
        index = pd.RangeIndex(draws.shape[1], name=self.labels().name)
        tables = [labelled([each], index, pd.Index(columns)).astype({"size": int}) for each in found]  # type: ignore[union-attr]
        return tables[0] if interval is None else Interval(*tables)


def _pooled(draws: xr.DataArray, axis: int, shares: Floats) -> Mapping[str, Floats]:
    component = draws.dims[2 + axis]
    values = pooled(draws.transpose("chain", "draw", component, ...).values).reshape(*shares.shape[:2], -1)
    means = np.einsum("skp,skc->psc", np.where(shares.sum(2, keepdims=True) > 0, values, 0.0), shares)
    return dict(zip(element_labels(draws.isel({"chain": 0, "draw": 0, component: 0})), means, strict=True))
