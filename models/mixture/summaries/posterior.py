"""A mixture's stored draws with its data: what results, reports and plots all read."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Bools, Floats, Ints
from npbayes.inference.groups import Groups, draws_dataset, pooled
from npbayes.inference.indexes import coordinate, decode_index
from npbayes.inference.intervals import spread_evenly
from npbayes.inference.partitions.point import by_size_among, point_partition
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.draws import is_by_cluster
from npbayes.models.mixture.loops.boxes import cost_of_a_box
from npbayes.models.mixture.slots import picked
from npbayes.models.mixture.summaries.clustering import Clustering, without_doubtful_singletons
from npbayes.models.mixture.summaries.groups import Variable, table_of
from npbayes.models.mixture.summaries.parameters import MATCHED, parameter_labels, parameter_means, parameter_variables
from npbayes.models.mixture.summaries.partitions import Partitions, affordable_draws, affordable_rows
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.models.mixture.summaries.redrawing import missing_atoms
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.membership import RowGroups, units_of
from npbayes.models.mixture.tables.parts import interval_columns
from npbayes.models.mixture.target import MAX_ROWS_FOR_GIBBS
from npbayes.priors.components.units import Units

_MAX_SUMMARY_DRAWS = 2000
_DRAWS_AFTER_MANY_ROWS = 20
_COST_OF_SCORING_A_ROW = 1e7


class MixtureDraws:
    """`stored` is shared with the fit. The point partition is added to it, so that a saved fit keeps the same one."""

    def __init__(self, model: Mixture, stored: Groups, seed: int) -> None:
        self.stored, self.seed, self.table = stored, seed, table_of(stored)
        self.model = reading.as_fitted(model, self.table)

    @property
    def raw(self) -> xr.Dataset:
        return self.stored["raw"]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and draws."""
        return self.raw["rest"].shape

    @property
    def num_rows(self) -> int:
        """Those that were fitted, which may be more than the table holds."""
        return int(self.raw.attrs.get("num_rows", self.fitted.sum()))

    @cached_property
    def filled(self) -> Bools:
        return self.table.filled

    @cached_property
    def originals(self) -> Ints:
        """The row of which each is a copy, or itself."""
        return self.raw["original"].values if "original" in self.raw else np.arange(len(self.filled))

    @cached_property
    def fitted(self) -> Bools:
        return np.asarray(self.filled & (self.originals == np.arange(len(self.filled))))

    @cached_property
    def groups(self) -> RowGroups | None:
        if "group_of_row" not in (constants := self.stored.get("constant_data", xr.Dataset())):
            return None
        return RowGroups(constants["group_of_row"].values, decode_index(constants.attrs["groups"]))

    @cached_property
    def units(self) -> Units:
        return units_of(self.model.conjugate, self.groups)

    @property
    def scalars(self) -> list[str]:
        """The names of the label-free numbers."""
        has_random_count = not isinstance(getattr(self.model, "num_components", 0), int)
        return ["num_clusters", *["num_components"] * has_random_count, *sorted(self.model.hyperparameters.priors)]

    @cached_property
    def predictive(self) -> Predictive:
        names = [name for name in map(str, self.raw) if is_by_cluster(name) or name in ("rest", "group_rest")]
        redrawn = missing_atoms(self.raw, self.units, self.table.values, self.seed)
        return Predictive(self.units, {name: pooled(self.raw[name].values) for name in names} | redrawn)

    @cached_property
    def clustering(self) -> Clustering:
        if "anchor_assignment" in self.raw:
            return self._anchored_clustering()
        known = self.predictive, pooled(self.raw["assignment"].values), self.raw["tracked_row"].values
        if "label" not in self.raw:
            values, groups = self.rows(slice(None))
            found = Clustering.find(*known, values, self.fitted, groups=groups)
            self.stored["raw"] = self.raw.assign(label=("row", self.with_copies(found.labels)))
        return Clustering(*known, self.raw["label"].values, by_rows=self.groups is not None)

    @cached_property
    def posterior(self) -> xr.Dataset:
        return self.stored["posterior"] if "posterior" in self.stored else self.matched()

    @property
    def scoring_draws(self) -> Ints | slice:
        """The draws that score new rows. Those of a fit to many rows hardly differ, and intervals cost more."""
        if self.num_rows > MAX_ROWS_FOR_GIBBS:
            return spread_evenly(self.predictive.num_draws, _DRAWS_AFTER_MANY_ROWS)
        if dimension := interval_columns(self.units):
            affordable = _COST_OF_SCORING_A_ROW / cost_of_a_box(dimension) / self.raw.sizes["atom"]
            return spread_evenly(self.predictive.num_draws, max(int(affordable), 100))
        return slice(None)

    def with_copies(self, labels: Ints) -> Ints:
        return by_size_among(labels[self.originals], self.filled) if "original" in self.raw else labels

    def summary_draws(self, num_rows: int) -> Ints:
        """Return as many draws as a summary of this many rows can afford."""
        min_draws = _DRAWS_AFTER_MANY_ROWS if "num_rows" in self.raw.attrs else 100
        affordable = int(np.clip(2**25 // max(num_rows, 1), min_draws, _MAX_SUMMARY_DRAWS))
        return spread_evenly(self.predictive.num_draws, affordable)

    def rows(self, which: Ints | Bools | slice) -> tuple[Floats, Ints | None]:
        """Return some of the table's rows, and their groups if there are any."""
        return picked((self.table.values, self.groups.codes if self.groups else None), which)

    def assignments(self, places: Ints, which: Ints | slice = slice(None)) -> Ints:
        """Return these rows' atoms as (draw, row). Those that were not stored are drawn now."""
        tracked, stored = self.raw["tracked_row"].values, pooled(self.raw["assignment"].values)
        places = self.originals[places]
        found = np.minimum(np.searchsorted(tracked, places), len(tracked) - 1)
        values: Ints = np.take(stored[which], found, 1)
        if (untracked := tracked[found] != places).any():
            rng = np.random.default_rng(self.seed)
            values[:, untracked] = self.predictive.thinned(which).assignments(rng, *self.rows(places[untracked]))
        return values

    def partitions(self) -> Partitions:
        values, counted = self.table.values, affordable_rows(self.fitted)
        which, table = affordable_draws(self.predictive.num_draws, values), self.labelled(values, self.table.rows)
        assignments = self.assignments(np.flatnonzero(counted), which)
        return Partitions.of(self.clustering, values, table, counted, which, assignments)

    def labelled(
        self, values: Floats, rows: pd.Index | None = None, *, drawn: bool = False
    ) -> pd.DataFrame | pd.Series:
        return reading.labelled(values, self.model.conjugate, self.table, rows, drawn=drawn)

    def clusters(self) -> pd.DataFrame:
        sizes = np.bincount(self.clustering.labels[self.filled], minlength=self.clustering.num_clusters)
        means = parameter_means(self.posterior, parameter_labels(self.units, self.table.columns))
        table = {"size": sizes, "weight": self.posterior["weight"].values.mean((0, 1)), **means}
        return pd.DataFrame(table).rename_axis("cluster")

    def matched(self) -> xr.Dataset:
        """Return the posterior group: every draw's clusters, matched to those of the point partition."""
        shape, clustering = self.shape, self.clustering
        variables: dict[str, Variable] = {name: self.raw[name].values for name in self.scalars}
        variables["weight"] = ("cluster",), clustering.weights().reshape(*shape, -1)
        parameters, coords = parameter_variables(clustering, self.table.columns, shape, "cluster")
        if self.groups:
            by_group = clustering.weights("group_weight")
            parameters["group_weight"] = ("group", "cluster"), by_group.reshape(*shape, *by_group.shape[1:])
            coords["group"] = coordinate(self.groups.names)
        posterior = draws_dataset(variables | parameters, cluster=np.arange(clustering.num_clusters), **coords)
        return posterior.assign_attrs(MATCHED)

    def _anchored_clustering(self) -> Clustering:
        """The table has only a part of the rows, so the partition is that of all processes' anchors."""
        assignments = pooled(self.raw["anchor_assignment"].values)
        if "label" not in self.raw:
            anchored = without_doubtful_singletons(assignments, point_partition(assignments), True)
            places = np.arange(len(anchored))
            labels = Clustering(self.predictive, assignments, places, anchored).likeliest(self.table.values)
            self.stored["raw"] = self.raw.assign(label=("row", labels), anchor_label=("anchor", anchored))
        labels, anchored = self.raw["label"].values, self.raw["anchor_label"].values
        return Clustering(self.predictive, assignments, self.raw["tracked_row"].values, labels, anchored)
