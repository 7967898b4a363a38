"""What fitted Gaussian process regressions and classifiers share."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.infer import Predictive
from scipy.special import expit
from scipy.stats import norm

from npbayes.arrays import Floats
from npbayes.datasets.tables import Table, by_position, outcome_of, read_like
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import some
from npbayes.inference.groups import Groups, draws_dataset
from npbayes.inference.intervals import Interval, central_interval
from npbayes.inference.memory import check_request
from npbayes.inference.result import Fit, SeparableData
from npbayes.models.gp.basis import with_basis
from npbayes.models.gp.checks import check_basis, check_residuals
from npbayes.models.gp.functions import Functions, Mixture, hyperparameter_group
from npbayes.models.gp.reading import Data, outcomes
from npbayes.models.gp.threads import one_blas_thread
from npbayes.priors.checks import check_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_JOINT_POINTS = 5000
_NUM_PRIOR_DRAWS = 500
_NUM_RESIDUAL_DRAWS = 10
_MAX_UNASKED_COST = 1e11


class ProcessFit(Fit):
    """New inputs are matched by column name. Predictions average over 50 to 500 evenly spaced draws."""

    def curve(self, x: Any, interval: float | None = None) -> Any:
        """Return the posterior mean of the function at each row of `x`. A classifier's is the log odds.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), whose ends bound the function and not a new y.
        """
        return self._summarise(x, interval, noisy=False)

    def sample_curves(self, x: Any, n: int = 1, seed: int = 0) -> pd.DataFrame:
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
        outcome = pd.Series(y if data.classes is None else data.classes[y.astype(int)], name=data.name)
        return pd.concat([pd.DataFrame(data.x.values[rows], columns=data.x.columns), outcome], axis=1)

    def plot(self, columns: Any = None, ax: Any = None) -> "Figure":
        """Draw the curve with its 90% band. Among several inputs, each has a panel with the others at their medians.

        Parameters
        ----------
        columns
            The inputs to show. By default the first six.
        ax
            Matplotlib axes, for one input.
        """
        from npbayes.models.gp.plots import plot  # Matplotlib loads slowly

        return plot(self, columns, ax)

    @cached_property
    def _data(self) -> Data:
        return Data.of_groups(self.stored)

    @cached_property
    def _functions(self) -> Functions:
        group = self.posterior.assign(self.stored.get("latent", {}))
        draws = {str(name): array.values for name, array in group.items()}
        return Functions.of(with_basis(self.model._target(self._data), self.model.basis), draws)

    @property
    def _is_exact(self) -> bool:
        return isinstance(self.model.basis, str)

    def _inputs(self, x: Any) -> Table:
        return read_like(x, self._data.x, "x")

    def _outcomes(self, x: Any, y: Any, table: Table) -> Floats:
        return outcomes(by_position(outcome_of(x, y, self._data.name), table.rows, "y"), self._data.classes)

    def _over(self, x: Floats, summary: Callable[[slice, Mixture], Any], **options: Any) -> Floats:
        return np.concatenate([summary(*part) for part in self._functions.marginals(x, **options)], -1)

    def _summarise(self, x: Any, interval: float | None, *, noisy: bool) -> Any:
        table, levels = self._inputs(x), [] if interval is None else central_interval(interval)
        found = self._over(table.values, lambda _, law: [law.means.mean(0), *map(law.quantile, levels)], noisy=noisy)
        series = [pd.Series(values, table.rows, name=self._data.name) for values in found]
        return Interval(*series) if levels else series[0]

    def _label_free(self) -> Mapping[Any, xr.DataArray]:
        return self.posterior[list(self.model._process.priors)]

    def _chain_checks(self) -> Iterator[Check]:
        if "sample_stats" in self.stored:
            return super()._chain_checks()
        return iter([Check("chains", "ok", "none are needed, since every hyperparameter is fixed.")])

    def _model_checks(self) -> Iterator[Check]:
        if peak := self.posterior.attrs["missed_peak"]:
            advice = "Give priors that choose between them."
            yield Check("peaks", "failure", f"the draws miss a rival peak of the posterior, at {peak}. {advice}")
        if not self._is_exact:
            yield check_basis(self._functions)
        x, y = self._data.x.values, self._data.y
        if len(y) > 1:
            f = self._over(x, lambda _, law: law.means.mean(0), most=_NUM_RESIDUAL_DRAWS)
            yield check_residuals(x, y - (f if self._data.classes is None else expit(f)), is_exact=self._is_exact)

    def _findings(self) -> tuple[str, dict[str, str], pd.DataFrame]:
        data = self._data
        title = (
            f"{type(self.model).__name__} fitted to {some(len(data.y), 'row')} of {some(len(data.x.columns), 'input')}"
        )
        findings = {"Function": "exact." if self._is_exact else f"on {some(len(self.model.basis), 'basis function')}."}
        if data.classes is not None:
            findings["Classes"] = "the curve is the log odds of {1!r} against {0!r}.".format(*data.classes.tolist())
        return title, findings, self.summary()

    def loo_unit(self, log_likelihood: xr.Dataset) -> str:
        return "observation given the others"

    def separable_data(self) -> SeparableData:
        x, y, classes = self._data.x, self._data.y, self._data.classes
        outcomes = pd.Series(y if classes is None else classes[y.astype(int)], x.rows, name=self._data.name)
        return SeparableData((pd.DataFrame(x.values, x.rows, x.columns), outcomes), "outcome given its inputs")

    def _log_likelihood_bytes(self) -> float:
        """One that would take long to compute waits for a request, like one that is too large."""
        is_quick = self._functions.num_draws * self._functions.target.cost <= _MAX_UNASKED_COST
        return 8.0 * self._functions.num_draws * len(self._data.y) if is_quick else np.inf

    def _make_groups(self, name: str, seed: int) -> Groups:
        functions, shape = self._functions, (self.posterior.sizes["chain"], self.posterior.sizes["draw"])
        num_draws = _NUM_PRIOR_DRAWS if name == "prior" else functions.num_draws
        check_request(
            f"the group {name}", 16.0 * num_draws * len(self._data.y), "fit to fewer rows or with fewer draws"
        )
        rng, draws = np.random.default_rng(seed), np.arange(num_draws)
        if name == "log_likelihood" and functions.draws:
            return {name: self._by_row(functions.pointwise(), shape)}
        if name == "log_likelihood":  # with nothing learned the exact values are constant, which ArviZ refuses
            found = norm.logpdf(self._data.y, functions.paths(rng, draws), self.model.noise_scale)
            return {name: self._by_row(found, shape)}
        if name == "posterior_predictive":
            return {name: self._by_row(functions.outcomes(rng, draws, functions.paths(rng, draws)), shape)}
        process, x = self.model._process, self._data.x
        with jax.enable_x64(True), one_blas_thread():
            predictive = Predictive(self.model, num_samples=num_draws, return_sites=[*process.priors, "y"])
            drawn = jax.device_get(predictive(jax.random.PRNGKey(seed), x.values))
        groups = {"prior_predictive": self._by_row(drawn.pop("y").astype(float), (1, num_draws))}
        return groups | ({"prior": hyperparameter_group(process, drawn, (1, num_draws), x.columns)} if drawn else {})

    def _by_row(self, values: Floats, shape: tuple[int, int]) -> Any:
        rows = self.stored["observed_data"]["row"].values
        return draws_dataset({"y": (("row",), values.reshape(*shape, -1))}, row=rows)
