"""Sequences.

`well_log.csv` is from Ó Ruanaidh and Fitzgerald (1996), by way of the Turing change point data set.
`alice_ch1_27chars.txt` is the first chapter of *Alice's Adventures in Wonderland*, as a to z and spaces.
"""

import logging
from collections.abc import Iterator

import numpy as np

import npbayes as npb
from benchmarks.figures import Figure, at_least, at_most, verdict
from benchmarks.harness import Inputs, peer, timed, timed_fit


def hmmlearn_by_bic(train: np.ndarray, counts: list[int], symbols: int | None) -> object:
    """Return the fit with the lowest BIC, from three starts at each count of states."""
    hmm = peer("hmmlearn.hmm")

    def fitted(count: int, seed: int) -> object:
        options = {"n_iter": 200, "tol": 1e-5 * len(train), "random_state": seed}
        if symbols:  # a tiny prior, or one unseen transition would score minus infinity
            priors = {"transmat_prior": 1.01, "emissionprob_prior": 1.01, "startprob_prior": 1.01}
            return hmm.CategoricalHMM(count, n_features=symbols, implementation="scaling", **priors, **options).fit(
                train
            )
        return hmm.GaussianHMM(count, "full", startprob_prior=2.0, transmat_prior=1.01, **options).fit(train)

    return min((fitted(count, seed) for count in counts for seed in range(3)), key=lambda model: model.bic(train))


def race(name: str, x: np.ndarray, counts: list[int], symbols: int | None = None) -> Iterator[Figure]:
    train, test = np.split(x, [4 * len(x) // 5])
    rival = timed(hmmlearn_by_bic, train, counts, symbols)
    fit, seconds, _ = timed_fit(npb.HDPHMM(npb.Categorical(categories=range(symbols)) if symbols else None), train)
    ours, theirs = fit.log_density(test).sum() / len(test), rival.value.score(test) / len(test)
    yield Figure(
        name,
        f"{ours:.3f} with {fit.summary()['mean']['num_states']:.1f} states, {verdict(fit)}",
        f"{theirs:.3f} with {rival.value.n_components}",
        at_least(ours - theirs, 0, "{:+.3f}"),
    )
    yield Figure("Time", f"{seconds:.1f} s", f"{rival.seconds:.1f} s", at_most(seconds / rival.seconds, 2))


def held_out(inputs: Inputs) -> Iterator[Figure]:
    """`HDPHMM` with its defaults on the first four fifths, and the log-likelihood of a step of the rest. hmmlearn's
    count of states is chosen by BIC, from three starts at each count."""
    timed_fit(npb.HDPHMM(), np.arange(9.0), num_warmup=0, num_samples=1)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    yield from race("geyser", npb.datasets.geyser().to_numpy(float), list(range(1, 8)))
    yield from race(
        "well_log, in thousands", inputs.table("well_log.csv").to_numpy(float) / 1000, [2, 4, 6, 8, 10, 12, 14]
    )
    text = inputs.path("alice_ch1_27chars.txt").read_text(encoding="ascii").strip("\n")
    yield from race(
        "Alice's characters", np.unique(list(text), return_inverse=True)[1][:, None], [4, 8, 10, 12, 16], 27
    )


PARTS = [held_out]
