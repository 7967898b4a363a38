"""Features and factors, on tall tables."""

from collections.abc import Iterator

import jax
import numpy as np

import npbayes as npb
from benchmarks.figures import Figure
from benchmarks.harness import Inputs, apart, gigabytes, peer, timed, timed_fit

NUM_COLUMNS, RANK, NOISE, HELD_OUT = 10, 3, 0.5, 500


def simulated(name: str, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows from the model's own family, and their signal."""
    rng = np.random.default_rng(0)
    right = rng.normal(size=(RANK, NUM_COLUMNS))
    left = np.ones((num_rows, RANK)) if name == "IBPFeatures" else rng.normal(size=(num_rows, RANK))
    signal = (left * (rng.random(left.shape) < 0.4) if name.startswith("IBP") else left) @ right
    return rng.normal(signal, NOISE), signal


def ours(name: str, num_rows: int) -> str:
    (x, signal), compiling = simulated(name, HELD_OUT + num_rows), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * event.endswith(("compile_duration", "module_duration")))
    )
    fit, seconds, _ = timed_fit(getattr(npb, name)(), x[HELD_OUT:])
    cost = f"{seconds - sum(compiling):.1f} s after {sum(compiling):.0f} s of compiling, {gigabytes():.2f} GB"
    count = fit.summary()["mean"].filter(regex="rank|num_features").item()
    error = np.sqrt(np.mean((fit.reconstruct().to_numpy() - signal[HELD_OUT:]) ** 2))
    return f"{cost}; finds {count:.0f}, error {error:.4f}, held-out {fit.log_density(x[:HELD_OUT]).mean():.3f}"


def theirs(num_rows: int) -> str:
    x, signal = simulated("FactorAnalysis", HELD_OUT + num_rows)
    fit, seconds, _ = timed(peer("sklearn.decomposition").FactorAnalysis(RANK, random_state=0).fit, x[HELD_OUT:])
    cost, error = f"{seconds:.1f} s, {gigabytes():.2f} GB", fit.transform(x) @ fit.components_ + fit.mean_ - signal
    return f"{cost}; error {np.sqrt(np.mean(error[HELD_OUT:] ** 2)):.4f}, held-out {fit.score(x[:HELD_OUT]):.3f}"


def fits(_: Inputs) -> Iterator[Figure]:
    """Default fits to 10 columns with 3 features or factors, each in a fresh process. Peak memory includes the
    libraries and the data, and the error is that of the signal. The peer is scikit-learn's `FactorAnalysis`, told the
    rank."""
    for num_rows in (100_000, 1_000_000):
        for name in ("InfiniteFactorAnalysis", "ShrinkageSVD", "IBPFeatures", "IBPFactorAnalysis"):
            rival = apart(theirs, num_rows) if name == "InfiniteFactorAnalysis" else ""
            yield Figure(f"`{name}`, {num_rows:,} rows", apart(ours, name, num_rows), rival)


PARTS = [fits]
