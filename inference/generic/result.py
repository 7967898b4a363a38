"""What a fit of a user's own model offers."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from npbayes.inference.diagnostics import MIN_DRAWS, Check, summarise
from npbayes.inference.discrete.terms import Model, Values
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.groups import site_group, without_masked
from npbayes.inference.generic.layout import public
from npbayes.inference.generic.prediction import sites_to_redraw
from npbayes.inference.generic.quantities import label_free
from npbayes.inference.generic.replay import for_each_draw, simulate
from npbayes.inference.generic.scoring import Scorer, log_density
from npbayes.inference.generic.stored import Stored
from npbayes.inference.groups import Groups
from npbayes.inference.intervals import Interval
from npbayes.inference.memory import check_request
from npbayes.inference.partitions.point import Loss
from npbayes.inference.partitions.spread import similarity
from npbayes.inference.result import Fit, Run, SeparableData
from npbayes.inference.runtime import warn
from npbayes.inference.serialization import registered
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUM_PRIOR_DRAWS = 500
_NUM_PLOTTED_DRAWS = 200
_MAX_LISTED, _MAX_JUDGED = 12, 256


@registered("GenericFit")
class GenericFit(Fit):
    """A fit of your own NumPyro function.

    ``idata.posterior`` holds the sites that are free of labels, and the quantities that our priors add. The sites whose
    components may change places between draws are in ``idata.raw``. The unit of ``az.loo`` is an element of an observed
    site's batch shape, with the discrete variables that belong to it alone summed out.
    """

    def __init__(self, model: Model, groups: Groups, run: Run, arguments: Arguments | None = None) -> None:
        super().__init__(model, groups, run)
        self._stored = Stored(model, groups, arguments)
        self._notes = self._stored.notes

    def summary(self) -> pd.DataFrame:
        """Return means, standard deviations and 90% intervals of what is free of labels, with R-hat and ESS if any."""
        return summarise(self._shown, with_mixing=self.method != "svi")

    def draws(self, name: str) -> xr.DataArray:
        """Return the draws of a site, working them out now if they were too large to store.

        Discrete sites that were not stored are drawn given each draw's continuous sites, the same way at every call.
        """
        return self._stored.draws(name).copy()

    def labels(self, name: str | None = None, *, loss: Loss = "vi") -> pd.Series:
        """Return each unit's cluster, numbered from the largest: the partition found to have the least expected loss.

        The units are the values of a `dirichlet_process`, or the elements of the site that picks components. A masked
        one gets −1.

        Parameters
        ----------
        name
            That of the prior, if the model has several sets of clusters.
        loss
            ``"vi"`` is the variation of information, and gives the clusters that `clusters` describes. ``"binder"``
            counts the pairs put wrongly together or apart, and tends to leave doubtful units alone.
        """
        return self._stored.partition(name).labels(loss)

    def states(self, name: str | None = None, *, loss: Loss = "vi") -> pd.Series:
        """Return each step's state in a hidden Markov model, as `labels` does."""
        if not (partition := self._stored.partition(name)).parts.is_sequence:
            raise ValueError("these labels are not a Markov chain; use labels()")
        return partition.labels(loss)

    def similarity(self, name: str | None = None) -> pd.DataFrame:
        """Return the posterior probability that each pair of units shares a cluster. Masked ones are left out."""
        partition = self._stored.partition(name)
        index = partition.index[partition.counted]
        check_request("the similarity matrix", 12.0 * len(index) ** 2, "use labels()")
        return pd.DataFrame(similarity(partition.assignments[:, partition.counted]), index, index)

    @overload
    def clusters(self, name: str | None = None, *, interval: None = None) -> pd.DataFrame: ...
    @overload
    def clusters(self, name: str | None = None, *, interval: float) -> Interval[pd.DataFrame]: ...
    def clusters(self, name: str | None = None, *, interval: float | None = None) -> pd.DataFrame | Interval:
        """Return a row for each cluster in `labels`: its size, and its posterior mean weight and parameters.

        In each draw these are those of the components matched to the cluster. A probability such as 0.9 for `interval`
        gives the triple (mean, lower, upper).
        """
        return self._stored.partition(name).clusters(interval)

    def log_density(
        self, *args: object, redraw: Collection[str] | None = None, seed: int = 0, **kwargs: object
    ) -> pd.Series:
        """Return each new row's log posterior predictive density, which is 0 if it is masked.

        The arguments are those of `predictive`. The latent sites that it would draw anew are integrated out: discrete
        ones exactly, and continuous ones by simulation. The steps of a hidden Markov model are a new sequence, and each
        is scored given the earlier ones.
        """
        check_count("seed", seed, 0)
        return log_density(self._stored, Arguments(args, kwargs), redraw, seed)

    def predictive(
        self, *args: object, redraw: Collection[str] | None = None, seed: int = 0, **kwargs: object
    ) -> xr.Dataset:
        """Draw new rows from the posterior predictive, by running the model on new arguments for every draw.

        Parameters
        ----------
        *args, **kwargs
            The model's arguments. What they give as ``obs`` sets only the shape, so zeros will do, or None if the model
            allows it. Whatever else the model computes from them, such as a scale for its priors, is computed anew.
        redraw
            The latent sites to draw anew, by their names or those of their priors. The others keep their posterior
            draws. By default these are the sites that have an element for each row, where rows are the first axis of
            the observed data. It is required if new rows may depend on the old ones, as in a time series.
        seed
            For the new draws.

        Returns
        -------
        xarray.Dataset
            The observed, redrawn and deterministic sites, with dimensions (chain, draw, ...).
        """
        check_count("seed", seed, 0)
        target, redrawn = self._stored.on_new_rows(Arguments(args, kwargs), redraw)
        kept, shapes = self._stored.kept(target, redrawn), target.layout.shapes
        names = [name for name in shapes if name not in kept]
        new = for_each_draw(
            lambda key, each: simulate(key, target, each, names), kept, self._stored.shape(), seed, "the draws"
        )
        return site_group(target, {name: new[name] for name in names}, {})

    def fitted_arguments(self) -> tuple[object, ...]:
        return self._stored.target().given.args  # which refuses a function that has changed

    def fitted_keywords(self) -> Mapping[str, Any]:
        return self._stored.arguments.kwargs

    def separable_data(self) -> SeparableData:
        # The arguments that are as long as the observed data are taken to hold its rows.
        target, given = self._stored.target(), self._stored.arguments
        if any(parts.is_sequence for parts in self._stored.parts.values()):
            raise ValueError("its rows are the steps of a sequence, which cannot be held out one by one")
        size = Scorer(target, sites_to_redraw(target, target, self._notes["local"], None)).num_rows
        if not any(np.shape(cast(Any, each))[:1] == (size,) for each in (*given.args, *given.kwargs.values())):
            raise ValueError(f"none of its arguments has the {size:,} rows; pass the data to the model as arguments")
        return SeparableData(given.args, keywords=given.kwargs, num_rows=size)

    def plot(self) -> "Figure":
        """Draw any clusters, the data beside their replicates, and what is free of labels, chain by chain."""
        from npbayes.inference.generic.cluster_plots import cluster_panels  # Matplotlib loads slowly
        from npbayes.inference.generic.plots import plot

        statistics, data = self.stored["sample_stats"], self.stored.get("observed_data", xr.Dataset())
        try:
            stride = max(int(np.prod(self._stored.shape())) // _NUM_PLOTTED_DRAWS, 1)
            replicates = self._stored.replicates(0, stride) if data else xr.Dataset()
        except ValueError as error:
            warn(f"the plot has no replicates: {error}")
            replicates = xr.Dataset()
        arrays = [each.values for each in self.stored.get("constant_data", xr.Dataset()).values()]
        try:
            partitions = [self._stored.partition(name) for name in self._stored.parts]
        except ValueError as error:
            warn(f"the plot has no clusters: {error}")
            partitions = []
        first = [panel for partition in partitions for panel in cluster_panels(partition, data, arrays)]
        return plot(first, self._shown, statistics["total_log_likelihood"].values, data, replicates, self.run)

    @property
    def _shown(self) -> xr.Dataset:
        names = [*self._notes["judged"], *self._notes["params"]]
        return self.posterior[names] if names else self.posterior

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "prior":
            return self._prior_groups(seed)
        if not (self._notes["observed"] or (name == "log_likelihood" and self._notes.get("factors"))):
            raise ValueError(f"the model has no observed site, and so no {name}")
        if name == "posterior_predictive":
            return {name: self._stored.replicates(seed)}
        if name in self.stored:
            return {name: self.stored[name]}
        target = self._stored.target()
        terms = self._stored.replay(target, lambda _, values: target.pointwise(values), 0, "the log-likelihood")
        return {name: without_masked(target, terms)}

    def _prior_groups(self, seed: int) -> Groups:
        target, observed = self._stored.target(), self._notes["observed"]
        params = {name: self._stored.inputs[name][0, 0] for name in target.layout.params}

        def draw(key: Array, _: Values) -> dict[str, Array]:
            sites = simulate(key, target, params, target.layout.shapes)
            return sites | label_free(target.layout, sites)

        drawn = for_each_draw(draw, {}, (1, _NUM_PRIOR_DRAWS), seed, "the prior")
        parts = {"prior_predictive": {name: drawn.pop(name) for name in observed}, "prior": drawn}
        return {name: site_group(target, part, self._stored.coords) for name, part in parts.items() if part}

    @property
    def factor_doubt(self) -> str | None:
        # Say which factor is missing from the pointwise log-likelihood, if any is.
        known = {*self._notes["inputs"], *self._notes["observed"], *self._notes.get("factors", ())}
        if factors := [name for name in self._notes["fingerprint"] if name not in known]:
            return (
                f"the factor {factors[0]!r} may be a prior or a part of the likelihood, so the pointwise "
                "log-likelihood leaves it out. Write a prior with numpyro.sample, and a likelihood with obs= or as a "
                "factor in the plate of the rows"
            )
        return None

    def pointwise_log_likelihood(self) -> xr.Dataset:
        if self.factor_doubt:
            raise ValueError(self.factor_doubt)
        return super().pointwise_log_likelihood()

    def data_arguments(self) -> list[np.ndarray] | None:
        # Return the arrays among the arguments if a factor alone scores some data, which are then not known.
        if not any(factor == owner for factor, owner in self._notes.get("factors", {}).items()):
            return None
        return [array.values for array in self.stored.get("constant_data", xr.Dataset()).values()]

    def loo_unit(self, log_likelihood: xr.Dataset) -> None:
        return None  # a user's plates may have any names

    def _log_likelihood_bytes(self) -> float:
        return np.inf  # one that fits the budget was recorded with the draws

    def _judged(self) -> Mapping[str, np.ndarray]:
        statistics = self.stored["sample_stats"]
        traces = {name: self.posterior[name].values for name in self._notes["judged"] if self.posterior[name].size}
        derived = traces.keys() - map(public, self._notes["inputs"])
        traces = {name: _most_doubtful(trace) if name in derived else trace for name, trace in traces.items()}
        if statistics["total_log_likelihood"].any():
            traces["log-likelihood"] = statistics["total_log_likelihood"].values
        return traces if self._notes["has_labels"] else traces | {"log density": statistics["lp"].values}

    def _model_checks(self) -> Iterator[Check]:
        if self.stored["sample_stats"]["faults"].any():
            found = "some were NaN or infinite, or left a discrete site no possible value, so the draws may be wrong."
            yield Check("densities", "failure", f"{found} Check the model at every value of its discrete sites.")
        yield from (Check(*check) for check in self._notes["checks"])
        if self.factor_doubt and self._notes["observed"]:
            yield Check("factor", "notice", f"{self.factor_doubt}.")
        if self._notes["unjudged"] and self.method != "svi":
            names = ", ".join(self._notes["unjudged"])
            yield Check("not judged", "notice", f"{names}. These are discrete arrays, or depend on arbitrary labels.")

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        data = self.stored.get("observed_data", xr.Dataset())
        observed = ", ".join(f"{name} ({_size(values)})" for name, values in data.items())
        observed = observed or ", ".join(f"the factor {name}" for name in self._notes.get("factors", ()))
        unstored = ", ".join(self._notes["unstored"])
        findings = {"Not stored": f"{unstored}, for their size. Use draws(name)."} if unstored else {}
        inputs = set(map(public, self._notes["inputs"]))
        brief = [name for name, site in self._shown.items() if name in inputs or site[0, 0].size <= _MAX_LISTED]
        table = summarise(self._shown[brief] if brief else self._shown, with_mixing=self.method != "svi")
        return f"Your own model, fitted to {observed or 'no data'}", findings, table


def _most_doubtful(trace: np.ndarray) -> np.ndarray:
    """Return a deterministic site's finite elements, and of very many those on which the chains' halves differ most."""
    trace = trace.reshape(*trace.shape[:2], -1)
    trace = trace[..., np.isfinite(trace).all((0, 1))] if np.isfinite(trace).all((0, 1)).any() else np.zeros_like(trace)
    if trace.shape[2] <= _MAX_JUDGED or trace.shape[1] < MIN_DRAWS:
        return trace
    halves = trace[:, : trace.shape[1] // 2 * 2].reshape(2 * len(trace), -1, trace.shape[2])
    spread = halves.mean(1, dtype=float).var(0) / np.maximum(halves.var(1, dtype=float).mean(0), 1e-300)
    return trace[..., np.argsort(spread)[-_MAX_JUDGED:]]


def _size(data: xr.DataArray) -> str:
    shape, masked = " × ".join(map(str, data.shape)) or "1", int(data.isnull().sum())
    return f"{shape}, with {masked:,} masked" if masked else shape
