"""The low-rank models on two real tables, beside soft-impute, scikit-learn and infinitefactor.

Run with ``python benchmarks/factors.py FOLDER [sweeps] [mixing] [imputation]``. The folder holds bfi.csv (from the R
package psych) and golub.csv.gz (from multtest, transposed, with a first column `label`).
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, has_r_package, run_r, timed, timed_fit

import npbayes as npb
from npbayes.inference.mixing import bulk_ess

NUM_FACTORS = 20


def soft_impute(x: np.ndarray, penalty: float, filled: np.ndarray) -> np.ndarray:
    """Fill the gaps with a soft-thresholded SVD until that settles (Mazumder, Hastie and Tibshirani 2010)."""
    for _ in range(200):
        u, values, v = np.linalg.svd(filled, full_matrices=False)
        before, filled = filled, np.where(np.isnan(x), u * np.maximum(values - penalty, 0) @ v, x)
        if np.abs(filled - before).max() < 1e-3:
            break
    return filled


def compare_imputations(whole: np.ndarray, with_iterative: bool) -> None:
    hidden = (np.random.default_rng(0).random(whole.shape) < 0.1) & ~np.isnan(whole)
    x = np.where(hidden, np.nan, whole)

    def error(guess: np.ndarray) -> float:
        return float(np.sqrt(np.mean((np.asarray(guess) - whole)[hidden] ** 2)))

    means, errors = np.nanmean(x, 0), []
    filled = np.nan_to_num(x - means)
    for penalty in np.linalg.norm(filled, 2) * np.geomspace(0.5, 0.01, 18):
        errors.append(error(means + (filled := soft_impute(x - means, penalty, filled))))
    print(f"  column means {error(means):.3f}; soft-impute, tuned on the hidden cells, {min(errors):.3f}")
    if with_iterative and find_spec("sklearn"):
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
        from sklearn.impute import IterativeImputer

        peer = timed(IterativeImputer(random_state=0).fit_transform, x)
        print(f"  IterativeImputer {error(peer.value):.3f} in {peer.seconds:.1f} s")
    elif with_iterative:
        print("scikit-learn is not installed, so it is skipped.")
    for model in (npb.InfiniteFactorAnalysis(), npb.ShrinkageSVD()):
        for method in ("gibbs", "svi"):
            fit, seconds, _ = timed_fit(model, x, method=method)
            _, lower, upper = found = fit.impute(0.9)
            covered = ((lower <= whole) & (whole <= upper)).to_numpy()[hidden].mean()
            print(
                f"  {type(model).__name__}, {method}: {error(found.mean):.3f} in {seconds:.0f} s with compiling, "
                f"{covered:.1%} covered, rank {fit._rank} of {fit.model.truncation}, ok: {fit.diagnose().ok}"
            )


def compare_sweeps(x: np.ndarray, num_sweeps: int) -> None:
    """One chain each, with no draws kept."""
    model, options = npb.InfiniteFactorAnalysis(truncation=NUM_FACTORS), {"num_chains": 1, "num_samples": 1}
    first, ours = (
        timed_fit(model, x, method=npb.Gibbs(sweeps_per_draw=1), num_warmup=num_sweeps - 1, **options).seconds
        for _ in range(2)
    )
    print(f"  {x.shape}: a sweep takes {1e3 * ours / num_sweeps:.1f} ms, after {first - ours:.0f} s of compiling")
    if has_r_package("infinitefactor"):
        theirs = run_r("infinitefactor.R", ["sweeps", NUM_FACTORS, num_sweeps], x)[0]
        print(f"    infinitefactor {1e3 * theirs / num_sweeps:.1f} ms: ratio {theirs / ours:.1f}")


def compare_mixing(x: np.ndarray) -> None:
    """One chain each, of 500 + 2,000 steps. The rates are of the median and of the slowest entry of the covariance."""
    model, entries = npb.InfiniteFactorAnalysis(truncation=NUM_FACTORS), np.triu_indices(x.shape[1])
    timed_fit(model, x, num_chains=1, num_warmup=0, num_samples=1)
    fit, seconds, _ = timed_fit(model, x, num_chains=1, num_warmup=500, num_samples=2000)
    draws = fit._kept("covariance")
    ours = np.quantile(bulk_ess(draws[None, :, *entries]), [0.5, 0]) / seconds
    print(f"  {x.shape}: {ours[0]:.1f} and {ours[1]:.1f} ESS/s, from {len(draws)} draws in {seconds:.1f} s")
    if has_r_package("infinitefactor"):
        seconds, numbers = run_r("infinitefactor.R", ["covariances", NUM_FACTORS, 2500], x)
        theirs = np.quantile(bulk_ess(numbers.reshape(1, -1, *draws.shape[1:])[..., *entries]), [0.5, 0]) / seconds
        print(f"    infinitefactor {theirs[0]:.1f} and {theirs[1]:.1f}: ratios {np.round(ours / theirs, 1)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["sweeps", "mixing", "imputation"])
    options = parser.parse_args()
    bfi = pd.read_csv(options.folder / "bfi.csv").filter(regex=r"^[ACENO]\d$").to_numpy(float)
    golub = pd.read_csv(options.folder / "golub.csv.gz").drop(columns="label").to_numpy(float)
    describe_machine()
    rng, complete = np.random.default_rng(0), bfi[~np.isnan(bfi).any(1)]
    if "sweeps" in options.parts:
        print("Sweeps on golub, and on ten noisy copies of its columns:")
        compare_sweeps(golub, 200)
        compare_sweeps(rng.normal(np.tile(golub, 10), 0.3), 30)
    if "mixing" in options.parts:
        print("Effective draws on bfi's complete rows, and on ten times as many normal rows like them:")
        compare_mixing(complete)
        compare_mixing(rng.multivariate_normal(complete.mean(0), np.cov(complete.T), 10 * len(complete)))
    for name, table in {"golub": golub, "bfi": bfi}.items() if "imputation" in options.parts else ():
        print(f"{name}, RMSE with a tenth of the cells hidden:")
        compare_imputations(table, with_iterative=name == "bfi")


if __name__ == "__main__":
    main()
