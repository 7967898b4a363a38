"""The Pólya tree as a NumPyro model."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from npbayes.arrays import Floats
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters
from npbayes.inference.serialization import registered
from npbayes.inference.zoo import Definition
from npbayes.models.polya import reading
from npbayes.models.polya.conjugate import Evidence, log_marginal_likelihood
from npbayes.models.polya.problem import PolyaProblem
from npbayes.priors.checks import check_numbers
from npbayes.priors.polya import cell_of, check_base, check_depth, polya_tree
from npbayes.priors.supports import ends_of

_AUTOMATIC_DEPTHS = (8, 10)


@registered("PolyaTree")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolyaTree(Definition):
    """The density of one variable, as random departures from a base distribution at every scale.

    The base's quantiles cut the line into 2^depth cells, which a binary tree of splits gathers::

        shift ~ Uniform(0, …, 2^depth − 1)                         moves every split by that many cells
        left share of a split at level j ~ Beta(precision·j², precision·j²)
        x_i ~ the base, with each cell's mass the product of the shares above it

    The shares and the shift are summed out exactly, so the engines see only the precision. The data are one column.

    Parameters
    ----------
    base
        A continuous NumPyro distribution with a ``cdf``. By default a fitted normal, logistic or Cauchy law, or with
        `bounds` an exponential or a uniform one: whichever gives the tree the highest marginal likelihood.
    bounds
        ``(low, high)`` for the fitted base, with None for an open end. Values may lie on a bound.
    precision
        How closely the density follows the base: a number, or a prior to learn it under. By default LogNormal(0, 2).
    depth
        The number of levels, at most 12. By default about one cell for two rows, with 8 to 10 levels.
    shifted
        Whether to average over the shifts. Without them it is the classical tree, whose edges show.
    resolution
        The step to which the data were rounded. Tied values are spread evenly over it, since a tree would give each a
        spike. By default the least gap between values, if some are tied. 0 takes the values as they are.

    References
    ----------
    Lavine (1992); Hanson (2006); Holmes, Caron, Griffin and Stephens (2015).
    """

    base: Any = None
    bounds: tuple[float | None, float | None] | None = None
    precision: Hyperparameter = field(default_factory=lambda: dist.LogNormal(0.0, 2.0))
    depth: int | Literal["auto"] = "auto"
    shifted: bool = True
    resolution: float | Literal["auto"] = "auto"

    def __call__(self, data: Any = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `data` with the tree summed out, or draw a tree and `num_rows` rows."""
        precision = self.hyperparameters.sample()["precision"]
        if data is not None:
            model = self.resolve(data)
            evidence = model._evidence(model._unrounded(reading.read_sample(data, "data")))
            numpyro.factor("x", evidence.log_probability(precision))
            return
        if num_rows is None or self.base is None or self.depth == "auto":
            raise TypeError("give the data, or num_rows to draw from a model with a base and a depth")
        shift = numpyro.sample("shift", dist.DiscreteUniform(0, 2**self.depth - 1)) if self.shifted else 0
        law = polya_tree("masses", precision, self.base, depth=self.depth, shift=shift)
        with numpyro.plate("row", num_rows):
            numpyro.sample("x", law)

    def __post_init__(self) -> None:
        self._check_positive("precision")
        if self.base is not None:
            check_base(self.base)
        if self.bounds is not None:
            self._set(bounds=self._checked_bounds())
        if self.depth != "auto":
            check_depth(self.depth)
            self._set(depth=int(self.depth))
        if not isinstance(self.shifted, bool):
            raise TypeError(f"shifted must be True or False, not {self.shifted!r}")
        if self.resolution != "auto":
            check_numbers(resolution=self.resolution)
            if not 0 <= self.resolution < np.inf:
                raise ValueError(f"resolution must be 'auto' or a finite number from 0, not {self.resolution}")

    def resolve(self, data: Any) -> Self:
        """Return a copy with the base, the depth and the resolution set from the data."""
        values = reading.read_sample(data, "data")
        self._check_range(values, "data")
        depth = int(np.clip(np.ceil(np.log2(len(values) / 2)), *_AUTOMATIC_DEPTHS))
        model = replace(
            self,
            depth=depth if self.depth == "auto" else self.depth,
            resolution=reading.resolution_of(values.to_numpy()) if self.resolution == "auto" else self.resolution,
        )
        if self.base is not None:
            return model
        rivals = (replace(model, base=base, bounds=None) for base in reading.candidate_bases(values, *self._ends))
        return max(rivals, key=lambda rival: rival._log_marginal(rival._unrounded(values)))

    def log_marginal_likelihood(self, data: Any) -> float:
        """Return the log density of the data with the tree, its shift and its precision integrated out.

        It needs no fit. A base that is left out is fitted to these same data, and then taken as known.
        """
        model = self.resolve(data)
        return model._log_marginal(model._unrounded(reading.read_sample(data, "data")))

    def log_bayes_factor(self, first: Any, second: Any, *, precision: Hyperparameter | None = None) -> float:
        """Return the log Bayes factor for two samples coming from one distribution, against each from its own.

        Positive values favour one distribution, and negative values two. Beyond ±3 the odds move by 20 to 1. Every
        tree has the same base, which by default is fitted to the pooled samples, and its own shift.

        `precision` is by default the model's if that is fixed, and otherwise 1. If it were learned, two trees could
        both shrink to the pooled base, and no amount of data would favour one distribution. A prior here does learn it.
        """
        precision = self.hyperparameters.fixed.get("precision", 1.0) if precision is None else precision
        samples = {"first": reading.read_sample(first, "first"), "second": reading.read_sample(second, "second")}
        for argument, values in samples.items():
            self._check_range(values, argument)
        # In a fixed order, so that the spreading of ties does not depend on how the samples were given.
        one, other = sorted(sorted(values) for values in samples.values())
        model = replace(self, precision=precision).resolve(pooled := pd.Series(one + other))
        x = model._unrounded(pooled, evenly=False)  # the pool would be more even than its parts, which favours two
        return model._log_marginal(x) - model._log_marginal(x[: len(one)]) - model._log_marginal(x[len(one) :])

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(precision=self.precision)

    @property
    def _ends(self) -> tuple[float, float]:
        low, high = (self.bounds or (None, None)) if self.base is None else ends_of(self.base)
        return -np.inf if low is None else float(low), np.inf if high is None else float(high)

    def _checked_bounds(self) -> tuple[float | None, ...]:
        if self.base is not None:
            raise ValueError("give a base or bounds, not both; a base is bounded by its own support")
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise TypeError(f"bounds must be a pair (low, high), with None for an open end, not {self.bounds!r}")
        for end in self.bounds:
            check_numbers(bounds=0 if end is None else end)
        if not self._ends[0] < self._ends[1]:
            raise ValueError(f"bounds must be (low, high) with low below high, not {self.bounds!r}")
        return tuple(end if np.isfinite(end) else None for end in self._ends)

    def _check_range(self, values: pd.Series, argument: str) -> None:
        low, high = self._ends
        outside = ~values.between(low, high).to_numpy()
        reading.refuse_rows(values, outside, argument, f"outside the range from {low:g} to {high:g}")

    def _unrounded(self, values: pd.Series, evenly: bool = True) -> Floats:
        x = reading.unrounded(values.to_numpy(), float(self.resolution), self.base, evenly)
        unusable = ~np.isfinite(reading.locate(self.base, x)[1])
        reading.refuse_rows(values, unusable, "data", "where the base's density is 0 or infinite; use bounds= instead")
        return x

    def _cells(self, x: Floats) -> tuple[Any, Floats]:
        """Return each value's cell, and the base's log density there."""
        level, log_base = reading.locate(self.base, x)
        return cell_of(level, 2 ** int(self.depth))[0], log_base

    def _counts(self, x: Floats) -> Any:
        return np.bincount(self._cells(x)[0], minlength=2 ** int(self.depth))

    def _evidence(self, x: Floats) -> Evidence:
        return Evidence.of(self._counts(x), float(self._cells(x)[1].sum()), self.shifted)

    def _log_marginal(self, x: Floats) -> float:
        return log_marginal_likelihood(self._evidence(x), self.hyperparameters)

    def _bind(self, data: Any = None, *extra: Any, **unknown: Any) -> PolyaProblem:
        self._refuse_surplus("one column of numbers", extra, unknown)
        model, values = self.resolve(data), reading.read_sample(data, "data")
        return PolyaProblem(model, values, model._unrounded(values))
