"""Mixtures whose component is a user's NumPyro function. They go through the generic engines."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import xarray as xr
from jax import Array
from numpyro import handlers
from numpyro.distributions import Distribution

from npbayes.datasets.tables import Table
from npbayes.inference import generic
from npbayes.inference.declaration import Declaration
from npbayes.inference.generic.declaration import Traced, target_of
from npbayes.inference.generic.groups import make_groups
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.indexes import coordinate, decode_index, encode_index
from npbayes.inference.memory import check_request
from npbayes.inference.protocol import Draws
from npbayes.inference.result import Run
from npbayes.inference.serialization import registered
from npbayes.models.mixture.summaries.clustering import similarity
from npbayes.models.mixture.summaries.point_partition import Labels, point_partition


@dataclass(frozen=True)
class Atoms:
    """`function` draws one cluster's parameters and returns its rows' distribution. `sites` has those of all."""

    function: Callable[[], Distribution]
    sites: dict[str, Array]

    @classmethod
    def of(cls, function: Callable[[], Distribution], size: int) -> "Atoms":
        with handlers.trace() as trace, numpyro.plate("component", size):
            law = function()
        sites = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
        if not (isinstance(law, Distribution) and sites):
            raise TypeError(
                "a component's function must draw its parameters by numpyro.sample, and return a distribution"
            )
        return cls(function, sites)

    def observed(self, z: Any, values: Any) -> tuple[Distribution, Any]:
        """Return the distribution of the rows in clusters `z`, with any gaps masked, and the values to observe."""
        with handlers.block(), handlers.substitute(data={name: value[z] for name, value in self.sites.items()}):
            law: Any = self.function()
        shape = law.shape()[jnp.ndim(z) :]
        if values is None:
            return law.to_event(len(shape) - law.event_dim), None
        if (shape or (1,)) != values.shape[1:]:
            raise ValueError(f"the component's rows have the shape {shape}, and data has {values.shape[1]} columns")
        values = values.reshape(len(values), *shape)
        if not law.event_dim:
            seen = ~jnp.isnan(values)
            values = jnp.where(seen, values, law.support.feasible_like(values))
            return law.mask(seen).to_event(len(shape)), values.astype(int) if law.is_discrete else values
        return law, values


def declare_coded(model: Any, table: Table, *further: Any) -> Declaration:
    def result(problem: Traced, draws: Draws, run: Run) -> CodedMixtureFit:
        groups, empty = make_groups(target_of(problem), draws), np.flatnonzero(~table.filled).tolist()
        groups["observed_data"].attrs |= {"rows": encode_index(table.rows), "empty_rows": json.dumps(empty)}
        return CodedMixtureFit(model, groups, run, problem.data.arguments)

    return generic.declare(model, (table.values, *further), {}, result=result)


@registered("CodedMixtureFit")
class CodedMixtureFit(GenericFit):
    """A fitted mixture of your own NumPyro component. It is a fit of your own model, with the partition added."""

    def labels(self) -> pd.Series:
        """Return each row's cluster, numbered from the largest: the partition of least variation of information."""
        labels = np.zeros(len(self._rows), np.intp)  # an empty row has no say, and joins the largest
        empty = json.loads(self.stored["observed_data"].attrs.get("empty_rows", "[]"))
        filled = np.delete(np.arange(len(labels)), empty)
        labels[filled] = point_partition(self._assignments[:, filled])
        return pd.Series(labels, self._rows, name="cluster")

    def assignments(self) -> xr.DataArray:
        """Return every draw's components, with dimensions (chain, draw, row)."""
        return self.draws("z").rename("cluster").assign_coords(row=coordinate(self._rows))

    def similarity(self) -> pd.DataFrame:
        """Return the posterior probability that each pair of rows shares a cluster."""
        check_request("the similarity matrix", 12.0 * len(self._rows) ** 2, "use labels()")
        return pd.DataFrame(similarity(self._assignments), self._rows, self._rows)

    @cached_property
    def _rows(self) -> pd.Index:
        return decode_index(self.stored["observed_data"].attrs["rows"])

    @property
    def _assignments(self) -> Labels:
        return np.reshape(self.draws("z").values, (-1, len(self._rows)))
