"""A fitted mixture whose component is a user's NumPyro function."""

import json
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Ints
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.indexes import coordinate, decode_index
from npbayes.inference.memory import check_request
from npbayes.inference.partitions.point import point_partition
from npbayes.inference.partitions.spread import similarity
from npbayes.inference.serialization import registered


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
    def _assignments(self) -> Ints:
        return np.reshape(self.draws("z").values, (-1, len(self._rows)))
