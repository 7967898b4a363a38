"""A fitted mixture that holds only a part of its rows: one process's, or a sample of those that came in batches."""

import numpy as np
import pandas as pd

from npbayes.datasets.tables import Table
from npbayes.inference.groups import Groups
from npbayes.inference.partitions.point import Loss
from npbayes.inference.result import Run
from npbayes.inference.serialization import registered
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.results.mixture import MixtureFit
from npbayes.models.mixture.tables.stream import Stream

_ONLY_A_PART = "this fit holds only a part of its rows; score held-out rows with log_density()"


@registered("PartialFit")
class PartialFit(MixtureFit):
    """A mixture fitted to batches, or by several processes. Its clusters are the same in every process.

    Methods about the fitted rows cover this process's own. From batches, `labels` reads them again, and the others
    cover a few thousand rows that the fit keeps, indexed by their places. There is no ``log_likelihood`` group,
    and ``impute`` refuses batches, since their rows are not held.
    """

    def __init__(self, model: Mixture, groups: Groups, run: Run, stream: Stream | None = None) -> None:
        super().__init__(model, groups, run)
        self._stream = stream

    def labels(self, loss: Loss = "vi") -> pd.Series:
        """Return the most probable cluster of each of this process's rows."""
        if loss != "vi":
            raise ValueError(f"a fit to batches or across processes has only the loss 'vi', not {loss!r}")
        if not self.raw.attrs["streamed"]:
            return super().labels()
        if self._stream is None:
            raise ValueError("a saved fit does not hold the batches that it was fitted to; call predict on each")
        found = [self._draws.clustering.likeliest(table.values) for table in self._stream.tables(self._component)]
        return pd.Series(np.concatenate(found), name="cluster")

    def clusters(self) -> pd.DataFrame:
        """Return a row for each cluster: its expected size among all rows, and its posterior mean parameters."""
        table = super().clusters()
        return table.assign(size=np.round(table["weight"] * self._draws.num_rows).astype(int))

    def _whole_table(self) -> Table:
        raise ValueError(_ONLY_A_PART)

    def fitted_arguments(self) -> tuple[object, ...]:
        raise ValueError("this fit holds only a part of its rows, so it cannot fit them again")

    def _log_likelihood_bytes(self) -> float:
        return np.inf

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name == "log_likelihood":
            raise ValueError(_ONLY_A_PART)
        return super()._make_groups(name, seed)
