"""Mixtures on many rows, beside scikit-learn's BayesianGaussianMixture.

Usage: python benchmarks/scale.py [million] [wide] [passes] [ten-million]

Each of our fits runs in a fresh process, so its time includes compiling and its memory includes the data.
"""

import resource
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import jax
import numpy as np
from harness import describe_machine, timed, timed_fit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import normalized_mutual_info_score
from sklearn.mixture import BayesianGaussianMixture

import npbayes as npb
from npbayes.inference.options import Schedule

HELD_OUT = 20_000
PEER_SECONDS = 360


def simulated(num_rows: int, num_columns: int, num_clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return labels and rows, of which the first are to be held out. Clusters differ in size, shape and direction."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3 if num_columns <= 10 else 2, (num_clusters, num_columns))
    turns = np.linalg.qr(rng.normal(size=(num_clusters, num_columns, num_columns)))[0]
    shapes, weights = turns * rng.uniform(0.5, 1.5, centres[:, None].shape), rng.dirichlet(np.full(num_clusters, 5.0))
    labels = rng.choice(num_clusters, HELD_OUT + num_rows, p=weights)
    x = rng.standard_normal((len(labels), num_columns))
    for k in range(num_clusters):
        x[labels == k] = x[labels == k] @ shapes[k].T + centres[k]
    return labels, x


def apart(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def ours(shape: tuple[int, int, int], repeat: bool) -> float:
    truth, x = simulated(*shape)
    first = timed_fit(npb.DPMixture(), x[HELD_OUT:])
    labels, scores = timed(first.value.labels), timed(first.value.log_density, x[:HELD_OUT])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    information = normalized_mutual_info_score(truth[HELD_OUT:], labels.value)
    print(
        f"{shape[0]:,} × {shape[1]}, ours: {first.seconds:.1f} s, {first.value._run.steps[-1]} passes, {peak:.2f} GB;"
    )
    print(f"  {labels.value.nunique()} clusters, NMI {information:.4f} (labels() {labels.seconds:.1f} s),", end=" ")
    print(f"held-out {scores.value.mean():.4f} ({scores.seconds:.1f} s)", flush=True)
    if repeat:
        print(f"  with nothing to compile: {timed_fit(npb.DPMixture(), x[HELD_OUT:]).seconds:.1f} s", flush=True)
    return first.seconds


def peer(shape: tuple[int, int, int], num_components: int, num_rows: int) -> float:
    """Run it to convergence, or until its time is up."""
    truth, x = (values[: HELD_OUT + num_rows] for values in simulated(*shape))
    model, seconds, iterations = BayesianGaussianMixture(n_components=num_components, max_iter=20), 0.0, 0
    model.set_params(warm_start=True, random_state=0)
    while seconds < PEER_SECONDS and not getattr(model, "converged_", False):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds += timed(model.fit, x[HELD_OUT:]).seconds
        iterations += model.n_iter_
    information = normalized_mutual_info_score(truth[HELD_OUT:], model.predict(x[HELD_OUT:]))
    print(f"{num_rows:,} × {shape[1]}, scikit-learn with {num_components}: {seconds:.0f} s, {iterations} iterations,")
    print(f"  converged {model.converged_}; NMI {information:.4f}, held-out {model.score(x[:HELD_OUT]):.4f}")
    return seconds


def million() -> None:
    """The peer would take too long on all the rows, so it gets the first fiftieth and the first tenth."""
    seconds = apart(ours, (1_000_000, 10, 20), True)
    for num_rows in (20_000, 100_000):
        print(f"  {peer((1_000_000, 10, 20), 40, num_rows) / seconds:.1f} times as long as ours on all", flush=True)


def wide() -> None:
    seconds = apart(ours, (100_000, 64, 50), True)
    print(f"  {peer((100_000, 64, 50), 100, 100_000) / seconds:.1f} times as long as ours with compiling")


def passes() -> None:
    """Set a Gibbs sweep beside a variational pass, and that beside the rate of a large matrix product."""
    x, keys = simulated(1_000_000, 10, 20)[1][HELD_OUT:], np.arange(44, dtype=np.uint32).reshape(-1, 2)
    problem = npb.DPMixture()._bind(x).prepare(npb.Gibbs())
    square, product = jax.numpy.ones((3000, 3000)), jax.jit(lambda a: a @ a)
    rate = 2 * 3000**3 / min(timed(lambda: product(square).block_until_ready()).seconds for _ in range(4))
    with jax.enable_x64(True):
        sampler = problem.gibbs(npb.Gibbs(), Schedule(1, 0, 1, 1))
        ascent, state, sweeps = sampler.ascent, sampler.init(keys[0]), []
        point = ascent.summit(keys[0])
        step = np.median([timed(ascent.step, ascent.rows, point).seconds for _ in range(7)])
        for key in keys:
            sweeps.append(timed(sampler.step, key, state))
            state = sweeps[-1].value
    sweep = np.mean([run.seconds for run in sweeps[8:]])
    useful = 2 * 2 * len(x) * len(point.statistics.count) * 66  # two products with 66 monomials
    print(f"An SVI pass takes {1e3 * step:.0f} ms, and a Gibbs sweep {1e3 * sweep:.0f} ms: {sweep / step:.2f} times.")
    print(f"The pass runs at {useful / step / 1e9:.0f} GFLOP/s, {useful / step / rate:.0%} of {rate / 1e9:.0f}.")


def ten_million() -> None:
    one, ten = (apart(ours, (rows, 10, 20), True) for rows in (1_000_000, 10_000_000))
    print(f"  Ten times the rows take {ten / one:.1f} times as long, with compiling.")


if __name__ == "__main__":
    describe_machine()
    for part in sys.argv[1:] or ("million", "wide", "passes", "ten-million"):
        {"million": million, "wide": wide, "passes": passes, "ten-million": ten_million}[part]()
