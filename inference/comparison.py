"""`compare`: fits of the same data, ranked by how well they predict what they have not seen."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray
from scipy.special import softmax

from npbayes.arrays import Floats
from npbayes.inference.diagnostics import DiagnosticWarning
from npbayes.inference.display import some
from npbayes.inference.generic.result import GenericFit
from npbayes.inference.held_out import Scores, k_fold, leave_one_out, num_terms
from npbayes.inference.result import DENSITY, INTERVAL, Fit
from npbayes.inference.runtime import entry_point, warn
from npbayes.priors.checks import check_count

Fits = Mapping[Any, Fit]
T = TypeVar("T")


@entry_point
def compare(fits: Fits, *, folds: int | None = None, seed: int = 0) -> pd.DataFrame:
    """Rank fits of the same data by their expected log predictive density, best first.

    Parameters
    ----------
    fits
        Two or more, by name.
    folds
        By default the scores are ArviZ's PSIS-LOO. Give a number such as 10 for K-fold scores instead. Each model is
        then fitted that many times more, with its resolved priors, its length of run and its engine's default options.
    seed
        For dealing the rows into folds, which all the models share.

    Returns
    -------
    pandas.DataFrame
        With these columns under every version of ArviZ.

        ``rank``
            From 0.
        ``elpd``, ``se``
            The score, of which more is better, and its standard error.
        ``elpd_diff``, ``dse``
            How far it falls short of the best, and the standard error of that.
        ``p``
            The effective number of parameters: the score on the fitted data, less `elpd`.
        ``weight``
            The model's share in the mixture of them that predicts best (stacking).
        ``high_k``
            The terms whose Pareto k is too high for PSIS-LOO to be trusted. It is 0 for K-fold scores.
        ``ok``
            Whether `high_k` is 0 and every fit behind the score passed ``diagnose()``.

    Raises
    ------
    ValueError
        If the data differ, if the models leave out different units or give one cell a density and a probability, or
        if one cannot be scored in the way asked.

    Warns
    -----
    DiagnosticWarning
        If any `high_k` is above 0.
    """
    _check_arguments(fits, folds, seed)
    scores = _by_leaving_one_out(fits) if folds is None else _by_folds(fits, folds, seed)
    if doubtful := {name: score.num_doubtful for name, score in scores.items() if score.num_doubtful}:
        found = ", ".join(f"{some(count, 'term')} of {name!r}" for name, count in doubtful.items())
        message = f"PSIS-LOO cannot be trusted: Pareto k is too high in {found}. {_about_folds(fits)}"
        warn(message, DiagnosticWarning)
    return _ranked(scores)


def _check_arguments(fits: object, folds: object, seed: object) -> None:
    if not isinstance(fits, Mapping):
        raise TypeError(f"fits must be a dict such as {{'name': fit, ...}}, not {type(fits).__name__}")
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(f"fits[{name!r}] must be what npbayes.fit returns, not {type(fit).__name__}")
    if len(fits) < 2:
        raise ValueError(f"fits must hold two or more to compare, not {len(fits)}")
    check_count("folds", folds, 2, optional=True)
    check_count("seed", seed, 0)


def _refuse_other_data(fits: Fits, in_folds: bool) -> None:
    _each(fits, _refuse_doubtful_factors)
    # The data of a factor are not marked as such, so they are looked for among its model's arguments.
    hidden = {name: fit.data_arguments() for name, fit in fits.items() if isinstance(fit, GenericFit)}
    shown = {name: fit.scored_values(in_folds) for name, fit in fits.items() if hidden.get(name) is None}
    _refuse_other_arguments({name: arrays for name, arrays in hidden.items() if arrays}, shown)
    if not shown:
        return
    (first, reference), *others = shown.items()
    for name, values in others:
        if not _are_equal(values, reference):
            if _are_equal(*(fits[own].scored_values(in_folds=True) for own in (first, name))):
                raise ValueError(
                    f"{first!r} and {name!r} share their outcome, but the LOO of a DPRegression scores its inputs too. "
                    "Pass folds=10 for K-fold scores of the outcome alone"
                )
            sizes = f"{reference.size:,} and {values.size:,} values"
            raise ValueError(
                f"{first!r} and {name!r} were fitted to different data ({sizes}); scores compare only for the same "
                "rows and columns, in the same order and units"
            )
        _refuse_other_measures({own: fits[own].scored_measure(in_folds) for own in (first, name)})


def _are_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """A user's own model may have seen its data in float32."""
    common = np.float32 if np.float32 in (first.dtype, second.dtype) else np.float64
    return np.array_equal(first.astype(common), second.astype(common))


def _refuse_other_measures(pair: Mapping[Hashable, NDArray[Any] | None]) -> None:
    """A density and a probability differ by a cell's width, which is no merit of either model."""
    known = [measure for measure in pair.values() if measure is not None]
    if len(known) == 2:
        differ = not np.array_equal(known[0] == DENSITY, known[1] == DENSITY)
    else:
        differ = any((measure == INTERVAL).any() for measure in known)
    if differ:
        raise ValueError(
            f"{' and '.join(map(repr, pair))} read some cells differently: one gives them a probability, where the "
            "other gives a density or cannot be told from one. Read the columns alike, with Gaussian() or "
            "Numeric(read_as=)"
        )


def _refuse_doubtful_factors(fit: Fit) -> None:
    if isinstance(fit, GenericFit) and fit.factor_doubt:
        raise ValueError(fit.factor_doubt)


def _refuse_other_arguments(arguments: Mapping[Hashable, list[Floats]], shown: Mapping[Hashable, Floats]) -> None:
    """Each model must have been given the observed values of the others, or else one of their arrays."""
    candidates = {name: [values] for name, values in shown.items()} or arguments
    for name, arrays in arguments.items():
        numbers = np.concatenate([np.ravel(array) for array in arrays], dtype=np.float32)
        for other, theirs in candidates.items():
            if not any(np.isin(array[~np.isnan(array)].astype(np.float32), numbers).all() for array in theirs):
                raise ValueError(
                    f"{other!r} and {name!r} were fitted to different data, as far as a factor shows: the values of "
                    "the first are not among the arguments of the second"
                )


def _refuse_other_units(units: Mapping[Hashable, tuple[str | None, int]], advice: str = "") -> None:
    """Each fit gives the name of its unit, if that is known, and their number."""
    names, counts = zip(*units.values(), strict=True)
    if len(set(names) - {None}) > 1 or len(set(counts)) > 1:
        found = "; ".join(f"{name!r} by {unit or 'term'} ({count:,})" for name, (unit, count) in units.items())
        raise ValueError(
            f"the fits leave out different units, so their scores do not compare: {found}. {advice}".strip()
        )


def _by_leaving_one_out(fits: Fits) -> dict[Hashable, Scores]:
    _refuse_other_data(fits, in_folds=False)
    advice = _about_folds(fits)
    groups = _each(fits, lambda fit: fit.pointwise_log_likelihood(), advice)
    units = {name: (fits[name].loo_unit(group), num_terms(group)) for name, group in groups.items()}
    _refuse_other_units(units, advice)
    return {name: leave_one_out(fits[name], group) for name, group in groups.items()}


def _by_folds(fits: Fits, folds: int, seed: int) -> dict[Hashable, Scores]:
    data = _each(fits, lambda fit: fit.separable_data())
    if len({own.unit for own in data.values()}) == 1:  # or else the units are the better explanation
        _refuse_other_data(fits, in_folds=True)
    _refuse_other_units({name: (own.unit, own.size) for name, own in data.items()})
    if folds > (size := next(iter(data.values())).size):
        raise ValueError(f"folds must be at most the {size:,} rows, not {folds:,}")
    fold_of_row = np.random.default_rng(seed).permutation(size) % folds
    return _each(fits, lambda fit: k_fold(fit, fold_of_row))


def _about_folds(fits: Fits) -> str:
    try:
        _each(fits, lambda fit: fit.separable_data())
    except ValueError as error:
        return f"K-fold scores cannot stand in, since {error}."
    return "Pass folds=10 for K-fold scores, which refit each model to score whole rows."


def _each(fits: Fits, function: Callable[[Fit], T], advice: str = "") -> dict[Hashable, T]:
    found = {}
    for name, fit in fits.items():
        try:
            found[name] = function(fit)
        except ValueError as error:
            raise ValueError(f"{name!r} cannot be scored: {error}" + (advice and f". {advice}")) from error
    return found


def _ranked(scores: Mapping[Hashable, Scores]) -> pd.DataFrame:
    names = sorted(scores, key=lambda name: -scores[name].held_out.sum())
    terms = np.array([scores[name].held_out for name in names])
    shortfalls, root = terms[0] - terms, np.sqrt(terms.shape[1])
    columns = {
        "rank": range(len(names)),
        "elpd": terms.sum(1),
        "se": root * terms.std(1),
        "elpd_diff": shortfalls.sum(1),
        "dse": root * shortfalls.std(1),
        "p": [scores[name].fitted for name in names] - terms.sum(1),
        "weight": _stacking_weights(terms),
        "high_k": [scores[name].num_doubtful for name in names],
        "ok": [scores[name].converged and not scores[name].num_doubtful for name in names],
    }
    return pd.DataFrame(columns, pd.Index(names, name="model", tupleize_cols=False))


def _stacking_weights(terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """ArviZ's stacking takes no K-fold terms under 0.x, and underflows on those of wide rows or long documents."""
    densities = softmax(terms, 0)

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        mixed = weights @ densities  # the least of this loss is at weights that sum to 1
        return weights.sum() - np.log(mixed).mean(), 1 - (densities / mixed).mean(1)

    bounds, options = [(1e-12, None)] * len(terms), {"ftol": 1e-14, "gtol": 1e-9}
    weights = scipy.optimize.minimize(
        loss, np.full(len(terms), 1 / len(terms)), jac=True, bounds=bounds, options=options
    ).x
    return np.asarray(np.round(weights / weights.sum(), 10))
