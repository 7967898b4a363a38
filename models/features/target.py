"""The posterior that every engine aims at, a chain's state, and a draw as it is stored."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from scipy.special import digamma, expit

from npbayes.arrays import Bools, Floats, Ints, Numbers
from npbayes.inference.loops import jitable
from npbayes.inference.univariate import Prior
from npbayes.models.features.algebra import residuals_of

NAMES = ("concentration", "noise_scale", "feature_scale")
CONCENTRATION, NOISE, FEATURE_SCALE = range(3)

Priors = tuple[Prior, Prior, Prior]


class Target(NamedTuple):
    """The `cells` were divided by `unit`, and are 0 where `missing`. A `truncation` of 0 is the infinite process.

    `harmonic` is the harmonic number of the rows.
    """

    cells: Floats
    missing: Bools
    num_observed: int
    harmonic: float
    unit: float
    weighted: bool
    truncation: int

    @classmethod
    def of(cls, whole: Floats, unit: float, weighted: bool, truncation: int) -> Self:
        missing, harmonic = np.ascontiguousarray(np.isnan(whole)), float(digamma(len(whole) + 1) - digamma(1))
        cells = np.ascontiguousarray(np.where(missing, 0.0, whole))
        return cls(cells, missing, int(np.sum(~missing)), harmonic, float(unit), weighted, truncation)

    def with_rows(self, rows: Ints) -> Self:
        return self.of(
            np.where(self.missing[rows], np.nan, self.cells[rows]), self.unit, self.weighted, self.truncation
        )


class State(NamedTuple):
    """By feature in use: the rows' coefficients, the feature, and its log odds. Then come the log odds of empty sticks.

    The `values` of the hyperparameters are in the data's units, and `x` is the cells with the missing ones drawn.
    """

    left: Floats
    right: Floats
    logits: Floats
    values: Floats
    x: Floats


class Factors(NamedTuple):
    """A hyperparameter's log-likelihood, as power·log x − rate·x − squares / 2x²."""

    power: float
    rate: float
    squares: float

    def log_likelihood(self, value: float) -> float:
        return self.power * math.log(value) - self.rate * value - self.squares / value / value / 2


@jitable()
def given_normals(target: Target, count: int, squares: float) -> Factors:
    """Return the likelihood of a scale, given the sum of squares of `count` standardised normals."""
    return Factors(-float(count), 0.0, squares * target.unit**2)


@jitable()
def scales(target: Target, values: Floats) -> tuple[float, float]:
    """Return the scales of the noise and of the features, in standardised units."""
    return values[NOISE] / target.unit, values[FEATURE_SCALE] / target.unit


def log_likelihood(target: Target, values: Floats, squared_errors: float) -> float:
    variance = scales(target, values)[0] ** 2
    return -(squared_errors / variance + target.num_observed * math.log(2 * math.pi * variance)) / 2


def describe(target: Target, left: Floats, right: Floats, logits: Floats, values: Floats) -> dict[str, Numbers]:
    errors = residuals_of(target.cells, left, right)
    errors[target.missing] = 0
    draw = describe_features(target, right, logits, values, float(np.vdot(errors, errors)))
    return draw | {"left": at_least_one(left).astype(draw["right"].dtype if target.weighted else np.int8)}


def describe_features(
    target: Target, right: Floats, logits: Floats, values: Floats, squared_errors: float
) -> dict[str, Numbers]:
    (count, size), probabilities = right.shape, expit(logits)
    arrays = {
        "right": at_least_one(right),
        "probabilities": at_least_one(probabilities[:count]),
        "noise": np.full(size, scales(target, values)[0]),
        "offset": np.zeros(size),
    }
    numbers = dict(zip(NAMES, values, strict=True)) | {
        "num_features": np.int32(count),
        "left_out": values[CONCENTRATION] * probabilities.min() if target.truncation else 0.0,
        "total_log_likelihood": log_likelihood(target, values, squared_errors),
    }
    dtype = jnp.result_type(float)
    return {name: np.asarray(number) for name, number in numbers.items()} | {
        name: array.astype(dtype) for name, array in arrays.items()
    }


def at_least_one(by_feature: Floats) -> Floats:
    """A draw with no features is stored with an empty one."""
    return by_feature if len(by_feature) else np.zeros((1, *by_feature.shape[1:]))
