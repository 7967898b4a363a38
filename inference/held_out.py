"""One fit's score on each unit of its data when that is held out: by importance sampling, or by fitting again."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import logsumexp

from npbayes.inference import arviz_bridge, fitting
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.discrete.terms import Model
from npbayes.inference.groups import draws_dataset
from npbayes.inference.result import Fit

_MIN_DRAWS = 25


class Scores(NamedTuple):
    """`fitted` is the total score with nothing held out. `num_doubtful` counts the terms with a high Pareto k."""

    held_out: NDArray[np.float64]
    fitted: float
    num_doubtful: int
    converged: bool


def num_terms(log_likelihood: xr.Dataset) -> int:
    return sum(site[0, 0].size for site in log_likelihood.values())


def leave_one_out(fit: Fit, log_likelihood: xr.Dataset) -> Scores:
    shape = log_likelihood.sizes["chain"], log_likelihood.sizes["draw"]
    if (size := shape[0] * shape[1]) < _MIN_DRAWS:
        raise ValueError(f"PSIS-LOO needs at least {_MIN_DRAWS} draws, and a fit has {size}")
    terms = np.hstack([site.values.reshape(size, -1) for site in log_likelihood.values()], dtype=float)
    held_out, num_doubtful = np.log(size) - logsumexp(-terms, 0), 0
    # Where the largest weights are all alike, as when nothing is uncertain, there is no tail to smooth.
    has_tail = np.partition(terms, tail := int(np.sqrt(size)), 0)[tail] > terms.min(0)
    if has_tail.any():
        group = draws_dataset({"x": (("term",), terms[:, has_tail].reshape(*shape, -1))})
        held_out[has_tail], num_doubtful = arviz_bridge.pointwise_loo(fit.posterior, group)
    return Scores(held_out, float(np.sum(logsumexp(terms, 0) - np.log(size))), num_doubtful, fit.diagnose().ok)


def k_fold(fit: Fit, fold_of_row: NDArray[np.int64]) -> Scores:
    data, scored = fit.separable_data(), fit.log_density  # type: ignore[attr-defined]
    held_out, converged = np.empty(data.size), True
    for fold in np.unique(fold_of_row):
        held = fold_of_row == fold
        seen, unseen = data.only(~held), data.only(held)
        partial = refit(fit, fit.model_as_given(), *seen.arguments, **seen.keywords)
        held_out[held] = partial.log_density(*unseen.arguments, **unseen.keywords)
        converged &= partial.diagnose().ok
    return Scores(held_out, float(scored(*data.arguments, **data.keywords).sum()), 0, converged)


def refit(like: Fit, model: Model, /, *arguments: object, **keywords: Any) -> Any:
    """Fit a model with the engine, length and seed of another fit. The caller reads the report."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DiagnosticWarning)
        return fitting.fit(model, *arguments, **like.run.as_keywords(), progress_bar=False, **keywords)
