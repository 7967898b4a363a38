"""What a fitted Gaussian process says about the outcome of new rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from npbayes.inference.intervals import Interval, central_interval
from npbayes.inference.serialization import registered
from npbayes.models.gp.base_result import ProcessFit
from npbayes.models.gp.functions import Mixture


@registered("GPRegressionFit")
class GPRegressionFit(ProcessFit):
    """A fitted `GPRegression`.

    ``idata.posterior`` holds the learned hyperparameters, or the fixed ones if none is learned. The unit of ``az.loo``
    is an observation given the others, with the function summed out unless nothing is learned. New inputs are matched
    by column name, and predictions average over 50 to 500 evenly spaced draws.
    """

    def predict(self, x: Any, interval: float | None = None) -> Any:
        """Return the mean of y at each row of `x`.

        An `interval` such as 0.9 gives the triple (mean, lower, upper), whose ends bound a new y. For the function
        alone, use `curve`.
        """
        return self._summarise(x, interval, noisy=True)

    def log_density(self, x: Any, y: Any = None) -> pd.Series:
        """Return the log posterior predictive density of each y given its x. Without `y`, `x` holds its column too."""
        table = self._inputs(x)
        values = self._outcomes(x, y, table)
        found = self._over(table.values, lambda block, law: law.log_density(values[block]), noisy=True)
        return pd.Series(found, table.rows, name="log_density")


@registered("GPClassificationFit")
class GPClassificationFit(ProcessFit):
    """A fitted `GPClassification`.

    ``idata.posterior`` holds the hyperparameters, and ``idata.latent`` the weights of the basis functions. The unit of
    ``az.loo`` is an observation, which given the function does not depend on the others. New inputs are matched by
    column name, and predictions average over up to 500 evenly spaced draws.
    """

    def predict(self, x: Any) -> pd.Series:
        """Return the more probable class at each row of `x`."""
        chances = self.predict_proba(x)
        return pd.Series(chances.columns[chances.to_numpy().argmax(1)], chances.index, name=self._data.name)

    def predict_proba(self, x: Any, interval: float | None = None) -> Any:
        """Return each class's probability at each row of `x`.

        An `interval` such as 0.9 gives the triple (mean, lower, upper) of such tables.
        """
        table, levels = self._inputs(x), [] if interval is None else central_interval(interval)
        mean, *ends = self._over(table.values, lambda _, law: [law.chance(), *(expit(law.quantile(p)) for p in levels)])
        pairs = zip([mean, *ends[::-1]], [mean, *ends], strict=True)
        tables = [pd.DataFrame(np.column_stack([1 - a, b]), table.rows, self._data.classes) for a, b in pairs]
        return Interval(*tables) if levels else tables[0]

    def log_density(self, x: Any, y: Any = None) -> pd.Series:
        """Return the log posterior predictive probability of each y given its x. Without `y`, `x` holds its column
        too."""
        table = self._inputs(x)
        signs = 2 * self._outcomes(x, y, table) - 1
        found = self._over(table.values, lambda block, law: Mixture(signs[block] * law.means, law.scales).chance())
        return pd.Series(np.log(found), table.rows, name="log_density")
