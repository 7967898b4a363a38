"""What every fitted mixture offers about the rows that it was fitted to."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.tables import Table
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import coordinate
from npbayes.inference.intervals import Interval, spread_evenly
from npbayes.inference.memory import check_request
from npbayes.inference.result import Fit, Run, SeparableData
from npbayes.models.mixture.draws import is_by_cluster
from npbayes.models.mixture.selection.estimate import Evidence
from npbayes.models.mixture.summaries import checks, groups, partition_spread, prior, report
from npbayes.models.mixture.summaries.clustering import Clustering, similarity
from npbayes.models.mixture.summaries.imputation import Imputation
from npbayes.models.mixture.summaries.parameters import (
    MATCHED,
    parameter_labels,
    parameter_means,
    parameter_variables,
    rematch,
)
from npbayes.models.mixture.summaries.point_partition import Loss
from npbayes.models.mixture.summaries.predictive import Predictive
from npbayes.models.mixture.summaries.redrawing import missing_atoms
from npbayes.models.mixture.tables import reading
from npbayes.models.mixture.tables.parts import gaussian_places
from npbayes.models.mixture.target import MAX_ROWS_FOR_GIBBS
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from npbayes.models.mixture.problem import MixtureProblem

_MAX_SUMMARY_DRAWS = 2000
_DRAWS_AFTER_MANY_ROWS = 20


class ClusteredFit(Fit):
    _gibbs_mixes_better = True

    def __init__(self, model: Any, groups: Groups, run: Run) -> None:
        super().__init__(model, groups, run)
        self.model = reading.as_fitted(model, self._table)
        rematch(groups, self._make_posterior)

    def labels(self, loss: Loss = "vi") -> pd.Series:
        """Return each row's cluster, numbered from the largest: the partition found to have the least expected loss.

        Parameters
        ----------
        loss
            ``"vi"`` is the variation of information, and gives the clusters that all other methods refer to.
            ``"binder"`` counts the pairs of rows put wrongly together or apart, and tends to leave doubtful rows alone.
        """
        found = self._clustering
        labels = found.labels if loss == "vi" else found.relabelled(self._values, self._filled, loss)
        return pd.Series(labels, self._table.rows, name="cluster", copy=True)

    def uncertainty(self) -> pd.Series:
        """Return the share of draws in which each row is alone, or mostly among rows of another cluster in `labels`."""
        assignments = self._assignments_of(np.arange(len(self._table.rows)), self._summary_draws(len(self._table.rows)))
        found = partition_spread.uncertainty(assignments, self._clustering.labels)
        return pd.Series(found, self._table.rows, name="uncertainty")

    def credible_ball(self, probability: float = 0.95, loss: Loss = "vi") -> partition_spread.CredibleBall:
        """Return the smallest ball of partitions around ``labels(loss)`` that holds this share of the posterior."""
        assignments = self._assignments_of(np.arange(len(self._table.rows)), self._summary_draws(len(self._table.rows)))
        return partition_spread.credible_ball(
            assignments, self.labels(loss).to_numpy(), self._table.rows, probability, loss
        )

    def assignments(self) -> xr.DataArray:
        """Return every draw's partition, with dimensions (chain, draw, row).

        Each draw numbers its own clusters from the largest, so only equality within a draw has a meaning. Empty rows,
        and those past the storage budget, are assigned now, given each draw's occupied clusters.
        """
        shape = (*self.raw["rest"].shape, len(self._table.rows))
        check_request("the assignments", 2 * np.prod(shape, dtype=float), "use labels() or similarity(rows)")
        values = self._assignments_of(np.arange(shape[-1])).reshape(shape)
        return draws_dataset({"cluster": (("row",), values)}, **groups.coordinates(self._table))["cluster"]

    def similarity(self, rows: Any = None) -> pd.DataFrame:
        """Return the posterior probability that each pair of rows shares a cluster.

        Parameters
        ----------
        rows
            Labels from the data's index, to keep the matrix small. By default all rows.
        """
        places = pd.Series(np.arange(len(self._table.rows)), self._table.rows)
        places = places if rows is None else places.loc[rows if pd.api.types.is_list_like(rows) else [rows]]
        check_request("the similarity matrix", 12.0 * len(places) ** 2, "choose some with similarity(rows)")
        return pd.DataFrame(similarity(self._assignments_of(places.to_numpy())), places.index, places.index)

    def clusters(self) -> pd.DataFrame:
        """Return a row for each cluster in `labels`: its size, and its posterior mean weight and parameters.

        The size leaves out empty rows.
        """
        sizes = np.bincount(self._clustering.labels[self._filled], minlength=self._clustering.num_clusters)
        table = {"size": sizes, "weight": self.posterior["weight"].values.mean((0, 1))}
        table |= parameter_means(self.posterior, self._parameter_labels)
        return pd.DataFrame(table).rename_axis("cluster")

    def covariances(self) -> xr.DataArray:
        """Return each cluster's mean covariance of the Gaussian columns, as (cluster, column, other_column)."""
        if not (places := gaussian_places(self._units)):
            raise ValueError("this fit has no Gaussian columns, and so no covariances")
        values, columns = self._clustering.covariances(), coordinate(self._table.columns[places])
        coords = {"cluster": np.arange(len(values)), "column": columns, "other_column": columns}
        return xr.DataArray(values, coords, list(coords), name="covariance")

    def impute(self, interval: float | None = None, *, num_tables: int | None = None, seed: int = 0) -> Any:
        """Return the data with each missing number filled by its posterior mean, and each label by its mode.

        Parameters
        ----------
        interval
            A probability such as 0.9, to get the triple (mean, lower, upper). A missing label has no interval.
        num_tables
            Return a list of this many tables instead, each completed by one draw, for multiple imputation.
        seed
            For the draws of the missing cells.
        """
        check_count("num_tables", num_tables, 1, optional=True)
        if num_tables and interval is not None:
            raise ValueError("give an interval or num_tables, not both")
        check_request("the tables", 2.0 * (num_tables or 3) * self._values.nbytes, "ask for fewer at a time")
        rows, rng = np.flatnonzero(np.isnan(self._values).any(1)), np.random.default_rng(seed)
        which = self._summary_draws(len(rows))
        if num_tables:
            which = np.resize(rng.permutation(self._predictive.num_draws), num_tables)
        found = Imputation(self._predictive.thinned(which), self._values, rows, self._assignments_of(rows, which))
        arrays = found.completed(rng) if num_tables else found.summaries(rng, interval, self._labelled_places)
        tables = [self._labelled(values, self._table.rows) for values in arrays]
        return tables if num_tables else tables[0] if interval is None else Interval(*tables)

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame | pd.Series:
        """Draw `n` independent rows from the posterior predictive."""
        return self._sample(n, seed, None)

    def log_evidence(self, num_particles: int = 100, seed: int = 0) -> Evidence:
        """Return the log marginal likelihood of the fitted table, as the pair (value, standard_error).

        It comes from 16 runs of sequential Monte Carlo over partitions, and not from this fit's draws, so neither label
        switching nor the engine affects it. It depends on the priors far more than a posterior does. It takes up to
        10,000 rows, with no groups, no missing Gaussian cells and no integer truncation of a stick-breaking process.

        Parameters
        ----------
        num_particles
            In each run. Four times as many halve the error.
        seed
            The same seed gives the same estimate.
        """
        from npbayes.models.mixture.selection.evidence import log_evidence  # Numba loads slowly

        return log_evidence(self._problem(), num_particles, seed)

    def plot(self, kind: str | None = None, columns: Any = None, ax: Any = None) -> "Figure":
        """Draw what was found.

        Parameters
        ----------
        kind
            ``"clusters"`` or ``"density"`` of Gaussian columns, the clusters' ``"profiles"`` in the other columns, the
            prior and posterior ``"count"``, the ``"similarity"`` matrix, or for grouped data the clusters' weights in
            the ``"groups"``. By default the four that say most.
        columns
            The Gaussian column or pair of columns to show. By default those that best tell the clusters apart.
        ax
            Matplotlib axes to draw one kind on.
        """
        from npbayes.models.mixture.plots.clusters import plot  # Matplotlib loads slowly

        return plot(self, kind, columns, ax)

    def _problem(self) -> "MixtureProblem":
        from npbayes.models.mixture.problem import MixtureProblem  # which imports this module

        if self._row_groups is not None:
            raise ValueError("the evidence and the sweep are for mixtures without groups; use npbayes.compare")
        return MixtureProblem(self.model, self._whole_table(), automatic=self.truncation_mode != "given")

    @cached_property
    def _maximum(self) -> Any:
        from npbayes.models.mixture.selection.maximum import maximise

        count = getattr(self.model, "num_components", None)
        return maximise(self._problem(), count) if isinstance(count, int) else super()._maximum

    def separable_data(self) -> SeparableData:
        table = self._whole_table()
        return SeparableData((self._labelled(table.values, table.rows),))

    def _whole_table(self) -> Table:
        """All the rows that were fitted, and no empty ones."""
        return self._table.only(self._filled)

    def _sample(self, n: int, seed: int, group: int | None) -> Any:
        check_count("n", n, 0)
        check_request(f"{n:,} rows", 8.0 * n * (1 + len(self._table.columns)), "ask for fewer at a time")
        rng = np.random.default_rng(seed)
        which = rng.integers(self._predictive.num_draws, size=n)
        return self._labelled(self._predictive.rows(rng, which, None if group is None else np.full(n, group)))

    def _labelled(self, values: Floats, rows: pd.Index | None = None) -> Any:
        return reading.labelled(values[:, : len(self._table.columns)], self.model.component, self._table, rows)

    def _summary_draws(self, num_rows: int) -> np.ndarray:
        fewest = _DRAWS_AFTER_MANY_ROWS if "num_rows" in self.raw.attrs else 100
        return spread_evenly(
            self._predictive.num_draws, int(np.clip(2**25 // max(num_rows, 1), fewest, _MAX_SUMMARY_DRAWS))
        )

    @property
    def _scoring_draws(self) -> Any:
        """The draws that score new rows. Those of a fit to many rows hardly differ, so a few serve."""
        if self._num_rows <= MAX_ROWS_FOR_GIBBS:
            return slice(None)
        return spread_evenly(self._predictive.num_draws, _DRAWS_AFTER_MANY_ROWS)

    @property
    def _labelled_places(self) -> list[int]:
        return reading.labelled_places(self.model.component, self._table.columns)

    @property
    def _values(self) -> Floats:
        """The fitted rows as `_units` takes them."""
        return self._table.values

    @property
    def _num_rows(self) -> int:
        """Those that were fitted, which may be more than the table holds."""
        return int(self.raw.attrs.get("num_rows", self._filled.sum()))

    @cached_property
    def _filled(self) -> np.ndarray:
        return self._table.filled

    @property
    def _row_groups(self) -> Any:
        return None

    @cached_property
    def _units(self) -> Any:
        return self.model.component.make_units()

    @cached_property
    def _parameter_labels(self) -> dict[str, list[Any]]:
        return parameter_labels(self._units, self._table.columns)

    @cached_property
    def _table(self) -> Table:
        return groups.table_of(self.stored)

    @cached_property
    def _predictive(self) -> Predictive:
        names = [name for name in map(str, self.raw) if is_by_cluster(name) or name in ("rest", "group_rest")]
        redrawn = missing_atoms(self.raw, self._units, self._values, self.run.seed)
        return Predictive(self._units, {name: self.pooled(name) for name in names} | redrawn)

    @cached_property
    def _clustering(self) -> Clustering:
        known = self._predictive, self.pooled("assignment"), self.raw["tracked_row"].values
        if "label" not in self.raw:  # a saved fit keeps the partition that its posterior is matched to
            found = Clustering.find(*known, self._values, self._filled)
            self.stored["raw"] = self.raw.assign(label=("row", found.labels))
        return Clustering(*known, self.raw["label"].values, by_rows=self._row_groups is not None)

    def _assignments_of(self, places: np.ndarray, which: Any = slice(None)) -> np.ndarray:
        tracked, stored = self.raw["tracked_row"].values, self.pooled("assignment")
        found = np.minimum(np.searchsorted(tracked, places), len(tracked) - 1)
        values = np.take(stored[which], found, 1)
        if (untracked := tracked[found] != places).any():
            rng = np.random.default_rng(self.run.seed)
            values[:, untracked] = self._predictive.thinned(which).assignments(rng, self._values[places[untracked]])
        return values

    def _make_posterior(self) -> xr.Dataset:
        shape, clustering = self.raw["rest"].shape, self._clustering
        variables: dict[str, Any] = {name: self.raw[name].values for name in self._scalars}
        variables["weight"] = ("cluster",), clustering.weights().reshape(*shape, -1)
        parameters, coords = parameter_variables(clustering, self._table.columns, shape, "cluster")
        posterior = draws_dataset(variables | parameters, cluster=np.arange(clustering.num_clusters), **coords)
        return posterior.assign_attrs(MATCHED)

    @property
    def _scalars(self) -> list[str]:
        counts = ["num_clusters", *(["num_components"] if self._has_random_count else [])]
        return [*counts, *sorted(self.model.hyperparameters.priors)]

    @property
    def _has_random_count(self) -> bool:
        return not isinstance(getattr(self.model, "num_components", 0), int)

    def _label_free(self) -> Mapping[Any, xr.DataArray]:
        return self.raw[self._scalars]

    def _model_checks(self) -> Iterator[Check]:
        left_out = self.stored["sample_stats"]["left_out"].values
        if "truncation" in vars(self.model):
            num_rows, draws = self._num_rows, {str(name): array.values for name, array in self.raw.items()}
            sufficient = partial(self.model._sufficient, num_rows, draws)
            mode = self.truncation_mode
            yield checks.check_truncation(mode, self.model.truncation, left_out, num_rows, sufficient)
        if places := gaussian_places(self._units):
            yield from checks.check_ties(self._table, places, self.raw)

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        return report.findings(self)

    def _log_likelihood_bytes(self) -> float:
        return float(self.raw["rest"].nbytes * len(self._table.rows))

    def _make_groups(self, name: str, seed: int) -> Groups:
        shape, table = self.raw["rest"].shape, self._table
        if name == "log_likelihood":
            check_request("the log-likelihood", self._log_likelihood_bytes(), "score held-out rows with log_density()")
            seen = self._filled  # a row with no cells has no likelihood to leave out
            values = np.concatenate(list(self._predictive.log_densities(self._values[seen])), 1).reshape(*shape, -1)
            return {name: draws_dataset({"x": (("row",), values)}, row=coordinate(table.rows)[seen])}
        if name == "prior":
            arguments = {"num_rows": len(table.rows)} if self._row_groups is None else {"groups": self._row_groups}
            return prior.prior_groups(self.model, table, seed, **arguments)
        check_request("the posterior predictive", float(np.prod(shape) * table.values.nbytes), "use sample(n)")
        which = np.repeat(np.arange(self._predictive.num_draws), len(table.rows))
        row_groups = None if self._row_groups is None else np.tile(self._row_groups, self._predictive.num_draws)
        rows = self._predictive.rows(np.random.default_rng(seed), which, row_groups)[:, : len(table.columns)]
        return {name: groups.replicates_group(rows.reshape(*shape, *table.values.shape), table)}
