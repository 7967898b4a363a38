"""What a fitted feature model offers."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr, logsumexp, softmax

from npbayes.inference.diagnostics import Check
from npbayes.inference.intervals import labelled, spread_evenly, summarised
from npbayes.inference.serialization import registered
from npbayes.models.features.alignment import Alignment
from npbayes.models.features.coefficients import Coefficients
from npbayes.models.features.scoring import annealed
from npbayes.models.matrix.result import MatrixFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SHARE_FULL = 0.05


def binds(num_features: NDArray[Any], level: int) -> bool:
    return bool(np.mean(num_features >= level) > _MAX_SHARE_FULL)


@registered("FeatureFit")
class FeatureFit(MatrixFit):
    """A fitted feature model. Methods that take an `interval` then return the triple (mean, lower, upper).

    Features are matched across draws and chains, and numbered from the commonest. Those in under half of the draws are
    left out of `features`, `activations` and `transform`, as are chains that found other features than the best chain.
    `reconstruct` and `impute` use everything. The unit of ``az.loo`` is an observed cell, given its row's coefficients.
    """

    def features(self, interval: float | None = None) -> Any:
        """Return the features in the data's units, as (feature, column)."""
        alignment, right = self._alignment, self.pooled("right")
        arrays = np.zeros((1 if interval is None else 3, len(self._index), right.shape[2]))
        for k, (slots, signs) in enumerate(zip(alignment.slots.T, alignment.signs.T, strict=True)):
            draws = (right[np.arange(len(right)), slots] * signs[:, None])[signs != 0]
            arrays[:, k] = summarised(lambda block, draws=draws: draws[:, block], draws.shape[1], len(draws), interval)  # type: ignore[misc]
        return labelled(list(arrays * self.model.scale), self._index, self._matrix.columns)

    def activations(self) -> pd.DataFrame:
        """Return the probability that each fitted row holds each feature."""
        if self._is_tall:
            return self._mean_by_slot(self.raw["chances"].values, np.abs(self._alignment.signs))
        return self._mean_by_row(lambda left: left != 0)

    def transform(self, x: Any = None) -> pd.DataFrame:
        """Return the mean coefficient of each feature, for new rows or by default for the fitted ones.

        Under `IBPFeatures` that is the probability of holding it. New rows get a Monte Carlo estimate.
        """
        if x is None and self._is_tall:
            return self._mean_by_slot(self._mean_left(slice(None)), self._alignment.signs)
        if x is None:
            return self._mean_by_row(lambda left: left)
        (values, rows), draws = self._read(x, "x"), self._scoring_draws(np.flatnonzero(self._used))
        parts = [
            np.einsum("sr,skr->rk", softmax(log_weights, 0), self._alignment.ordered(left.swapaxes(1, 2), draws))
            for log_weights, left in self._annealed(values, draws)
        ]
        return pd.DataFrame(np.concatenate(parts), rows, self._index, float)

    def log_density(self, new: Any) -> pd.Series:
        """Return each new row's log posterior predictive density, with its missing cells integrated out.

        This is an estimate by annealed importance sampling, which errs a little on the low side. It leaves out the
        small chance that the row has a feature of its own.
        """
        (x, rows), draws = self._read(new, "new"), self._scoring_draws(np.arange(len(self._used)))
        values = np.concatenate([logsumexp(log_weights, 0) for log_weights, _ in self._annealed(x, draws)])
        return pd.Series(self._in_units(values - np.log(len(draws)), x), rows, name="log_density")

    def plot(self, kind: str | None = None, *, shape: tuple[int, int] | None = None, ax: Any = None) -> "Figure":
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

        return plot(self, kind, shape, ax)

    @cached_property
    def _alignment(self) -> Alignment:
        raw, likelihoods = self.raw, self.stored["sample_stats"]["total_log_likelihood"].values
        chances, likelihoods = raw["probabilities"].values, likelihoods[:, raw["kept"].values]
        scores = likelihoods - self._matrix.shape[0] * (entr(chances) + entr(np.maximum(1 - chances, 0))).sum(2)
        return Alignment.of(raw["right"].values, chances, scores, self.model._weighted)

    @property
    def _used(self) -> NDArray[np.bool_]:
        return np.repeat(self._alignment.agreeing, self.raw.sizes["kept"])

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(self._alignment.slots.shape[1], name="feature")

    def _mean_by_row(self, quantity: Any) -> pd.DataFrame:
        left, draws = self.pooled("left"), np.flatnonzero(self._used)[:, None]
        total = sum(quantity(self._alignment.ordered(left[draw], draw))[0].astype(float) for draw in draws)
        return pd.DataFrame(np.transpose(total) / len(draws), self._matrix.rows, self._index)

    def _mean_by_slot(self, by_slot: NDArray[Any], signs: NDArray[Any]) -> pd.DataFrame:
        """Average over the draws' matches an array that all draws share."""
        shares = (np.eye(len(by_slot))[self._alignment.slots] * signs[..., None])[self._used].mean(0)
        return pd.DataFrame((shares @ by_slot).T, self._matrix.rows, self._index)

    def _mean_left(self, rows: Any) -> NDArray[Any]:
        raw = self.raw
        return np.asarray(raw["chances"].values[:, rows] * (raw["weights"].values[:, rows] if "weights" in raw else 1))

    def _mean_signal(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._mean_left(rows).T @ self.pooled("right").mean(0, dtype=float))

    def _drawn_left(self, rng: np.random.Generator, rows: NDArray[Any]) -> NDArray[Any]:
        raw, shape = self.raw, (*self.pooled("right").shape[:2], len(rows))
        held = rng.random(shape) < raw["chances"].values[:, rows]
        if "weights" not in raw:
            return np.asarray(held)
        spreads = np.sqrt(raw["variances"].values)[:, None]
        return np.asarray(held * (raw["weights"].values[:, rows] + spreads * rng.standard_normal(shape)))

    def _scoring_draws(self, among: NDArray[np.int64]) -> NDArray[np.int64]:
        wanted = int(np.clip(1000 / self.pooled("right").shape[1], 20, 200)) // 4 * 4
        return np.resize(among[spread_evenly(len(among), wanted)], wanted)

    def _annealed(self, x: NDArray[Any], draws: NDArray[np.int64]) -> Any:
        features, probabilities, noise = (self.pooled(name)[draws] for name in ("right", "probabilities", "noise"))
        return annealed(Coefficients(self.model._weighted), x, features, probabilities, noise[:, 0])

    def _new_left(self, rng: np.random.Generator, draw: int, num_rows: int) -> NDArray[Any]:
        probabilities = self.pooled("probabilities")[draw]
        held = rng.random((num_rows, len(probabilities))) < probabilities
        return np.asarray(held * (rng.normal(size=held.shape) if self.model._weighted else 1.0))

    def _model_checks(self) -> Iterator[Check]:
        mode, level, counts = (
            self.truncation_mode,
            self.model.truncation,
            self.posterior["num_features"].values,
        )
        if mode == "infinite":
            yield Check("truncation", "ok", "none; the sampler targets the infinite process, and leaves out no mass.")
        elif binds(counts, level):
            cap, mass = (
                " at this engine's cap" * (mode == "automatic"),
                float(self.stored["sample_stats"]["left_out"].mean()),
            )
            found = f"{np.mean(counts >= level):.0%} of the draws use all {level} features; a row lacks {mass:.2g}"
            advice = f"Try truncation={2 * level}, or method='gibbs' with truncation='auto', which needs none."
            yield Check("truncation", "failure", f"it binds{cap}: {found}. {advice}")
        else:
            yield Check("truncation", "ok", f"level {level} has features to spare, and does not bind.")
        if others := np.count_nonzero(~self._alignment.agreeing):
            found = f"{others} of the chains found other features than the best one, so the data allow many sets"
            yield Check(
                "features", "notice", f"{found}. features() gives the best chain's; do not read much into them."
            )
        yield from super()._model_checks()

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        features = self.features()
        leading = [", ".join(map(str, row.abs().nlargest(5).index)) for _, row in features.iterrows()]
        table = {
            "share of rows": self.activations().mean(),
            "length": np.sqrt((features**2).sum(axis=1)),
            "largest columns": leading,
        }
        return *self._headline("num_features"), pd.DataFrame(table)
