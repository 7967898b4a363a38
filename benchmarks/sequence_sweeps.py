"""The cost of a sweep over a sequence."""

from collections.abc import Iterator

import jax
import numpy as np

import npbayes as npb
from benchmarks.figures import LINEAR, Figure, at_least, at_most
from benchmarks.harness import Inputs, peer, timed
from npbayes.inference.options import Schedule
from npbayes.priors.logspace import new_key

NUM_STATES, DWELL = 20, 20


def simulated(num_steps: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    states = np.cumsum((rng.random(num_steps) < 1 / DWELL) * rng.integers(1, NUM_STATES, num_steps)) % NUM_STATES
    return states, rng.normal(3.0 * states)[:, None]


def ours(states: np.ndarray, x: np.ndarray, num_sweeps: int) -> float:
    """Time whole sweeps from the true path, with their split-merge moves and spare states."""
    keys = new_key(np.random.default_rng(0), 2, num_sweeps)
    with jax.enable_x64(True):
        sampler = npb.HDPHMM().declare(x).under(npb.Gibbs(sweeps_per_draw=1)).markov_kernel(Schedule(1, 0, 1, 1))
        state, runs = (sampler.state_at(states, [7.0, 150.0, 3.0]), None), []
        for key in keys.reshape(-1, 2):
            runs.append(timed(sampler.step, key, state))
            state = runs[-1].value
    return float(np.median([run.seconds for run in runs[num_sweeps:]]))


def hmmlearn(x: np.ndarray, num_iterations: int) -> float:
    options = {"n_iter": num_iterations, "tol": -np.inf, "init_params": "st", "implementation": "scaling"}
    model = peer("hmmlearn.hmm").GaussianHMM(NUM_STATES, **options)
    model.means_, model.covars_ = 3.0 * np.arange(NUM_STATES)[:, None], np.ones((NUM_STATES, 1))
    return timed(model.fit, x).seconds / num_iterations


def sweeps(_: Inputs) -> Iterator[Figure]:
    """A Gibbs sweep of a simulated series with 20 states, beside an EM iteration of hmmlearn's faster
    implementation."""
    times = []
    for num_steps, repeats in ((100_000, 15), (1_000_000, 4)):
        truth, series = simulated(num_steps)
        theirs = hmmlearn(series, repeats // 2)
        times.append(ours(truth, series, repeats))
        yield Figure(
            f"{num_steps:,} steps",
            f"{1e3 * times[-1]:,.0f} ms",
            f"{1e3 * theirs:,.0f} ms",
            at_least(theirs / times[-1], 1),
        )
    yield Figure("From the first to the second", "", "", at_most(times[1] / times[0], LINEAR, "× {:.1f}"))


PARTS = [sweeps]
