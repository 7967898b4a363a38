"""What the fitted low-rank models offer."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from npbayes.datasets.tables import positions_of
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups
from npbayes.inference.indexes import coordinate
from npbayes.inference.intervals import labelled, spread_evenly, summarised
from npbayes.inference.memory import check_request
from npbayes.inference.serialization import registered
from npbayes.models.factors.alignment import rotations
from npbayes.models.factors.scoring import conditionals, drawn_scores, log_densities, mean_images
from npbayes.models.matrix.empty import Empty
from npbayes.models.matrix.groups import kept_group
from npbayes.models.matrix.result import MatrixFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_SCORING_DRAWS = 400
_MAX_SHARE_BINDING = 0.1


def binds(weakest: NDArray[Any]) -> bool:
    return bool(np.mean(weakest > 1) > _MAX_SHARE_BINDING)


class LowRankFit(MatrixFit):
    def log_density(self, new: Any) -> pd.Series:
        """Return each new row's log posterior predictive density, with its missing cells integrated out."""
        x, rows = self._read(new, "new")
        densities = log_densities(x, *self._parameters(self._scoring_draws))
        return pd.Series(self._in_units(densities, x), rows, name="log_density")

    def plot(self, kind: str | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw the ``"spectrum"`` with its intervals against the noise, the ``"loadings"``, or by default both."""
        from npbayes.models.factors.plots import plot  # Matplotlib loads slowly

        return plot(self, kind, ax)

    @property
    def _rank(self) -> int:
        return int(np.bincount(self.posterior["rank"].values.ravel()).argmax())

    @property
    def _factors(self) -> pd.Index:
        return pd.RangeIndex(self._rank, name="factor")

    @property
    def _scoring_draws(self) -> NDArray[np.int64]:
        return spread_evenly(len(self.pooled("noise")), _MAX_SCORING_DRAWS)

    @cached_property
    def _rotations(self) -> NDArray[np.float64]:
        return rotations(self.pooled("right"), self.pooled("noise"), self._rank)

    def _loadings(self, interval: float | None, scale: Any) -> Any:
        right, turns = self.pooled("right"), self._rotations
        arrays = summarised(
            lambda block: (turns @ right[..., block]).swapaxes(1, 2), right.shape[2], right[..., 0].size, interval
        )
        return labelled([array * np.reshape(scale, (-1, 1)) for array in arrays], self._matrix.columns, self._factors)

    def _spectrum(self) -> NDArray[Any]:
        """Return the draws of each direction's strength, in units of the largest that noise alone would have."""
        strengths = self.stored["sample_stats"]["strengths"].values
        return strengths.reshape(-1, strengths.shape[-1])

    def _parameters(self, draws: Any = slice(None)) -> list[NDArray[Any]]:
        return [self.pooled(name)[draws] for name in ("right", "noise", "offset")]

    @cached_property
    def _table(self) -> NDArray[np.float64]:
        return (self._matrix.dense() - self._centre) / self._scale

    def _drawn_left(self, rng: np.random.Generator, rows: NDArray[Any]) -> NDArray[Any]:
        return np.array([scores.T for scores in drawn_scores(rng, self._table[rows], *self._parameters())])

    def _mean_signal(self, rows: NDArray[Any]) -> NDArray[Any]:
        right, noise, offset = self._parameters()
        return np.asarray(mean_images(self._table[rows], right, right, noise, offset) + offset.mean(0, dtype=float))

    def _new_left(self, rng: np.random.Generator, draw: int, num_rows: int) -> NDArray[Any]:
        return rng.normal(size=(num_rows, self.pooled("right").shape[1]))

    def _model_checks(self) -> Iterator[Check]:
        level, statistics = self.model.truncation, self.stored["sample_stats"]
        found = (
            f"the weakest of {level} directions has {100 * float(statistics['left_out'].mean()):.2g}% of the variance"
        )
        if level >= min(self._matrix.shape):
            yield Check("truncation", "ok", f"level {level} allows every rank that the data can have.")
        elif binds(statistics["weakest"].values):
            cap = " at this engine's cap" if self.truncation_mode == "automatic" else ""
            advice = f"Try truncation={min(2 * level, *self._matrix.shape)}."
            yield Check("truncation", "failure", f"it binds{cap}: {found}, so others may lie beyond. {advice}")
        else:
            yield Check("truncation", "ok", f"{found}, too little to detect, so it does not bind.")
        yield from super()._model_checks()


@registered("SVDFit")
class SVDFit(LowRankFit):
    """A fitted `ShrinkageSVD`. Methods that take an `interval` then return the triple (mean, lower, upper).

    ``rank`` counts the singular values above the largest that the noise would have. The unit of ``az.loo`` is an
    observed cell, given its row's and its column's vectors.
    """

    def singular_values(self, interval: float | None = None) -> Any:
        """Return the singular values of each draw's reconstruction, without any centre, averaged over the draws."""
        values = self._spectrum() * self.stored["sample_stats"]["edge"].values.reshape(-1, 1) * self.model.scale
        arrays = summarised(lambda block: values[:, block], values.shape[1], len(values), interval)
        return labelled(arrays, pd.RangeIndex(values.shape[1], name="component"))

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        table = pd.DataFrame(dict(zip(("singular value", "5%", "95%"), self.singular_values(0.9), strict=True)))
        table["over the noise's"] = self._spectrum().mean(0)
        return *self._headline("rank"), table[: self._rank + 2]


@registered("FactorFit")
class FactorFit(LowRankFit):
    """A fitted `InfiniteFactorAnalysis`. Methods that take an `interval` then return the triple (mean, lower, upper).

    ``rank`` counts the directions of the covariance that are stronger than any that noise would show in a sample of
    this size. The unit of ``az.loo`` is a row with its scores summed out.
    """

    def loadings(self, interval: float | None = None, *, standardised: bool = False) -> Any:
        """Return the loadings of as many factors as the most probable rank, as (column, factor), largest first.

        Each draw is rotated towards one varimax solution. `standardised` divides them by their columns' scales.
        """
        return self._loadings(interval, 1.0 if standardised else self._scale)

    def covariance(self, interval: float | None = None, *, columns: Any = None) -> Any:
        """Return the covariance of the `columns`, by default all. It takes in every factor, however weak."""
        return self._second_moments(interval, columns, as_correlation=False)

    def correlation(self, interval: float | None = None, *, columns: Any = None) -> Any:
        """Return the correlations of the `columns`, by default all."""
        return self._second_moments(interval, columns, as_correlation=True)

    @cached_property
    def _empty(self) -> Empty:
        """None counts as empty, since this model learns the columns' means and so needs no vector lent."""
        return Empty(*(np.zeros(size, bool) for size in self._matrix.shape))

    def transform(self, x: Any = None) -> pd.DataFrame:
        """Return the mean scores on the factors of `loadings`, for new rows or by default for the fitted ones."""
        if x is None and not self._is_tall:
            scores = np.tensordot(self._rotations.astype(np.float32), self.pooled("left"), ((0, 2), (0, 1)))
            return pd.DataFrame(scores.T / len(self._rotations), self._matrix.rows, self._factors, float)
        values, rows = (self._table, self._matrix.rows) if x is None else self._read(x, "x")
        turns = self._rotations[self._scoring_draws].swapaxes(1, 2)
        return pd.DataFrame(mean_images(values, turns, *self._parameters(self._scoring_draws)), rows, self._factors)

    def _second_moments(self, interval: float | None, columns: Any, as_correlation: bool) -> Any:
        places = positions_of(columns, self._matrix.columns)
        check_request("the matrix", 32.0 * len(places) ** 2, "choose some with columns=")
        if "covariance" in self.raw:
            draws = self.pooled("covariance")[:, places[:, None], places]
            if as_correlation:
                spreads = np.sqrt(np.diagonal(draws, 0, 1, 2))
                draws = draws / spreads[:, None] / spreads[..., None]
            arrays = summarised(lambda block: draws[:, block], len(places), draws[:, 0].size, interval)
        else:
            arrays = self._moments_from_loadings(places, interval, as_correlation)
        units, labels = np.ones(1) if as_correlation else self._scale[places], self._matrix.columns[places]
        return labelled([array * np.outer(units, units) for array in arrays], labels, labels)

    def _moments_from_loadings(self, places: NDArray[Any], interval: float | None, as_correlation: bool) -> list[Any]:
        right, noise = self.pooled("right")[..., places], self.pooled("noise")[:, places]
        spreads = np.sqrt(np.sum(right**2, 1) + noise**2) if as_correlation else np.ones_like(noise)
        right, noise = right / spreads[:, None], noise / spreads

        def draws_of(block: slice) -> NDArray[Any]:
            return np.asarray(
                right[..., block].swapaxes(1, 2) @ right + (places[block, None] == places) * noise[:, None] ** 2
            )

        if interval is not None:
            return summarised(draws_of, len(places), noise.size, interval)
        flat = right.reshape(-1, len(places))
        return [(flat.T @ flat).astype(float) / len(right) + (places[:, None] == places) * np.mean(noise**2, 0)]

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        loadings = self.loadings(standardised=True)
        leading = [", ".join(f"{name}" for name in loadings[k].abs().nlargest(5).index) for k in loadings]
        return *self._headline("rank"), pd.DataFrame(
            {"share of variance": (loadings**2).mean(), "largest loadings": leading}
        )

    def _log_likelihood_bytes(self) -> float:
        return 8.0 * len(self.pooled("noise")) * self._matrix.shape[0]

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name != "log_likelihood":
            return super()._make_groups(name, seed)
        check_request("the log-likelihood", self._log_likelihood_bytes(), "score held-out rows with log_density()")
        rows = np.unique(self._matrix.cell_rows)
        x = (self._matrix.dense()[rows] - self._centre) / self._scale
        values = self._in_units(np.array([density for density, _ in conditionals(x, *self._parameters())]), x)
        return {name: kept_group(self.raw, values, "row", coordinate(self._matrix.rows)[rows])}
