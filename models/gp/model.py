"""Gaussian process regression and classification."""

from npbayes.inference.declaration import Declaration
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import ZooModel
from npbayes.models.gp.declaration import declare
from npbayes.models.gp.definition import ClassificationDefinition, RegressionDefinition
from npbayes.models.gp.result import GPClassificationFit, GPRegressionFit
from npbayes.priors import kernel_algebra, kernels

registered("SquaredExponential")(kernels.SquaredExponential)
registered("Matern")(kernels.Matern)
registered("Periodic")(kernels.Periodic)
registered("Linear")(kernels.Linear)
registered("Trend")(kernels.Trend)
registered("Sum")(kernel_algebra.Sum)
registered("Product")(kernel_algebra.Product)


@registered("GPRegression")
class GPRegression(RegressionDefinition, ZooModel[GPRegressionFit]):
    """A smooth function of some inputs, seen through Gaussian noise.

    ::

        f ~ GaussianProcess(mean, kernel)
        y_i ~ Normal(f(x_i), noise_scale)

    Fit it with ``fit(model, x, y)``, where x has the shape (rows,) or (rows, inputs). The function and the mean are
    summed out, so the engines see only the hyperparameters. `fit` works in 64 bits.

    Parameters
    ----------
    kernel
        `Matern`, `SquaredExponential`, `Periodic`, `Linear` or `Trend` from `npbayes.priors`, or sums and products. By
        default ``Matern()``, plus ``Trend()`` if a line along one input explains over half of the outcome's variance,
        or if the posterior's mode is over 2 nats higher with it.
    mean
        A constant: a number, or a Normal prior. By default that has the outcome's mean and standard deviation.
    basis
        ``"exact"``, a number of basis functions, or the points at which they are centred. With a basis, f is the
        kernel's interpolation of its values at the centres, and costs rows × centres² instead of rows³. ``"auto"`` is
        exact up to 200 rows, and beyond that takes as many functions as the data need. `diagnose` checks them.
    noise_scale
        A number, or a prior to learn it under. By default log-normal around a quarter of the outcome's spread.

    References
    ----------
    Rasmussen and Williams (2006), chapters 2, 4 and 8; Burt, Rasmussen and van der Wilk (2020) for the centres.
    """

    def declare(self, x: object = None, y: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("x and y", extra, unknown)
        return declare(self, x, y)


@registered("GPClassification")
class GPClassification(ClassificationDefinition, ZooModel[GPClassificationFit]):
    """Two classes, whose log odds are a smooth function of some inputs.

    ::

        f ~ GaussianProcess(mean, kernel)
        y_i ~ Bernoulli(logistic(f(x_i)))

    Fit it with ``fit(model, x, y)``. The outcome holds any two labels, and f is the log odds of the later in order.
    NUTS draws the function along with the hyperparameters. `fit` works in 64 bits.

    Parameters
    ----------
    kernel
        As for `GPRegression`, but the default has no trend. A default amplitude is log-normal around 2.
    mean
        A constant on the scale of log odds: a number, or a Normal prior. By default Normal(0, 2).
    basis
        As for `GPRegression`, but ``"auto"`` is exact up to 100 rows.

    References
    ----------
    Rasmussen and Williams (2006), chapter 3; Khan and Lin (2017) for the variational steps.
    """

    def declare(self, x: object = None, y: object = None, *extra: object, **unknown: object) -> Declaration:
        self._refuse_surplus("x and y", extra, unknown)
        return declare(self, x, y)
