"""The Pólya tree as a NumPyro model."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from npbayes.arrays import Floats, Ints
from npbayes.inference import univariate
from npbayes.inference.hyperparameters import Hyperparameter, Hyperparameters
from npbayes.inference.scalars import Target
from npbayes.inference.zoo import Definition
from npbayes.models.polya import reading
from npbayes.models.polya.bases import locate
from npbayes.models.polya.conjugate import Evidence, log_marginal_likelihood
from npbayes.priors.checks import check_numbers
from npbayes.priors.polya import cell_of, check_base, check_depth, polya_tree
from npbayes.priors.supports import ends_of

_AUTOMATIC_DEPTHS = (8, 10)
_EVIDENCE_FOR_A_BOUND = 3.0  # a wrong one gives a new value no density at all, so it needs odds of 20 to 1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PolyaDefinition(Definition):
    base: dist.Distribution | None = None
    bounds: tuple[float | None, float | None] | None = None
    precision: Hyperparameter = field(default_factory=lambda: dist.LogNormal(0.0, 2.0))
    depth: int | Literal["auto"] = "auto"
    shifted: bool = True
    resolution: float | Literal["auto"] = "auto"

    def __call__(self, data: object = None, *, num_rows: int | None = None) -> None:
        """Run the generative process: observe `data` with the tree summed out, or draw a tree and `num_rows` rows."""
        if data is not None:
            model = self.resolve(data)
            evidence = model.evidence(model.unrounded(reading.read_sample(data, "data")))
            Target(evidence, self.hyperparameters).model("x")
            return
        if num_rows is None or self.base is None or self.depth == "auto":
            raise TypeError("give the data, or num_rows to draw from a model with a base and a depth")
        precision = self.hyperparameters.sample()["precision"]
        shift = numpyro.sample("shift", dist.DiscreteUniform(0, 2**self.depth - 1)) if self.shifted else 0
        rows = polya_tree("masses", precision, self.base, depth=self.depth, shift=shift)
        with numpyro.plate("row", num_rows):
            numpyro.sample("x", rows)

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

    def resolve(self, data: object) -> Self:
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
        best, log_evidence = model._with_best_base(values, *self.ends)
        if self.bounds is None and values.min() >= 0:
            bounded, rival = model._with_best_base(values, 0.0, np.inf)
            return bounded if rival > log_evidence + _EVIDENCE_FOR_A_BOUND else best
        return best

    def _with_best_base(self, values: pd.Series, low: float, high: float) -> tuple[Self, float]:
        rivals = (replace(self, base=base, bounds=None) for base in reading.candidate_bases(values, low, high))
        return max(((own, own.log_marginal(own.unrounded(values))) for own in rivals), key=lambda pair: pair[1])

    def log_marginal_likelihood(self, data: object) -> float:
        """Return the log density of the data with the tree, its shift and its precision integrated out.

        It needs no fit. A base that is left out is fitted to these same data, and then taken as known.
        """
        model = self.resolve(data)
        return model.log_marginal(model.unrounded(reading.read_sample(data, "data")))

    def log_bayes_factor(self, first: object, second: object, *, precision: Hyperparameter | None = None) -> float:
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
        x = model.unrounded(pooled, evenly=False)  # the pool would be more even than its parts, which favours two
        return model.log_marginal(x) - model.log_marginal(x[: len(one)]) - model.log_marginal(x[len(one) :])

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(precision=self.precision)

    @property
    def fitted_base(self) -> dist.Distribution:
        assert self.base is not None, "the model is resolved"
        return self.base

    @property
    def ends(self) -> tuple[float, float]:
        low, high = (self.bounds or (None, None)) if self.base is None else ends_of(self.base)
        return -np.inf if low is None else float(low), np.inf if high is None else float(high)

    def _checked_bounds(self) -> tuple[float | None, ...]:
        if self.base is not None:
            raise ValueError("give a base or bounds, not both; a base is bounded by its own support")
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise TypeError(f"bounds must be a pair (low, high), with None for an open end, not {self.bounds!r}")
        for end in self.bounds:
            check_numbers(bounds=0 if end is None else end)
        if not self.ends[0] < self.ends[1]:
            raise ValueError(f"bounds must be (low, high) with low below high, not {self.bounds!r}")
        return tuple(end if np.isfinite(end) else None for end in self.ends)

    def _check_range(self, values: pd.Series, argument: str) -> None:
        low, high = self.ends
        outside = ~values.between(low, high).to_numpy()
        reading.refuse_rows(values, outside, argument, f"outside the range from {low:g} to {high:g}")

    def unrounded(self, values: pd.Series, evenly: bool = True) -> Floats:
        x = reading.unrounded(values.to_numpy(), float(self.resolution), self.fitted_base, evenly)
        unusable = ~np.isfinite(locate(self.fitted_base, x)[1])
        reading.refuse_rows(values, unusable, "data", "where the base's density is 0 or infinite; use bounds= instead")
        return x

    def cells(self, x: Floats) -> tuple[Ints, Floats]:
        # Each value's cell, and the base's log density there.
        level, log_base = locate(self.fitted_base, x)
        return cell_of(level, 2 ** int(self.depth))[0], log_base

    def cell_counts(self, x: Floats) -> Ints:
        return np.bincount(self.cells(x)[0], minlength=2 ** int(self.depth))

    def evidence(self, x: Floats) -> Evidence:
        return Evidence.of(self.cell_counts(x), float(self.cells(x)[1].sum()), self.shifted)

    def log_marginal(self, x: Floats) -> float:
        return log_marginal_likelihood(self.evidence(x), univariate.prior_of(self.precision))
