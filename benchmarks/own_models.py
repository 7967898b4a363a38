"""Your own models."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import NUTS, DiscreteHMCGibbs

from benchmarks.figures import LINEAR, Figure, at_least, at_most
from benchmarks.harness import Inputs
from npbayes.inference.discrete import gibbs_kernel, inspect_model
from npbayes.priors.sticks import stick_breaking

NUM_WARMUP = 150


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


def time_ours(y: Array) -> Timing:
    kernel = gibbs_kernel(robust_mixture, inspect_model(robust_mixture, (y,)), max_tree_depth=10)
    state = jax.jit(lambda key, y: kernel.init(key, NUM_WARMUP, None, (y,), {}))(jax.random.key(0), y)
    return time_steps(kernel, state, y, NUM_WARMUP, 30)


def time_numpyro(y: Array, warmed_up: Any) -> Timing:
    adapted = nuts_state(warmed_up).adapt_state
    nuts = NUTS(robust_mixture, step_size=float(adapted.step_size), inverse_mass_matrix=adapted.inverse_mass_matrix)
    kernel = DiscreteHMCGibbs(nuts)
    return time_steps(kernel, kernel.init(jax.random.key(0), 0, dict(warmed_up.z), (y,), {}), y, 0, 3)


def steps(_: Inputs) -> Iterator[Figure]:
    """A Gibbs step on [the robust mixture](own-models.md): a sweep of the assignments, and one NUTS transition.
    NumPyro's `DiscreteHMCGibbs` starts from our warmed-up draw, with our step size and mass matrix."""
    timings = {num_rows: time_ours(simulate(num_rows)) for num_rows in (500, 5_000, 50_000)}
    for num_rows, timing in timings.items():
        found = f"{1e3 * timing.step_seconds:.1f} ms, {timing.leapfrogs:.0f} leapfrog steps"
        yield Figure(f"{num_rows:,} rows", f"{found}, after {timing.compile_seconds:.0f} s of compiling")
    small, large = (timings[num_rows].step_seconds / timings[num_rows].leapfrogs for num_rows in (5_000, 50_000))
    yield Figure("A leapfrog step, from 5,000 to 50,000 rows", "", "", at_most(large / small, LINEAR, "× {:.1f}"))
    ours, theirs = timings[5_000].step_seconds, time_numpyro(simulate(5_000), timings[5_000].state).step_seconds
    yield Figure("A step on 5,000 rows", f"{1e3 * ours:.1f} ms", f"{1e3 * theirs:,.0f} ms", at_least(theirs / ours, 50))


PARTS = [steps]
