"""Mixtures on flow cytometry data.

`gvhd.csv.gz` stacks `GvHD.pos` and `GvHD.control` of the R package mclust (Brinkman and others 2007), with a first
column `sample` of "positive" or "control". Every fifth positive row is held out, which leaves 7,266 × 4. The table of
ten times the rows is drawn from a fit. Each library has its default prior. Scores are the log density of a held-out
row, and are not timed.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import npbayes as npb
from benchmarks.figures import Figure, at_least, judged
from benchmarks.harness import Inputs, peer, r_peer, timed, timed_fit


def cells(inputs: Inputs) -> pd.DataFrame:
    return inputs.table("gvhd.csv.gz").query("sample == 'positive'").drop(columns="sample")


def split(inputs: Inputs, times: int = 1) -> tuple[np.ndarray, np.ndarray]:
    rows = cells(inputs).to_numpy(float)
    held_out = np.arange(len(rows)) % 5 == 0
    if times == 1:
        return rows[~held_out], rows[held_out]
    source = timed_fit(npb.DPMixture(), rows, method="svi").value
    train, test = source.sample(times * int(np.sum(~held_out))), source.sample(int(held_out.sum()), 1)
    return train.to_numpy(float), test.to_numpy(float)  # scikit-learn scores integers too high: it truncates distances


def gibbs_until(target: float, train: np.ndarray, test: np.ndarray, seed: int) -> tuple[float, float, int]:
    """Double one chain's length until it scores the target. As in the peer's run, the first half is discarded."""
    for half in 10 * 2 ** np.arange(7):
        options = {"method": "gibbs", "num_chains": 1, "num_warmup": half, "num_samples": half, "seed": seed}
        first = timed_fit(npb.DPMixture(), train, **options)
        if (score := first.value.log_density(test).mean()) >= target:
            return timed_fit(npb.DPMixture(), train, **options).seconds, score, 2 * half
    return np.inf, score, 2 * half


def race_gibbs(train: np.ndarray, test: np.ndarray, seed: int) -> Figure:
    seconds, (target,) = r_peer("BNPmix")(["held-out", "ICS", seed], train, test)
    ours, score, sweeps = gibbs_until(target, train, test, seed)
    found = f"{score:.3f} in {ours:.2f} s, {sweeps} sweeps", f"{target:.3f} in {seconds:.1f} s"
    return Figure(f"{len(train):,} rows, seed {seed}", *found, at_least(seconds / ours, 5))


def race_svi(train: np.ndarray, test: np.ndarray, seed: int, iterations: int = 5000) -> Figure:
    rival = peer("sklearn.mixture").BayesianGaussianMixture(n_components=30, max_iter=iterations, random_state=seed)
    theirs, ours = timed(rival.fit, train), timed_fit(npb.DPMixture(), train, method="svi", seed=seed)
    score, target, ratio = ours.value.log_density(test).mean(), rival.score(test), theirs.seconds / ours.seconds
    found = (
        f"{score:.3f} in {ours.seconds:.1f} s",
        f"{target:.3f} in {theirs.seconds:.1f} s{'' if rival.converged_ else ', stopped'}",
    )
    result = judged(f"× {ratio:.1f}", "≥ 5 at no lower score", ratio >= 5 and score >= target)
    return Figure(f"{len(train):,} rows, seed {seed}", *found, result)


def gibbs(inputs: Inputs) -> Iterator[Figure]:
    """How soon one Gibbs chain reaches the score of 1,000 sweeps of BNPmix."""
    train, test = split(inputs)
    cold = timed_fit(npb.DPMixture(), train, method="gibbs", num_chains=1, num_warmup=10, num_samples=10)
    yield Figure("A first 20 sweeps, with compiling", f"{cold.seconds:.1f} s")
    yield from (race_gibbs(train, test, seed) for seed in range(3))


def svi(inputs: Inputs) -> Iterator[Figure]:
    """SVI beside scikit-learn's `BayesianGaussianMixture` with 30 components, run to convergence."""
    train, test = split(inputs)
    yield Figure("A first fit, with compiling", f"{timed_fit(npb.DPMixture(), train, method='svi').seconds:.1f} s")
    yield from (race_svi(train, test, seed) for seed in range(3))


def tenfold(inputs: Inputs) -> Iterator[Figure]:
    """The same two races on ten times the rows. scikit-learn is stopped after 400 iterations."""
    train, test = split(inputs, 10)
    yield race_gibbs(train, test, 0)._replace(what="Gibbs, beside BNPmix")
    timed_fit(npb.DPMixture(), train, method="svi")
    yield race_svi(train, test, 0, 400)._replace(what="SVI, beside scikit-learn")


PARTS = [gibbs, svi, tenfold]
