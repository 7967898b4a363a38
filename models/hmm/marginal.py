"""The hidden Markov model under NUTS: the path is summed out by the forward algorithm, and drawn afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial
from numpyro import handlers
from numpyro.infer.hmc import HMCState

from npbayes.arrays import Key
from npbayes.inference.hyperparameters import Hyperparameters
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import NUTS
from npbayes.inference.protocol import MarkovKernel
from npbayes.models.hmm import transitions
from npbayes.models.hmm.finite import FiniteHMM
from npbayes.models.hmm.gibbs import mass_left_out
from npbayes.models.hmm.target import State, Steps, Target
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Statistics
from npbayes.priors.latents import StandardisedGamma
from npbayes.priors.markov import log_forward, sticky_transitions
from npbayes.priors.partitions import TruncatedSticks
from npbayes.priors.sticks import BetaBreak, log_weights_from_breaks, stick_breaking


def marginal_model(level: int, steps: Steps, hyperparameters: Hyperparameters) -> dict[str, Any]:
    """Run the model's own sites on encoded steps."""
    values = hyperparameters.sample()
    log_top = stick_breaking("weights", values["top_concentration"], level)
    log_rows = sticky_transitions("transitions", values["concentration"], log_top, values["stickiness"])
    atoms = steps.family.sample_atoms("component", level)
    numpyro.factor(
        "x", log_forward(log_top, log_rows, steps.family.log_likelihood(atoms, steps.x).T, steps.starts).sum()
    )
    return {"values": values, "rows": jnp.exp(jnp.vstack([log_rows, log_top])), "atoms": atoms}


@cache
def _functions(level: int) -> tuple[Any, Any]:
    """Return the same two objects for a level each time, or JAX would compile again."""
    model = partial(marginal_model, level)
    return model, lambda steps, hyperparameters, key, sites: handlers.substitute(model, sites)(steps, hyperparameters)


@jit
def _sites_near(
    key: Key, steps: Steps, statistics: Statistics, counts: Array, tables: Array, values: dict[str, Array]
) -> dict[str, Array]:
    breaks = TruncatedSticks(values["top_concentration"], jnp.zeros(())).typical_breaks(tables)
    top = jnp.exp(log_weights_from_breaks(*BetaBreak(1.0, 1.0).log_shares(breaks)))
    prior = values["concentration"] * top + values["stickiness"] * jnp.eye(len(top)) + 1e-30
    typical = prior.sum(1, keepdims=True) * (prior + counts) / (prior + counts).sum(1, keepdims=True)
    gammas = jnp.where(counts > 0, StandardisedGamma(jnp.log(prior)).standardise(jnp.log(typical)), 0)
    atoms = steps.family.site_values("component", steps.family.draw(key, statistics))
    return atoms | {"weights_breaks": breaks, "transitions_gammas": gammas}


@dataclass(frozen=True)
class ForwardNUTS(MarkovKernel):
    """It starts from a `pilot` run, since from a random start NUTS seldom finds the states."""

    target: Target
    options: NUTS
    num_warmup: int
    pilot: Callable[[Key], State]
    algorithm = "NUTS with the path summed out"

    def init(self, key: Key) -> Any:
        _, counts, statistics, top, _, values, _ = self.pilot(key)
        tables = transitions.expected_tables(counts, top, values)
        sites = _sites_near(key, self.target.steps, statistics, counts[:-1], tables, values)
        return self._kernel.init(key, sites | {name: values[name] for name in self.target.hyperparameters.priors})

    def step(self, key: Key, state: HMCState) -> Any:
        return self._kernel.step(key, state)

    def record(self, key: Key, state: HMCState) -> dict[str, Any]:
        draw, rng = jax.device_get(self._kernel.record(key, state)), np.random.default_rng(key)
        hmm, values = FiniteHMM(draw.pop("rows"), draw.pop("atoms")), draw.pop("values")
        path, draw["total_log_likelihood"] = hmm.draw_posterior_path(rng, self.target.steps)
        top = np.maximum(hmm.rows[-1], transitions.MIN_WEIGHT)
        draw["num_tables"] = transitions.expected_tables(self.target.count(path, len(top)), top, values).sum()
        draw["left_out"] = mass_left_out(top[-1], values)
        return dict(draw | values | hmm.as_draw(path, self.target.tracked))

    @property
    def _kernel(self) -> NUTSKernel:
        given = self.target.steps, self.target.hyperparameters
        model, describe = (Partial(function, *given) for function in _functions(self.target.truncation))
        return NUTSKernel(model, describe, self.options, self.num_warmup)
