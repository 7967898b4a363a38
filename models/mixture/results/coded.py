"""A fitted mixture whose component is a user's NumPyro function."""

from functools import cached_property

import pandas as pd
import xarray as xr

from npbayes.inference.generic.result import GenericFit
from npbayes.inference.groups import pooled
from npbayes.inference.indexes import coordinate, decode_index
from npbayes.inference.memory import check_request
from npbayes.inference.partitions.point import Loss
from npbayes.inference.partitions.spread import similarity
from npbayes.inference.serialization import registered


@registered("CodedMixtureFit")
class CodedMixtureFit(GenericFit):
    """A fitted mixture of your own NumPyro component. It is a fit of your own model, whose rows are the table's."""

    def labels(self, name: str | None = None, *, loss: Loss = "vi") -> pd.Series:
        """Return each row's cluster, numbered from the largest. An empty row has no say, and joins the largest."""
        return super().labels(name, loss=loss).clip(lower=0).set_axis(self._rows)

    def assignments(self) -> xr.DataArray:
        """Return every draw's components, with dimensions (chain, draw, row)."""
        return self.draws("z").rename("cluster").assign_coords(row=coordinate(self._rows))

    def similarity(self, name: str | None = None) -> pd.DataFrame:
        """Return the posterior probability that each pair of rows shares a cluster."""
        check_request("the similarity matrix", 12.0 * len(self._rows) ** 2, "use labels()")
        return pd.DataFrame(similarity(pooled(self.draws("z").values)), self._rows, self._rows)

    def fitted_arguments(self) -> tuple[object, ...]:
        return (pd.DataFrame(*super().fitted_arguments(), self._rows),)

    @cached_property
    def _rows(self) -> pd.Index:
        return decode_index(self.stored["observed_data"].attrs["rows"])
