"""Autoregressive states.

`mocap6.csv.gz` has six recordings of exercises from the CMU motion capture database, with the 12 channels and the
labels of Fox, Hughes, Sudderth and Jordan (2014).
"""

import logging
from collections.abc import Iterator

import numpy as np
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import npbayes as npb
from benchmarks.figures import Figure, judged, verdict
from benchmarks.harness import Inputs, peer, timed_fit

NUM_ACTIONS = 12


def above(what: str, ours: float, theirs: float, note: str = "") -> Figure:
    return Figure(what, f"{ours:.3f}{note}", f"{theirs:.3f}", judged(f"{ours - theirs:+.3f}", "> 0", ours > theirs))


def lagged(sequences: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    before = np.vstack([own[:-1] for own in sequences])
    return np.column_stack([np.ones(len(before)), before]), np.vstack([own[1:] for own in sequences])


def one_autoregression(train: list[np.ndarray], test: list[np.ndarray]) -> float:
    """Return the log density, by least squares, of all the steps but each sequence's first."""
    (x, y), (new_x, new_y) = lagged(train), lagged(test)
    coefficients = np.linalg.lstsq(x, y)[0]
    noise = stats.multivariate_normal(cov=np.cov((y - x @ coefficients).T, ddof=x.shape[1]))
    return noise.logpdf(new_y - new_x @ coefficients).sum()


def after_first_steps(fit, test: list[np.ndarray]) -> float:
    return fit.log_density(test).sum() - fit.log_density([own[:1] for own in test]).sum()


def mocap6(inputs: Inputs) -> Iterator[Figure]:
    """`HDPHMM(Autoregressive())` with its defaults. It is fitted to the first four recordings and scores the other two,
    by the log density of a step given each recording's first. It is then fitted to all six, and its `states()` meet the
    labelled actions by the adjusted Rand index. hmmlearn is told that there are 12, and has the best of ten starts."""
    table, hmm = inputs.table("mocap6.csv.gz"), peer("hmmlearn.hmm")
    sequences = [own.iloc[:, 3:].to_numpy() for _, own in table.groupby("sequence")]
    train, test = sequences[:4], sequences[4:]
    num_steps = sum(len(own) - 1 for own in test)
    fit, plain = (timed_fit(npb.HDPHMM(component), train).value for component in (npb.Autoregressive(), None))
    ours, note = after_first_steps(fit, test) / num_steps, f", {verdict(fit)}"
    yield above("Held out, against our Gaussian HMM", ours, after_first_steps(plain, test) / num_steps, note)
    yield above("Against one vector autoregression", ours, one_autoregression(train, test) / num_steps)

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    states = (fit := timed_fit(npb.HDPHMM(npb.Autoregressive()), sequences).value).states()
    ours, note = adjusted_rand_score(table["action"], states), f" with {states.nunique()} states, {verdict(fit)}"
    steps = np.vstack(sequences), list(map(len, sequences))
    for covariance in ("full", "diag"):
        starts = (hmm.GaussianHMM(NUM_ACTIONS, covariance, n_iter=100, random_state=seed) for seed in range(10))
        best = max((start.fit(*steps) for start in starts), key=lambda model: model.score(*steps))
        theirs = adjusted_rand_score(table["action"], best.predict(*steps))
        yield above(f"The actions, against hmmlearn's {covariance!r}", ours, theirs, note)


PARTS = [mocap6]
