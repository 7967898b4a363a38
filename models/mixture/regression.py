"""The regression mixture as a NumPyro model."""

from dataclasses import dataclass
from typing import Any, Self

from npbayes.datasets.tables import Table
from npbayes.inference.protocol import Draws, Problem
from npbayes.inference.result import Run
from npbayes.inference.serialization import registered
from npbayes.models.mixture.definition import StickBreakingMixture
from npbayes.models.mixture.problem import MixtureProblem
from npbayes.models.mixture.results.regression import RegressionFit, joined
from npbayes.models.mixture.tables.parts import gaussian_parts


@registered("DPRegression")
@dataclass(frozen=True, eq=False, repr=False)
class DPRegression(StickBreakingMixture):
    """The whole distribution of y given x, from a Dirichlet process mixture of the two together.

    ::

        (x_i, y_i) ~ Σ_k w_k·component(θ_k),   so that   p(y | x) = Σ_k w_k(x)·Normal(y | a_k + b_k·x, σ_k²)

    Each Gaussian cluster is a linear model, whose weight w_k(x) follows how well the cluster explains x. So the mean
    may curve, the spread may change, and there may be several modes. Categorical inputs act through the weights. A
    categorical y gives classification. Fit it with ``fit(model, x, y)``. Any cell of either may be missing.

    The clusters must describe x as well, so with tens of inputs y has little say in them.

    Parameters
    ----------
    component
        The family of the columns of x and of y, which goes by its name or by ``"y"``. It must be categorical, or
        within a Gaussian with a full covariance. The default is that of `DPMixture`.
    concentration, truncation
        As for `DPMixture`.

    References
    ----------
    Müller, Erkanli and West (1996).
    """

    def __call__(self, x: Any = None, y: Any = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `x` and `y`, or draw `num_rows` rows of both from a resolved model."""
        super().__call__(None if x is None else joined(x, y), num_rows=num_rows)

    def resolve(self, x: Any, y: Any = None) -> Self:
        """Return a copy with the component and its defaults set from the data, and an integer truncation."""
        return self._read(joined(x, y))[0]

    def _read(self, data: Any, *, counters: bool = True) -> tuple[Self, Table]:
        if callable(self.component):
            raise TypeError("DPRegression needs a conjugate component, such as Gaussian() or Columns({...})")
        model, table = super()._read(data, counters=counters)
        last, name = len(table.columns) - 1, table.columns[-1]
        parts = [part.units.structure for part in gaussian_parts(model.component.make_units()) if last in part.places]
        if parts != ["full"] and not RegressionFit.classes_of(model.component, table.columns):
            raise ValueError(
                f"the outcome {name!r} must be Categorical, Bernoulli, or in a Gaussian with a full covariance"
            )
        return model, table

    def _bind(self, x: Any = None, y: Any = None, *extra: Any, **unknown: Any) -> Problem:  # type: ignore[override]
        self._refuse_surplus("x and y", extra, unknown)
        return _RegressionProblem.of(*self._read(joined(x, y)), self.truncation == "auto")


class _RegressionProblem(MixtureProblem):
    def result(self, draws: Draws, run: Run) -> RegressionFit:
        return RegressionFit(self._final_model(draws), self._groups(draws, run), run)
