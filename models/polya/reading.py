"""From a column of numbers to cells of a tree: the default base, rounding, and the refusals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from npbayes.arrays import Bools, Floats
from npbayes.datasets.leftovers import without_empty_rows
from npbayes.datasets.tables import read_observations, read_table
from npbayes.priors.supports import ends_of


def read_sample(data: object, argument: str) -> pd.Series:
    """Read values to fit. A missing one is an empty row, and says nothing."""
    return read_values(without_empty_rows(read_observations(data, argument)[0]), argument)


def read_values(data: object, argument: str) -> pd.Series:
    table = read_table(data, argument)
    if len(table.columns) > 1:
        raise ValueError(
            f"a Pólya tree describes one variable, and {argument} has {len(table.columns)} columns; "
            "pick one, or use DPMixture"
        )
    return pd.Series(table.values[:, 0], table.rows, name=table.columns[0])


def refuse_rows(values: pd.Series, wrong: Bools, argument: str, why: str) -> None:
    if np.any(wrong):
        row, value = values.index[wrong][:1].tolist()[0], values[wrong].iloc[0]
        raise ValueError(f"{argument} holds {value:g} in row {row!r}, {why}")


def candidate_bases(values: pd.Series, low: float, high: float) -> Iterator[dist.Distribution]:
    """Yield bases with light, medium and heavy tails, cut off at the bounds, and those that suit a bound itself."""
    x = values.to_numpy()
    ends: dict[str, Any] = {name: end for name, end in (("low", low), ("high", high)) if np.isfinite(end)}
    if x.min() == x.max():
        raise ValueError(f"column {values.name!r} of data has the one value {x[0]:g}, so it sets no scale; give a base")
    mean, sd = float(x.mean()), float(x.std())
    bases: list[Any] = [dist.Normal(mean, sd), dist.Logistic(mean, sd * 3**0.5 / np.pi)]
    if spread := float(np.median(np.abs(x - np.median(x)))):
        bases.append(dist.Cauchy(float(np.median(x)), spread))
    bases += [dist.Laplace(end, float(np.abs(x - end).mean())) for end in ends.values()]
    yield from (dist.TruncatedDistribution(base, **ends) for base in bases)
    if len(ends) == 2:
        yield dist.Uniform(low, high)


def resolution_of(x: Floats) -> float:
    """Return the step to which values with ties seem to be rounded: the least gap that is more than a float's error."""
    gaps = np.diff(np.sort(x))
    distinct = gaps > 4 * np.finfo(float).eps * np.abs(x).max()
    return float(gaps[distinct].min()) if distinct.any() and not distinct.all() else 0.0


def unrounded(x: Floats, resolution: float, base: dist.Distribution, evenly: bool) -> Floats:
    """Spread each set of tied values over its rounding interval, `evenly` or at random, with a fixed seed."""
    if not resolution:
        return x
    through = np.random.default_rng(0).random(len(x))
    order = np.lexsort((through, x))
    firsts = np.flatnonzero(np.diff(x[order], prepend=-np.inf) > resolution / 2)
    ties = np.diff(firsts, append=len(x))
    if evenly:
        through[order] = (np.arange(len(x)) - firsts.repeat(ties) + 0.5) / ties.repeat(ties)
    least, most = map(float, ends_of(base))
    low, high = (np.clip(x + side * resolution, least, most) for side in (-0.5, 0.5))
    return np.asarray(low + through * (high - low))
