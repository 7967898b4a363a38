"""Multiple imputation: which draws complete the tables, and Rubin's rules for what is estimated from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from npbayes.arrays import Floats, Ints
from npbayes.inference.intervals import Estimates, central_interval
from npbayes.inference.memory import check_request
from npbayes.priors.checks import check_count, check_numbers


def pool(
    estimates: object, variances: object, interval: float = 0.95, *, degrees_of_freedom: float | None = None
) -> Estimates:
    """Combine the estimates from several completed tables by Rubin's rules.

    Parameters
    ----------
    estimates
        For each table a number, an array or a series, such as a regression's coefficients. A table of them has a row
        for each completed table.
    variances
        Their squared standard errors, in the same form, or a covariance matrix for each table. Names are matched.
    interval
        The probability of the confidence intervals.
    degrees_of_freedom
        Those of the analysis if nothing were missing, such as the rows less the coefficients. Give them for a small
        table, to get the correction of Barnard and Rubin.

    Returns
    -------
    pandas.DataFrame
        A row for each quantity: its ``estimate``, ``standard_error``, ``lower`` and ``upper``, the
        ``degrees_of_freedom``, the two-sided ``p_value`` against 0, and the fraction of ``missing_information``, which
        is the share of the variance that is due to the missing cells.

    References
    ----------
    Rubin (1987); Barnard and Rubin (1999).
    """
    upper_end = central_interval(interval)[1]
    found, within = _by_table(estimates, "estimates"), _by_table(variances, "variances", diagonal=True)
    if found.shape != within.shape:
        shapes = [f"{len(own)} tables of {own.shape[1]}" for own in (found, within)]
        raise ValueError(f"estimates has {shapes[0]}, and variances has {shapes[1]}")
    if len(found) < 2:
        raise ValueError("pooling needs the estimates from at least 2 tables; get them with impute(num_tables=20)")
    if not (isinstance(found.columns, pd.RangeIndex) or isinstance(within.columns, pd.RangeIndex)):
        within = _in_order(within.T, found.columns, "variances").T
    if (within < 0).any(axis=None):
        raise ValueError(f"variances holds {within.min(axis=None):g}; they are the squares of the standard errors")
    mean, between = found.mean().to_numpy(), (1 + 1 / len(found)) * found.var().to_numpy()
    total = within.mean().to_numpy() + between
    with np.errstate(divide="ignore", invalid="ignore"):  # with nothing missing, the tables agree
        missing = np.where(between > 0, between / total, 0)
        freedom = _degrees_of_freedom(missing, len(found), degrees_of_freedom)
        error = np.sqrt(total)
        student = scipy.stats.t(freedom)
        reach, p_value = student.ppf(upper_end) * error, 2 * student.sf(np.abs(mean) / error)
    table = {"estimate": mean, "standard_error": error, "lower": mean - reach, "upper": mean + reach}
    table |= {"degrees_of_freedom": freedom, "p_value": p_value, "missing_information": missing}
    return Estimates(table, within.columns if isinstance(found.columns, pd.RangeIndex) else found.columns)


def check_tables(num_tables: int | None, interval: float | None, bytes_in_each: float) -> None:
    check_count("num_tables", num_tables, 1, optional=True)
    if num_tables and interval is not None:
        raise ValueError("give an interval or num_tables, not both")
    check_request("the tables", 2.0 * (num_tables or 3) * bytes_in_each, "ask for fewer at a time")


def draws_for_tables(rng: np.random.Generator, num_draws: int, num_tables: int) -> Ints:
    """Return a draw for each table, and none twice while there are others."""
    return np.resize(rng.permutation(num_draws), num_tables)


def _degrees_of_freedom(missing: Floats, num_tables: int, complete: float | None) -> Floats:
    inverse = missing**2 / (num_tables - 1)
    if complete is not None:
        check_numbers(degrees_of_freedom=complete)
        if not complete > 0:
            raise ValueError(f"degrees_of_freedom must be positive, not {complete}")
        inverse = inverse + (1 + 2 / (complete + 1)) / (complete * np.maximum(1 - missing, 1e-12))
    return np.asarray(1 / inverse)


def _by_table(given: Any, argument: str, diagonal: bool = False) -> pd.DataFrame:
    """Return a row for each completed table. With `diagonal`, a table's matrix stands for its diagonal."""
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise TypeError(f"{argument} must be a list with an entry for each completed table, not {given!r}")
    rows: list[pd.Series] = []
    for own in (row for _, row in given.iterrows()) if isinstance(given, pd.DataFrame) else given:
        if diagonal and np.ndim(own) == 2 and len(own) == np.shape(own)[1]:
            own = pd.Series(np.diagonal(own), own.index if isinstance(own, pd.DataFrame) else None)
        if np.ndim(own) > 1:
            raise ValueError(f"each entry of {argument} must be a number or a vector, not of shape {np.shape(own)}")
        row = pd.Series(own)
        rows.append(_in_order(row, rows[0].index, f"entry {len(rows)} of {argument}") if rows else row)
    try:
        values = np.array(rows, float).reshape(len(rows), len(rows[0]) if rows else 0)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must hold numbers, such as each fit's params: {error}") from None
    for table, place in np.argwhere(~np.isfinite(values)):
        raise ValueError(f"entry {table} of {argument} holds {values[table, place]}, for {rows[0].index[place]!r}")
    return pd.DataFrame(values, columns=rows[0].index if rows else None)


def _in_order(values: Any, names: pd.Index, place: str) -> Any:
    if values.index.equals(names):
        return values
    if len(values) != len(names) or not (names.is_unique and names.isin(values.index).all()):
        raise ValueError(f"{place} is for {values.index.tolist()}, where the first estimates are for {names.tolist()}")
    return values.loc[names]
