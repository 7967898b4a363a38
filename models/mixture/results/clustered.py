"""What every fitted mixture offers about the rows that it was fitted to."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats, Ints
from npbayes.datasets.tables import Table
from npbayes.inference import audit
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate
from npbayes.inference.intervals import Estimates, Interval, spread_evenly
from npbayes.inference.memory import check_request
from npbayes.inference.partitions import spread
from npbayes.inference.partitions.point import Loss
from npbayes.inference.partitions.spread import similarity
from npbayes.inference.pooling import check_tables, draws_for_tables
from npbayes.inference.result import Findings, Run, SeparableData
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.encoded import EncodedTable
from npbayes.models.mixture.loops.shares import is_slow_to_score
from npbayes.models.mixture.results.partition import PartitionFit, Rows
from npbayes.models.mixture.selection.estimate import Evidence
from npbayes.models.mixture.summaries import checks, groups, prior, report, responses
from npbayes.models.mixture.summaries.imputation import Imputation, uninformed_atoms, unknown_cells
from npbayes.models.mixture.summaries.parameters import coefficient_table, rematch
from npbayes.models.mixture.summaries.partitions import Partitions
from npbayes.models.mixture.summaries.posterior import MixtureDraws
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.parts import gaussian_places, measure_of, scored_cells
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from npbayes.models.mixture.selection.maximum import Maximum


class ClusteredFit(PartitionFit):
    _gibbs_mixes_better = True

    def __init__(self, model: Mixture, groups: Groups, run: Run) -> None:
        self._draws = MixtureDraws(model, groups, run.seed)
        self._table, self._component = self._draws.table, self._draws.model.conjugate
        super().__init__(self._draws.model, groups, run)
        rematch(groups, self._draws.matched)

    def labels(self, loss: Loss = "vi") -> pd.Series:
        """Return each row's cluster, numbered from the largest: the partition found to have the least expected loss.

        Parameters
        ----------
        loss
            ``"vi"`` is the variation of information, and gives the clusters that all other methods refer to.
            ``"binder"`` counts the pairs of rows put wrongly together or apart, and tends to leave doubtful rows alone.
        """
        found, (values, codes) = self._draws.clustering, self._draws.rows(slice(None))
        labels = found.labels
        if loss != "vi":
            labels = self._draws.with_copies(found.relabelled(values, self._draws.fitted, loss, codes))
        return pd.Series(labels, self._table.rows, name="cluster", copy=True)

    def uncertainty(self) -> pd.Series:
        """Return the share of draws in which each row is alone, or mostly among rows of another cluster in `labels`."""
        found = spread.uncertainty(self._some_assignments(), self._draws.clustering.labels)
        return pd.Series(found, self._table.rows, name="uncertainty")

    def credible_ball(self, probability: float = 0.95, loss: Loss = "vi") -> spread.CredibleBall:
        """Return the smallest ball of partitions around ``labels(loss)`` that holds this share of the posterior."""
        labels = self.labels(loss).to_numpy()
        return spread.credible_ball(self._some_assignments(), labels, self._table.rows, probability, loss)

    def assignments(self) -> xr.DataArray:
        """Return every draw's partition, with dimensions (chain, draw, row).

        Each draw numbers its own clusters from the largest, so only equality within a draw has a meaning. Empty rows,
        and those past the storage budget, are assigned now, given each draw's occupied clusters.
        """
        shape = (*self._draws.shape, len(self._table.rows))
        check_request("the assignments", 2 * np.prod(shape, dtype=float), "use labels() or similarity(rows)")
        values = self._draws.assignments(np.arange(shape[-1])).reshape(shape)
        return draws_dataset({"cluster": (("row",), values)}, **groups.coordinates(self._table))["cluster"]

    def similarity(self, rows: object = None) -> pd.DataFrame:
        """Return the posterior probability that each pair of rows shares a cluster.

        Parameters
        ----------
        rows
            Labels from the data's index, to keep the matrix small. By default all rows.
        """
        places = pd.Series(np.arange(len(self._table.rows)), self._table.rows)
        places = places if rows is None else places.loc[rows if pd.api.types.is_list_like(rows) else [rows]]
        check_request("the similarity matrix", 12.0 * len(places) ** 2, "choose some with similarity(rows)")
        return pd.DataFrame(similarity(self._draws.assignments(places.to_numpy())), places.index, places.index)

    def clusters(self) -> pd.DataFrame:
        """Return a row for each cluster in `labels`: its size, and its posterior mean weight and parameters.

        The size leaves out empty rows. A `Regression`'s coefficients come with the ends of their 90% intervals.
        """
        return self._draws.clusters()

    def coefficients(self, interval: float = 0.9) -> Estimates:
        """Return a row for each cluster, response and term of a `Regression`: its mean, sd and central interval."""
        return coefficient_table(self.posterior, self._draws.units, self._table.columns, "cluster", interval)

    def covariances(self) -> xr.DataArray:
        """Return each cluster's mean covariance of the Gaussian columns, as (cluster, column, other_column)."""
        if not (places := gaussian_places(self._draws.units)):
            raise ValueError("this fit has no Gaussian columns, and so no covariances")
        values, columns = self._draws.clustering.covariances(), coordinate(self._table.columns[places])
        coords = {"cluster": np.arange(len(values)), "column": columns, "other_column": columns}
        return xr.DataArray(values, coords, list(coords), name="covariance")

    @overload
    def impute(self, interval: None = None, *, num_tables: None = None, seed: int = 0) -> Rows: ...
    @overload
    def impute(self, interval: float, *, num_tables: None = None, seed: int = 0) -> Interval[Rows]: ...
    @overload
    def impute(self, interval: None = None, *, num_tables: int, seed: int = 0) -> list[Rows]: ...
    def impute(
        self, interval: float | None = None, *, num_tables: int | None = None, seed: int = 0
    ) -> Rows | Interval[Rows] | list[Rows]:
        """Return the data with each missing number filled by its posterior mean, and each label by its mode.

        Parameters
        ----------
        interval
            A probability such as 0.9, to get the triple (mean, lower, upper). A missing label has no interval.
        num_tables
            Return a list of this many tables instead, each completed by one draw, for `npbayes.pool`. The rows of a
            small cluster that would take a number from the prior alone are assigned to other clusters.
        seed
            For the draws of the missing cells.
        """
        if self.raw.attrs.get("streamed"):
            raise ValueError("a fit to batches does not hold their rows; to impute, fit them in memory")
        check_tables(num_tables, interval, self._table.values.nbytes)
        rows = np.flatnonzero(unknown_cells(self._draws.units, self._table.values).any(1))
        rng = np.random.default_rng(seed)
        which = self._draws.summary_draws(len(rows))
        if num_tables:
            which = draws_for_tables(rng, self._draws.predictive.num_draws, num_tables)
        found = Imputation(
            self._draws.predictive.thinned(which), self._table.values, rows, self._draws.assignments(rows, which)
        )
        if num_tables:
            tracked, size = self._table.values[self.raw["tracked_row"].values], self.raw.sizes["atom"]
            uninformed = uninformed_atoms(self._draws.units, tracked, self.pooled("assignment")[which], size)
            found = found.avoiding(rng, uninformed, self._draws.rows(rows)[1])
        arrays = (
            found.completed(rng)
            if num_tables
            else found.summaries(rng, interval, reading.labelled_places(self._component, self._table.columns))
        )
        tables = [self._draws.labelled(values, self._table.rows, drawn=bool(num_tables)) for values in arrays]
        return tables if num_tables else tables[0] if interval is None else Interval(*tables)

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame | pd.Series:
        """Draw `n` independent rows from the posterior predictive."""
        return self._sample(n, seed, None)

    def log_evidence(self, num_particles: int = 100, seed: int = 0) -> Evidence:
        """Return the log marginal likelihood of the fitted table, as the pair (value, standard_error).

        It comes from 16 runs of sequential Monte Carlo over partitions, and not from this fit's draws, so neither label
        switching nor the engine affects it. It depends on the priors far more than a posterior does. It takes up to
        10,000 rows of exact cells, with no groups and no integer truncation of a stick-breaking process.

        Parameters
        ----------
        num_particles
            In each run. Four times as many halve the error.
        seed
            The same seed gives the same estimate.
        """
        from npbayes.models.mixture.selection.evidence import log_evidence

        return log_evidence(self.model_as_given(), self._encoded(), num_particles, seed)

    def plot(self, kind: str | None = None, columns: object = None, ax: "Axes | None" = None) -> "Figure":
        """Draw what was found.

        Parameters
        ----------
        kind
            ``"clusters"`` or ``"density"`` of Gaussian columns, the clusters' ``"profiles"`` and
            ``"recurrence"``, the columns' ``"importance"``, the prior and posterior ``"count"``, the ``"similarity"``
            matrix, or for grouped data the clusters' weights in the ``"groups"``. A `Regression` has its ``"lines"``
            and ``"coefficients"``. By default the four that say most.
        columns
            The Gaussian column or pair of columns to show, any for the profiles, or the input for the lines. By
            default those that best tell the clusters apart.
        ax
            Matplotlib axes to draw one kind on.
        """
        from npbayes.models.mixture.plots.clusters import plot  # Matplotlib loads slowly

        return plot(self._draws, kind, columns, ax)

    @cached_property
    def posterior(self) -> xr.Dataset:
        return self._draws.posterior

    def scored_values(self, in_folds: bool = False) -> np.ndarray:
        return np.asarray(self._table.values[scored_cells(self._draws.units, self._table.values)])

    def scored_measure(self, in_folds: bool = False) -> Ints:
        return measure_of(self._draws.units, self._table.values)[scored_cells(self._draws.units, self._table.values)]

    def separable_data(self) -> SeparableData:
        table = self._whole_table()
        return SeparableData((self._draws.labelled(table.values, table.rows),))

    @cached_property
    def _maximum(self) -> "Maximum":
        from npbayes.models.mixture.selection.maximum import maximise

        count = getattr(self.model, "num_components", None)
        return maximise(self._encoded(), count) if isinstance(count, int) else super()._maximum

    def _whole_table(self) -> Table:
        """All the rows that were fitted, and no empty ones or copies."""
        return self._table.only(self._draws.fitted)

    def _encoded(self) -> EncodedTable:
        if self._draws.groups:
            raise ValueError("the evidence and the sweep are for mixtures without groups; use npbayes.compare")
        return EncodedTable.of(self._component, self._whole_table())

    def _point_partition(self) -> Ints:
        return self._draws.clustering.labels

    def _partitions(self) -> Partitions:
        return self._draws.partitions()

    def fitted_arguments(self) -> tuple[object, ...]:
        return (self._draws.labelled(self._table.values, self._table.rows),)

    def _observed_table(self) -> pd.DataFrame:
        return pd.DataFrame(self._draws.labelled(self._table.values))

    def _replicated_tables(self, rng: np.random.Generator, number: int) -> pd.DataFrame:
        which = np.resize(spread_evenly(self._draws.predictive.num_draws, number), number)
        return pd.DataFrame(self._draws.labelled(self._replicates(rng, which)))

    def _replicates(self, rng: np.random.Generator, which: Ints) -> Floats:
        """Draw the whole table again from each of these draws, end to end."""
        which = np.repeat(which, len(self._table.rows))
        codes = np.resize(self._draws.groups.codes, len(which)) if self._draws.groups else None
        return self._draws.predictive.rows(rng, which, codes, self._table.values)

    def _some_assignments(self) -> Ints:
        num_rows = len(self._table.rows)
        return self._draws.assignments(np.arange(num_rows), self._draws.summary_draws(num_rows))

    def _sample(self, n: int, seed: int, group: int | None) -> Rows:
        check_count("n", n, 0)
        check_request(f"{n:,} rows", 8.0 * n * (1 + len(self._table.columns)), "ask for fewer at a time")
        rng, predictive = np.random.default_rng(seed), self._draws.predictive
        which = rng.integers(predictive.num_draws, size=n)
        inputs = responses.resampled_inputs(rng, self._draws.units, self._table.values, n)
        return self._draws.labelled(
            predictive.rows(rng, which, None if group is None else np.full(n, group), inputs), drawn=True
        )

    def audited(self) -> dict[str, np.ndarray]:
        draws, weights = self._draws, audit.sizeable(self.raw["weight"].values, self._draws.num_rows)
        rows = np.random.default_rng(0).choice(np.flatnonzero(draws.fitted), audit.NUM_PROBES)
        densities = np.hstack(list(draws.predictive.log_densities(*draws.rows(rows))))
        return {"the clusters' weights": weights, "the density": densities.reshape(*draws.shape, -1)}

    def _label_free(self) -> xr.Dataset:
        return self.raw[self._draws.scalars]

    def _model_checks(self) -> Iterator[Check]:
        if "truncation" in vars(self.model):
            num_rows, left_out = self._draws.num_rows, self.stored["sample_stats"]["left_out"].values
            arrays = {str(name): array.values for name, array in self.raw.items()}
            sufficient = partial(self.model.sufficient_truncation, num_rows, arrays)
            yield checks.check_truncation(
                self.truncation_mode, int(self.model.truncation), left_out, num_rows, sufficient
            )
        yield from checks.check_ties(self._table, self._draws.units, self.raw)
        yield from responses.check_lines(self._draws.units, self._table.values, self._table.columns)

    def _findings(self) -> Findings:
        return report.findings(self._draws, self.clusters())

    def _log_likelihood_bytes(self) -> float:
        return float(self.raw["rest"].nbytes * len(self._table.rows))

    def _log_likelihood_is_slow(self) -> bool:
        return is_slow_to_score(self._draws.units, self._table.values, self.raw["weight"].size)

    def _make_groups(self, name: str, seed: int) -> Groups:
        draws, shape, table = self._draws, self._draws.shape, self._table
        if name == "log_likelihood":
            check_request("the log-likelihood", self._log_likelihood_bytes(), "score held-out rows with log_density()")
            seen = draws.fitted & scored_cells(draws.units, table.values).any(1)  # the rest have no likelihood
            values = np.concatenate(list(draws.predictive.log_densities(*draws.rows(seen))), 1).reshape(*shape, -1)
            values = responses.without_ties(draws.units, values)
            return {name: draws_dataset({"x": (("row",), values)}, row=coordinate(table.rows)[seen])}
        if name == "prior":
            arguments = {"groups": draws.groups.codes} if draws.groups else {"num_rows": len(table.rows)}
            return prior.prior_groups(self.model, table, seed, **arguments)
        check_request("the posterior predictive", float(np.prod(shape) * table.values.nbytes), "use sample(n)")
        rows = self._replicates(np.random.default_rng(seed), np.arange(draws.predictive.num_draws))
        return {name: groups.replicates_group(rows.reshape(*shape, *table.values.shape), table)}
