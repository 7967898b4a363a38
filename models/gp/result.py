"""Fitted Gaussian process regressions and classifiers."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, overload

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from scipy.special import expit

from npbayes.arrays import Floats
from npbayes.datasets.tables import Table, by_position, outcome_of, read_like
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import some
from npbayes.inference.groups import Groups
from npbayes.inference.intervals import Interval, central_interval
from npbayes.inference.memory import check_request
from npbayes.inference.result import Findings, Fit, SeparableData
from npbayes.inference.serialization import registered
from npbayes.models.gp.basis import with_basis
from npbayes.models.gp.definition import ProcessDefinition
from npbayes.models.gp.functions import Functions, Mixture
from npbayes.models.gp.groups import by_row, prior_groups
from npbayes.models.gp.reading import Data, outcomes
from npbayes.models.gp.report import check_basis, check_noise, check_residuals
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from npbayes.models.gp.plots import Band

_MAX_JOINT_POINTS = 5000
_NUM_PRIOR_DRAWS = 500
_NUM_RESIDUAL_DRAWS = 10
_MAX_UNASKED_COST = 1e11


class ProcessFit(Fit):
    """New inputs are matched by column name. Predictions average over 50 to 500 evenly spaced draws."""

    model: ProcessDefinition

    @overload
    def curve(self, x: object, interval: None = None) -> pd.Series: ...
    @overload
    def curve(self, x: object, interval: float) -> Interval[pd.Series]: ...
    def curve(self, x: object, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the posterior mean of the function at each row of `x`. A classifier's is the log odds.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), whose ends bound the function and not a new y.
        """
        return self._summarise(x, interval, noisy=False)

    def sample_curves(self, x: object, n: int = 1, seed: int = 0) -> pd.DataFrame:
        """Draw `n` functions from the posterior, with a column for each, at up to 5,000 rows of `x`."""
        check_count("n", n, 1)
        check_count("seed", seed)
        table, rng = self._inputs(x), np.random.default_rng(seed)
        if len(table.rows) > _MAX_JOINT_POINTS:
            raise ValueError(f"x has {len(table.rows):,} rows, and curves are drawn at {_MAX_JOINT_POINTS:,} at most")
        check_request(f"{n:,} curves", 16.0 * n * len(table.rows), "draw them in parts")
        paths = self._functions.paths(rng, rng.integers(self._functions.num_draws, size=n), table.values)
        return pd.DataFrame(paths.T, table.rows, pd.RangeIndex(n, name="curve"))

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw `n` new rows together: inputs picked from the fitted ones, and outcomes around one random function."""
        check_count("n", n)
        check_count("seed", seed)
        data, functions, rng = self._data, self._functions, np.random.default_rng(seed)
        check_request(f"{n:,} rows", 16.0 * n * (len(data.x.columns) + 1), "draw them in parts")
        draw, rows = rng.integers(functions.num_draws, size=1), rng.integers(len(data.y), size=n)
        y = functions.outcomes(rng, draw, functions.paths(rng, draw)[:, rows])[0]
        return pd.concat([pd.DataFrame(data.x.values[rows], columns=data.x.columns), data.labelled(y)], axis=1)

    def plot(self, columns: object = None, ax: "Axes | None" = None) -> "Figure":
        """Draw the curve with its 90% band. Among several inputs, each has a panel with the others at their medians.

        Parameters
        ----------
        columns
            The inputs to show. By default the first six.
        ax
            Matplotlib axes, for one input.
        """
        from npbayes.models.gp.plots import plot  # Matplotlib loads slowly

        return plot(self._data, *self._bands(), columns, ax)

    @abstractmethod
    def _bands(self) -> tuple["Band", "Band | None"]:
        """Return what the picture shows of the curve, and of new rows."""

    @cached_property
    def _data(self) -> Data:
        return Data.of_groups(self.stored)

    @cached_property
    def _functions(self) -> Functions:
        group = self.posterior.assign(self.stored.get("latent", {}))
        draws = {str(name): array.values for name, array in group.items()}
        return Functions.of(with_basis(self.model.target(self._data), self.model.basis), draws)

    @property
    def _is_exact(self) -> bool:
        return isinstance(self.model.basis, str)

    def _inputs(self, x: object) -> Table:
        return read_like(x, self._data.x, "x")

    def _outcomes(self, x: object, y: object, table: Table) -> Floats:
        return outcomes(by_position(outcome_of(x, y, self._data.name), table.rows, "y"), self._data.classes)

    def _summarise(self, x: object, interval: float | None, *, noisy: bool) -> pd.Series | Interval[pd.Series]:
        table, ends_at = self._inputs(x), [] if interval is None else central_interval(interval)
        found = self._functions.summarised(
            table.values, lambda _, at: [at.means.mean(0), *map(at.quantile, ends_at)], noisy=noisy
        )
        series = [pd.Series(values, table.rows, name=self._data.name) for values in found]
        return Interval(*series) if ends_at else series[0]

    def _label_free(self) -> Mapping[Hashable, xr.DataArray]:
        return self.posterior[list(self.model.process.priors)]

    def _chain_checks(self) -> Iterator[Check]:
        if "sample_stats" in self.stored:
            return super()._chain_checks()
        return iter([Check("chains", "ok", "none are needed, since every hyperparameter is fixed.")])

    def _model_checks(self) -> Iterator[Check]:
        if mode := self.posterior.attrs["missed_peak"]:
            advice = "Give priors that choose between them."
            yield Check("peaks", "failure", f"the draws miss a rival mode of the posterior, at {mode}. {advice}")
        if not self._is_exact:
            yield check_basis(self._functions)
        x, y = self._data.x.values, self._data.y
        if len(y) < 2:
            return
        f, scale = self._functions.summarised(x, lambda _, at: np.mean(at, 1), max_draws=_NUM_RESIDUAL_DRAWS)
        yield check_residuals(x, y - (f if self._data.classes is None else expit(f)), is_exact=self._is_exact)
        if self._data.classes is None:
            # The mean's residuals would shrink where rows are sparse. Those of a draw have the noise's own size.
            noise = y - np.random.default_rng(0).normal(f, scale)
            inputs = {f"input {name!r}": column for name, column in zip(self._data.x.columns, x.T, strict=True)}
            yield from check_noise(noise, inputs | {"the curve's height": f})

    def _findings(self) -> Findings:
        data = self._data
        rows, inputs = some(len(data.y), "row"), some(len(data.x.columns), "input")
        title = f"{type(self.model).__name__} fitted to {rows} of {inputs}"
        findings = {
            "Function": "exact." if self._is_exact else f"on {some(np.shape(self.model.basis)[0], 'basis function')}."
        }
        if data.classes is not None:
            findings["Classes"] = "the curve is the log odds of {1!r} against {0!r}.".format(*data.classes.tolist())
        return title, findings, self.summary()

    def loo_unit(self, log_likelihood: xr.Dataset) -> str:
        return "observation given the others"

    def separable_data(self) -> SeparableData:
        x, outcomes = self._data.x, self._data.labelled(self._data.y, self._data.x.rows)
        return SeparableData((pd.DataFrame(x.values, x.rows, x.columns), outcomes), "outcome given its inputs")

    def _log_likelihood_bytes(self) -> float:
        """One that would take long to compute waits for a request, like one that is too large."""
        is_quick = self._functions.num_draws * self._functions.target.cost <= _MAX_UNASKED_COST
        return 8.0 * self._functions.num_draws * len(self._data.y) if is_quick else np.inf

    def _make_groups(self, name: str, seed: int) -> Groups:
        functions, data = self._functions, self._data
        num_draws = _NUM_PRIOR_DRAWS if name == "prior" else functions.num_draws
        check_request(f"the group {name}", 16.0 * num_draws * len(data.y), "fit to fewer rows or with fewer draws")
        if name == "prior":
            return prior_groups(self.model, data, num_draws, seed)
        rng, draws = np.random.default_rng(seed), np.arange(num_draws)
        if name == "posterior_predictive":
            values = functions.outcomes(rng, draws, functions.paths(rng, draws))
        elif functions.draws:
            values = functions.pointwise()
        else:  # with nothing learned the exact values are constant, which ArviZ refuses
            values = scipy.stats.norm.logpdf(data.y, functions.paths(rng, draws), functions.noise_scales(draws))
        return {name: by_row(data, values, self.posterior.sizes["chain"])}


@registered("GPRegressionFit")
class GPRegressionFit(ProcessFit):
    """A fitted `GPRegression`.

    ``idata.posterior`` holds the learned hyperparameters, or the fixed ones if none is learned. The unit of ``az.loo``
    is an observation given the others, with the function summed out unless nothing is learned. New inputs are matched
    by column name, and predictions average over 50 to 500 evenly spaced draws.
    """

    @overload
    def predict(self, x: object, interval: None = None) -> pd.Series: ...
    @overload
    def predict(self, x: object, interval: float) -> Interval[pd.Series]: ...
    def predict(self, x: object, interval: float | None = None) -> pd.Series | Interval[pd.Series]:
        """Return the mean of y at each row of `x`.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), whose ends bound a new y. For the function
        alone, use `curve`.
        """
        return self._summarise(x, interval, noisy=True)

    def log_density(self, x: object, y: object = None) -> pd.Series:
        """Return the log posterior predictive density of each y given its x. Without `y`, `x` holds its column too."""
        table = self._inputs(x)
        values = self._outcomes(x, y, table)
        found = self._functions.summarised(table.values, lambda block, at: at.log_density(values[block]), noisy=True)
        return pd.Series(found, table.rows, name="log_density")

    def _bands(self) -> tuple["Band", "Band"]:
        return lambda x: self.curve(x, 0.9), lambda x: self.predict(x, 0.9)


@registered("GPClassificationFit")
class GPClassificationFit(ProcessFit):
    """A fitted `GPClassification`.

    ``idata.posterior`` holds the hyperparameters, and ``idata.latent`` the weights of the basis functions. The unit of
    ``az.loo`` is an observation, which given the function does not depend on the others. New inputs are matched by
    column name, and predictions average over up to 500 evenly spaced draws.
    """

    def predict(self, x: object) -> pd.Series:
        """Return the more probable class at each row of `x`."""
        chances = self.predict_proba(x)
        return pd.Series(chances.columns[chances.to_numpy().argmax(1)], chances.index, name=self._data.name)

    @overload
    def predict_proba(self, x: object, interval: None = None) -> pd.DataFrame: ...
    @overload
    def predict_proba(self, x: object, interval: float) -> Interval[pd.DataFrame]: ...
    def predict_proba(self, x: object, interval: float | None = None) -> pd.DataFrame | Interval[pd.DataFrame]:
        """Return each class's probability at each row of `x`.

        An `interval` such as 0.9 gives the triple (mean, lower, upper) of such tables.
        """
        table, ends_at = self._inputs(x), [] if interval is None else central_interval(interval)
        mean, *ends = self._functions.summarised(
            table.values, lambda _, at: [at.chance(), *(expit(at.quantile(p)) for p in ends_at)]
        )
        pairs = zip([mean, *ends[::-1]], [mean, *ends], strict=True)
        tables = [pd.DataFrame(np.column_stack([1 - a, b]), table.rows, self._data.classes) for a, b in pairs]
        return Interval(*tables) if ends_at else tables[0]

    def log_density(self, x: object, y: object = None) -> pd.Series:
        """Return the log posterior predictive probability of each y given its x.

        Without `y`, `x` holds its column too.
        """
        table = self._inputs(x)
        signs = 2 * self._outcomes(x, y, table) - 1
        found = self._functions.summarised(
            table.values, lambda block, at: Mixture(signs[block] * at.means, at.scales).chance()
        )
        return pd.Series(np.log(found), table.rows, name="log_density")

    def _bands(self) -> tuple["Band", None]:
        return lambda x: Interval(*(table.iloc[:, 1] for table in self.predict_proba(x, 0.9))), None
