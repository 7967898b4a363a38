"""The mixture under NUTS: assignments are summed out of the density, and drawn afterwards."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray
from numpyro import handlers
from numpyro.infer.hmc import HMCState

from npbayes.arrays import Key
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import NUTS
from npbayes.inference.protocol import MarkovKernel
from npbayes.models.mixture.draws import trimmed
from npbayes.models.mixture.target import Pilot, Target
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Atoms


def marginal_model(target: Target) -> tuple[dict[str, Array], Any, Atoms, Array]:
    """Run the mixture's own sites on encoded rows, with a sum in place of the assignments."""
    assert target.truncation
    values = target.hyperparameters.sample()
    log_weights = target.process.sample(values, target.truncation)
    atoms = target.family.sample_atoms("component", target.truncation)
    log_densities = target.family.log_likelihood(atoms, target.x)
    numpyro.factor("x", target.process.log_marginal(log_weights, log_densities, target.x))
    return values, log_weights, atoms, log_densities


def _describe(target: Target, key: Key, sites: dict[str, Array]) -> dict[str, Array]:
    values, log_weights, atoms, log_densities = handlers.substitute(marginal_model, sites)(target)
    labels, weights = target.process.assign(key, values, log_weights, log_densities, target.x)
    draw = target.describe(weights, atoms, jnp.bincount(labels, length=len(log_densities)))
    return target.with_log_likelihood(draw) | dict(values) | {"labels": labels}


@jit
def _sites_near(key: Key, target: Target, x: Array, labels: Array, position: Array) -> dict[str, Array]:
    assert target.truncation
    statistics = target.family.summarise(x, labels, target.truncation)
    weights = target.process.sites_near(target.hyperparameters.values(position), statistics)
    atoms = target.family.site_values("component", target.family.draw(key, statistics))
    return target.hyperparameters.learned(position) | atoms | weights


@dataclass(frozen=True)
class MarginalNUTS(MarkovKernel):
    """It starts from a `pilot` run, since from a random start NUTS seldom finds the clusters."""

    target: Target
    options: NUTS
    num_warmup: int
    pilot: Pilot
    num_tracked: int
    algorithm = "NUTS with the assignments summed out"

    def init(self, key: Key) -> Any:
        assert self.target.truncation
        labels, position = self.pilot(key)
        labels = np.minimum(labels, self.target.truncation - 1).astype(np.int32)
        x = np.asarray(self.target.x)[: len(labels)]
        return self._kernel.init(key, _sites_near(key, self.target, x, labels, position))

    def step(self, key: Key, state: HMCState) -> Any:
        return self._kernel.step(key, state)

    def record(self, key: Key, state: HMCState) -> dict[str, NDArray[Any]]:
        draw = self._kernel.record(key, state)
        labels = draw.pop("labels")
        return trimmed(draw, labels, self.num_tracked)

    @property
    def _kernel(self) -> NUTSKernel:
        model, describe = Partial(marginal_model, self.target), Partial(_describe, self.target)
        return NUTSKernel(model, describe, self.options, self.num_warmup)
