"""What a fitted hierarchical mixture adds: the groups' weights, and predictions within a group."""

from typing import overload

import numpy as np
import pandas as pd

from npbayes.arrays import Ints
from npbayes.datasets.tables import read_frame
from npbayes.inference.intervals import Interval, labelled, summarised
from npbayes.inference.result import SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.tables.membership import RowGroups, read_new_groups
from npbayes.models.mixture.tables.reading import NewRows


@registered("GroupedFit")
class GroupedFit(MixtureFit):
    """A fitted `HDPMixture`. A cluster's ``weight`` is at the top level, and ``group_weight`` has it in each group.

    Methods for new rows take `groups`: a label for each row, the name of their column of labels, or one group's label.
    With no `groups`, or with a label that was not fitted, a row is taken to be the first of a new group.
    """

    @overload
    def group_weights(self, interval: None = None) -> pd.DataFrame: ...
    @overload
    def group_weights(self, interval: float) -> Interval[pd.DataFrame]: ...
    def group_weights(self, interval: float | None = None) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return each group's weight of each cluster in `labels` and, in the last column, of ``"new"`` ones.

        An `interval` such as 0.9 gives the triple (mean, lower, upper).
        """
        draws = np.dstack([self._draws.clustering.weights("group_weight"), self.pooled("group_rest")])
        arrays = summarised(lambda block: draws[:, block], draws.shape[1], draws[:, 0].size, interval)
        return labelled(arrays, self._groups.names, pd.Index([*range(draws.shape[2] - 1), "new"], name="cluster"))

    def predict_proba(self, x: object, groups: object = None) -> pd.DataFrame:
        """Return each new row's probability of each cluster in `labels` and, in the last column, of a ``"new"`` one."""
        return self._probabilities(*self._in_groups(x, "x", groups))

    def predict(self, x: object, groups: object = None) -> pd.Series:
        """Return each new row's most probable cluster in `labels`, or −1 for a new one."""
        return self._most_probable(self.predict_proba(x, groups))

    def log_density(self, new: object, groups: object = None) -> pd.Series:
        """Return each row's log posterior predictive density in its group."""
        return self._log_density(*self._in_groups(new, "new", groups))

    @overload
    def density(self, grid: object, interval: None = None, groups: object = None) -> pd.Series: ...
    @overload
    def density(self, grid: object, interval: float, groups: object = None) -> Interval[pd.Series]: ...
    def density(
        self, grid: object, interval: float | None = None, groups: object = None
    ) -> pd.Series | Interval[pd.Series]:
        """Return the posterior predictive density at each point of `grid`, with an `interval` as for any mixture."""
        table, codes = self._in_groups(grid, "grid", groups)
        return self._density(table, interval, codes)

    def sample(self, n: int, seed: int = 0, group: object = None) -> pd.DataFrame | pd.Series:
        """Draw `n` independent rows from the posterior predictive of one `group`, or each from a new group."""
        return self._sample(n, seed, int(read_new_groups(group, pd.RangeIndex(1), self._groups.names)[0]))

    def separable_data(self) -> SeparableData:
        groups = pd.Categorical.from_codes(self._groups.codes[self._draws.fitted], self._groups.names)
        return SeparableData((*super().separable_data().arguments, groups))

    def fitted_arguments(self) -> tuple[object, ...]:
        return *super().fitted_arguments(), pd.Categorical.from_codes(self._groups.codes, self._groups.names)

    def _in_groups(self, data: object, argument: str, groups: object) -> tuple[NewRows, Ints]:
        if isinstance(groups, str) and groups in (frame := read_frame(data, argument)[0]).columns:
            data, groups = frame.drop(columns=groups), frame[groups]
        table = self._new(data, argument)
        return table, read_new_groups(groups, table.rows, self._groups.names)

    @property
    def _groups(self) -> RowGroups:
        assert self._draws.groups
        return self._draws.groups
