"""Aligned clusters' parameters, labelled for ArviZ and for tables."""

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats, Numbers
from npbayes.inference.groups import Groups, pooled
from npbayes.inference.indexes import coordinate
from npbayes.inference.intervals import Estimates, central_interval
from npbayes.models.mixture.summaries.clustering import Clustering
from npbayes.models.mixture.summaries.groups import Variable
from npbayes.models.mixture.tables.parts import gaussian_parts, gaussian_places, linear_parts
from npbayes.priors.components.units import Units

MATCHED = {"summaries": "matched"}
"""The attributes of a posterior group whose clusters were matched. Files without them hold averages over rows."""

_MAX_EXACT_NUMBERS = 250_000
_STEPS_IN_A_DEVIATION = 1024


def rematch(groups: Groups, make_posterior: Callable[[], xr.Dataset]) -> None:
    """Correct a saved posterior that holds averages over rows. Variables that the user added to it stay."""
    if "posterior" in groups and not MATCHED.items() <= groups["posterior"].attrs.items():
        groups["posterior"] = groups["posterior"].assign(make_posterior()).assign_attrs(MATCHED)


def parameter_labels(units: Units, columns: pd.Index) -> dict[str, list[Hashable]]:
    labels = units.labels(list(columns))
    if {part.units.structure for part in gaussian_parts(units)} == {"known"}:
        del labels["sd"]
    return labels


def parameter_variables(
    clustering: Clustering, columns: pd.Index, shape: tuple[int, ...], dimension: str
) -> tuple[dict[str, Variable], dict[str, Numbers]]:
    """Return the variables and coordinates for `draws_dataset`. `shape` is (chain, draw)."""
    units, parameters = clustering.predictive.units, clustering.parameters()
    variables: dict[str, Variable] = {}
    coords = {}
    for name, labels in parameter_labels(units, columns).items():
        is_gaussian = name in ("mean", "sd") and len(labels) == len(gaussian_places(units))
        last = "column" if is_gaussian else f"{name}_of"
        variables[name] = (dimension, last), _rounded(parameters[name]).reshape(*shape, -1, len(labels))
        coords[last] = coordinate(pd.Index(labels, tupleize_cols=False))
    return variables, coords


def _rounded(draws: Floats) -> Floats:
    """Round a large array of draws to a thousandth of each posterior sd, so that a file can compress it."""
    if draws.size <= _MAX_EXACT_NUMBERS:
        return draws
    low, high = np.quantile(draws, [0.16, 0.84], 0)
    scale = np.minimum((high - low) / 2, np.abs(draws))  # a small probability keeps its digits
    step = np.ldexp(1 / _STEPS_IN_A_DEVIATION, np.frexp(scale)[1] - 1)
    return np.where(scale > 1e-300, np.round(draws / np.maximum(step, 1e-305)) * step, draws)


def parameter_means(posterior: xr.Dataset, labels: dict[str, list[Hashable]]) -> dict[str, Floats]:
    """Return a table's column for each entry of each parameter. Coefficients come with their 90% intervals."""
    table: dict[str, Floats] = {}
    for name, entries in labels.items():
        draws = pooled(posterior[name].values)
        summaries = {name: draws.mean(0)}
        if name == "coefficient":
            summaries |= zip(("lower", "upper"), np.quantile(draws, [0.05, 0.95], 0), strict=True)
        for kind, values in summaries.items():
            table |= {f"{kind}[{entry}]": column for entry, column in zip(entries, values.T, strict=True)}
    return table


def coefficient_table(
    posterior: xr.Dataset, units: Units, columns: pd.Index, dimension: str, interval: float
) -> Estimates:
    """Return a row for each coefficient of each cluster or state, which is the `dimension`."""
    if not (parts := linear_parts(units)):
        raise ValueError("this fit has no Regression or Autoregressive component, and so no coefficients")
    pairs = [pair for part in parts for pair in part.units.pairs(columns[part.places].tolist())]
    draws, ends = pooled(posterior["coefficient"].values), central_interval(interval)
    rows = pd.MultiIndex.from_tuples(
        [(k, *pair) for k in range(draws.shape[1]) for pair in pairs], names=[dimension, "response", "term"]
    )
    draws = draws.reshape(len(draws), -1)
    found = np.vstack([draws.mean(0), draws.std(0), np.quantile(draws, ends, 0)])
    return Estimates(found.T, rows, ["mean", "sd", "lower", "upper"])
