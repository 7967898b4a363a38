"""What a fit of a user's own model offers."""

import json
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from npbayes.arrays import Numbers
from npbayes.inference.diagnostics import Check, summarise
from npbayes.inference.discrete.terms import Model, Values
from npbayes.inference.generic.arguments import Arguments
from npbayes.inference.generic.groups import NOTES, probe, site_group, without_masked
from npbayes.inference.generic.layout import public
from npbayes.inference.generic.packing import unpack
from npbayes.inference.generic.prediction import sites_to_redraw
from npbayes.inference.generic.quantities import label_free
from npbayes.inference.generic.replay import ForDraw, for_each_draw, simulate
from npbayes.inference.generic.target import Target
from npbayes.inference.groups import Groups
from npbayes.inference.kernels import Draws
from npbayes.inference.result import Fit, Run
from npbayes.inference.runtime import warn
from npbayes.inference.serialization import registered
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUM_PRIOR_DRAWS = 500
_NUM_PLOTTED_DRAWS = 200


@registered("GenericFit")
class GenericFit(Fit):
    """A fit of your own NumPyro function.

    ``idata.posterior`` holds its sites as they were drawn, so labels may differ between draws, and the label-free
    quantities that our priors add. The unit of ``az.loo`` is an element of an observed site's batch shape, with the
    discrete variables that belong to it alone summed out.
    """

    def __init__(self, model: Model, groups: Groups, run: Run, arguments: Arguments | None = None) -> None:
        super().__init__(model, groups, run)
        self._arguments = arguments
        self._notes = json.loads(groups["sample_stats"].attrs[NOTES])

    def summary(self) -> pd.DataFrame:
        """Return means, standard deviations and 90% intervals of what is free of labels, with R-hat and ESS if any."""
        return summarise(self._shown, with_mixing=self.method != "svi")

    def draws(self, name: str) -> xr.DataArray:
        """Return the draws of a site, working them out now if they were too large to store.

        Discrete sites that were not stored are drawn given each draw's continuous sites, the same way at every call.
        """
        if public(name) in self.posterior.data_vars:
            return self.posterior[public(name)].copy()
        if public(name) not in self._notes["unstored"]:
            raise ValueError(
                f"name must be among {[*self.posterior.data_vars, *self._notes['unstored']]}, not {name!r}"
            )
        target = self._target()
        site = next(site for site in target.layout.shapes if public(site) == public(name))
        return self._replay(target, lambda _, values: {site: target.sites(values)[site]}, 0, repr(name))[public(name)]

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
        has_arguments = self._arguments or '"unsaved"' not in json.dumps(self._notes["arguments"])
        old = self._target() if has_arguments else None  # which refuses a function that has changed
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Out-of-support")  # the values given as `obs` go unused
            target = Target.of(self.model, Arguments(args, kwargs))
            shapes, redrawn = target.layout.shapes, sites_to_redraw(old, target, self._notes["local"], redraw)
        kept = {name: self.draws(name).values for name in self._notes["inputs"] if name in shapes.keys() - redrawn}
        for name, values in kept.items():
            if values.shape[2:] != shapes[name].shape:
                raise ValueError(
                    f"site {name!r} was fitted with shape {values.shape[2:]}, and these arguments give it "
                    f"{shapes[name].shape}; to draw it anew, pass redraw={[*sorted(redrawn), name]}"
                )
        names = [name for name in shapes if name not in kept]
        new = for_each_draw(lambda key, each: simulate(key, target, each, names), kept, self._shape, seed, "the draws")
        return site_group(target, {name: new[name] for name in names}, {})

    def plot(self) -> "Figure":
        """Draw the data beside their replicates, and the posterior of what is free of labels, chain by chain."""
        from npbayes.inference.generic.plots import plot  # Matplotlib loads slowly

        statistics, data = self.stored["sample_stats"], self.stored.get("observed_data", xr.Dataset())
        try:
            stride = max(self._shape[0] * self._shape[1] // _NUM_PLOTTED_DRAWS, 1)
            replicates = self._replicates(0, stride) if data else xr.Dataset()
        except ValueError as error:
            warn(f"the plot has no replicates: {error}")
            replicates = xr.Dataset()
        return plot(self._shown, statistics["total_log_likelihood"].values, data, replicates, self.run)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.posterior.sizes["chain"], self.posterior.sizes["draw"]

    @property
    def _shown(self) -> xr.Dataset:
        names = [*self._notes["judged"], *self._notes["params"]]
        return self.posterior[names] if names else self.posterior

    @property
    def _inputs(self) -> Draws:
        """The stored draws of the sites whose values determine all others."""
        stored = [name for name in self._notes["inputs"] if public(name) in self.posterior.data_vars]
        return {name: self.posterior[public(name)].values for name in stored}

    @cached_property
    def _coords(self) -> dict[str, Numbers]:
        return {
            str(dim): labels.values for dim, labels in self.stored.get("observed_data", xr.Dataset()).coords.items()
        }

    def _target(self) -> Target:
        """Trace the model on its old arguments, and make sure that it is still the one that was fitted."""
        arguments = self._arguments or unpack(self._notes["arguments"], self.stored.get("constant_data", xr.Dataset()))
        target, inputs, before = Target.of(self.model, arguments), self._inputs, self._notes["fingerprint"]
        shapes = {name: like.shape for name, like in target.layout.shapes.items()}
        changed = sorted(before.keys() ^ target.full.structure.sites.keys())
        changed += [name for name, values in inputs.items() if shapes.get(name) != values.shape[2:]]
        changed += [name for name in target.inputs if name not in (*inputs, *target.discrete)]
        if not changed:
            now = probe(target, inputs)[0]
            changed = [name for name, (total, size) in before.items() if abs(now[name][0] - total) > 1e-4 * (10 + size)]
        if changed:
            raise ValueError(
                f"site {changed[0]!r} is not as it was in this fit: the function is another one, or something that it "
                "reads has changed. Restore it, or fit again"
            )
        return target

    def _replay(self, target: Target, function: ForDraw, seed: int, what: str, stride: int = 1) -> xr.Dataset:
        """Apply a function to the inputs of every `stride`-th draw, all of them present."""

        def completed(key: Array, values: Values) -> Mapping[str, Array]:
            discrete_key, key = jax.random.split(key)
            return function(key, target.with_discrete(discrete_key, values)[0])

        inputs = {name: values[:, ::stride] for name, values in self._inputs.items()}
        shape = (self._shape[0], len(range(0, self._shape[1], stride)))
        return site_group(target, for_each_draw(completed, inputs, shape, seed, what), self._coords)

    def _replicates(self, seed: int, stride: int = 1) -> xr.Dataset:
        target, names = self._target(), self._notes["observed"]
        return self._replay(
            target, lambda key, kept: simulate(key, target, kept, names), seed, "the replicates", stride
        )

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "prior":
            return self._prior_groups(seed)
        if not (self._notes["observed"] or (name == "log_likelihood" and self._notes.get("factors"))):
            raise ValueError(f"the model has no observed site, and so no {name}")
        if name == "posterior_predictive":
            return {name: self._replicates(seed)}
        if name in self.stored:
            return {name: self.stored[name]}
        target = self._target()
        terms = self._replay(target, lambda _, values: target.pointwise(values), 0, "the log-likelihood")
        return {name: without_masked(target, terms)}

    def _prior_groups(self, seed: int) -> Groups:
        target, observed = self._target(), self._notes["observed"]
        params = {name: self._inputs[name][0, 0] for name in target.layout.params}

        def draw(key: Array, _: Values) -> dict[str, Array]:
            sites = simulate(key, target, params, target.layout.shapes)
            return sites | label_free(target.layout, sites)

        drawn = for_each_draw(draw, {}, (1, _NUM_PRIOR_DRAWS), seed, "the prior")
        parts = {"prior_predictive": {name: drawn.pop(name) for name in observed}, "prior": drawn}
        return {name: site_group(target, part, self._coords) for name, part in parts.items() if part}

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
        return f"Your own model, fitted to {observed or 'no data'}", findings, self.summary()


def _size(data: xr.DataArray) -> str:
    shape, masked = " × ".join(map(str, data.shape)) or "1", int(data.isnull().sum())
    return f"{shape}, with {masked:,} masked" if masked else shape
