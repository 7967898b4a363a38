"""What every fit that divides rows into clusters, or steps into states, says about them."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, TypeAlias, overload

import pandas as pd

from npbayes.arrays import Bools, Ints
from npbayes.datasets.covariates import read_covariates
from npbayes.inference.held_out import refit
from npbayes.inference.intervals import Estimates, Interval
from npbayes.inference.predictive_check import TableFit
from npbayes.inference.zoo import Definition
from npbayes.models.mixture.summaries.importance import importance
from npbayes.models.mixture.summaries.partitions import Partitions, recurrence
from npbayes.models.mixture.summaries.profiles import profiles
from npbayes.models.mixture.summaries.sensitivity import AS_FITTED, Outcome, compared, other_priors
from npbayes.priors.components.component import Component

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Rows: TypeAlias = pd.DataFrame | pd.Series


class Profiles(Estimates):
    """The table that ``fit.profiles`` returns."""

    def plot(self, columns: object = None, ax: "Axes | None" = None) -> "Figure":
        """Draw a strip for each cluster, with its means coloured by how far they are from the whole table's.

        `columns` are those to show, as the table names them. By default they are the 40 that differ most.
        """
        from npbayes.models.mixture.plots import findings  # Matplotlib loads slowly

        return findings.profiles(self, columns, ax)


class Sensitivity(pd.DataFrame):  # type: ignore[misc]
    """The table that ``fit.sensitivity`` returns."""

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw how much of each cluster survives each prior."""
        from npbayes.models.mixture.plots import findings  # Matplotlib loads slowly

        return findings.sensitivity(self, ax)


class PartitionFit(TableFit):
    def profiles(self, extra: object = None, interval: float = 0.9) -> Profiles:
        """Set each cluster or state against the whole table, column by column.

        Ratings count as numbers, and each other label gets its share of the rows. Missing cells are left out. The
        intervals hold the doubt about which rows belong to a cluster, and that of a mean of so many rows.

        Parameters
        ----------
        extra
            Further columns for the fitted rows, matched by their index or else by position. They had no say in the
            partition, so where clusters overlap, their differences in these are understated.
        interval
            The intervals' probability.

        Returns
        -------
        Profiles
            A table with a ``plot()``, and a row for each cluster and column: the ``mean`` between ``lower`` and
            ``upper``, the ``overall`` mean, and their ``difference`` in the column's standard deviations.
        """
        found = self._partitions()
        if extra is not None:
            found = found.with_columns(read_covariates(extra, found.rows, "extra", "fitted rows"))
        return Profiles(profiles(found, interval))

    @overload
    def importance(self, interval: None = None) -> pd.Series: ...
    @overload
    def importance(self, interval: float) -> Interval[pd.Series]: ...
    def importance(self, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the share of the doubt about a row's cluster or state that each column removes, from the highest.

        It is 0 for a column that is alike in all clusters, and 1 for one that tells them all apart. A column is judged
        alone, or beside one other if it plainly says more there, as it does when clusters differ in a slope. So two
        columns that say the same both score high. An `interval` such as 0.9 gives the triple (mean, lower, upper).
        """
        found = importance(self._partitions(), interval)
        return found[0] if interval is None else Interval(*found)

    def recurrence(self) -> pd.Series:
        """Return for each cluster or state the share of the draws that have one with nearly the same rows.

        That is a Jaccard index of 0.75 or more. It is low for a cluster that the draws often join, split, or cut in
        another place. SVI's draws stay near one partition, and overstate it.
        """
        return recurrence(self._partitions())

    def sensitivity(self, models: Mapping[Hashable, Definition] | None = None) -> Sensitivity:
        """Fit the data again under other priors, each as long as this fit, and say what survives.

        Parameters
        ----------
        models
            The models to try, by name. By default the concentration, any stickiness and the component's prior are each
            divided and multiplied by 4.

        Returns
        -------
        Sensitivity
            A table with a ``plot()``, and a row for each prior: the count in its point partition, the posterior's
            ``mean count``, its ``agreement`` with this fit by the adjusted Rand index, whether its report is ``ok``,
            and the Jaccard index of each of this fit's clusters with the most similar one there.
        """
        if models is None:
            models = dict(other_priors(self.model_as_given(), self.raw))
        if not isinstance(models, Mapping):
            raise TypeError(f"models must be a dict from names to models, not {type(models).__name__}")
        if AS_FITTED in models:
            raise ValueError(f"the name {AS_FITTED!r} is that of this fit's own row")
        for name, model in models.items():
            if not isinstance(model, Definition) or not isinstance(vars(model).get("component", 0), Component | None):
                raise TypeError(f"model {name!r} must be a mixture or a hidden Markov model with a conjugate component")
        arguments, own = self.fitted_arguments(), self._partitions()
        outcomes: dict[Hashable, Outcome] = {AS_FITTED: self._outcome(own.counted)}
        for name, model in models.items():
            outcomes[name] = refit(self, model, *arguments)._outcome(own.counted)
        return Sensitivity(compared(outcomes, own.clusters))

    def _censored_columns(self, columns: pd.Index) -> list[Hashable]:
        return [name for pair in self.model.component.column_bounds(columns) for name in pair]

    def _outcome(self, rows: Bools) -> Outcome:
        counts = self.raw["num_clusters" if "num_clusters" in self.raw else "num_states"]
        return Outcome(self._point_partition()[rows], float(counts.mean()), self.diagnose().ok)

    @abstractmethod
    def _point_partition(self) -> Ints:
        """Return every row's label."""

    @abstractmethod
    def _partitions(self) -> Partitions: ...
