"""The checks and the headline that the reports of all matrix models share."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from npbayes.arrays import Floats
from npbayes.datasets.matrices import Matrix
from npbayes.inference.diagnostics import Check
from npbayes.inference.display import number, some
from npbayes.models.matrix.definition import MIN_NOISE, column_spreads

_MAX_UNEVEN = 10.0


def check_finite_draws(*draws: Floats) -> Iterator[Check]:
    if not all(np.isfinite(values).all() for values in draws):
        yield Check("draws", "failure", "some are not finite. Check the priors, or turn on JAX's 64 bits.")


def check_one_scale(matrix: Matrix, learned_noise: Floats | None) -> Iterator[Check]:
    """Say whether one noise scale for all columns suits the data."""
    if learned_noise is not None and learned_noise.mean() < 2 * MIN_NOISE:
        found = f"under {2 * MIN_NOISE:g} of the data's scale, where its default prior ends"
        yield Check("noise", "notice", f"{found}. If the columns have large means, use center=True.")
    spreads = column_spreads(matrix)
    if spreads.max() > _MAX_UNEVEN * np.median(spreads) > 0:
        widest, ratio = matrix.columns[spreads.argmax()], spreads.max() / np.median(spreads)
        found = f"column {widest!r} varies {ratio:.0f} times as much as most, and all share one noise scale"
        yield Check("columns", "notice", f"{found}. If their units differ, standardise them.")


def headline(model_name: str, matrix: Matrix, posterior: xr.Dataset, count: str) -> tuple[str, dict[str, str]]:
    """Return the report's title, and its lines on the posterior of the `count` and on the other numbers."""
    title = f"{model_name} fitted to {some(matrix.shape[0], 'row')} × {some(matrix.shape[1], 'column')}"
    if missing := matrix.shape[0] * matrix.shape[1] - len(matrix.values):
        title += f", with {some(missing, 'cell')} missing"
    chances = pd.Series(posterior[count].values.ravel()).value_counts(normalize=True)[:4]
    findings = {count.replace("num_", "").capitalize(): f"{', '.join(f'{k} ({p:.0%})' for k, p in chances.items())}."}
    means = {name: draws.values.mean() for name, draws in posterior.items() if name != count and draws.ndim == 2}
    if means:
        findings["Learned"] = f"{', '.join(f'{name} {number(mean)}' for name, mean in means.items())}."
    return title, findings


def largest(weights: pd.Series) -> str:
    """Name the columns that weigh most in a factor or a feature."""
    return ", ".join(map(str, weights.abs().nlargest(5).index))
