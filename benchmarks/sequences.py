"""The hidden Markov model beside hmmlearn: held-out likelihood, and the published fit to the earthquake counts.

Usage: python benchmarks/sequences.py DATA

DATA holds well_log.csv (Ó Ruanaidh and Fitzgerald 1996, from the Turing change point data set), alice_ch1_27chars.txt
(the first chapter of Alice's Adventures in Wonderland, as a to z and spaces) and earthquakes.csv (Zucchini and
MacDonald).
"""

import logging
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from harness import describe_machine, timed, timed_fit
from scipy.optimize import minimize

import npbayes as npb
from npbayes.models.hmm.finite import Markov
from npbayes.priors.markov import HiddenMarkovModel


def earthquakes(counts: np.ndarray) -> None:
    """Maximise the likelihood of a stationary chain with three Poisson states."""

    def chain(point: jax.Array) -> HiddenMarkovModel:
        log_rows = jax.nn.log_softmax(point[3:].reshape(3, 3))
        stationary = jnp.linalg.solve((jnp.eye(3) - jnp.exp(log_rows) + 1).T, jnp.ones(3))
        return HiddenMarkovModel(jnp.log(stationary), log_rows, dist.Poisson(jnp.exp(point[:3])), len(counts))

    with jax.enable_x64(True):
        loss = jax.jit(jax.value_and_grad(lambda point: -chain(point).log_prob(counts)))
        start = np.append(np.log(np.quantile(counts, [0.2, 0.5, 0.8])), 2 * np.eye(3))
        best = minimize(loss, start, jac=True, tol=1e-8)
        fitted = chain(jnp.asarray(best.x))
        rows, emitted = (
            np.vstack([fitted.log_transitions, fitted.log_initial]),
            fitted.emissions.log_prob(np.c_[counts]),
        )
    by_gibbs = Markov(np.exp(rows)).filter(np.exp(np.asarray(emitted)), np.arange(len(counts)) == 0)[1]
    print(f"earthquakes: rates {np.exp(best.x[:3]).round(3)}, log-likelihood {-best.fun:.4f} by the NumPyro model and")
    print(f"  {by_gibbs:.4f} by the sampler's filter. Published: 13.146, 19.721, 29.714 and -329.4603.")


def hmmlearn_by_bic(train: np.ndarray, counts: list[int], symbols: int | None) -> object:
    """Return the fit with the lowest BIC, from three starts at each count of states."""
    from hmmlearn import hmm

    def fitted(count: int, seed: int) -> object:
        options = {"n_iter": 200, "tol": 1e-5 * len(train), "random_state": seed}
        if symbols:  # a tiny prior, or one unseen transition would score minus infinity
            priors = {"transmat_prior": 1.01, "emissionprob_prior": 1.01, "startprob_prior": 1.01}
            return hmm.CategoricalHMM(count, n_features=symbols, implementation="scaling", **priors, **options).fit(
                train
            )
        return hmm.GaussianHMM(count, "full", startprob_prior=2.0, transmat_prior=1.01, **options).fit(train)

    return min((fitted(count, seed) for count in counts for seed in range(3)), key=lambda model: model.bic(train))


def held_out(name: str, x: np.ndarray, counts: list[int], symbols: int | None = None) -> None:
    """Fit the first four fifths, and score the rest as a new sequence."""
    train, test = np.split(x, [4 * len(x) // 5])
    ours = timed_fit(npb.HDPHMM(npb.Categorical(categories=range(symbols)) if symbols else None), train)
    score, states = ours.value.log_density(test).sum() / len(test), ours.value._raw["num_states"].mean().item()
    verdict = "ok" if ours.value.diagnose().ok else "not ok"
    print(f"{name}: ours {score:.4f} a step with {states:.1f} states, in {ours.seconds:.0f} s; report {verdict}")
    if not find_spec("hmmlearn"):
        print("  hmmlearn is not installed, so it is skipped.")
        return
    peer = timed(hmmlearn_by_bic, train, counts, symbols)
    print(
        f"  hmmlearn {peer.value.score(test) / len(test):.4f} with {peer.value.n_components}, in {peer.seconds:.0f} s"
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    describe_machine()
    earthquakes(pd.read_csv(folder / "earthquakes.csv")["count"].to_numpy(float))
    held_out("geyser", npb.datasets.geyser().to_numpy(float), list(range(1, 8)))
    response = pd.read_csv(folder / "well_log.csv").to_numpy(float)
    held_out("well_log, in thousands", response / 1000, [2, 4, 6, 8, 10, 12, 14])
    text = (folder / "alice_ch1_27chars.txt").read_text(encoding="ascii").strip("\n")
    held_out("Alice", np.unique(list(text), return_inverse=True)[1][:, None], [4, 8, 10, 12, 16], 27)
