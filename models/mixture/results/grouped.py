"""What a fitted hierarchical mixture adds: the groups' weights, and predictions within a group."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.labels import codes_of, labels_of
from npbayes.datasets.tables import by_position, read_frame
from npbayes.inference.indexes import coordinate, decode_index
from npbayes.inference.intervals import labelled, summarised
from npbayes.inference.result import SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.tables.membership import with_groups
from npbayes.models.mixture.tables.reading import NewRows


@registered("GroupedFit")
class GroupedFit(MixtureFit):
    """A fitted `HDPMixture`. A cluster's ``weight`` is at the top level, and ``group_weight`` has it in each group.

    Methods for new rows take `groups`: a label for each row, the name of their column of labels, or one group's label.
    With no `groups`, or with a label that was not fitted, a row is taken to be the first of a new group.
    """

    def group_weights(self, interval: float | None = None) -> Any:
        """Return each group's weight of each cluster in `labels` and, in the last column, of ``"new"`` ones.

        An `interval` such as 0.9 gives the triple (mean, lower, upper).
        """
        draws = np.dstack([self._clustering.weights("group_weight"), self.pooled("group_rest")])
        arrays = summarised(lambda block: draws[:, block], draws.shape[1], draws[:, 0].size, interval)
        return labelled(arrays, self._names, pd.Index([*range(draws.shape[2] - 1), "new"], name="cluster"))

    def predict_proba(self, x: Any, groups: Any = None) -> pd.DataFrame:
        """Return each new row's probability of each cluster in `labels` and, in the last column, of a ``"new"`` one."""
        return self._probabilities(*self._in_groups(x, "x", groups))

    def predict(self, x: Any, groups: Any = None) -> pd.Series:
        """Return each new row's most probable cluster in `labels`, or −1 for a new one."""
        return self._most_probable(self.predict_proba(x, groups))

    def log_density(self, new: Any, groups: Any = None) -> pd.Series:
        """Return each row's log posterior predictive density in its group."""
        return self._log_density(*self._in_groups(new, "new", groups))

    def density(self, grid: Any, interval: float | None = None, groups: Any = None) -> Any:
        """Return the posterior predictive density at each point of `grid`, with an `interval` as for any mixture."""
        return self._density(*self._in_groups(grid, "grid", groups), interval)

    def sample(self, n: int, seed: int = 0, group: Any = None) -> pd.DataFrame | pd.Series:
        """Draw `n` independent rows from the posterior predictive of one `group`, or each from a new group."""
        return self._sample(n, seed, int(self._codes(group, pd.RangeIndex(1))[0]))

    def separable_data(self) -> SeparableData:
        groups = pd.Categorical.from_codes(self._row_groups[self._filled], self._names)
        return SeparableData((*super().separable_data().arguments, groups))

    def _in_groups(self, data: Any, argument: str, groups: Any) -> tuple[NewRows, Floats]:
        if isinstance(groups, str) and groups in (frame := read_frame(data, argument)[0]).columns:
            data, groups = frame.drop(columns=groups), frame[groups]
        table, values = self._new(data, argument)
        return table, np.column_stack([values, self._codes(groups, table.rows)])

    def _codes(self, groups: Any, rows: pd.Index) -> Floats:
        is_one = not pd.api.types.is_list_like(groups)
        column = by_position([groups] * len(rows) if is_one else groups, rows, "groups")
        codes, unknown = codes_of(labels_of(column, "groups"), self._names.tolist())
        if is_one and unknown:  # more likely a slip than a new group
            raise ValueError(f"{groups!r} is neither a fitted group nor a column; for a new group, leave it out")
        return np.nan_to_num(codes, nan=-1)

    @cached_property
    def _names(self) -> pd.Index:
        return decode_index(self.stored["constant_data"].attrs["groups"])

    @property
    def _row_groups(self) -> Any:
        return self.stored["constant_data"]["group_of_row"].values

    @cached_property
    def _values(self) -> Floats:
        return np.column_stack([self._table.values, self._row_groups])

    @cached_property
    def _units(self) -> Any:
        return with_groups(self.model.component.make_units(), len(self._names))

    def _make_posterior(self) -> xr.Dataset:
        weights = self._clustering.weights("group_weight")
        by_group = ("chain", "draw", "group", "cluster"), weights.reshape(*self.raw["rest"].shape, *weights.shape[1:])
        return super()._make_posterior().assign(group_weight=by_group).assign_coords(group=coordinate(self._names))
