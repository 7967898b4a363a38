"""What a fitted Pólya tree offers."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.tables import aligned
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import number, some
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.indexes import decode_index
from npbayes.inference.intervals import Interval, blocks, spread_evenly, summarised
from npbayes.inference.memory import check_request
from npbayes.inference.result import Findings, Fit, SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.polya.bases import locate, quantiles
from npbayes.models.polya.conjugate import Trees, levels_at
from npbayes.models.polya.definition import PolyaDefinition
from npbayes.models.polya.reading import read_values
from npbayes.priors.checks import check_count
from npbayes.priors.polya import cell_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_BAND_DRAWS = 2000
_NUM_PRIOR_DRAWS = 500
_FEW_SHIFTS = 5
_CROWDED_SHARE = 0.05
_CROWDED_ROWS = 10


@registered("PolyaFit")
class PolyaFit(Fit):
    """A fitted Pólya tree.

    ``idata.posterior`` holds the ``precision``, if it is learned, and the ``median`` of the distribution. The unit of
    ``az.loo`` is a row, with the tree summed out given the other rows unless the precision is fixed. Means use the
    conjugate posterior at every draw of the precision and the shift, and bands use 2,000 random trees.
    """

    model: PolyaDefinition

    @overload
    def density(self, grid: object, interval: None = None) -> pd.Series: ...
    @overload
    def density(self, grid: object, interval: float) -> Interval[pd.Series]: ...
    def density(self, grid: object, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the posterior mean density at each point of `grid`, indexed by the points.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), a credible band that holds point by point.
        """
        points = self._read(grid, "grid")
        cells, log_base = self.model.cells(points.to_numpy())
        scale = np.exp(log_base) * len(self._mean_masses)
        return self._with_band(lambda masses, at: masses[:, cells[at]] * scale[at], points, interval, "density")

    @overload
    def cdf(self, grid: object, interval: None = None) -> pd.Series: ...
    @overload
    def cdf(self, grid: object, interval: float) -> Interval[pd.Series]: ...
    def cdf(self, grid: object, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the probability of a value at or below each point of `grid`, with an `interval` as for `density`."""
        points = self._read(grid, "grid")
        cells, through = cell_of(locate(self.model.fitted_base, points)[0], len(self._mean_masses))

        def below(masses: Floats, at: slice) -> Floats:
            return np.asarray(masses.cumsum(1)[:, cells[at]] - masses[:, cells[at]] * (1 - through[at])).clip(0, 1)

        return self._with_band(below, points, interval, "cdf")

    def log_density(self, new: object) -> pd.Series:
        """Return the log posterior predictive density of each new value. It is −inf outside the base's support."""
        points = self._read(new, "new")
        cells, log_base = self.model.cells(points.to_numpy())
        log_ratios = np.log(self._mean_masses * len(self._mean_masses))
        return pd.Series(log_base + log_ratios[cells], points.index, name="log_density")

    def sample(self, n: int, seed: int = 0) -> pd.Series:
        """Draw `n` independent values from the posterior predictive distribution."""
        check_count("n", n)
        check_count("seed", seed)
        check_request(f"{n:,} values", 32.0 * n, "draw them in parts")
        levels = levels_at(self._mean_masses[None], np.random.default_rng(seed).random((1, n)))[0]
        return pd.Series(quantiles(self.model.fitted_base, levels), name=self._values.name)

    def plot(self) -> "Figure":
        """Draw the density and the distribution function, with 90% bands, beside the data and the base."""
        from npbayes.models.polya.plots import grid_for, plot  # Matplotlib loads slowly

        grid = grid_for(self._values if self._values.nunique() > 1 else self.sample(200), self.model.ends)
        return plot(
            self._values, self._unrounded, self.model.fitted_base, grid, self.density(grid, 0.9), self.cdf(grid, 0.9)
        )

    def _read(self, points: object, argument: str) -> pd.Series:
        return read_values(aligned(points, pd.Index([self._values.name]), argument), argument)

    def _with_band(
        self, of: Callable[[Floats, slice], Floats], points: pd.Series, interval: float | None, name: str
    ) -> pd.Series | Interval:
        found = [of(self._mean_masses[None], slice(None))[0]]
        if interval is not None:
            found += summarised(lambda at: of(self._random_masses, at), len(points), _MAX_BAND_DRAWS, interval)[1:]
        series = [pd.Series(values, pd.Index(points), name=name) for values in found]
        return series[0] if interval is None else Interval(*series)

    @cached_property
    def _values(self) -> pd.Series:
        observed = self.stored["observed_data"]
        rows, columns = (decode_index(observed.attrs[name]) for name in ("rows", "columns"))
        return pd.Series(observed["x"].values, rows, name=columns[0])

    @cached_property
    def _unrounded(self) -> Floats:
        return np.asarray(self.model.unrounded(self._values))

    @cached_property
    def _trees(self) -> Trees:
        shifts = self.stored["sample_stats"]["shift"].values.ravel()
        precisions = np.ravel(self.model.hyperparameters.fixed.get("precision") or self.posterior["precision"])
        return Trees(self.model.cell_counts(self._unrounded), np.broadcast_to(precisions, shifts.shape), shifts)

    def _in_blocks(self, trees: Trees) -> Iterator[Trees]:
        return (trees.subset(block) for block in blocks(len(trees.shifts), 16 * len(trees.cell_counts)))

    @cached_property
    def _mean_masses(self) -> Floats:
        totals = [np.exp(trees.expected_log_masses()).sum(0) for trees in self._in_blocks(self._trees)]
        return np.asarray(np.sum(totals, 0) / len(self._trees.shifts))

    @cached_property
    def _random_masses(self) -> Floats:
        """A short run still gets its full number of trees, by visiting its draws again."""
        draws = np.resize(spread_evenly(len(self._trees.shifts), _MAX_BAND_DRAWS), _MAX_BAND_DRAWS)
        rng = np.random.default_rng([self.run.seed, 1])
        return np.concatenate([trees.draw_masses(rng) for trees in self._in_blocks(self._trees.subset(draws))])

    def _model_checks(self) -> Iterator[Check]:
        counts, rows = self._trees.cell_counts, len(self._values)
        text = f"the fullest of {len(counts):,} cells holds {counts.max():,} of {some(rows, 'row')}."
        if counts.max() >= max(_CROWDED_ROWS, _CROWDED_SHARE * rows):
            advice = "Within a cell the density has the base's shape. Raise depth, give a closer base, or take logs."
            yield Check("depth", "notice", f"{text} {advice}")
        else:
            yield Check("depth", "ok", text)
        if self.model.resolution:
            step = f"{self.model.resolution:.4g}"
            yield Check("ties", "notice", f"taken as rounded to {step}, and spread over that. Set resolution= if not.")
        if self.model.shifted:
            shares = np.bincount(self._trees.shifts) / len(self._trees.shifts)
            in_play = 1 / float(shares @ shares)
            text = f"the posterior averages over about {in_play:.0f} of {len(counts):,}."
            few = in_play < _FEW_SHIFTS
            yield Check("shifts", "notice" if few else "ok", text + few * " Steps in the density may be their edges.")

    def _findings(self) -> Findings:
        levels = levels_at(self._mean_masses[None], np.array([[0.05, 0.5, 0.95]]))[0]
        low, middle, high = map(number, quantiles(self.model.fitted_base, levels))
        findings = {"A new value": f"has median {middle}, and lies from {low} to {high} with probability 0.9."}
        return f"PolyaTree fitted to {some(len(self._values), 'row')}", findings, self.summary()

    def separable_data(self) -> SeparableData:
        return SeparableData((self._values,))

    def _log_likelihood_bytes(self) -> float:
        return 8.0 * len(self._trees.shifts) * len(self._values)

    def _make_groups(self, name: str, seed: int) -> Groups:
        check_request(f"the group {name}", self._log_likelihood_bytes(), "fit again with a smaller num_samples")
        rng, shape = np.random.default_rng(seed), self.posterior["median"].shape
        if name == "log_likelihood":
            cells, log_base = self.model.cells(self._unrounded)
            parts = [self._log_masses_for_loo(rng, trees)[:, cells] for trees in self._in_blocks(self._trees)]
            return {name: self._by_row(np.concatenate(parts) + log_base + np.log(len(self._mean_masses)), shape)}
        if name == "posterior_predictive":
            return {name: self._by_row(self._simulate(rng, self._trees)[:, 1:], shape)}
        precisions = self.model.hyperparameters.prior_draws(seed, _NUM_PRIOR_DRAWS)["precision"]
        empty = np.zeros_like(self._trees.cell_counts)
        shifts = rng.integers(len(empty) if self.model.shifted else 1, size=_NUM_PRIOR_DRAWS)
        drawn = self._simulate(rng, Trees(empty, precisions, shifts))
        prior = draws_dataset({"precision": precisions[None], "median": drawn[None, :, 0]})
        return {"prior": prior[list(self.posterior)], "prior_predictive": self._by_row(drawn[:, 1:], (1, -1))}

    def _log_masses_for_loo(self, rng: np.random.Generator, trees: Trees) -> Floats:
        """At a fixed precision the exact values hardly differ between draws, and ArviZ refuses that. Trees do."""
        if "precision" in self.posterior:
            return trees.expected_log_masses(leave_one_out=True)
        return np.asarray(np.log(trees.draw_masses(rng).clip(np.finfo(float).tiny)))

    def _simulate(self, rng: np.random.Generator, trees: Trees) -> Floats:
        """Draw each tree, and return its median followed by a data set from it."""
        levels = []
        for block in self._in_blocks(trees):
            chances = np.pad(rng.random((len(block.shifts), len(self._values))), ((0, 0), (1, 0)), constant_values=0.5)
            levels.append(levels_at(block.draw_masses(rng), chances))
        return quantiles(self.model.fitted_base, np.concatenate(levels))

    def _by_row(self, values: Floats, shape: tuple[int, ...]) -> xr.Dataset:
        rows = self.stored["observed_data"]["row"].values
        return draws_dataset({"x": (("row",), values.reshape(*shape, len(rows)))}, row=rows)
