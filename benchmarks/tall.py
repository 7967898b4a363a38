"""Feature and factor models on tall tables, beside scikit-learn's FactorAnalysis.

Usage: python benchmarks/tall.py [rows ...] [model ...]

Each fit uses the defaults and runs in a fresh process, so its peak memory includes the libraries and the data.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import numpy as np
from harness import describe_machine, timed, timed_fit

import npbayes as npb

MODELS = ("InfiniteFactorAnalysis", "FactorAnalysis", "ShrinkageSVD", "IBPFeatures", "IBPFactorAnalysis")
SLOW = ("FactorAnalysis", "IBPFactorAnalysis")  # beyond 100,000 rows, these run only if named
NUM_COLUMNS, RANK, NOISE, HELD_OUT = 10, 3, 0.5, 500


def simulated(name: str, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows from the model's own family, and their signal."""
    rng = np.random.default_rng(0)
    right = rng.normal(size=(RANK, NUM_COLUMNS))
    left = np.ones((num_rows, RANK)) if name == "IBPFeatures" else rng.normal(size=(num_rows, RANK))
    signal = (left * (rng.random(left.shape) < 0.4) if name.startswith("IBP") else left) @ right
    return rng.normal(signal, NOISE), signal


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def ours(name: str, x: np.ndarray, signal: np.ndarray, new: np.ndarray) -> str:
    compiling: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * event.endswith(("compile_duration", "module_duration")))
    )
    fit, seconds, cpu_seconds = timed_fit(getattr(npb, name)(), x)
    cost = f"{seconds - sum(compiling):.1f} s + {sum(compiling):.1f} s compiling ({cpu_seconds:.1f} CPU s), {peak()}"
    count, means = fit.summary()["mean"].filter(regex="rank|num_features").item(), timed(fit.reconstruct)
    error = np.sqrt(np.mean((means.value.to_numpy() - signal) ** 2))
    found = f"{count:.1f} found, error {error:.4f} (reconstruct() {means.seconds:.1f} s)"
    return f"{cost}; {found}, held-out {fit.log_density(new).mean():.4f}"


def peer(x: np.ndarray, signal: np.ndarray, new: np.ndarray) -> str:
    from sklearn.decomposition import FactorAnalysis  # here, so that it adds nothing to our memory

    fit, seconds, _ = timed(FactorAnalysis(RANK, random_state=0).fit, x)
    cost, error = f"{seconds:.1f} s, {peak()}", fit.transform(x) @ fit.components_ + fit.mean_ - signal
    return f"{cost}; told the rank, error {np.sqrt(np.mean(error**2)):.4f}, held-out {fit.score(new):.4f}"


def measured(name: str, num_rows: int) -> str:
    x, signal = simulated(name, HELD_OUT + num_rows)
    data = x[HELD_OUT:], signal[HELD_OUT:], x[:HELD_OUT]
    return peer(*data) if name == "FactorAnalysis" else ours(name, *data)


if __name__ == "__main__":
    describe_machine()
    for num_rows in [int(word) for word in sys.argv[1:] if word.isdigit()] or (100_000, 1_000_000):
        usual = [name for name in MODELS if num_rows <= 100_000 or name not in SLOW]
        for name in [word for word in sys.argv[1:] if not word.isdigit()] or usual:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(
                    f"{num_rows:,} × {NUM_COLUMNS}, {name}: {pool.submit(measured, name, num_rows).result()}",
                    flush=True,
                )
