"""A linear model's first defaults, from least squares on all rows, and the refusal of rows that cannot fix a line."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from npbayes.arrays import Floats
from npbayes.priors.components.choosing import possible_values
from npbayes.priors.components.designs import Design
from npbayes.priors.components.gaussian_defaults import Setting, as_matrix, scale_over_covariance
from npbayes.priors.components.local_scale import min_scales
from npbayes.priors.components.readings import Reading
from npbayes.priors.components.triangular import lower_root
from npbayes.priors.robust import without_wild

MAX_WIDTH = 200
_MIN_OWN_SPREAD = 1e-7  # the share of a column's sd that the columns before it must leave unexplained


def check_size(num_terms: int, num_responses: int) -> None:
    if num_terms + num_responses > MAX_WIDTH:
        raise ValueError(
            f"a linear component takes at most {MAX_WIDTH} terms and responses, and this has {num_terms:,} and "
            f"{num_responses:,}; use fewer columns, labels or lags"
        )


def complete_rows(design: Design, values: Floats) -> Floats:
    """Return terms beside responses, without the rows that have a missing or a wild cell."""
    rows = np.hstack(design.split(values)[::-1])
    rows = rows[~np.isnan(rows).any(1)]
    return np.asarray(rows[~np.isnan(without_wild(rows)).any(1)] if len(rows) else rows)


def completed(
    rows: Floats, terms: list[str], responses: list[Hashable], precision: float | None, freedom: float | None,
    scale: Setting | None,
) -> dict[str, Any]:  # fmt: skip
    """Fill in what was left out, as if all rows lay on one line."""
    size = len(responses)
    check_size(len(terms), size)
    if len(rows) <= rows.shape[1]:
        raise ValueError(
            f"only {len(rows)} rows have the response and all {len(terms)} of its inputs or lags, and at least "
            f"{rows.shape[1] + 1} must; use fewer inputs or a lower order, or look for a column that is mostly missing"
        )
    if scale is not None and np.ndim(scale) and len(np.asarray(scale)) != size:
        raise ValueError(f"scale is for {len(np.asarray(scale))} columns, but the data have {size}")
    if (freedom := freedom or 2.0 * size + 2) <= size - 1:
        raise ValueError(f"degrees_of_freedom must be above {size - 1} for {size} columns, not {freedom}")
    centre = rows.mean(0)
    spread = lower_root((rows - centre).T) / np.sqrt(len(rows))
    _refuse_dependence(rows, spread, terms, responses)
    residual, weight = spread[-size:, -size:], scale_over_covariance(freedom, size)
    scale = floored(weight * residual @ residual.T, rows[:, -size:]) if scale is None else scale
    precision = precision or wide_precision(as_matrix(scale, size) / weight, residual)
    found = map(possible_values, rows[:, -size:].T)
    readings = {place: Reading(own.step, own.origin, lowest=own.lowest) for place, own in enumerate(found)}
    return {
        "centre": centre,
        "spread": spread,
        "readings": readings,
        "precision": precision,
        "degrees_of_freedom": freedom,
        "scale": scale,
    }


def floored(scale: Floats, responses: Floats) -> Floats:
    """Raise a scale so far that rows gain nothing from a cluster on one rounded value."""
    return np.asarray(scale + np.diag(np.maximum(min_scales(responses) - np.diag(scale), 0)))


def wide_precision(within: Floats, residual: Floats) -> float:
    """As for a Gaussian's means, the lines' prior is about six times as wide as the rows about the pooled line."""
    return 0.025 / max(float(np.trace(np.linalg.solve(within, residual @ residual.T))) / len(within), 1.0)


def _refuse_dependence(rows: Floats, spread: Floats, terms: list[str], responses: list[Hashable]) -> None:
    names, sds = [*terms, *responses], np.linalg.norm(spread, axis=1)
    is_constant = np.ptp(rows, axis=0) <= 1e-14 * np.abs(rows).max(0)
    if is_constant[len(terms) :].any():
        name = responses[is_constant[len(terms) :].argmax()]
        raise ValueError(f"column {name!r} is constant in the rows that have its inputs, so it has no noise; drop it")
    for place, name in enumerate(names):
        if is_constant[place]:
            raise ValueError(f"the input {name!r} is constant, and so collinear with the intercept; drop it")
        if spread[place, place] < _MIN_OWN_SPREAD * sds[place]:
            parts = np.linalg.solve(spread[:place, :place].T, spread[place, :place]) * sds[:place] / sds[place]
            others = ", ".join(repr(names[other]) for other in np.flatnonzero(np.abs(parts) > 1e-5))
            if place < len(terms):
                raise ValueError(
                    f"the input {name!r} is collinear with {others}, so their coefficients cannot be told apart; "
                    "drop one of them"
                )
            raise ValueError(f"column {name!r} is an exact linear function of {others}, so it has no noise to fit")
