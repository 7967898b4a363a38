"""The posterior predictive check of a table, with a picture for each column."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from npbayes.arrays import Floats
from npbayes.inference.result import Fit
from npbayes.inference.style import COLOURS, column_name, finish
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MIN_REPLICATES, _MAX_REPLICATES = 20, 200
_CELLS_TO_SPEND = 5e6
_MAX_COLUMNS = 30
_MAX_BARS = 25


class TableFit(Fit):
    def plot_predictive(self, columns: object = None, seed: int = 0) -> "Figure":
        """Draw each column's histogram, with the range of 90% of those in tables that are drawn from the fit.

        A bar far outside its range shows where the model misses. Missing cells and censored columns are left out.

        Parameters
        ----------
        columns
            Those to show. By default the first 30.
        seed
            For the drawn tables.
        """
        import matplotlib.pyplot as plt  # Matplotlib loads slowly

        check_count("seed", seed, 0)
        observed = self._observed_table()
        observed = observed.drop(columns=self._censored_columns(observed.columns))
        if observed.empty:
            raise ValueError("a censored value has no histogram, since the model does not say how it was censored")
        names = observed.columns[:_MAX_COLUMNS].tolist()
        if columns is not None:
            names = list(columns) if pd.api.types.is_list_like(columns) else [columns]  # type: ignore[call-overload]
            if not names or any(name not in observed.columns for name in names):
                raise ValueError(f"columns must be among {observed.columns[:_MAX_COLUMNS].tolist()}, not {columns!r}")
        number = int(np.clip(_CELLS_TO_SPEND / observed.size, _MIN_REPLICATES, _MAX_REPLICATES))
        drawn = self._replicated_tables(np.random.default_rng(seed), number)
        across = len(names) if len(names) <= 4 else min(int(np.ceil(np.sqrt(len(names)))), 5)
        down = -(-len(names) // across)
        figure = plt.figure(figsize=(max(2.6 * across, 6), 0.5 + 2.1 * max(down, 1.4)), layout="constrained")
        for place, name in enumerate(names):
            ax, seen = figure.add_subplot(down, across, place + 1), observed[name].notna().to_numpy()
            _histograms(ax, observed[name][seen], np.asarray(drawn[name]).reshape(number, -1)[:, seen])
            finish(ax, "", column_name(name), "" if place % across else "share of rows")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
        return figure

    def _censored_columns(self, columns: pd.Index) -> list[Hashable]:
        return []

    @abstractmethod
    def _observed_table(self) -> pd.DataFrame: ...

    @abstractmethod
    def _replicated_tables(self, rng: np.random.Generator, number: int) -> pd.DataFrame:
        """Return tables like the observed one, end to end, each from one draw of the posterior."""


def _histograms(ax: "Axes", observed: pd.Series, drawn: np.ndarray) -> None:
    if observed.empty:
        return
    if observed.dtype.kind in "fiu":
        edges = _edges(observed.to_numpy(float))
        places, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
        # The outermost bins take all that lies beyond them.
        codes = [np.searchsorted(edges[1:-1], np.asarray(values, float)) for values in (observed, drawn)]
    else:
        is_ordered = isinstance(observed.dtype, pd.CategoricalDtype)
        labels = observed.cat.categories if is_ordered else observed.value_counts().index[:_MAX_BARS]
        places, width = np.arange(float(len(labels))), 0.8
        codes = [labels.get_indexer(np.ravel(values)).reshape(np.shape(values)) for values in (observed, drawn)]
        turn = 90 * (sum(len(str(label)) for label in labels) > 24)
        ax.set_xticks(places, list(map(str, labels)), rotation=turn, parse_math=False, usetex=False)
    shares = np.array([np.bincount(own + 1, minlength=len(places) + 1)[1:] for own in np.vstack(codes)]) / len(observed)
    lower, middle, upper = np.quantile(shares[1:], [0.05, 0.5, 0.95], 0)
    ax.bar(places, shares[0], width, color="0.82", edgecolor="white", linewidth=0.5, label="data")
    ranges = [middle - lower, upper - middle]
    ax.errorbar(places, middle, ranges, fmt="o", ms=2.5, lw=1.2, color=COLOURS[0], label="90% of drawn tables")
    ax.tick_params(labelsize="small")


def _edges(values: Floats) -> Floats:
    """Return bins a whole number of rounding steps wide, with an empty one at each end."""
    step = np.diff(np.unique(values)).min() if np.ptp(values) else 1.0
    width = step * max(np.ceil(np.ptp(values) / np.clip(np.sqrt(len(values)), 8, _MAX_BARS) / step), 1)
    return np.asarray(values.min() - step / 2 + width * np.arange(-1, np.ceil((np.ptp(values) + step) / width) + 2))
