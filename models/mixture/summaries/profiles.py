"""Each cluster's mean of each column, beside the whole table's.

The rows of a cluster change from draw to draw. Given them, a mean has Student's distribution and a share has the
posterior under Jeffreys's prior, so an interval holds both kinds of doubt.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from npbayes.arrays import Bools, Floats
from npbayes.inference.intervals import central_interval
from npbayes.inference.memory import check_request
from npbayes.models.mixture.summaries.partitions import Partitions

_NUM_SIMULATIONS = 4000
_PRIOR_ROWS = 3  # a cluster's variance borrows this many rows from the pooled one, so that a lone row has an interval
_MAX_AUTOCORRELATION = 0.99
_MAX_STEPS_OF_A_RATING = 10


class Sums(NamedTuple):
    """By draw, cluster and column: the effective number of observed cells, their mean, and their variance."""

    count: Floats  # type: ignore[assignment]
    mean: Floats
    variance: Floats


def profiles(partitions: Partitions, interval: float) -> pd.DataFrame:
    """Return a row for each cluster and column."""
    ends, columns = central_interval(interval), dict(_numeric_columns(partitions.table))
    shape = len(partitions.assignments), len(partitions.clusters), len(columns)
    check_request("the profiles", 8.0 * (3 * np.prod(shape) + len(partitions.labels) * shape[2]), "fit fewer columns")
    names, values = list(columns), np.column_stack(list(columns.values()))
    seen = ~np.isnan(values)
    centre = np.nansum(values, 0) / np.maximum(seen.sum(0), 1)
    spread = np.sqrt(np.nansum((values - centre) ** 2, 0) / np.maximum(seen.sum(0), 1))
    sums, rng = _sums(partitions, names, values, centre), np.random.default_rng(0)
    inflation = _inflation(partitions, values)
    found = np.stack(
        [
            _summary(rng, Sums(*(own[..., j] for own in sums)), values[seen[:, j], j], inflation[j], ends)
            for j in range(len(names))
        ],
        -1,
    )
    overall = np.where(seen.any(0), centre, np.nan)
    for name, draws in partitions.censored.items():
        overall[names.index(name)] = draws.mean()
    table = dict(zip(("mean", "lower", "upper"), found, strict=True))
    table |= {"overall": np.broadcast_to(overall, found[0].shape)}
    table |= {"difference": (found[0] - overall) / np.where(spread > 0, spread, np.inf)}
    levels = [partitions.clusters, pd.Index(names, object, name="column", tupleize_cols=False)]
    index = pd.MultiIndex(levels, np.indices(shape[1:]).reshape(2, -1), names=[level.name for level in levels])
    return pd.DataFrame({name: own.ravel() for name, own in table.items()}, index)


def _numeric_columns(table: pd.DataFrame) -> Iterator[tuple[Hashable, Floats]]:
    """Ordered labels count by their places from 1, and any other label gets a column that marks its rows."""
    for name, column in table.items():
        if not isinstance(column.dtype, pd.CategoricalDtype):
            if pd.api.types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float", "boolean", "empty"):
                yield name, column.to_numpy(float, na_value=np.nan)
                continue
            column = column.astype("category")
        codes, labels = np.where(column.isna(), np.nan, column.cat.codes), column.cat.categories
        if column.cat.ordered:
            is_numeric = pd.api.types.is_numeric_dtype(labels.infer_objects())
            yield name, column.astype(float).to_numpy() if is_numeric else codes + 1
            continue
        for code, label in list(enumerate(labels))[len(labels) == 2 :]:  # of two, one says it all
            yield f"{name}={label}", np.where(np.isnan(codes), np.nan, codes == code)


def _sums(partitions: Partitions, names: list[Hashable], values: Floats, centre: Floats) -> Sums:
    seen, centred, found = (~np.isnan(values)).astype(float), np.nan_to_num(values - centre), []
    for draw, members in enumerate(partitions.memberships()):
        for name, draws in partitions.censored.items():
            centred[:, names.index(name)] = draws[draw] - centre[names.index(name)]
        with np.errstate(invalid="ignore"):  # a cluster may have no observed cell in a column
            total = members @ seen
            mean = members @ centred / total
            variance = np.maximum(members @ centred**2 / total - mean**2, 0)
            found.append((total**2 / (members.power(2) @ seen), mean + centre, variance))
    return Sums(*map(np.array, zip(*found, strict=True)))


def _inflation(partitions: Partitions, values: Floats) -> Floats:
    """Return how much a mean's variance grows because steps within a state follow one another, as in an AR(1)."""
    if partitions.follows is None:
        return np.ones(values.shape[1])
    labels = partitions.labels
    errors = np.nan_to_num(values - pd.DataFrame(values).groupby(labels).transform("mean").to_numpy())
    later: Bools = partitions.follows & (labels == np.roll(labels, 1))
    products = np.sum(errors[later] * np.roll(errors, 1, 0)[later], 0)
    correlation = np.clip(products / np.maximum(np.sum(errors**2, 0), 1e-300), 0, _MAX_AUTOCORRELATION)
    return np.asarray((1 + correlation) / (1 - correlation))


def _summary(rng: np.random.Generator, sums: Sums, cells: Floats, inflation: float, ends: list[float]) -> Floats:
    """Return one column's means and the ends of their intervals, as (3, cluster). `cells` are its observed values."""
    found = np.full((3, sums.count.shape[1]), np.nan)
    if not len(cells):
        return found
    pooled = np.nansum(sums.count * sums.variance) / np.maximum(np.nansum(sums.count - 1), 1) or cells.var()
    is_share = np.isin(cells, (0, 1)).all()
    is_rating = np.ptp(cells) <= _MAX_STEPS_OF_A_RATING and not (cells % 1).any() and cells.min() > 0
    limits = (cells.min(), cells.max()) if is_rating else (0 if cells.min() >= 0 else -np.inf, np.inf)
    for cluster in np.flatnonzero((sums.count > 0).any(0)):
        count, mean, variance = (own[sums.count[:, cluster] > 0, cluster] for own in sums)
        middle = np.clip(mean.mean(), cells.min(), cells.max()) if is_share else mean.mean()
        count, mean, variance = (np.resize(own, _NUM_SIMULATIONS) for own in (count, mean, variance))
        effective = np.maximum(count / inflation, 1)
        if is_share:
            drawn = rng.beta(effective * mean + 0.5, effective * (1 - mean) + 0.5)
        else:
            variance = (count * variance + _PRIOR_ROWS * pooled) / (count - 1 + _PRIOR_ROWS)
            drawn = mean + np.sqrt(variance / effective) * rng.standard_t(effective - 1 + _PRIOR_ROWS)
        lower, upper = np.clip(np.quantile(drawn, ends), *limits)
        found[:, cluster] = middle, min(lower, middle), max(upper, middle)
    return found
