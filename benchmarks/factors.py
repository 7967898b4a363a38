"""Factors, on real tables.

`bfi.csv` is from the R package psych. `golub.csv.gz` is from multtest, transposed, with a first column `label`.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

import npbayes as npb
from benchmarks.figures import Figure, at_least, at_most, verdict
from benchmarks.harness import Inputs, peer, r_peer, timed_fit
from npbayes.inference.mixing import bulk_ess

NUM_FACTORS = 20


def bfi(inputs: Inputs) -> np.ndarray:
    return inputs.table("bfi.csv").filter(regex=r"^[ACENO]\d$").to_numpy(float)


def golub(inputs: Inputs) -> np.ndarray:
    return inputs.table("golub.csv.gz").drop(columns="label").to_numpy(float)


def soft_impute(x: np.ndarray, penalty: float, filled: np.ndarray) -> np.ndarray:
    """Fill the gaps with a soft-thresholded SVD until that settles (Mazumder, Hastie and Tibshirani 2010)."""
    for _ in range(200):
        u, values, v = np.linalg.svd(filled, full_matrices=False)
        before, filled = filled, np.where(np.isnan(x), u * np.maximum(values - penalty, 0) @ v, x)
        if np.abs(filled - before).max() < 1e-3:
            break
    return filled


def soft_impute_path(x: np.ndarray) -> Iterator[np.ndarray]:
    filled = np.nan_to_num(x - (means := np.nanmean(x, 0)))
    for penalty in np.linalg.norm(filled, 2) * np.geomspace(0.5, 0.01, 18):
        yield means + (filled := soft_impute(x - means, penalty, filled))


def iterative_imputer(x: np.ndarray) -> Iterator[np.ndarray]:
    peer("sklearn.experimental.enable_iterative_imputer")
    yield peer("sklearn.impute").IterativeImputer(random_state=0).fit_transform(x)


def tenth_hidden(whole: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], float], np.ndarray]:
    """Return the table with some cells hidden, the RMSE of a guess at them, and their mask."""
    hidden = (np.random.default_rng(0).random(whole.shape) < 0.1) & ~np.isnan(whole)

    def error(guess: np.ndarray) -> float:
        return float(np.sqrt(np.mean((np.asarray(guess) - whole)[hidden] ** 2)))

    return np.where(hidden, np.nan, whole), error, hidden


def compare_imputations(name: str, whole: np.ndarray, rival: Callable, most: float) -> Iterator[Figure]:
    (x, error, hidden), errors = tenth_hidden(whole), []
    theirs = min(map(error, rival(x)))
    for model in (npb.InfiniteFactorAnalysis(), npb.ShrinkageSVD()):
        for method in ("gibbs", "svi"):
            mean, lower, upper = (fit := timed_fit(model, x, method=method).value).impute(0.9)
            covered = ((lower <= whole) & (whole <= upper)).to_numpy()[hidden].mean()
            errors.append(error(mean))
            yield Figure(
                f"{name}: `{type(model).__name__}`, {method}", f"{errors[-1]:.3f}, {covered:.0%}, {verdict(fit)}"
            )
    yield Figure(
        f"{name}: our best", f"{min(errors):.3f}", f"{theirs:.3f}", at_most(min(errors) / theirs, most, "× {:.3f}")
    )


def imputation(inputs: Inputs) -> Iterator[Figure]:
    """With a tenth of the cells hidden: the RMSE, and the share within 90% intervals. The peer on `golub` is
    soft-impute, tuned on the hidden cells, and on `bfi` it is scikit-learn's `IterativeImputer`."""
    yield from compare_imputations("golub", golub(inputs), soft_impute_path, 1)
    yield from compare_imputations("bfi", bfi(inputs), iterative_imputer, 1.005)


def default_fits(inputs: Inputs) -> Iterator[Figure]:
    """A whole default fit of `golub` with a tenth of the cells hidden, once Numba has compiled, and the RMSE of its
    imputations. The peer is 300 sweeps of the R package infinitefactor on the complete table, with 20 factors."""
    theirs = r_peer("infinitefactor")(["sweeps", NUM_FACTORS, 300], golub(inputs))[0]
    x, error, _ = tenth_hidden(golub(inputs))
    for model in (npb.InfiniteFactorAnalysis(), npb.ShrinkageSVD()):
        timed_fit(model, x[:, :50], num_chains=1, num_warmup=0, num_samples=1)
        fit, seconds, cpu_seconds = timed_fit(model, x)
        ours = f"{seconds:.0f} s, {cpu_seconds:.0f} CPU s; RMSE {error(fit.impute()):.3f}"
        yield Figure(f"`{type(model).__name__}`", ours, f"{theirs:.0f} s", at_most(seconds / theirs, 1))


def sweeps(inputs: Inputs) -> Iterator[Figure]:
    """A sweep of `InfiniteFactorAnalysis` beside the R package infinitefactor, with 20 factors and one chain, on
    `golub` and on ten noisy copies of its columns. Ours includes reading the table, shared among 100 and 15 sweeps."""
    model, rival = npb.InfiniteFactorAnalysis(truncation=NUM_FACTORS), r_peer("infinitefactor")
    for x, count in ((golub(inputs), 100), (np.random.default_rng(0).normal(np.tile(golub(inputs), 10), 0.3), 15)):
        options = {"method": npb.Gibbs(sweeps_per_draw=1), "num_chains": 1, "num_warmup": count - 1, "num_samples": 1}
        first, ours = (timed_fit(model, x, **options).seconds for _ in range(2))
        theirs = rival(["sweeps", NUM_FACTORS, count], x)[0]
        shown = (
            f"{1e3 * ours / count:.1f} ms, after {first - ours:.0f} s of compiling",
            f"{1e3 * theirs / count:,.0f} ms",
        )
        yield Figure("{} × {:,}".format(*x.shape), *shown, at_least(theirs / ours, 5))


def mixing(inputs: Inputs) -> Iterator[Figure]:
    """Effective draws a second of the covariance's entries, beside infinitefactor, by one chain of 500 + 2,000 steps.
    The tables are the complete rows of `bfi`, and ten times as many normal rows like them."""
    model, rival = npb.InfiniteFactorAnalysis(truncation=NUM_FACTORS), r_peer("infinitefactor")
    rows = pd.DataFrame(bfi(inputs)).dropna().to_numpy()
    for x in (rows, np.random.default_rng(0).multivariate_normal(rows.mean(0), np.cov(rows.T), 10 * len(rows))):
        timed_fit(model, x, num_chains=1, num_warmup=0, num_samples=1)
        fit, seconds, _ = timed_fit(model, x, num_chains=1, num_warmup=500, num_samples=2000)
        draws, entries = fit.pooled("covariance"), np.triu_indices(x.shape[1])
        taken, numbers = rival(["covariances", NUM_FACTORS, 2500], x)
        ours = bulk_ess(draws[None, :, *entries]) / seconds
        theirs = bulk_ess(numbers.reshape(1, -1, *draws.shape[1:])[..., *entries]) / taken
        for label, pick in (("the median entry", np.median), ("the slowest entry", np.min)):
            shown = f"{pick(ours):.1f}", f"{pick(theirs):.1f}"
            yield Figure(f"{len(x):,} rows, {label}", *shown, at_least(pick(ours) / pick(theirs), 3))


PARTS = [imputation, default_fits, sweeps, mixing]
