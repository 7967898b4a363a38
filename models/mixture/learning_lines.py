"""Learning a linear component's defaults from the rows, by stochastic EM under a Dirichlet process mixture.

The residuals about one pooled line may be a hundred times those about each cluster's own. A prior set from them would
inflate every cluster's noise, and widen every interval.
"""

from dataclasses import replace

import numpy as np

from npbayes.arrays import Floats, Ints
from npbayes.inference.blas import one_blas_thread
from npbayes.models.mixture import starts
from npbayes.models.mixture.loops import collapsed_loop as loop
from npbayes.models.mixture.loops import table
from npbayes.priors.components.choosing import is_piled
from npbayes.priors.components.gaussian_defaults import scale_over_covariance
from npbayes.priors.components.linear import LinearFamily
from npbayes.priors.components.linear_defaults import floored, wide_precision
from npbayes.priors.components.linear_units import LinearUnits
from npbayes.priors.components.regression import Linear

_MAX_ROWS = 2000
_MAX_FIRST_CLUSTERS = 12
_PRECISION_SHAPE = 2.0  # of its gamma prior
_MAX_PRECISION = 1.0  # the prior is centred on these same rows, so it may be worth no more than one of them
_MIN_NOISE = 1e-6  # as a share of the pooled variance, in case some rows lie exactly on a line
_FIRST_PLANS = [[loop.REASSIGN] * 2] * 8 + [[loop.MERGE_UPHILL] * 6 + [loop.REASSIGN]] * 8
_KEPT_PLANS = [[loop.SPLIT_OR_MERGE, loop.REASSIGN] * 2] * 16


def learned_lines(given: Linear, resolved: Linear, rows: Floats) -> Linear:
    """`rows` have the terms, and then the responses."""
    if given.precision is not None and given.scale is not None:
        return resolved
    rng, units, kept = np.random.default_rng(0), resolved.units, []
    size, weight = units.num_terms, scale_over_covariance(units.degrees_of_freedom, units.num_responses)
    residual = units.spread[size:, size:]
    floor = floored(_MIN_NOISE * residual @ residual.T, rows[:, size:])
    # A cluster on one repeated value has no noise, and would drag the scale towards 0.
    is_free = ~np.any([is_piled(column) for column in rows[:, size:].T], 0)
    rows = rows[is_free] if is_free.sum() > units.dimension else rows
    rows = rows[rng.permutation(len(rows))[:_MAX_ROWS]]
    x = units.whiten(rows[:, size:], rows[:, :size] - units.centre[:size])
    num_clusters = min(_MAX_FIRST_CLUSTERS, 1 + len(x) // (4 * units.dimension))
    labels = starts.scattered_start(rng, LinearFamily.points(x, units.num_responses), num_clusters).astype(np.int64)
    with one_blas_thread():
        for plan in [*_FIRST_PLANS, *_KEPT_PLANS]:
            _move_rows(rng, units, x, labels, np.array(plan, np.int64))
            within, squares = _expectations(units, x, labels)
            rate = _PRECISION_SHAPE / wide_precision(within, residual) + squares.sum() / 2
            shape = _PRECISION_SHAPE + len(squares) * (size + 1) * units.num_responses / 2
            units = replace(units, precision=given.precision or min(shape / rate, _MAX_PRECISION))
            if given.scale is None:
                scale = weight * within + np.diag(np.maximum(np.diag(floor - weight * within), 0))
                units = replace(units, factor=np.linalg.cholesky(scale + _MIN_NOISE * residual @ residual.T))
            x = units.whiten(rows[:, size:], rows[:, :size] - units.centre[:size])
            kept.append((units.precision, units.factor @ units.factor.T))
    precision, scale = (np.mean(own, 0) for own in zip(*kept[-len(_KEPT_PLANS) :], strict=True))
    return replace(
        resolved, precision=given.precision or float(precision), scale=scale if given.scale is None else given.scale
    )


def _expectations(units: LinearUnits, x: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Return the inverse of a row's expected noise precision, and each cluster's standardised sum of squares.

    That is of its coefficients, and `precision` multiplies it in the exponent of their prior.
    """
    size, counts = units.num_responses, np.bincount(labels)
    totals = np.array([(own := x[labels == k]).T @ own for k in range(len(counts))]) + np.eye(units.dimension)
    variances = np.linalg.inv(totals[:, size:, size:])
    coefficients = variances @ totals[:, size:, :size]
    scales = totals[:, :size, :size] - totals[:, :size, size:] @ coefficients
    precisions = (units.degrees_of_freedom + counts)[:, None, None] * np.linalg.inv(scales)
    squares = np.sum((coefficients @ precisions) * coefficients, (1, 2)) + size * np.trace(variances, 0, 1, 2)
    within = units.factor @ np.linalg.solve(np.average(precisions, 0, counts), units.factor.T)
    return (within + within.T) / 2, squares / units.precision


def _move_rows(rng: np.random.Generator, units: LinearUnits, x: Floats, labels: Ints, plan: Ints) -> None:
    regression = units.dimension, units.num_responses, units.degrees_of_freedom
    prior = table.make_prior(table.KNOWN, 1.0, 0.0, len(x), 0, regression=regression)
    loop.sweep(int(rng.integers(2**32)), prior, np.ascontiguousarray(x), labels, np.ones(len(x) + 1), 0.0, plan)
