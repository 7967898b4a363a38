"""Densities and curves.

Scores are the log density of a held-out row, with the standard error of the difference. `enzyme.csv` (column
`activity`) is from the R package BNPdensity.
"""

from collections.abc import Iterator

import numpy as np
from scipy import stats

import npbayes as npb
from benchmarks.figures import Figure, compared_scores, verdict
from benchmarks.harness import Inputs, Timed, peer, timed, timed_fit

MAX_RIVAL_ROWS = 1000


def cross_validate(name: str, x: np.ndarray) -> Figure:
    ours, theirs = np.empty((2, len(x)))
    for train, test in peer("sklearn.model_selection").KFold(10, shuffle=True, random_state=0).split(x):
        ours[test] = timed_fit(npb.PolyaTree(), x[train], num_chains=2, num_samples=200).value.log_density(x[test])
        theirs[test] = stats.gaussian_kde(x[train]).logpdf(x[test])
    return compared_scores(f"{name}, ten folds", ours, theirs)


def at_ten_times(x: np.ndarray) -> Figure:
    """Copies of the rows would be ties, so the larger sample comes from a normal mixture fitted to them."""
    mixtures = (
        peer("sklearn.mixture").GaussianMixture(k, n_init=3, random_state=0).fit(x[:, None]) for k in range(1, 6)
    )
    source = min(mixtures, key=lambda mixture: mixture.bic(x[:, None]))
    drawn = np.random.default_rng(0).permutation(source.sample(10 * len(x) + 5000)[0].ravel())
    train, test = drawn[5000:], drawn[:5000]
    ours, theirs = timed_fit(npb.PolyaTree(), train).value.log_density(test), stats.gaussian_kde(train).logpdf(test)
    return compared_scores(f"{len(train):,} simulated rows like them", ours, theirs, is_target=False)


def trees(inputs: Inputs) -> Iterator[Figure]:
    """`PolyaTree` beside SciPy's kernel estimate. The rule that picks the tree's base was chosen on 11 data sets, the
    galaxies among them."""
    columns = {"galaxies": npb.datasets.galaxies()["velocity"] / 1000, "enzyme": inputs.table("enzyme.csv")["activity"]}
    for name, x in columns.items():
        yield cross_validate(name, x.to_numpy())
        yield at_ten_times(x.to_numpy())


def fit_rival(x: np.ndarray, y: np.ndarray) -> Timed:
    process = peer("sklearn.gaussian_process")
    kernel = process.kernels.ConstantKernel() * process.kernels.Matern(np.ones(x.shape[1]), nu=2.5)
    if y.dtype == bool:
        rival = process.GaussianProcessClassifier(kernel)
    else:
        rival = process.GaussianProcessRegressor(kernel + process.kernels.WhiteKernel(), normalize_y=True)
    pipeline = peer("sklearn.pipeline").make_pipeline(peer("sklearn.preprocessing").StandardScaler(), rival)
    return timed(pipeline.fit, x[:MAX_RIVAL_ROWS], y[:MAX_RIVAL_ROWS])


def race(name: str, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> Iterator[Figure]:
    rival = fit_rival(x[~test], y[~test])
    if y.dtype == bool:
        run = timed_fit(npb.GPClassification(), x[~test], y[~test], method="svi")
        theirs = np.log(rival.value.predict_proba(x[test])[np.arange(test.sum()), y[test].astype(int)])
    else:
        run = timed_fit(npb.GPRegression(), x[~test], y[~test])
        theirs = stats.norm(*rival.value.predict(x[test], return_std=True)).logpdf(y[test])
    yield compared_scores(name, run.value.log_density(x[test], y[test]), theirs, is_target=False)
    yield Figure(
        "Its time", f"{run.seconds:.0f} s by {run.value.method}, {verdict(run.value)}", f"{rival.seconds:.1f} s"
    )


def processes(_: Inputs) -> Iterator[Figure]:
    """Gaussian processes beside scikit-learn's point estimates, both with a Matérn 5/2 kernel. It gets at most 1,000
    rows. Our times include compiling."""
    crash, birds, rng = npb.datasets.mcycle(), npb.datasets.penguins().dropna(), np.random.default_rng(0)
    yield from race("mcycle", crash[["times"]].to_numpy(), crash["accel"].to_numpy(), np.arange(len(crash)) % 3 == 1)
    x = rng.uniform(0, 10, (15_000, 1))
    yield from race("A sine on 10,000 rows", x, rng.normal(np.sin(2 * x[:, 0]), 0.3), np.arange(len(x)) >= 10_000)
    sizes, is_male = birds[["bill_depth_mm", "body_mass_g"]].to_numpy(), (birds["sex"] == "male").to_numpy()
    yield from race("The penguins' sex", sizes, is_male, np.arange(len(birds)) % 3 == 1)


PARTS = [trees, processes]
