"""Aligned clusters' parameters, labelled for ArviZ and for tables."""

from typing import Any

import pandas as pd
import xarray as xr

from npbayes.inference.indexes import coordinate
from npbayes.models.mixture.clustering import Clustering
from npbayes.models.mixture.parts import gaussian_parts, gaussian_places
from npbayes.priors.components.units import Units


def parameter_labels(units: Units, columns: pd.Index) -> dict[str, list[Any]]:
    labels: dict[str, list[Any]] = units.labels([*columns, "group"][: units.dimension])
    if {part.units.structure for part in gaussian_parts(units)} == {"known"}:
        del labels["sd"]
    return labels


def parameter_variables(
    clustering: Clustering, columns: pd.Index, shape: tuple[int, ...], dimension: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the variables and coordinates for `draws_dataset`. `shape` is (chain, draw)."""
    units, parameters = clustering.predictive.units, clustering.parameters()
    variables, coords = {}, {}
    for name, labels in parameter_labels(units, columns).items():
        is_gaussian = name in ("mean", "sd") and len(labels) == len(gaussian_places(units))
        last = "column" if is_gaussian else f"{name}_of"
        variables[name] = (dimension, last), parameters[name].reshape(*shape, -1, len(labels))
        coords[last] = coordinate(pd.Index(labels, tupleize_cols=False))
    return variables, coords


def parameter_means(posterior: xr.Dataset, labels: dict[str, list[Any]]) -> dict[str, Any]:
    """Return a table's column for each entry of each parameter."""
    means = {name: posterior[name].values.mean((0, 1)).T for name in labels}
    return {f"{name}[{label}]": mean for name in labels for label, mean in zip(labels[name], means[name], strict=True)}
