"""Gaussian process regression and classification as NumPyro models."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import numpyro
import numpyro.distributions as dist

from npbayes.datasets.tables import Table, read_table
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import Definition
from npbayes.models.gp.basis import check_size, is_small, survey, with_basis
from npbayes.models.gp.problem import ProcessProblem
from npbayes.models.gp.process import Process
from npbayes.models.gp.reading import Data
from npbayes.models.gp.target import Target
from npbayes.priors import kernels
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.gaussian_process import as_points, draw_function
from npbayes.priors.kernel_algebra import Kernel, Product, Sum, checked_positive

registered("SquaredExponential")(kernels.SquaredExponential)
registered("Matern")(kernels.Matern)
registered("Periodic")(kernels.Periodic)
registered("Linear")(kernels.Linear)
registered("Sum")(Sum)
registered("Product")(Product)

_LOG_ODDS_SCALE = 2.0


@dataclass(frozen=True, eq=False, repr=False)
class _GaussianProcess(Definition):
    _classifies: ClassVar[bool]
    kernel: Kernel = field(default_factory=kernels.Matern)
    mean: Any = field(default=None, kw_only=True)
    basis: Any = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must be a kernel such as npbayes.priors.Matern(), not {self.kernel!r}")
        if isinstance(self.mean, dist.Distribution):
            if type(self.mean) is not dist.Normal or self.mean.shape():
                raise ValueError("the prior on mean must be a Normal distribution of one number")
        elif self.mean is not None:
            check_numbers(mean=self.mean)
            check_finite(mean=self.mean)
        if isinstance(self.basis, Integral):
            check_count("basis", self.basis, 1)
            self._set(basis=int(self.basis))
        elif np.ndim(self.basis):
            self._set(basis=as_points(self.basis, "basis"))
        elif self.basis not in ("auto", "exact"):
            raise ValueError(
                f"basis must be 'auto', 'exact', a number of functions or their centres, not {self.basis!r}"
            )

    def resolve(self, x: Any, y: Any = None) -> Self:
        """Return a copy with the default priors set from the data, and a basis that is ``"exact"`` or its centres.

        Choosing a basis takes a search for the posterior's peak.
        """
        data = Data.read(x, y, classifies=self._classifies)
        model = self._with_defaults(data)
        if model._basis_is_settled:
            return model
        target = model._target(data)
        small = self.basis == "auto" and is_small(target)
        return replace(model, basis="exact" if small else survey(target, self.basis).basis)

    @property
    def _basis_is_settled(self) -> bool:
        return isinstance(self.basis, np.ndarray) or self.basis == "exact"

    @property
    def _process(self) -> Process:
        level = (self.mean.loc, self.mean.scale) if isinstance(self.mean, dist.Normal) else (self.mean, 0)
        return Process(self.kernel, float(level[0]), float(level[1]), getattr(self, "noise_scale", None))

    def _target(self, data: Data) -> Target:
        return Target(self._process, data.x.values, data.y)

    def _with_defaults(self, data: Data) -> Self:
        return self._scaled(data.x, 0.0, _LOG_ODDS_SCALE)

    def _scaled(self, x: Table, centre: float, scale: float) -> Self:
        check_size(len(x.rows), self.basis)
        if isinstance(self.basis, np.ndarray):
            as_points(self.basis, "basis", len(x.columns))
        kernel = self.kernel.resolved(x.values, x.columns.tolist(), scale)
        return replace(self, kernel=kernel, mean=dist.Normal(centre, scale) if self.mean is None else self.mean)

    def _prior_target(self, x: Any, y: Any) -> Target:
        """Draw the hyperparameters, and return the process with them, its data and its centres."""
        if y is None:
            if self.mean is None or not self._basis_is_settled or self._process.classifies != self._classifies:
                raise TypeError("give y, or draw from a model whose defaults are set, such as model.resolve(x, y)")
            model = self._scaled(table := read_table(x, "x"), 0.0, 1.0)
            target = Target(model._process, table.values, None)
        else:
            model = self.resolve(x, y)
            target = model._target(Data.read(x, y, classifies=self._classifies))
        return with_basis(target, model.basis).at(target.process.sample())

    def _bind(self, x: Any = None, y: Any = None, *extra: Any, **unknown: Any) -> ProcessProblem:
        self._refuse_surplus("x and y", extra, unknown)
        data = Data.read(x, y, classifies=self._classifies)
        return ProcessProblem(self._with_defaults(data), data)


def _function(target: Target) -> Any:
    process = target.process
    return numpyro.deterministic("f", process.level + draw_function("f", process.covariance, target.x, target.centres))


@registered("GPRegression")
@dataclass(frozen=True, eq=False, repr=False)
class GPRegression(_GaussianProcess):
    """A smooth function of some inputs, seen through Gaussian noise.

    ::

        f ~ GaussianProcess(mean, kernel)
        y_i ~ Normal(f(x_i), noise_scale)

    Fit it with ``fit(model, x, y)``, where x has the shape (rows,) or (rows, inputs). The function and the mean are
    summed out, so the engines see only the hyperparameters. `fit` works in 64 bits.

    Parameters
    ----------
    kernel
        `Matern`, the default, `SquaredExponential`, `Periodic` or `Linear` from `npbayes.priors`, or sums and products.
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

    _classifies: ClassVar[bool] = False
    noise_scale: Any = field(default=None, kw_only=True)

    def __call__(self, x: Any, y: Any = None) -> None:
        """Run the generative process: observe `y` with the function summed out, or draw both from a resolved model."""
        target = self._prior_target(x, y)
        if y is not None:
            numpyro.factor("y", target.log_evidence())
            return
        f = _function(target)
        with numpyro.plate("row", len(f)):
            numpyro.sample("y", dist.Normal(f, target.process.noise_scale))

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(noise_scale=checked_positive("noise_scale", self.noise_scale))

    def _with_defaults(self, data: Data) -> Self:
        given = [self.mean, self.noise_scale, self.kernel.terms()[0].amplitude]
        if (is_constant := not np.ptp(data.y)) and any(value is None for value in given):
            raise ValueError(
                f"y has the one value {data.y[0]:g}, so it sets no scale; give mean, noise_scale and amplitude"
            )
        scale = 1.0 if is_constant else float(data.y.std())
        noise = kernels.log_normal_around(scale / 4, 1.5) if self.noise_scale is None else self.noise_scale
        return replace(self._scaled(data.x, float(data.y.mean()), scale), noise_scale=noise)


@registered("GPClassification")
@dataclass(frozen=True, eq=False, repr=False)
class GPClassification(_GaussianProcess):
    """Two classes, whose log odds are a smooth function of some inputs.

    ::

        f ~ GaussianProcess(mean, kernel)
        y_i ~ Bernoulli(logistic(f(x_i)))

    Fit it with ``fit(model, x, y)``. The outcome holds any two labels, and f is the log odds of the later in order.
    NUTS draws the function along with the hyperparameters. `fit` works in 64 bits.

    Parameters
    ----------
    kernel
        As for `GPRegression`. A default amplitude is log-normal around 2.
    mean
        A constant on the scale of log odds: a number, or a Normal prior. By default Normal(0, 2).
    basis
        As for `GPRegression`, but ``"auto"`` is exact up to 100 rows.

    References
    ----------
    Rasmussen and Williams (2006), chapter 3; Khan and Lin (2017) for the variational steps.
    """

    _classifies: ClassVar[bool] = True

    def __call__(self, x: Any, y: Any = None) -> None:
        """Run the generative process: observe `y`, or draw it from a resolved model."""
        target = self._prior_target(x, y)
        f = _function(target)
        with numpyro.plate("row", len(f)):
            numpyro.sample("y", dist.Bernoulli(logits=f), obs=target.y)
