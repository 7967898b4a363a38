"""The Pólya tree beside SciPy's kernel estimate, and Gaussian processes beside scikit-learn's, on held-out rows.

Run with ``python benchmarks/densities.py FOLDER``. The folder holds enzyme.csv (column `activity`; the data set
`enzyme` of the R package BNPdensity). Times include compiling.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, timed, timed_fit
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import npbayes as npb

MOST_RIVAL_ROWS = 1000


def difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    gains = np.asarray(ours) - theirs
    return f"{np.mean(ours):.3f} against {np.mean(theirs):.3f} ({gains.mean():+.3f} ± {stats.sem(gains):.3f})"


def cross_validate(name: str, x: np.ndarray) -> None:
    ours, theirs = np.empty((2, len(x)))
    for train, test in KFold(10, shuffle=True, random_state=0).split(x):
        ours[test] = timed_fit(npb.PolyaTree(), x[train], num_chains=2, num_samples=200).value.log_density(x[test])
        theirs[test] = stats.gaussian_kde(x[train]).logpdf(x[test])
    print(f"  {name}, ten folds: {difference(ours, theirs)}")


def at_ten_times(name: str, x: np.ndarray) -> None:
    """Copies of the rows would be ties, so the larger sample comes from a normal mixture fitted to them."""
    mixtures = (GaussianMixture(k, n_init=3, random_state=0).fit(x[:, None]) for k in range(1, 6))
    source = min(mixtures, key=lambda mixture: mixture.bic(x[:, None]))
    drawn = np.random.default_rng(0).permutation(source.sample(10 * len(x) + 5000)[0].ravel())
    train, test = drawn[5000:], drawn[:5000]
    run, truth = timed_fit(npb.PolyaTree(), train), source.score(test[:, None])
    found = difference(run.value.log_density(test), stats.gaussian_kde(train).logpdf(test))
    print(f"  {len(train):,} rows like {name}: {found}, truth {truth:.3f}; {describe(run)}")


def describe(run) -> str:
    return f"{run.value.method} {run.seconds:.1f} s, ok: {run.value.diagnose().ok}"


def rival_kernel(num_inputs: int) -> kernels.Kernel:
    return kernels.ConstantKernel() * kernels.Matern(np.ones(num_inputs), nu=2.5)


def compare_regressions(name: str, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> None:
    run, rows = timed_fit(npb.GPRegression(), x[~test], y[~test]), np.flatnonzero(~test)[:MOST_RIVAL_ROWS]
    rival = GaussianProcessRegressor(rival_kernel(x.shape[1]) + kernels.WhiteKernel(), normalize_y=True)
    theirs = timed(make_pipeline(StandardScaler(), rival).fit, x[rows], y[rows])
    scores = stats.norm(*theirs.value.predict(x[test], return_std=True)).logpdf(y[test])
    print(f"  {name}: {difference(run.value.log_density(x[test], y[test]), scores)}")
    print(f"    {describe(run)}, on {np.sum(~test):,} rows; scikit-learn {theirs.seconds:.1f} s on {len(rows):,}")


def compare_classifiers(name: str, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> None:
    run = timed_fit(npb.GPClassification(), x[~test], y[~test], method="svi")
    rival = GaussianProcessClassifier(rival_kernel(x.shape[1]))
    theirs = timed(make_pipeline(StandardScaler(), rival).fit, x[~test], y[~test])
    scores = np.log(theirs.value.predict_proba(x[test])[np.arange(test.sum()), y[test].astype(int)])
    print(f"  {name}: {difference(run.value.log_density(x[test], y[test]), scores)}")
    print(f"    {describe(run)}; scikit-learn {theirs.seconds:.1f} s")


def every_third(rows: int) -> np.ndarray:
    return np.arange(rows) % 3 == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    enzyme = pd.read_csv(parser.parse_args().folder / "enzyme.csv")["activity"]
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    print("Held-out log density of a row, PolyaTree against scipy.stats.gaussian_kde, with a standard error:")
    for name, x in {"galaxies": npb.datasets.galaxies()["velocity"] / 1000, "enzyme": enzyme}.items():
        cross_validate(name, x.to_numpy())
        at_ten_times(name, x.to_numpy())

    print("The same for Gaussian processes against scikit-learn's, both with a Matérn 5/2 kernel:")
    crash, birds, rng = npb.datasets.mcycle(), npb.datasets.penguins().dropna(), np.random.default_rng(0)
    compare_regressions("mcycle", crash[["times"]].to_numpy(), crash["accel"].to_numpy(), every_third(len(crash)))
    x = rng.uniform(0, 10, (15_000, 1))
    compare_regressions("a noisy sine", x, rng.normal(np.sin(2 * x[:, 0]), 0.3), np.arange(len(x)) >= 10_000)
    sizes, is_male = birds[["bill_depth_mm", "body_mass_g"]].to_numpy(), (birds["sex"] == "male").to_numpy()
    compare_classifiers("penguins' sex", sizes, is_male, every_third(len(birds)))


if __name__ == "__main__":
    main()
