"""Time one step of the generic Gibbs kernel on a user's own mixture, against rows and against `DiscreteHMCGibbs`.

Run with ``python benchmarks/generic_gibbs.py``. A step is a sweep of the assignments and one NUTS transition. For the
comparison, both kernels start from the same warmed-up draw, with the same step size, mass matrix and tree depth.
"""

import argparse
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import NUTS, DiscreteHMCGibbs

from npbayes.inference.discrete import gibbs_kernel, inspect_model
from npbayes.priors.sticks import stick_breaking


def robust_mixture(y: Array) -> None:
    alpha = numpyro.sample("alpha", dist.Gamma(2.0, 2.0))
    log_weights = stick_breaking("weights", alpha, truncation=20)
    with numpyro.plate("component", 20):
        loc = numpyro.sample("loc", dist.Normal(0.0, 5.0))
        scale = numpyro.sample("scale", dist.LogNormal(0.0, 1.0))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(logits=log_weights))
        numpyro.sample("y", dist.StudentT(4.0, loc[z], scale[z]), obs=y)


class Timing(NamedTuple):
    """Seconds to compile a step, the mean seconds and leapfrog steps that it takes, and the last state."""

    compile_seconds: float
    step_seconds: float
    leapfrogs: float
    state: Any


def simulate(num_rows: int) -> Array:
    rng = np.random.default_rng(0)
    return jnp.asarray(rng.choice([-4.0, 0.0, 5.0], num_rows) + 0.7 * rng.standard_t(4, num_rows))


def nuts_state(state: Any) -> Any:
    return state.hmc_state if hasattr(state, "hmc_state") else state.block_states[1]


def time_steps(kernel: Any, state: Any, y: Array, num_untimed: int, num_timed: int) -> Timing:
    started = time.perf_counter()
    step = jax.jit(lambda state, y: kernel.sample(state, (y,), {})).lower(state, y).compile()
    compile_seconds = time.perf_counter() - started
    for _ in range(num_untimed):
        state = jax.block_until_ready(step(state, y))
    leapfrogs, started = [], time.perf_counter()
    for _ in range(num_timed):
        state = step(state, y)
        leapfrogs.append(int(nuts_state(state).num_steps))
    jax.block_until_ready(state)
    return Timing(compile_seconds, (time.perf_counter() - started) / num_timed, float(np.mean(leapfrogs)), state)


def time_ours(y: Array, options: argparse.Namespace) -> Timing:
    kernel = gibbs_kernel(robust_mixture, inspect_model(robust_mixture, (y,)), max_tree_depth=options.max_tree_depth)
    state = jax.jit(lambda key, y: kernel.init(key, options.warmup, None, (y,), {}))(jax.random.key(0), y)
    return time_steps(kernel, state, y, options.warmup, options.steps)


def time_numpyro(y: Array, warmed_up: Any, options: argparse.Namespace) -> Timing:
    adapted = nuts_state(warmed_up).adapt_state
    nuts = NUTS(
        robust_mixture,
        step_size=float(adapted.step_size),
        inverse_mass_matrix=adapted.inverse_mass_matrix,
        max_tree_depth=options.max_tree_depth,
    )
    kernel = DiscreteHMCGibbs(nuts)
    state = kernel.init(jax.random.key(0), 0, dict(warmed_up.z), (y,), {})
    return time_steps(kernel, state, y, 0, options.peer_steps)


def report(label: str, num_rows: int, timing: Timing) -> None:
    print(
        f"{label:<17}{num_rows:>8,}{timing.compile_seconds:>13.1f}{1e3 * timing.step_seconds:>12.1f}"
        f"{timing.leapfrogs:>11.0f}{1e9 * timing.step_seconds / timing.leapfrogs / num_rows:>24.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[500, 5_000, 50_000])
    parser.add_argument("--compare-at", type=int, default=5_000, help="rows for the comparison")
    parser.add_argument("--max-tree-depth", type=int, default=10)
    parser.add_argument("--warmup", type=int, default=150)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--peer-steps", type=int, default=3)
    options = parser.parse_args()

    # Trajectories differ in length between data sets, so linear growth shows as a level last column.
    print(
        f"{'kernel':<17}{'rows':>8}{'compile (s)':>13}{'step (ms)':>12}{'leapfrogs':>11}{'ns / (row · leapfrog)':>24}"
    )
    timings = {}
    for num_rows in sorted({*options.rows, options.compare_at}):
        timings[num_rows] = time_ours(simulate(num_rows), options)
        report("EnumeratedGibbs", num_rows, timings[num_rows])
    ours = timings[options.compare_at]
    theirs = time_numpyro(simulate(options.compare_at), ours.state, options)
    report("DiscreteHMCGibbs", options.compare_at, theirs)
    print(f"At {options.compare_at:,} rows a step is {theirs.step_seconds / ours.step_seconds:.0f} times faster.")


if __name__ == "__main__":
    main()
