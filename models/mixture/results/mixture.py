"""What a fitted mixture says about new rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd

from npbayes.arrays import Floats, Ints
from npbayes.inference.intervals import Interval
from npbayes.inference.serialization import registered
from npbayes.models.mixture.results.lines import LinesFit
from npbayes.models.mixture.tables.reading import NewRows, read_new

if TYPE_CHECKING:
    from npbayes.models.mixture.selection.sweep import Sweep


@registered("MixtureFit")
class MixtureFit(LinesFit):
    """A fitted mixture.

    ``idata.posterior`` holds ``num_clusters``, the learned hyperparameters, and the ``weight`` and parameters of each
    cluster in `labels`. Each draw's clusters are matched to those, and pooled where several make up one, so there is
    no label switching. The unit of ``az.loo`` is a row with its assignment summed out.

    New rows are matched by column name, and may have missing values. A label that the fit has not seen says nothing
    about its row's cluster, and has a lower density than any label that it has seen.
    """

    def predict_proba(self, x: object) -> pd.DataFrame:
        """Return each new row's probability of each cluster in `labels` and, in the last column, of a ``"new"`` one."""
        return self._probabilities(self._new(x, "x"))

    def predict(self, x: object) -> pd.Series:
        """Return each new row's most probable cluster in `labels`, or −1 for a new one."""
        return self._most_probable(self.predict_proba(x))

    def log_density(self, new: object) -> pd.Series:
        """Return each row's log posterior predictive density, averaged over the draws and allowing a new cluster."""
        return self._log_density(self._new(new, "new"))

    @overload
    def density(self, grid: object, interval: None = None) -> pd.Series: ...
    @overload
    def density(self, grid: object, interval: float) -> Interval[pd.Series]: ...
    def density(self, grid: object, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the posterior predictive density at each point of `grid`, indexed by the points if they are 1-D.

        Parameters
        ----------
        grid
            Points, in the form of the data. Fill a column with NaN to integrate it out.
        interval
            A probability such as 0.9, to get the triple (mean, lower, upper) of a pointwise band.
        """
        return self._density(self._new(grid, "grid"), interval)

    def sweep_components(
        self,
        num_components: int | Iterable[int] = 6,
        *,
        folds: int | None = None,
        num_particles: int = 100,
        seed: int = 0,
    ) -> "Sweep[MixtureFit]":
        """Fit finite mixtures to the same data, and set their AIC, BIC, evidence and LOO beside this fit.

        They have this fit's component and length of run, and Dirichlet(1) weights. The data must suit `log_evidence`.

        Parameters
        ----------
        num_components
            The numbers to try, or the largest of 1, 2, 3 and so on.
        folds, num_particles, seed
            As for `npbayes.compare` and `log_evidence`.

        Returns
        -------
        Sweep
            With a ``table``, a ``plot()`` and the ``fits``.
        """
        from npbayes.models.mixture.selection.sweep import sweep

        return sweep(self, self._encoded(), num_components, folds, num_particles, seed)

    def _new(self, data: object, argument: str) -> NewRows:
        return read_new(data, self._component, self._table.columns, argument)

    def _probabilities(self, table: NewRows, groups: Ints | None = None) -> pd.DataFrame:
        found = self._draws.clustering.probabilities(table.values, groups, self._draws.scoring_draws)
        return pd.DataFrame(found, table.rows, pd.Index([*range(found.shape[1] - 1), "new"], name="cluster"))

    def _most_probable(self, probabilities: pd.DataFrame) -> pd.Series:
        best = probabilities.to_numpy().argmax(1)
        return pd.Series(np.where(best == probabilities.shape[1] - 1, -1, best), probabilities.index, name="cluster")

    def _log_density(self, table: NewRows, groups: Ints | None = None) -> pd.Series:
        found = self._draws.predictive.thinned(self._draws.scoring_draws).log_density(table.values, groups)
        return pd.Series(found + self._log_chance_of_unseen(table), table.rows, name="log_density")

    def _log_chance_of_unseen(self, table: NewRows) -> Floats:
        return np.asarray(table.log_chances_of_unseen(self._component, self._draws.num_rows).sum(1))

    def _density(
        self, table: NewRows, interval: float | None, groups: Ints | None = None
    ) -> pd.Series | Interval[pd.Series]:
        is_bounded = len(table.columns) == 2 and bool(self._component.column_bounds(table.columns))
        is_exact = is_bounded and np.array_equal(*table.values.T)
        is_line = (len(table.columns) == 1 or is_exact) and not self._component.column_categories(table.columns)
        index = pd.Index(table.values[:, 0], name=table.columns[0]) if is_line else table.rows
        if interval is None:
            return pd.Series(np.exp(self._log_density(table, groups).to_numpy()), index, name="density")
        band = self._draws.predictive.band(table.values, interval, groups).T * np.exp(self._log_chance_of_unseen(table))
        return Interval(*(pd.Series(v, index, name="density") for v in band))
