"""What a fitted mixture offers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.datasets.tables import Table, read_like
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import some
from npbayes.inference.result import Fit, Groups, check_request, draws_dataset
from npbayes.inference.serialization import registered
from npbayes.models.mixture import checks, groups, prior
from npbayes.models.mixture.clustering import Clustering, similarity
from npbayes.models.mixture.predictive import Predictive
from npbayes.models.mixture.target import ATOM_PREFIX
from npbayes.priors.checks import check_count
from npbayes.priors.components.gaussian import whitening

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@registered("MixtureFit")
class MixtureFit(Fit):
    """A fitted mixture.

    ``idata.posterior`` holds ``num_clusters``, the learned hyperparameters, and the ``weight``, ``mean`` and ``sd`` of
    each cluster in `labels`. In each draw, a cluster's parameter is the average of the parameters of its rows, so there
    is no label switching. The unit of ``az.loo`` is a row with its assignment summed out.
    """

    def labels(self) -> pd.Series:
        """Return each row's cluster, numbered from the largest.

        This is the partition found to have the least expected variation of information from the draws.
        """
        return pd.Series(self._clustering.labels, self._table.rows, name="cluster", copy=True)

    def assignments(self) -> xr.DataArray:
        """Return every draw's partition, with dimensions (chain, draw, row).

        Each draw numbers its own clusters from the largest, so only equality within a draw has a meaning. Rows that
        were past the storage budget are assigned now, given each draw's occupied clusters.
        """
        shape = (*self._raw["rest"].shape, len(self._table.rows))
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
        """Return a row for each cluster in `labels`: its size, and its posterior mean weight, means and sds."""
        means = self._posterior.mean(("chain", "draw"))
        table = {"size": np.bincount(self._clustering.labels), "weight": means["weight"].values}
        for name in ("mean", "sd"):
            for column, values in zip(self._table.columns, means[name].values.T, strict=True) if name in means else ():
                table[f"{name}[{column}]"] = values
        return pd.DataFrame(table).rename_axis("cluster")

    def covariances(self) -> xr.DataArray:
        """Return each cluster's posterior mean covariance, with dimensions (cluster, column, other_column)."""
        values, columns = self._clustering.covariances(), groups.coordinates(self._table)["column"]
        coords = {"cluster": np.arange(len(values)), "column": columns, "other_column": columns}
        return xr.DataArray(values, coords, list(coords), name="covariance")

    def predict_proba(self, x: Any) -> pd.DataFrame:
        """Return each new row's probability of each cluster in `labels` and, in the last column, of a ``"new"`` one."""
        table = read_like(x, self._table, "x")
        values = self._clustering.probabilities(table.values)
        return pd.DataFrame(values, table.rows, pd.Index([*range(values.shape[1] - 1), "new"], name="cluster"))

    def predict(self, x: Any) -> pd.Series:
        """Return each new row's most probable cluster in `labels`, or −1 for a new one."""
        probabilities = self.predict_proba(x)
        best = probabilities.to_numpy().argmax(1)
        return pd.Series(np.where(best == probabilities.shape[1] - 1, -1, best), probabilities.index, name="cluster")

    def log_density(self, new: Any) -> pd.Series:
        """Return each row's log posterior predictive density, averaged over the draws and allowing a new cluster."""
        table = read_like(new, self._table, "new")
        return pd.Series(self._predictive.log_density(table.values), table.rows, name="log_density")

    def density(self, grid: Any, interval: float | None = None) -> pd.Series | pd.DataFrame:
        """Return the posterior predictive density at each point of `grid`, indexed by the points if they are 1-D.

        Parameters
        ----------
        grid
            Points, in the form of the data.
        interval
            A probability such as 0.9, to get the columns ``density``, ``lower`` and ``upper`` of a pointwise band.
        """
        table = read_like(grid, self._table, "grid")
        index = pd.Index(table.values[:, 0], name=self._table.columns[0]) if len(table.columns) == 1 else table.rows
        if interval is None:
            return pd.Series(np.exp(self._predictive.log_density(table.values)), index, name="density")
        return pd.DataFrame(self._predictive.band(table.values, interval), index, ["density", "lower", "upper"])

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame | pd.Series:
        """Draw `n` independent rows from the posterior predictive."""
        check_count("n", n, 0)
        check_request(f"{n:,} rows", 8.0 * n * (1 + len(self._table.columns)), "ask for fewer at a time")
        rng = np.random.default_rng(seed)
        return self._table.like(self._predictive.rows(rng, rng.integers(self._predictive.num_draws, size=n)))

    def plot(
        self,
        kind: Literal["density", "clusters", "count", "similarity"] | None = None,
        columns: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """Draw the density with its band, the clusters, the prior and posterior count, and the similarity matrix.

        Parameters
        ----------
        kind
            One of the four. By default all.
        columns
            The column or pair of columns to show. By default those that best tell the clusters apart.
        ax
            Matplotlib axes to draw one kind on.
        """
        from npbayes.models.mixture.plots import plot  # Matplotlib loads slowly

        return plot(self, kind, columns, ax)

    @property
    def _raw(self) -> xr.Dataset:
        return self._groups["raw"]

    def _pooled(self, name: str) -> np.ndarray:
        values = self._raw[name].values
        return values.reshape(-1, *values.shape[2:])

    @cached_property
    def _table(self) -> Table:
        return groups.table_of(self._groups)

    @cached_property
    def _predictive(self) -> Predictive:
        names = ["weight", "rest", *(str(name) for name in self._raw if str(name).startswith(ATOM_PREFIX))]
        return Predictive(whitening(self.model.component), {name: self._pooled(name) for name in names})

    @cached_property
    def _clustering(self) -> Clustering:
        known = self._predictive, self._pooled("assignment"), self._raw["tracked_row"].values
        if "label" in self._raw:  # a saved fit keeps the partition that its posterior is aligned to
            return Clustering(*known, self._raw["label"].values)
        clustering = Clustering.find(*known, self._table.values)
        self._groups["raw"] = self._raw.assign(label=("row", clustering.labels))
        return clustering

    def _assignments_of(self, places: np.ndarray) -> np.ndarray:
        tracked, stored = self._raw["tracked_row"].values, self._pooled("assignment")
        found = np.minimum(np.searchsorted(tracked, places), len(tracked) - 1)
        values = np.take(stored, found, 1)
        if (untracked := tracked[found] != places).any():
            rng = np.random.default_rng(self._run.seed)
            values[:, untracked] = self._predictive.assignments(rng, self._table.values[places[untracked]])
        return values

    def _make_posterior(self) -> xr.Dataset:
        shape, clustering = self._raw["rest"].shape, self._clustering
        variables: dict[str, Any] = {name: self._raw[name].values for name in self._scalars}
        variables["weight"] = ("cluster",), clustering.weights().reshape(*shape, -1)
        for name, values in clustering.parameters().items():
            if name != "sd" or self._predictive.units.structure != "known":
                variables[name] = ("cluster", "column"), values.reshape(*shape, *values.shape[1:])
        clusters = np.arange(clustering.labels.max() + 1)
        return draws_dataset(variables, cluster=clusters, **groups.coordinates(self._table))

    @property
    def _scalars(self) -> list[str]:
        return ["num_clusters", *sorted(self.model._hyperparameters.priors)]

    def _judged(self) -> Mapping[str, np.ndarray]:
        traces = {name: self._raw[name].values for name in self._scalars}
        return traces | {"log-likelihood": self._groups["sample_stats"]["total_log_likelihood"].values}

    def _mixing_advice(self) -> str:
        return "Use method='gibbs', or run longer." if self.method == "nuts" else super()._mixing_advice()

    def _model_checks(self) -> Iterator[Check]:
        left_out = self._groups["sample_stats"]["left_out"].values
        yield checks.check_truncation(self._raw, left_out, self.model.truncation, len(self._table.rows))
        yield from checks.check_ties(self._table, self._raw)

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        table, (num_rows, num_columns) = self.clusters(), self._table.values.shape
        title = f"{type(self.model).__name__} fitted to {some(num_rows, 'row')} × {some(num_columns, 'column')}"
        low, high = np.quantile(self._pooled("num_clusters"), [0.05, 0.95], method="inverted_cdf")
        findings = {
            "Clusters": f"{len(table)} in labels(). The draws hold {self._pooled('num_clusters').mean():.1f} on "
            f"average (90% interval {low} to {high}). That count takes in short-lived small clusters, so it is no "
            "estimate of a true number."
        }
        if self._raw.attrs["truncation"] == "infinite":  # `model` has a level, which the sampler did not use
            findings["Model"] = repr(replace(self.model, truncation="auto"))
        for name in self._scalars[1:]:
            low, high = np.quantile(self._pooled(name), [0.05, 0.95])
            findings[name.capitalize()] = f"{self._pooled(name).mean():.2g} (90% interval {low:.2g} to {high:.2g})."
        return title, findings, table.loc[:, ~table.columns.str.startswith("sd[") | (num_columns <= 2)]

    def _log_likelihood_bytes(self) -> float:
        return float(self._raw["rest"].nbytes * len(self._table.rows))

    def _make_groups(self, name: str, seed: int) -> Groups:
        shape, table = self._raw["rest"].shape, self._table
        if name == "log_likelihood":
            check_request("the log-likelihood", self._log_likelihood_bytes(), "score held-out rows with log_density()")
            values = np.concatenate(list(self._predictive.log_densities(table.values)), 1).reshape(*shape, -1)
            return {name: draws_dataset({"x": (("row",), values)}, **groups.coordinates(table))}
        if name == "prior":
            return prior.prior_groups(self.model, table, seed)
        check_request("the posterior predictive", float(np.prod(shape) * table.values.nbytes), "use sample(n)")
        which = np.repeat(np.arange(self._predictive.num_draws), len(table.rows))
        rows = self._predictive.rows(np.random.default_rng(seed), which)
        return {name: groups.replicates_group(rows.reshape(*shape, *table.values.shape), table)}
