"""Mixtures on real tables: imputation, groups, regression and the point partition, each beside its peers.

Run with ``python benchmarks/tables.py FOLDER [imputation] [groups] [regression] [partitions]``. The folder holds
exam_schools.csv (`Exam` in the R package mlmRev) and gvhd.csv.gz (see gvhd.py). It needs scikit-learn.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, has_r_package, run_r, timed, timed_fit
from scipy import stats
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.impute import IterativeImputer, KNNImputer

import npbayes as npb
from npbayes.models.mixture.point_partition import distances, point_partition


def imputation(folder: Path) -> None:
    """Errors are in each column's standard deviations. The peers get standardised columns and one-hot categories."""
    penguins = npb.datasets.penguins().drop(columns="species")
    measured = penguins.filter(regex="_mm|_g")
    others = pd.get_dummies(penguins.drop(columns=measured.columns).astype(object), dtype=float)
    others.loc[penguins["sex"].isna(), ["sex_female", "sex_male"]] = np.nan
    for seed in range(3):
        hidden = (np.random.default_rng(seed).random(measured.shape) < 0.2) & measured.notna().to_numpy()
        standard = (measured - measured.mean()) / measured.std()
        given = standard.mask(hidden).join(others)
        peers = KNNImputer(), IterativeImputer(random_state=0, max_iter=50)
        guesses = {type(peer).__name__: peer.fit_transform(given)[:, :4] for peer in peers}
        fit, seconds, _ = timed_fit(npb.DPMixture(), penguins.assign(**measured.mask(hidden)), seed=seed)
        guesses["DPMixture"] = (fit.impute()[measured.columns] - measured.mean()) / measured.std()
        errors = (
            f"{name} {np.sqrt(np.mean((g - standard).to_numpy()[hidden] ** 2)):.3f}" for name, g in guesses.items()
        )
        print(f"penguins, RMSE: {', '.join(errors)} in {seconds:.0f} s, ok: {fit.diagnose().ok}", flush=True)


def groups(folder: Path) -> None:
    """Every fifth pupil is held out. The separate mixtures get the pooled prior, since some schools have two pupils."""
    pupils = pd.read_csv(folder / "exam_schools.csv")[["school", "normexam", "standLRT"]]
    train, test = pupils[pupils.index % 5 > 0], pupils[pupils.index % 5 == 0]
    shared, pooled = timed_fit(npb.HDPMixture(), train, groups="school"), timed_fit(npb.DPMixture(), train.iloc[:, 1:])
    separate = []
    for school, own in test.groupby("school"):
        rows = train[train["school"] == school].iloc[:, 1:]
        fit = timed_fit(npb.DPMixture(pooled.value.model.component), rows, num_chains=1).value
        separate.append(fit.log_density(own))
    ours = shared.value.log_density(test, groups="school")
    print(f"exam_schools, log density a pupil: HDP {ours.mean():.3f} in {shared.seconds:.0f} s")
    print(shared.value.diagnose())
    for name, scores in {"pooled": pooled.value.log_density(test), "separate": pd.concat(separate)}.items():
        print(f"  {name} {scores.mean():.3f}, lower by {(ours - scores).mean():.3f} ± {(ours - scores).sem():.3f}")


def regression(folder: Path) -> None:
    """Seven folds, so that all have one size."""
    crash, ours, theirs = npb.datasets.mcycle(), [], []
    folds = np.random.default_rng(0).permutation(len(crash)) % 7
    for fold in range(7):
        train, test = crash[folds != fold], crash[folds == fold]
        ours.extend(timed_fit(npb.DPRegression(), train[["times"]], train["accel"]).value.log_density(test))
        kernel = ConstantKernel() * RBF(5.0) + WhiteKernel()
        peer = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=5, random_state=0)
        peer.fit(train[["times"]], train["accel"])
        theirs.extend(stats.norm(*peer.predict(test[["times"]], return_std=True)).logpdf(test["accel"]))
    found = f"DPRegression {np.mean(ours):.3f}, Gaussian process {np.mean(theirs):.3f}"
    print(
        f"mcycle, log density a row: {found}; the difference has an error of {stats.sem(np.subtract(ours, theirs)):.3f}"
    )


def partitions(folder: Path) -> None:
    """Both get the same 1,000 draws, and are scored on them."""
    cells = pd.read_csv(folder / "gvhd.csv.gz").query("sample == 'positive'").drop(columns="sample")
    tables = {
        "galaxies": npb.datasets.galaxies(),
        "faithful": npb.datasets.faithful(),
        "mcycle": npb.datasets.mcycle(),
        "gvhd, 2,000 rows": cells.sample(2000, random_state=0),
    }
    for name, table in tables.items():
        draws = timed_fit(npb.DPMixture(), table, num_samples=250).value.assignments().values.reshape(1000, -1)
        for loss in ("vi", "binder"):
            labels, seconds, _ = timed(point_partition, draws, loss)
            ours = distances(draws, labels, loss).mean()
            print(f"{name}, {loss}: {ours:.5f} in {seconds:.2f} s", end="; " if has_r_package("salso") else "\n")
            if has_r_package("salso"):
                seconds, labels = run_r("salso.R", [loss], draws)
                theirs = distances(draws, labels.astype(int), loss).mean()
                print(f"salso {theirs:.5f} in {seconds:.2f} s: ratio {ours / theirs:.4f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (imputation, groups, regression, partitions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    describe_machine()
    for name in options.parts:
        parts[name](options.folder)
