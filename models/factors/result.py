"""What the fitted low-rank models offer."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, get_args, overload

import numpy as np
import pandas as pd

from npbayes.arrays import Floats, Ints
from npbayes.datasets.tables import positions_of
from npbayes.inference.diagnostics import Check
from npbayes.inference.groups import Groups, pooled
from npbayes.inference.indexes import coordinate
from npbayes.inference.intervals import Interval, labelled, spread_evenly, summarised
from npbayes.inference.memory import check_request
from npbayes.inference.result import Findings
from npbayes.inference.serialization import registered
from npbayes.models.factors import moments
from npbayes.models.factors.alignment import Rotation, oblique_turns, rotations
from npbayes.models.factors.definition import FactorDefinition, SVDDefinition
from npbayes.models.factors.rank import check_truncation
from npbayes.models.factors.scoring import ConditionalScores, conditionals, drawn_scores, log_densities, mean_images
from npbayes.models.matrix.empty import Empty
from npbayes.models.matrix.groups import kept_group
from npbayes.models.matrix.report import largest
from npbayes.models.matrix.result import MatrixFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_SCORING_DRAWS = 400


class LowRankFit(MatrixFit):
    def log_density(self, new: object) -> pd.Series:
        """Return each new row's log posterior predictive density, with its missing cells integrated out."""
        x, rows = self._read(new, "new")
        densities = log_densities(x, *self._columns.take(self._scoring_draws))
        return pd.Series(self._in_units(densities, x), rows, name="log_density")

    def plot(self, kind: str | None = None, ax: "Axes | None" = None, *, rotation: Rotation = "varimax") -> "Figure":
        """Draw the ``"spectrum"`` with its intervals against the noise, the ``"loadings"``, or by default both.

        `rotation` is that of the loadings: ``"varimax"``, ``"oblimin"`` or ``"promax"``.
        """
        from npbayes.models.factors.plots import Spectrum, plot  # Matplotlib loads slowly

        spectrum = Spectrum(self._strengths, self._rank, self._edge)
        return plot(spectrum, lambda: self._loadings(None, 1.0, rotation), rotation, kind, ax)

    @property
    def _rank(self) -> int:
        return int(np.bincount(self.posterior["rank"].values.ravel()).argmax())

    @property
    def _factors(self) -> pd.Index:
        return pd.RangeIndex(self._rank, name="factor")

    @property
    def _scoring_draws(self) -> Ints:
        return spread_evenly(len(self.pooled("noise")), _MAX_SCORING_DRAWS)

    @cached_property
    def _rotations(self) -> Floats:
        return rotations(self.pooled("right"), self.pooled("noise"), self._rank)

    @cached_property
    def _oblique_turns(self) -> dict[str, Floats]:
        return {}

    def _further_turns(self, rotation: Rotation) -> Floats:
        """Return for each draw the matrix that takes its varimax loadings to those of this rotation."""
        if rotation not in get_args(Rotation):
            raise ValueError(f"rotation must be one of {get_args(Rotation)}, not {rotation!r}")
        if rotation == "varimax":
            return np.broadcast_to(np.eye(self._rank), (len(self._rotations), self._rank, self._rank))
        if rotation not in self._oblique_turns:
            self._oblique_turns[rotation] = oblique_turns(self._rotations @ self._columns.right, rotation)
        return self._oblique_turns[rotation]

    def _loadings(
        self, interval: float | None, scale: Floats | float, rotation: Rotation
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        right, turns = self._columns.right, self._further_turns(rotation) @ self._rotations

        def draws_of(block: slice) -> Floats:
            return (turns @ right[..., block]).swapaxes(1, 2)

        arrays = summarised(draws_of, right.shape[2], right[..., 0].size, interval)
        return labelled([array * np.reshape(scale, (-1, 1)) for array in arrays], self._matrix.columns, self._factors)

    @property
    def _strengths(self) -> Floats:
        """The draws of each direction's strength, in units of the largest that noise alone would have."""
        return pooled(self.stored["sample_stats"]["strengths"].values)

    @property
    def _edge(self) -> Floats | None:
        """For an SVD, the draws of that unit."""
        statistics = self.stored["sample_stats"]
        return statistics["edge"].values.reshape(-1, 1) * self._units.scale[0] if "edge" in statistics else None

    @cached_property
    def _table(self) -> Floats:
        return self._units.standardise(self._matrix.dense())

    def _implicit_rows(self) -> ConditionalScores:
        return ConditionalScores(self._table, self._columns)

    def _new_left(self, rng: np.random.Generator, draw: int, num_rows: int) -> Floats:
        return rng.normal(size=(num_rows, self.pooled("right").shape[1]))

    def audited(self) -> dict[str, np.ndarray]:
        return super().audited() | {"the rank": self.posterior["rank"].values}

    def _model_checks(self) -> Iterator[Check]:
        weakest, left_out = (self.stored["sample_stats"][name].values for name in ("weakest", "left_out"))
        automatic = self.truncation_mode == "automatic"
        yield check_truncation(self.model.size, min(self._matrix.shape), automatic, weakest, left_out)
        yield from super()._model_checks()


@registered("SVDFit")
class SVDFit(LowRankFit):
    """A fitted `ShrinkageSVD`. Methods that take an `interval` then return the triple (mean, lower, upper).

    ``rank`` counts the singular values above the largest that the noise would have. The unit of ``az.loo`` is an
    observed cell, given its row's and its column's vectors.
    """

    model: SVDDefinition

    @overload
    def singular_values(self, interval: None = None) -> pd.Series: ...
    @overload
    def singular_values(self, interval: float) -> Interval[pd.Series]: ...
    def singular_values(self, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the singular values of each draw's reconstruction, without any centre, averaged over the draws."""
        values = self._strengths * np.asarray(self._edge)
        arrays = summarised(lambda block: values[:, block], values.shape[1], len(values), interval)
        return labelled(arrays, pd.RangeIndex(values.shape[1], name="component"))

    def _findings(self) -> Findings:
        table = pd.DataFrame(dict(zip(("singular value", "5%", "95%"), self.singular_values(0.9), strict=True)))
        table["over the noise's"] = self._strengths.mean(0)
        return *self._headline("rank"), table[: self._rank + 2]


@registered("FactorFit")
class FactorFit(LowRankFit):
    """A fitted `InfiniteFactorAnalysis`. Methods that take an `interval` then return the triple (mean, lower, upper).

    ``rank`` counts the directions of the covariance that are stronger than any that noise would show in a sample of
    this size. The unit of ``az.loo`` is a row with its scores summed out.
    """

    model: FactorDefinition

    @overload
    def loadings(
        self, interval: None = None, *, standardised: bool = False, rotation: Rotation = "varimax"
    ) -> pd.DataFrame: ...
    @overload
    def loadings(
        self, interval: float, *, standardised: bool = False, rotation: Rotation = "varimax"
    ) -> Interval[pd.DataFrame]: ...
    def loadings(
        self, interval: float | None = None, *, standardised: bool = False, rotation: Rotation = "varimax"
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the loadings of as many factors as the most probable rank, as (column, factor), largest first.

        Parameters
        ----------
        interval
            A probability such as 0.9, to get a credible interval for each loading too.
        standardised
            Whether to divide them by their columns' scales.
        rotation
            Under ``"varimax"`` the factors are uncorrelated, and each draw is turned towards one solution.
            ``"oblimin"`` (direct quartimin) and ``"promax"`` (of power 4) let them correlate, and give the pattern.
            Each rotation has its own order of the factors.
        """
        return self._loadings(interval, 1.0 if standardised else self._units.scale, rotation)

    @overload
    def factor_correlations(self, interval: None = None, *, rotation: Rotation = "oblimin") -> pd.DataFrame: ...
    @overload
    def factor_correlations(self, interval: float, *, rotation: Rotation = "oblimin") -> Interval[pd.DataFrame]: ...
    def factor_correlations(
        self, interval: float | None = None, *, rotation: Rotation = "oblimin"
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the correlations among the factors of ``loadings(rotation=rotation)``."""
        axes = np.linalg.inv(self._further_turns(rotation))
        draws = np.where(np.eye(self._rank, dtype=bool), 1.0, axes.mT @ axes)
        arrays = summarised(lambda block: draws[:, block], self._rank, len(draws) * self._rank, interval)
        return labelled(arrays, self._factors, self._factors)

    @overload
    def communalities(self, interval: None = None) -> pd.Series: ...
    @overload
    def communalities(self, interval: float) -> Interval[pd.Series]: ...
    def communalities(self, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the share of each column's variance that the factors of `loadings` explain, under any rotation.

        The rest is its uniqueness: the noise, and components too weak to count.
        """
        right, noise, _ = self._columns

        def draws_of(block: slice) -> Floats:
            total = np.sum(right[..., block] ** 2, 1) + noise[:, block] ** 2
            return np.asarray(np.sum((self._rotations @ right[..., block]) ** 2, 1) / total)

        arrays = summarised(draws_of, right.shape[2], right[..., 0].size, interval)
        return labelled(arrays, self._matrix.columns, name="communality")

    @overload
    def covariance(self, interval: None = None, *, columns: object = None) -> pd.DataFrame: ...
    @overload
    def covariance(self, interval: float, *, columns: object = None) -> Interval[pd.DataFrame]: ...
    def covariance(
        self, interval: float | None = None, *, columns: object = None
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the covariance of the `columns`, by default all. It takes in every factor, however weak."""
        return self._second_moments(interval, columns, as_correlation=False)

    @overload
    def correlation(self, interval: None = None, *, columns: object = None) -> pd.DataFrame: ...
    @overload
    def correlation(self, interval: float, *, columns: object = None) -> Interval[pd.DataFrame]: ...
    def correlation(
        self, interval: float | None = None, *, columns: object = None
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the correlations of the `columns`, by default all."""
        return self._second_moments(interval, columns, as_correlation=True)

    def _empty(self) -> Empty:
        """None counts as empty, since this model learns the columns' means and so needs no vector lent."""
        return Empty(*(np.zeros(size, bool) for size in self._matrix.shape))

    @overload
    def transform(self, x: object = None, interval: None = None, *, rotation: Rotation = "varimax") -> pd.DataFrame: ...
    @overload
    def transform(self, x: object, interval: float, *, rotation: Rotation = "varimax") -> Interval[pd.DataFrame]: ...
    @overload
    def transform(self, *, interval: float, rotation: Rotation = "varimax") -> Interval[pd.DataFrame]: ...
    def transform(
        self, x: object = None, interval: float | None = None, *, rotation: Rotation = "varimax"
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the mean scores on the factors of `loadings`, for new rows or by default for the fitted ones.

        An `interval` holds the doubt about the loadings too. `rotation` is as for `loadings`.
        """
        # Scores turn against the loadings, so that their product stays as it is.
        turns = np.linalg.inv(self._further_turns(rotation)).mT @ self._rotations
        if x is None and not self._is_tall:
            left, rows = self.pooled("left"), self._matrix.rows
            turns = turns.astype(left.dtype)
            arrays = summarised(lambda block: (turns @ left[..., block]).mT, len(rows), left[..., 0].size, interval)
            return labelled(arrays, rows, self._factors)
        values, rows = (self._table, self._matrix.rows) if x is None else self._read(x, "x")
        maps, columns = turns[self._scoring_draws].mT, self._columns.take(self._scoring_draws)
        arrays, rng = [mean_images(values, maps, *columns)], np.random.default_rng(self.run.seed)

        def draws_of(block: slice) -> Floats:
            return np.asarray(np.array(list(drawn_scores(rng, values[block], *columns))) @ maps)

        if interval is not None:
            arrays += summarised(draws_of, len(rows), len(maps) * maps.shape[1], interval)[1:]
        return labelled(arrays, rows, self._factors)

    def _second_moments(
        self, interval: float | None, columns: object, as_correlation: bool
    ) -> pd.DataFrame | Interval[pd.DataFrame]:
        places = positions_of(columns, self._matrix.columns)
        check_request("the matrix", 32.0 * len(places) ** 2, "choose some with columns=")
        if "covariance" in self.raw:
            arrays = moments.from_covariances(self.pooled("covariance"), places, interval, as_correlation)
        else:
            arrays = moments.from_loadings(self._columns.right, self._columns.noise, places, interval, as_correlation)
        units, labels = np.ones(1) if as_correlation else self._units.scale[places], self._matrix.columns[places]
        return labelled([array * np.outer(units, units) for array in arrays], labels, labels)

    def _findings(self) -> Findings:
        loadings = self.loadings(standardised=True)
        table = {
            "share of variance": (loadings**2).mean(),
            "largest loadings": [largest(loadings[k]) for k in loadings],
        }
        return *self._headline("rank"), pd.DataFrame(table)

    def _log_likelihood_bytes(self) -> float:
        return 8.0 * len(self.pooled("noise")) * self._matrix.shape[0]

    def _make_groups(self, name: str, seed: int) -> Groups:
        if name != "log_likelihood":
            return super()._make_groups(name, seed)
        check_request("the log-likelihood", self._log_likelihood_bytes(), "score held-out rows with log_density()")
        rows = np.unique(self._matrix.cell_rows)
        x = self._units.standardise(self._matrix.dense()[rows])
        values = self._in_units(np.array([density for density, _ in conditionals(x, *self._columns)]), x)
        return {name: kept_group(self.raw, values, "row", coordinate(self._matrix.rows)[rows])}
