"""What a fitted regression mixture says about the outcome of new rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from npbayes.arrays import Floats
from npbayes.datasets.tables import aligned, by_position, outcome_of, read_frame, read_table
from npbayes.inference.intervals import Interval, central_interval, spread_evenly
from npbayes.inference.result import SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.mixture.results.clustered import ClusteredFit
from npbayes.models.mixture.summaries.conditional import Conditional, conditionals
from npbayes.models.mixture.tables.reading import NewRows, read_aligned
from npbayes.priors.components.component import Component
from npbayes.priors.components.discrete import Bernoulli

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DRAWS = 500


def joined(x: Any, y: Any) -> pd.DataFrame:
    """Return one table, whose last column is the outcome."""
    if y is None:
        raise TypeError("DPRegression is fitted to inputs and an outcome, as in fit(DPRegression(), x, y)")
    frame, _ = read_frame(x, "x")
    outcome = by_position(y, frame.index, "y")
    name = outcome.name if isinstance(outcome.name, str) else "y"
    if name in frame.columns:
        raise ValueError(f"x has a column {name!r}, which is the outcome's name; drop or rename it")
    return frame.assign(**{name: outcome.array})


@registered("RegressionFit")
class RegressionFit(ClusteredFit):
    """A fitted `DPRegression`. New inputs are matched by column name, and their gaps are integrated out.

    `sample`, `impute` and the clusters are of x and y together, and so is the row that is the unit of ``az.loo``
    and of `log_evidence`. The K-fold scores of `npbayes.compare` are of y given x.
    A numeric outcome's summaries use up to 500 evenly spaced draws.
    """

    @staticmethod
    def classes_of(component: Component, columns: pd.Index) -> tuple[Any, ...] | None:
        family = next(family for family, names in component.column_families(columns) if columns[-1] in names)
        return (False, True) if isinstance(family, Bernoulli) else component.column_categories(columns).get(columns[-1])

    def predict(self, x: Any, interval: float | None = None) -> Any:
        """Return the mean of y at each row of `x`, or its most probable class.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), whose ends bound a new y and not its mean.
        """
        name = self._table.columns[-1]
        if self._classes and interval is None:
            probabilities = self.predict_proba(x)
            return pd.Series(probabilities.columns[probabilities.to_numpy().argmax(1)], probabilities.index, name=name)
        table, levels = self._inputs(x), [] if interval is None else central_interval(interval)
        found = np.array([[law.mean(), *map(law.quantile, levels)] for law in self._conditionals(table.values)])
        series = [pd.Series(values, table.rows, name=name) for values in found.T]
        return Interval(*series) if levels else series[0]

    def predict_proba(self, x: Any) -> pd.DataFrame:
        """Return each class's probability at each row of `x`."""
        if not self._classes:
            raise ValueError("the outcome is a number, so it has no classes; use predict, quantiles or density")
        table = self._inputs(x)
        classes = pd.Index(self._classes, name=self._table.columns[-1])
        return pd.DataFrame(self._class_probabilities(table.values), table.rows, classes)

    def quantiles(self, x: Any, levels: Any = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """Return the quantiles of y at each row of `x`, with a column for each level."""
        table, levels = self._inputs(x), np.atleast_1d(levels).astype(float)
        if not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"levels must lie between 0 and 1, not {levels}")
        found = [list(map(law.quantile, levels)) for law in self._conditionals(table.values)]
        return pd.DataFrame(found, table.rows, pd.Index(levels, name="level"))

    def modes(self, x: Any, prominence: float = 0.1) -> pd.DataFrame:
        """Return the peaks of y's density, highest first for each row of `x`, whose index repeats for each of them.

        A peak counts if it rises from its surroundings by `prominence` times the height of the highest.
        """
        table = self._inputs(x)
        peaks, heights = zip(*(law.modes(prominence) for law in self._conditionals(table.values)), strict=True)
        rows = table.rows.repeat([len(own) for own in peaks])
        return pd.DataFrame({"mode": np.concatenate(peaks), "density": np.concatenate(heights)}, rows)

    def density(self, x: Any, grid: Any) -> pd.DataFrame:
        """Return the density of y, with a row for each row of `x` and a column for each point of `grid`."""
        table, points = self._inputs(x), read_table(grid, "grid").values.ravel()
        found = [law.density(points) for law in self._conditionals(table.values)]
        return pd.DataFrame(found, table.rows, pd.Index(points, name=self._table.columns[-1]))

    def log_density(self, x: Any, y: Any = None) -> pd.Series:
        """Return the log posterior predictive density of each y given its x. Without `y`, `x` holds its column too.

        A class that the fit has not seen scores below all that it has. Among the inputs, such a label is a gap.
        """
        table = self._inputs(x, outcome_of(x, y, self._table.columns[-1]))
        given = np.column_stack([table.values[:, :-1], np.full(len(table.rows), np.nan)])
        found = self._predictive.log_density(table.values) - self._predictive.log_density(given)
        found += table.log_chances_of_unseen(self.model.component, self._num_rows)[:, -1]
        return pd.Series(found, table.rows, name="log_density")

    def plot(self, kind: str | None = None, columns: Any = None, ax: Any = None) -> "Figure":
        """Draw y against one input, with the others integrated out, or one of a mixture's pictures.

        Parameters
        ----------
        kind
            ``"curve"``, the default if there is a Gaussian input, or any kind that a fitted `DPMixture` takes.
        columns
            The input to show. By default the first Gaussian one.
        ax
            Matplotlib axes to draw on.
        """
        from npbayes.models.mixture.plots import regression as plots  # Matplotlib loads slowly

        if kind == "curve" or (kind is None and plots.inputs(self)):
            return plots.curve(self, columns, ax)
        return super().plot(kind, columns, ax)

    @property
    def _classes(self) -> tuple[Any, ...] | None:
        return self.classes_of(self.model.component, self._table.columns)

    def scored_values(self, in_folds: bool = False) -> np.ndarray:
        outcomes = self._table.values[:, -1]
        return outcomes[~np.isnan(outcomes)] if in_folds else super().scored_values()

    def separable_data(self) -> SeparableData:
        (table,) = super().separable_data().arguments
        return SeparableData((table.iloc[:, :-1], table.iloc[:, -1]), "outcome given its inputs")

    def _inputs(self, x: Any, y: Any = None) -> NewRows:
        columns = self._table.columns
        frame = read_frame(aligned(x, pd.Index(columns[:-1].tolist()), "x"), "x")[0]
        outcome = np.nan if y is None else by_position(y, frame.index, "y").array
        frame = frame.set_axis(columns[:-1], axis=1).assign(**{columns[-1]: outcome})
        return read_aligned(frame, self.model.component, "x")

    def _conditionals(self, values: Floats) -> Iterator[Conditional]:
        if self._classes:
            raise ValueError("the outcome is categorical, so use predict(x) or predict_proba(x)")
        return conditionals(self._predictive.thinned(spread_evenly(self._predictive.num_draws, _MAX_DRAWS)), values)

    def _class_probabilities(self, values: Floats) -> Floats:
        each = np.repeat(values, len(self._classes or ()), 0)
        each[:, -1] = np.resize(np.arange(len(self._classes or ())), len(each))
        return np.asarray(softmax(self._predictive.log_density(each).reshape(len(values), -1), 1))
