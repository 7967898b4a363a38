"""What a fitted feature model offers."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
from scipy.special import entr, logsumexp, softmax

from npbayes.arrays import Floats, Ints
from npbayes.inference import audit
from npbayes.inference.diagnostics import Check
from npbayes.inference.intervals import Interval, labelled, spread_evenly
from npbayes.inference.result import Findings
from npbayes.inference.serialization import registered
from npbayes.models.features.alignment import Alignment
from npbayes.models.features.definition import BuffetDefinition
from npbayes.models.features.report import check_agreement, check_truncation
from npbayes.models.features.rows import MeanFieldRows
from npbayes.models.features.scoring import annealed
from npbayes.models.matrix.keeping import SHARED
from npbayes.models.matrix.report import largest
from npbayes.models.matrix.result import MatrixFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@registered("FeatureFit")
class FeatureFit(MatrixFit):
    """A fitted feature model. Methods that take an `interval` then return the triple (mean, lower, upper).

    Features are matched across draws and chains, and numbered from the commonest. Those in under half of the draws are
    left out of `features`, `activations` and `transform`, as are chains that found other features than the best chain.
    `reconstruct` and `impute` use everything. The unit of ``az.loo`` is an observed cell, given its row's coefficients.
    """

    model: BuffetDefinition

    @overload
    def features(self, interval: None = None) -> pd.DataFrame: ...
    @overload
    def features(self, interval: float) -> Interval[pd.DataFrame]: ...
    def features(self, interval: float | None = None) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return the features in the data's units, as (feature, column)."""
        arrays = self._alignment.summary(self._columns.right, interval) * self.model.unit
        return labelled(list(arrays), self._index, self._matrix.columns)

    def activations(self) -> pd.DataFrame:
        """Return the probability that each fitted row holds each feature."""
        return self._fitted_rows(held=True)

    def transform(self, x: object = None) -> pd.DataFrame:
        """Return the mean coefficient of each feature, for new rows or by default for the fitted ones.

        Under `IBPFeatures` that is the probability of holding it. New rows get a Monte Carlo estimate.
        """
        if x is None:
            return self._fitted_rows(held=False)
        (values, rows), draws = self._read(x, "x"), self._scoring_draws(np.flatnonzero(self._alignment.used))
        parts = [
            np.einsum("sr,skr->rk", softmax(log_weights, 0), self._alignment.ordered(left.swapaxes(1, 2), draws))
            for log_weights, left in self._annealed(values, draws)
        ]
        return pd.DataFrame(np.concatenate(parts), rows, self._index, float)

    def log_density(self, new: object) -> pd.Series:
        """Return each new row's log posterior predictive density, with its missing cells integrated out.

        This is an estimate by annealed importance sampling, which errs a little on the low side. It leaves out the
        small chance that the row has a feature of its own.
        """
        (x, rows), draws = self._read(new, "new"), self._scoring_draws(np.arange(len(self._alignment.used)))
        values = np.concatenate([logsumexp(log_weights, 0) for log_weights, _ in self._annealed(x, draws)])
        return pd.Series(self._in_units(values - np.log(len(draws)), x), rows, name="log_density")

    def plot(
        self, kind: str | None = None, *, shape: tuple[int, int] | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the ``"features"``, the ``"activations"``, or by default both.

        Parameters
        ----------
        kind
            One of the two.
        shape
            The height and width of an image, to show each feature as one.
        ax
            Matplotlib axes to draw one kind on, without `shape`.
        """
        from npbayes.models.features.plots import plot  # Matplotlib loads slowly

        return plot(self.features(), self.activations, kind, shape, ax)

    @cached_property
    def _alignment(self) -> Alignment:
        raw, likelihoods = self.raw, self.stored["sample_stats"]["total_log_likelihood"].values
        chances, likelihoods = raw["probabilities"].values, likelihoods[:, raw["kept"].values]
        scores = likelihoods - self._matrix.shape[0] * (entr(chances) + entr(np.maximum(1 - chances, 0))).sum(2)
        return Alignment.of(raw["right"].values, chances, scores, self.model.weighted)

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(self._alignment.slots.shape[1], name="feature")

    def _fitted_rows(self, *, held: bool) -> pd.DataFrame:
        if self._is_tall:
            rows = self._implicit_rows()
            means = self._alignment.mean_of_shared(rows.chances if held else rows.means(slice(None)), held=held)
        else:
            means = self._alignment.mean(self.pooled("left"), held=held)
        return pd.DataFrame(means.T, self._matrix.rows, self._index)

    def _implicit_rows(self) -> MeanFieldRows:
        stored = {name: self.raw[name].values for name in SHARED if name in self.raw}
        return MeanFieldRows(self._columns.right, **stored)

    def _scoring_draws(self, among: Ints) -> Ints:
        wanted = int(np.clip(1000 / self.pooled("right").shape[1], 20, 200)) // 4 * 4
        return np.resize(among[spread_evenly(len(among), wanted)], wanted)

    def _annealed(self, x: Floats, draws: Ints) -> Iterator[tuple[Floats, Floats]]:
        features, probabilities, noise = (self.pooled(name)[draws] for name in ("right", "probabilities", "noise"))
        return annealed(self.model.weighted, x, features, probabilities, noise[:, 0])

    def _new_left(self, rng: np.random.Generator, draw: int, num_rows: int) -> Floats:
        probabilities = self.pooled("probabilities")[draw]
        held = rng.random((num_rows, len(probabilities))) < probabilities
        return np.asarray(held * (rng.normal(size=held.shape) if self.model.weighted else 1.0))

    def audited(self) -> dict[str, np.ndarray]:
        shares = audit.sizeable(self.raw["probabilities"].values, self._matrix.shape[0])
        return super().audited() | {"the features' shares": shares}

    def _model_checks(self) -> Iterator[Check]:
        counts, left_out = self.posterior["num_features"].values, self.stored["sample_stats"]["left_out"].values
        yield check_truncation(self.model.size, self.truncation_mode, counts, left_out)
        yield from check_agreement(self._alignment.agreeing)
        yield from super()._model_checks()

    def _findings(self) -> Findings:
        features = self.features()
        table = {
            "share of rows": self.activations().mean(),
            "length": np.sqrt((features**2).sum(axis=1)),
            "largest columns": [largest(row) for _, row in features.iterrows()],
        }
        return *self._headline("num_features"), pd.DataFrame(table)
