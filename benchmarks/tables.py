"""Imputation, regression and partitions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

import npbayes as npb
from benchmarks.figures import Figure, at_most, compared_scores, verdict
from benchmarks.gvhd import cells
from benchmarks.harness import Inputs, peer, r_peer, timed, timed_fit
from npbayes.inference.partitions.point import distances, point_partition


def imputation(_: Inputs) -> Iterator[Figure]:
    """`DPMixture()` on the penguins without their species, with a fifth of the measurements hidden. The error is the
    RMSE in standard deviations. `KNNImputer` and `IterativeImputer` get standardised columns and one-hot categories."""
    peer("sklearn.experimental.enable_iterative_imputer")
    impute = peer("sklearn.impute")
    penguins = npb.datasets.penguins().drop(columns="species")
    measured = penguins.filter(regex="_mm|_g")
    others = pd.get_dummies(penguins.drop(columns=measured.columns).astype(object), dtype=float)
    others.loc[penguins["sex"].isna(), ["sex_female", "sex_male"]] = np.nan
    for seed in range(3):
        hidden = (np.random.default_rng(seed).random(measured.shape) < 0.2) & measured.notna().to_numpy()
        standard = (measured - measured.mean()) / measured.std()
        given = standard.mask(hidden).join(others)
        rivals = impute.KNNImputer(), impute.IterativeImputer(random_state=0, max_iter=50)
        fit = timed_fit(npb.DPMixture(), penguins.assign(**measured.mask(hidden)), seed=seed).value
        guesses = [(fit.impute()[measured.columns] - measured.mean()) / measured.std()]
        guesses += [rival.fit_transform(given)[:, :4] for rival in rivals]
        ours, *theirs = (np.sqrt(np.mean((guess - standard).to_numpy()[hidden] ** 2)) for guess in guesses)
        found = f"{ours:.3f}, {verdict(fit)}", ", ".join(f"{error:.3f}" for error in theirs)
        yield Figure(f"Seed {seed}", *found, at_most(ours / min(theirs), 1))


def regression(_: Inputs) -> Iterator[Figure]:
    """`DPRegression()` on `mcycle`, beside scikit-learn's Gaussian process."""
    process = peer("sklearn.gaussian_process")
    crash, ours, theirs = npb.datasets.mcycle(), [], []
    folds = np.random.default_rng(0).permutation(len(crash)) % 7
    for fold in range(7):
        train, test = crash[folds != fold], crash[folds == fold]
        ours.extend(timed_fit(npb.DPRegression(), train[["times"]], train["accel"]).value.log_density(test))
        kernel = process.kernels.ConstantKernel() * process.kernels.RBF(5.0) + process.kernels.WhiteKernel()
        rival = process.GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=5, random_state=0)
        rival.fit(train[["times"]], train["accel"])
        theirs.extend(stats.norm(*rival.predict(test[["times"]], return_std=True)).logpdf(test["accel"]))
    yield compared_scores("Held-out log density, in seven folds", ours, theirs)


def partitions(inputs: Inputs) -> Iterator[Figure]:
    """The expected loss of the point partition, beside salso's. Both get the same 1,000 draws, and are scored on
    them."""
    salso = r_peer("salso")
    tables = {
        "galaxies": npb.datasets.galaxies(),
        "gvhd, 2,000 rows": cells(inputs).sample(2000, random_state=0),
    }
    for name, table in tables.items():
        draws = timed_fit(npb.DPMixture(), table, num_samples=250).value.assignments().values.reshape(1000, -1)
        for loss in ("vi", "binder"):
            labels, seconds, _ = timed(point_partition, draws, loss)
            taken, found = salso([loss], draws)
            ours, theirs = (distances(draws, partition, loss).mean() for partition in (labels, found.astype(int)))
            shown = f"{ours:.4f} in {seconds:.2f} s", f"{theirs:.4f} in {taken:.2f} s"
            yield Figure(f"{name}, `{loss}`", *shown, at_most(ours / theirs, 1.01, "× {:.4f}"))
    yield Figure("The time of the last", "", "", at_most(seconds / taken, 1))


PARTS = [imputation, regression, partitions]
