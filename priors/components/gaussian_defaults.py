"""Checks on a Gaussian component's settings, and the defaults that follow the data."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from npbayes.arrays import Floats, Tensor
from npbayes.priors.components.local_scale import completed_sample, local_covariance, min_scales
from npbayes.priors.robust import without_wild

Setting = float | Sequence[float] | Sequence[Sequence[float]] | Tensor

STRUCTURES = ("full", "diagonal", "spherical", "tied")
_MAX_ROWS = 50_000
MAX_COLUMNS_FOR_A_MATRIX = 200


def structure_of(covariance: object) -> str:
    return covariance if isinstance(covariance, str) else "known"


def as_matrix(scale: Setting, dimension: int) -> Floats:
    """Return a number, a diagonal or a matrix as a matrix."""
    return np.asarray(scale, float) if np.ndim(scale) == 2 else np.diag(np.broadcast_to(scale, dimension))


def scale_over_covariance(freedom: float, block: int) -> float:
    """Return the prior scale as a multiple of a typical covariance, whose matrices have `block` columns."""
    return max(freedom - block - 1, freedom / 2)


def checked(settings: dict[str, Any]) -> dict[str, Floats | float]:
    """Return the given settings as floats and read-only arrays, or say which one cannot be right."""
    structure = structure_of(settings["covariance"])
    if (isinstance(settings["covariance"], str) and structure not in STRUCTURES) or settings["covariance"] is None:
        raise ValueError(f"covariance must be one of {STRUCTURES} or a matrix, not {settings['covariance']!r}")
    max_axes = {"covariance": 2, "mean": 1, "mean_precision": 0, "degrees_of_freedom": 0, "scale": 2}
    given = {
        name: _numbers(name, value, max_axes[name])
        for name, value in settings.items()
        if value is not None and (name != "covariance" or structure == "known")
    }
    for name in given.keys() - {"mean"}:
        _check_positive(name, given[name])
    if structure == "known" and (unused := sorted(given.keys() & {"degrees_of_freedom", "scale"})):
        raise ValueError(f"{unused[0]} has no use when the covariance is known; leave it out")
    if "scale" in given and structure in ("diagonal", "spherical"):
        scale = as_matrix(given["scale"], len(np.atleast_1d(given["scale"])))
        allowed = np.diag(scale) if structure == "diagonal" else scale[0, 0]
        if not np.array_equal(scale, as_matrix(allowed, len(scale))):
            form = "a number or one for each column" if structure == "diagonal" else "one number"
            raise ValueError(f"scale must be {form} for a {structure} covariance")
    return given


def completed(settings: dict[str, Any], values: Floats, columns: list[Hashable]) -> dict[str, Any]:
    """Fill in what was left out: clusters shaped like the data's neighbourhoods, with means that span the data."""
    structure, dimension = structure_of(settings["covariance"]), values.shape[1]
    _check_sizes(settings, dimension)
    block, known = dimension if structure in ("full", "tied") else 1, structure == "known"
    if all(settings[name] is not None for name in ("mean", "mean_precision", "covariance" if known else "scale")):
        values = np.zeros((1, dimension))  # nothing is taken from them
    elif (blank := np.isnan(values).all(0)).any():
        raise ValueError(f"column {columns[blank.argmax()]!r} has no values to set a prior from; drop it")
    values = without_wild(sampled(values))
    mean = np.nanmean(values, 0) if settings["mean"] is None else settings["mean"]
    done: dict[str, Any] = {"mean": np.broadcast_to(mean, dimension)}
    if known:
        within = as_matrix(settings["covariance"], dimension)
    else:
        # With weaker information, each cluster pays so much to learn a large matrix that clusters merge.
        freedom = settings["degrees_of_freedom"] or 2.0 * block + 2
        if freedom <= block - 1:
            raise ValueError(f"degrees_of_freedom must be above {block - 1} for {dimension} columns, not {freedom}")
        weight = scale_over_covariance(freedom, block)
        scale = settings["scale"] if settings["scale"] is not None else _scale(structure, weight, values, columns)
        done |= {"degrees_of_freedom": freedom, "scale": scale}
        within = as_matrix(scale, dimension) / weight
    if settings["mean_precision"] is None:
        offsets = completed_sample(values) - done["mean"]
        spread = np.trace(np.linalg.solve(within, offsets.T @ offsets)) / offsets.size
        # The means' prior is about six times as wide as the data, so that a cluster must earn its place.
        done["mean_precision"] = 0.025 / max(spread, 1.0)
    return done


def sampled(values: Floats, *, ends: bool = False) -> Floats:
    """Return enough rows to set a prior from, with each column's `ends`, or all if some column would not vary."""
    if len(values) <= _MAX_ROWS:
        return values
    rows = np.random.default_rng(0).choice(len(values), _MAX_ROWS, replace=False)
    for column in values.T if ends else ():
        rows = np.append(rows, [(column == extreme.reduce(column)).argmax() for extreme in (np.fmin, np.fmax)])
    sample = values[np.unique(rows)]
    return sample if (np.fmax.reduce(sample) > np.fmin.reduce(sample)).all() else values


def _scale(structure: str, weight: float, values: Floats, columns: list[Hashable]) -> Floats:
    if np.isinf(values).any():
        raise ValueError(f"column {columns[np.isinf(values).any(0).argmax()]!r} has infinite values")
    constant = np.nanmax(values, 0) - np.nanmin(values, 0) <= 1e-14 * np.nanmax(np.abs(values), 0)
    if constant.any():
        cause = "there is only one row" if len(values) == 1 else "it is constant"
        raise ValueError(
            f"no prior scale can be set from column {columns[constant.argmax()]!r}, because {cause}; "
            "drop the column, or give the scale with component=Gaussian(scale=...)"
        )
    scale = weight * local_covariance(completed_sample(values))
    scale += np.diag(np.maximum(min_scales(values) - np.diag(scale), 0))
    return np.asarray({"diagonal": np.diag(scale), "spherical": np.diag(scale).mean()}.get(structure, scale))


def _check_sizes(settings: dict[str, Any], dimension: int) -> None:
    for name in ("covariance", "mean", "scale"):
        if np.ndim(settings[name]) and len(settings[name]) != dimension:
            raise ValueError(f"{name} is for {len(settings[name])} columns, but the data have {dimension}")
    if structure_of(settings["covariance"]) in ("full", "tied") and dimension > MAX_COLUMNS_FOR_A_MATRIX:
        raise ValueError(
            f"covariance={settings['covariance']!r} takes at most {MAX_COLUMNS_FOR_A_MATRIX} columns, and the data "
            f"have {dimension}; use component=Gaussian(covariance='diagonal'), or reduce the dimension first"
        )


def _numbers(name: str, value: Setting, max_axes: int) -> Floats | float:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be given in numbers, not as {value!r}") from error
    if array.ndim > max_axes or not array.size or not np.isfinite(array).all():
        form = ("a finite number", "a finite number or vector", "a finite number, vector or matrix")[max_axes]
        raise ValueError(f"{name} must be {form}, not {value!r}")
    array.flags.writeable = False
    return array if array.ndim else float(array)


def _check_positive(name: str, given: Floats | float) -> None:
    value = np.asarray(given)
    square = np.ndim(value) == 2 and len(value) == len(value.T)
    if np.ndim(value) < 2 or square:
        diagonal = np.diag(value) if square else np.asarray(value)
        if (diagonal <= 0).any():
            raise ValueError(f"{name} must be positive, not {value}")
    if np.ndim(value) == 2:
        correlation = value / np.sqrt(np.outer(np.diag(value), np.diag(value))) if square else value
        if not (square and np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-14):
            raise ValueError(f"{name} must be a symmetric positive definite matrix")
