"""A Gaussian process's samplers: NUTS in coordinates that the highest peak whitens, and draws from a normal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial

from npbayes.arrays import Floats, Key
from npbayes.inference.nuts import Sites
from npbayes.inference.old_nuts import NUTSKernel
from npbayes.inference.options import NUTS
from npbayes.inference.protocol import MarkovKernel
from npbayes.models.gp.peaks import Peak, unpack
from npbayes.models.gp.target import Target
from npbayes.models.gp.threads import one_blas_thread
from npbayes.priors.compiling import jit

_START_SPREAD = 1.5
_REFINEMENTS = 3


class Normal(NamedTuple):
    """A law for the position, ``mean + root @ noise``, and a target whose sites give one for a classifier's weights."""

    target: Target
    mean: Floats
    root: Floats

    def noise(self, rng: np.random.Generator) -> dict[str, Any]:
        shapes = {"whitened": len(self.mean)}
        shapes |= {"deviations": len(self.target.centres)} if self.target.process.classifies else {}
        return {name: rng.normal(size=size) for name, size in shapes.items()}


def _evaluate(normal: Normal, sites: Sites) -> tuple[Array, Sites]:
    """Return the log posterior density, and the arrays of a draw."""
    values, log_prior = normal.target.process.unpack(normal.mean + normal.root @ sites["whitened"])
    target = normal.target.at(values)
    if not target.process.classifies:
        evidence = target.log_evidence()
        return log_prior + evidence, values | {"total_log_likelihood": evidence}
    log_density, weights, log_likelihood = target.given(sites["deviations"])
    return log_prior + log_density, values | {"weights": weights, "total_log_likelihood": log_likelihood}


def _model(normal: Normal) -> None:
    shapes = {name: noise.shape for name, noise in normal.noise(np.random.default_rng(0)).items()}
    flat = {name: dist.ImproperUniform(dist.constraints.real_vector, (), shape) for name, shape in shapes.items()}
    sites = {name: jnp.asarray(numpyro.sample(name, law)) for name, law in flat.items()}
    numpyro.factor("posterior", _evaluate(normal, sites)[0])


@jit
def _describe(normal: Normal, key: Key, sites: Sites) -> Sites:
    return _evaluate(normal, sites)[1]


@jit
def _describe_refined(normal: Normal, key: Key, noise: Sites) -> Any:
    """Fit the sites to this draw's own hyperparameters first. The target's are those of the peak."""
    target = normal.target.at(normal.target.process.unpack(normal.mean + normal.root @ noise["whitened"])[0])

    def attempt(carry: tuple[Array, Array, Array], _: None) -> tuple[Any, None]:
        height, sites, trial = carry
        reached, further = target._replace(sites=trial).bound()
        return jax.lax.cond(
            reached > height, lambda: (reached, trial, further), lambda: (height, sites, (sites + trial) / 2)
        ), None

    sites = jax.lax.scan(attempt, (jnp.array(-np.inf), target.sites, target.sites), length=_REFINEMENTS)[0][1]
    return _describe(normal._replace(target=normal.target._replace(sites=sites)), key, noise)


@one_blas_thread()
def _finished(function: Callable[..., Any], *args: Any) -> Any:
    return jax.block_until_ready(function(*args))


class ProcessNUTS(MarkovKernel):
    def __init__(self, normal: Normal, peaks: list[Peak], options: NUTS, num_warmup: int) -> None:
        self._normal, self._peaks, held = normal, peaks, jax.device_put(normal)
        self._kernel = NUTSKernel(Partial(_model, held), Partial(_describe, held), options, num_warmup)
        classifies = normal.target.process.classifies
        self.algorithm = "NUTS on the hyperparameters" + (
            " and the function" if classifies else ", with the function summed out"
        )

    running = staticmethod(one_blas_thread)

    def init(self, key: Key) -> Any:
        """Start around any of the peaks, so that R-hat shows it if the chains cannot pass between them."""
        rng = np.random.default_rng(key)
        sites, peak = self._normal.noise(rng), self._peaks[rng.integers(len(self._peaks))]
        offset = np.linalg.solve(self._normal.root, peak.position - self._normal.mean)
        return _finished(self._kernel.init, key, sites | {"whitened": offset + _START_SPREAD * sites["whitened"]})

    def step(self, key: Key, state: Any) -> Any:
        return _finished(self._kernel.step, key, state)

    def record(self, key: Key, state: Any) -> Any:
        return _finished(self._kernel.record, key, state)


@dataclass(frozen=True)
class NormalDraws(MarkovKernel):
    """Independent draws from a `Normal`. A regression's need no pass over the data."""

    normal: Normal
    algorithm: str

    running = staticmethod(one_blas_thread)

    def init(self, key: Key) -> Any:
        return self.normal.noise(np.random.default_rng(key))

    def step(self, key: Key, state: Any) -> Any:
        return self.init(key)

    def record(self, key: Key, state: Any) -> Any:
        target, mean, root = self.normal
        if target.process.classifies:
            return _finished(_describe_refined, self.normal, key, state)
        return unpack(target.process, mean + root @ state["whitened"])[0] or target.process.parameters
