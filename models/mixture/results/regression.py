"""What a fitted regression mixture says about the outcome of new rows."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from npbayes.arrays import Floats, Ints, Numbers
from npbayes.datasets.tables import aligned, by_position, outcome_of, read_frame, read_table
from npbayes.inference.intervals import Interval, central_interval
from npbayes.inference.result import SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.mixture.results.clustered import ClusteredFit
from npbayes.models.mixture.summaries.conditional import Conditional, class_probabilities, conditionals
from npbayes.models.mixture.tables.outcome import classes_of
from npbayes.models.mixture.tables.parts import measure_of
from npbayes.models.mixture.tables.reading import NewRows, read_aligned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@registered("RegressionFit")
class RegressionFit(ClusteredFit):
    """A fitted `DPRegression`. New inputs are matched by column name, and missing values are integrated out.

    `sample`, `impute` and the clusters are of x and y together, and so is the row that is the unit of ``az.loo``
    and of `log_evidence`. The K-fold scores of `npbayes.compare` are of y given x.
    A numeric outcome's summaries use up to 500 evenly spaced draws.
    """

    @overload
    def predict(self, x: object, interval: None = None) -> pd.Series: ...
    @overload
    def predict(self, x: object, interval: float) -> Interval[pd.Series]: ...
    def predict(self, x: object, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the mean of y at each row of `x`, or its most probable class.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), whose ends bound a new y and not its mean.
        """
        name = self._table.columns[-1]
        if self._classes and interval is None:
            probabilities = self.predict_proba(x)
            return pd.Series(probabilities.columns[probabilities.to_numpy().argmax(1)], probabilities.index, name=name)
        table, ends = self._inputs(x), [] if interval is None else central_interval(interval)
        found = np.array([[each.mean(), *map(each.quantile, ends)] for each in self._conditionals(table.values)])
        series = [pd.Series(values, table.rows, name=name) for values in found.T]
        return Interval(*series) if ends else series[0]

    def predict_proba(self, x: object) -> pd.DataFrame:
        """Return each class's probability at each row of `x`."""
        if not self._classes:
            raise ValueError("the outcome is a number, so it has no classes; use predict, quantiles or density")
        table = self._inputs(x)
        classes = pd.Index(self._classes, name=self._table.columns[-1])
        return pd.DataFrame(
            class_probabilities(self._draws.predictive, table.values, len(classes)), table.rows, classes
        )

    def quantiles(self, x: object, levels: ArrayLike = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """Return the quantiles of y at each row of `x`, with a column for each level."""
        table, levels = self._inputs(x), np.atleast_1d(levels).astype(float)
        if not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"levels must lie between 0 and 1, not {levels}")
        found = [list(map(each.quantile, levels)) for each in self._conditionals(table.values)]
        return pd.DataFrame(found, table.rows, pd.Index(levels, name="level"))

    def modes(self, x: object, prominence: float = 0.1) -> pd.DataFrame:
        """Return the modes of y's density, highest first for each row of `x`, whose index repeats for each of them.

        A mode counts if it rises from its surroundings by `prominence` times the height of the highest.
        """
        table = self._inputs(x)
        modes, heights = zip(*(each.modes(prominence) for each in self._conditionals(table.values)), strict=True)
        rows = table.rows.repeat([len(own) for own in modes])
        return pd.DataFrame({"mode": np.concatenate(modes), "density": np.concatenate(heights)}, rows)

    def density(self, x: object, grid: object) -> pd.DataFrame:
        """Return the density of y, with a row for each row of `x` and a column for each point of `grid`."""
        table, points = self._inputs(x), read_table(grid, "grid").values.ravel()
        found = [each.density(points) for each in self._conditionals(table.values)]
        return pd.DataFrame(found, table.rows, pd.Index(points, name=self._table.columns[-1]))

    def log_density(self, x: object, y: object = None) -> pd.Series:
        """Return the log posterior predictive density of each y given its x. Without `y`, `x` holds its column too.

        A class that the fit has not seen scores below all that it has. Among the inputs, such a label is missing.
        """
        table = self._inputs(x, outcome_of(x, y, self._table.columns[-1]))
        given = np.column_stack([table.values[:, :-1], np.full(len(table.rows), np.nan)])
        found = self._draws.predictive.log_density(table.values) - self._draws.predictive.log_density(given)
        found += table.log_chances_of_unseen(self._component, self._draws.num_rows)[:, -1]
        return pd.Series(found, table.rows, name="log_density")

    def plot(self, kind: str | None = None, columns: object = None, ax: "Axes | None" = None) -> "Figure":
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

        if kind == "curve" or (kind is None and plots.inputs(self._draws)):
            return plots.curve(self._draws, columns, ax)
        return super().plot(kind, columns, ax)

    @property
    def _classes(self) -> tuple[Hashable, ...]:
        return classes_of(self._component, self._table.columns)

    def scored_values(self, in_folds: bool = False) -> Numbers:
        outcomes = self._table.values[:, -1]
        return outcomes[~np.isnan(outcomes)] if in_folds else super().scored_values()

    def scored_measure(self, in_folds: bool = False) -> Ints:
        values = self._table.values
        return (
            measure_of(self._draws.units, values)[~np.isnan(values[:, -1]), -1]
            if in_folds
            else super().scored_measure()
        )

    def separable_data(self) -> SeparableData:
        (table,) = super().separable_data().arguments
        return SeparableData((table.iloc[:, :-1], table.iloc[:, -1]), "outcome given its inputs")

    def fitted_arguments(self) -> tuple[object, ...]:
        table = pd.DataFrame(*super().fitted_arguments())
        return table.iloc[:, :-1], table.iloc[:, -1]

    def _inputs(self, x: object, y: object = None) -> NewRows:
        columns = self._table.columns
        frame = read_frame(aligned(x, pd.Index(columns[:-1].tolist()), "x"), "x")[0]
        outcome = np.nan if y is None else by_position(y, frame.index, "y").array
        frame = frame.set_axis(columns[:-1], axis=1).assign(**{columns[-1]: outcome})
        return read_aligned(frame, self._component, "x")

    def _conditionals(self, values: Floats) -> Iterator[Conditional]:
        if self._classes:
            raise ValueError("the outcome is categorical, so use predict(x) or predict_proba(x)")
        return conditionals(self._draws.predictive, values)
