"""A Gibbs sweep of the hidden Markov model beside an EM iteration of hmmlearn, on a simulated series with 20 states.

Usage: python benchmarks/sequence_sweeps.py
"""

from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
from harness import describe_machine, timed

import npbayes as npb
from npbayes.inference.options import Schedule
from npbayes.models.hmm.finite import Markov

NUM_STATES, DWELL = 20, 20


def simulated(num_steps: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    states = np.cumsum((rng.random(num_steps) < 1 / DWELL) * rng.integers(1, NUM_STATES, num_steps)) % NUM_STATES
    return states, rng.normal(3.0 * states)[:, None]


def ours(states: np.ndarray, x: np.ndarray, num_sweeps: int) -> float:
    """Time whole sweeps from the true path, with their split-merge moves and spare states."""
    keys = np.random.default_rng(0).integers(2**32, size=(2, num_sweeps, 2), dtype=np.uint32)
    with jax.enable_x64(True):
        sampler = npb.HDPHMM()._bind(x).gibbs(npb.Gibbs(sweeps_per_draw=1), Schedule(1, 0, 1, 1))
        state, runs = sampler.state_at(states, np.array([2.0, 5.0, 1.0])), []
        for key in keys.reshape(-1, 2):
            runs.append(timed(sampler.step, key, state))
            state = runs[-1].value
    seconds, cpu = np.median([run[1:] for run in runs[num_sweeps:]], 0)
    print(f"{len(x):,} steps: a sweep takes {1e3 * seconds:.0f} ms ({1e3 * cpu:.0f} of CPU), with", end=" ")
    print(f"{len(set(state.path))} states, after {runs[0].seconds:.0f} s for the first")
    return float(seconds)


def hmmlearn(x: np.ndarray, implementation: str, num_iterations: int) -> float:
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(NUM_STATES, n_iter=num_iterations, tol=-np.inf, init_params="st", implementation=implementation)
    model.means_, model.covars_ = 3.0 * np.arange(NUM_STATES)[:, None], np.ones((NUM_STATES, 1))
    return timed(model.fit, x).seconds / num_iterations


def path_draws(x: np.ndarray) -> None:
    """Set the Numba loops that filter and draw a path beside the same ones in `lax.scan`."""
    rng, starts = np.random.default_rng(0), np.arange(len(x)) == 0
    markov, likelihood = Markov(rng.dirichlet(np.ones(32), 33)), np.exp(-np.square(x - 3.0 * np.arange(32)) / 2)
    likelihood[likelihood < 1e-200] = 0

    def forwards(last: jax.Array, emitted: jax.Array) -> tuple[jax.Array, jax.Array]:
        joint = last @ markov.rows[:-1] * emitted
        return (joint / joint.sum(),) * 2

    def backwards(following: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        cumulative = jnp.cumsum(step[0] * jnp.asarray(markov.rows[:-1].T)[following])
        return (jnp.sum(cumulative < step[1] * cumulative[-1]),) * 2

    @jax.jit
    def scanned(emitted: jax.Array, uniforms: jax.Array) -> jax.Array:
        filtered = jax.lax.scan(forwards, jnp.asarray(markov.rows[-1]), emitted)[1]
        return jax.lax.scan(backwards, 0, (filtered, uniforms), reverse=True)[1]

    def looped() -> np.ndarray:
        return markov.draw_path(rng, markov.filter(likelihood, starts)[0], starts)

    with jax.enable_x64(True):
        by_jax = min(timed(lambda: np.asarray(scanned(likelihood, rng.random(len(x))))).seconds for _ in range(4))
    by_numba = min(timed(looped).seconds for _ in range(4))
    print(f"A path: Numba {1e3 * by_numba:.0f} ms, lax.scan {1e3 * by_jax:.0f} ms, ratio {by_jax / by_numba:.1f}")


if __name__ == "__main__":
    describe_machine()
    times = []
    for num_steps, repeats in ((100_000, 15), (1_000_000, 4)):
        truth, series = simulated(num_steps)
        times.append(ours(truth, series, repeats))
        if find_spec("hmmlearn"):
            peer = hmmlearn(series, "scaling", repeats // 2)
            print(f"  hmmlearn's faster implementation: {1e3 * peer:.0f} ms, {peer / times[-1]:.1f} times ours")
        else:
            print("  hmmlearn is not installed, so it is skipped.")
    print(f"Ten times the steps take {times[1] / times[0]:.1f} times as long.")
    path_draws(simulated(100_000)[1])
