"""Finite mixtures of several sizes, scored in every way, beside one fit's posterior over the count."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar, cast

import numpy as np
import pandas as pd

from npbayes.inference.comparison import compare
from npbayes.inference.display import number
from npbayes.inference.held_out import refit
from npbayes.inference.result import Fit
from npbayes.models.mixture.definition import Mixture
from npbayes.models.mixture.encoded import EncodedTable
from npbayes.models.mixture.selection import evidence, maximum
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

F = TypeVar("F", bound=Fit)


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Generic[F]):
    """What ``fit.sweep_components`` returns.

    Attributes
    ----------
    table
        A row for each number of components. ``log_likelihood``, ``parameters`` and the rows in the ``smallest``
        component are at EM's best optimum, as are ``aic`` and ``bic``. Then come ``log_evidence`` and its
        ``evidence_se``; `compare`'s ``elpd``, ``dse`` and ``ok``; and the original fit's ``posterior`` probability of
        that many clusters.
    reference
        The original fit's own evidence and `compare` scores, under the name of its model.
    counts
        Its whole posterior over the number of clusters.
    fits
        The finite mixtures' fits, by their number of components.
    """

    table: pd.DataFrame
    reference: pd.Series
    counts: pd.Series
    fits: dict[int, F]

    def plot(self) -> "Figure":
        """Draw AIC and BIC, the evidence, the predictive score and the posterior, each against the count."""
        from npbayes.models.mixture.plots.sweep import plot  # Matplotlib loads slowly

        return plot(self.table, self.reference, self.counts)

    def __repr__(self) -> str:
        return str(self._shown().to_string(float_format=number, na_rep=""))

    def _repr_html_(self) -> str:
        return str(self._shown().to_html(float_format=number, na_rep="", border=0))

    def _shown(self) -> pd.DataFrame:
        table = self.table.astype({"parameters": object}).round({"posterior": 3})
        return pd.concat([table, self.reference.to_frame().T.infer_objects()]).rename_axis(self.table.index.name)


def sweep(
    fit: F, data: EncodedTable, num_components: int | Iterable[int], folds: int | None, num_particles: int, seed: int
) -> Sweep[F]:
    given, sizes = fit.model_as_given(), _read_sizes(num_components, data.num_rows)
    name = type(fit.model).__name__
    check_count("folds", folds, 2, optional=True)
    evidence.check(given, data, num_particles, seed)
    models = {size: given.finite(size) for size in sizes}
    maxima = {size: maximum.maximise(data, size) for size in sizes}
    fits = {size: refit(fit, model, *fit.separable_data().arguments) for size, model in models.items()}
    everyone: dict[Hashable, Mixture] = dict([*models.items(), (name, given)])
    found = [evidence.log_evidence(model, data, num_particles, seed) for model in everyone.values()]
    scores = pd.DataFrame(found, list(everyone)).set_axis(["log_evidence", "evidence_se"], axis=1)
    scores = scores.join(compare({**fits, name: fit}, folds=folds, seed=seed)[["elpd", "dse", "ok"]])
    counts = pd.Series(fit.pooled("num_clusters")).value_counts(normalize=True).sort_index().rename("posterior")
    table = _criteria(maxima).join(scores.loc[sizes].set_axis(sizes))
    table["posterior"] = counts.reindex(sizes, fill_value=0.0)
    return Sweep(table, scores.loc[name], counts.rename_axis("num_clusters"), fits)


def _criteria(maxima: dict[int, maximum.Maximum]) -> pd.DataFrame:
    rows = [(best.log_likelihood, best.num_parameters, best.smallest, best.aic, best.bic) for best in maxima.values()]
    columns = ["log_likelihood", "parameters", "smallest", "aic", "bic"]
    return pd.DataFrame(rows, pd.Index(list(maxima), name="num_components"), columns)


def _read_sizes(num_components: int | Iterable[int], num_rows: int) -> list[int]:
    is_list = pd.api.types.is_list_like(num_components)
    for size in (given := list(cast(Iterable[int], num_components if is_list else [num_components]))):
        check_count("num_components", size, 1)
    if not 0 < max(given, default=0) <= num_rows:
        raise ValueError(f"num_components must hold numbers from 1 to the {num_rows:,} rows, not {num_components}")
    return np.unique(given).tolist() if is_list else list(range(1, given[0] + 1))
