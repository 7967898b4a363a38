"""Gaussian process regression and classification as a NumPyro definition."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from npbayes.arrays import Floats
from npbayes.datasets.tables import Table, read_table
from npbayes.inference.hyperparameters import Hyperparameter
from npbayes.inference.zoo import Definition
from npbayes.models.gp.basis import Basis, centres_of, check_size, is_small, survey
from npbayes.models.gp.process import Process
from npbayes.models.gp.reading import Data
from npbayes.models.gp.target import Target
from npbayes.models.gp.trend import favours_trend, leading_input
from npbayes.priors.checks import check_count, check_finite, check_numbers
from npbayes.priors.gaussian_process import as_points, features_at
from npbayes.priors.kernel_algebra import Kernel, Points, checked_positive
from npbayes.priors.kernels import Matern, Trend, log_normal_around
from npbayes.priors.robust import tamed

_LOG_ODDS_SCALE = 2.0


def process_model(process: Process, x: Points, y: Floats | None, centres: Points | None) -> dict[str, Array]:
    """The sites of both models. It returns the arrays of a draw. An observed regression has its function summed out."""
    values = process.sample()
    process = process.at(values)
    if y is not None and not process.classifies:
        numpyro.factor("y", evidence := Target(process, x, y, centres).log_evidence())
        return values | {"total_log_likelihood": evidence}
    features = features_at(process.covariance, x, centres)
    standard = dist.Normal().expand([len(features)]).to_event(1)
    weights = jnp.asarray(numpyro.sample("f_weights", standard, infer={"features": features}))  # for a reparameteriser
    f = numpyro.deterministic("f", process.mean + weights @ features)
    outcomes = dist.Bernoulli(logits=f) if process.classifies else dist.Normal(f, process.noise)
    with numpyro.plate("row", len(x)):
        observed = numpyro.sample("y", outcomes, obs=y)
    return values | {"weights": weights, "total_log_likelihood": jnp.sum(outcomes.log_prob(observed))}


@dataclass(frozen=True, eq=False, repr=False)
class ProcessDefinition(Definition):
    classifies: ClassVar[bool]
    kernel: Kernel | None = None
    mean: float | dist.Normal | None = field(default=None, kw_only=True)
    basis: Basis = field(default="auto", kw_only=True)

    def __call__(self, x: object, y: object = None) -> None:
        """Run the generative process: observe `y`, or draw it from a resolved model."""
        if y is not None:
            data = Data.read(x, y, classifies=self.classifies)
            model, table, outcomes = self.resolve(x, y), data.x, data.y
        elif self.mean is None or not self.has_basis or self.process.classifies != self.classifies:
            raise TypeError("give y, or draw from a model whose defaults are set, such as model.resolve(x, y)")
        else:
            model, outcomes = self._scaled(table := read_table(x, "x"), 0.0, 1.0), None
        process_model(model.process, table.values, outcomes, centres_of(model.basis, model.process, table.values))

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel | None):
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
            choices = "'auto', 'exact', a number of functions or their centres"
            raise ValueError(f"basis must be {choices}, not {self.basis!r}")

    def resolve(self, x: object, y: object = None) -> Self:
        """Return a copy with the default priors set from the data, and a basis that is ``"exact"`` or its centres.

        Choosing a kernel or a basis takes a search for the posterior's mode.
        """
        data = Data.read(x, y, classifies=self.classifies)
        model = self.with_kernel(data)
        if model.has_basis:
            return model
        target = model.target(data)
        small = self.basis == "auto" and is_small(target)
        return replace(model, basis="exact" if small else survey(target, self.basis).basis)

    @property
    def has_basis(self) -> bool:
        return isinstance(self.basis, np.ndarray) or self.basis == "exact"

    @property
    def process(self) -> Process:
        mean = (self.mean.loc, self.mean.scale) if isinstance(self.mean, dist.Normal) else (self.mean, 0)
        centre, scale = np.array(mean, float).tolist()
        return Process(self._kernel, centre, scale, getattr(self, "noise_scale", None))

    @property
    def _kernel(self) -> Kernel:
        return self.kernel or Matern()

    def target(self, data: Data) -> Target:
        return Target(self.process, data.x.values, data.y)

    def with_defaults(self, data: Data) -> Self:
        return self._scaled(data.x, 0.0, _LOG_ODDS_SCALE)

    def with_kernel(self, data: Data) -> Self:
        """Set the defaults, and add a trend to a regression's default kernel if the data have one. This may compile."""
        plain = self.with_defaults(data)
        if self.classifies or self.kernel is not None:
            return plain
        leading = leading_input(data.x.values, data.y)
        trending = replace(self, kernel=self._kernel + Trend(columns=leading)).with_defaults(data)
        return trending if leading is not None or favours_trend(plain.target(data), trending.target(data)) else plain

    def _scaled(self, x: Table, centre: float, scale: float) -> Self:
        check_size(len(x.rows), self.basis)
        if isinstance(self.basis, np.ndarray):
            as_points(self.basis, "basis", len(x.columns))
        kernel = self._kernel.resolved(
            np.column_stack([tamed(column) for column in x.values.T]), x.columns.tolist(), scale
        )
        return replace(self, kernel=kernel, mean=dist.Normal(centre, scale) if self.mean is None else self.mean)


class ClassificationDefinition(ProcessDefinition):
    classifies = True


@dataclass(frozen=True, eq=False, repr=False)
class RegressionDefinition(ProcessDefinition):
    classifies = False
    noise_scale: Hyperparameter | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(noise_scale=checked_positive("noise_scale", self.noise_scale))

    def with_defaults(self, data: Data) -> Self:
        given = [self.mean, self.noise_scale, self._kernel.terms()[0].amplitude]
        if (is_constant := not np.ptp(data.y)) and any(value is None for value in given):
            advice = "give mean, noise_scale and amplitude"
            raise ValueError(f"y has the one value {data.y[0]:g}, so it sets no scale; {advice}")
        scale = 1.0 if is_constant else float(tamed(data.y).std())
        noise = log_normal_around(scale / 4, 1.5) if self.noise_scale is None else self.noise_scale
        return replace(self._scaled(data.x, float(tamed(data.y).mean()), scale), noise_scale=noise)
