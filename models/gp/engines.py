"""NUTS and SVI on a Gaussian process. Both work in coordinates that the posterior's highest peak has whitened."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial
from scipy.linalg import expm

from npbayes.inference.nuts import NUTSKernel, Sites
from npbayes.inference.options import NUTS, Schedule
from npbayes.inference.protocol import Foothold, Key, Sampler
from npbayes.models.gp.peaks import Peak, assess, unpack
from npbayes.models.gp.target import Target
from npbayes.models.gp.threads import one_blas_thread
from npbayes.priors.components.units import Floats

_START_SPREAD = 1.5
_LEAST_POINT_PAIRS = 8
_SETTLED_GAIN = 0.01
_LEAST_RATE = 1e-3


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
    numpyro.factor("posterior", _evaluate(normal, {name: numpyro.sample(name, law) for name, law in flat.items()})[0])


@jax.jit
def _describe(normal: Normal, key: Key, sites: Sites) -> Sites:
    return _evaluate(normal, sites)[1]


@one_blas_thread()
def _finished(function: Callable[..., Any], *args: Any) -> Any:
    return jax.block_until_ready(function(*args))


class ProcessNUTS(Sampler):
    def __init__(self, normal: Normal, peaks: list[Peak], options: NUTS, num_warmup: int) -> None:
        self._normal, self._peaks, held = normal, peaks, jax.device_put(normal)
        self._kernel = NUTSKernel(Partial(_model, held), Partial(_describe, held), options, num_warmup)
        classifies = normal.target.process.classifies
        self.algorithm = "NUTS on the hyperparameters" + (
            " and the function" if classifies else ", with the function summed out"
        )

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
class NormalDraws(Sampler):
    """Independent draws from a `Normal`. A regression's need no pass over the data."""

    normal: Normal
    algorithm: str

    def init(self, key: Key) -> Any:
        return self.normal.noise(np.random.default_rng(key))

    def step(self, key: Key, state: Any) -> Any:
        return self.init(key)

    def record(self, key: Key, state: Any) -> Any:
        target, mean, root = self.normal
        if target.process.classifies:
            return _finished(_describe, self.normal, key, state)
        return unpack(target.process, mean + root @ state["whitened"])[0] or target.process.parameters


class _Slopes(NamedTuple):
    """The bound, its gradients in the coordinates that the normal whitens, and better sites."""

    bound: float
    mean: Floats
    root: Floats
    sites: Any


@dataclass(frozen=True)
class ProcessAscent:
    """Natural-gradient steps on a full-rank normal for the hyperparameters, and on a classifier's sites.

    The expectation over the hyperparameters uses the same few points throughout, so the bound has no noise.
    """

    start: Normal
    most_steps = 200

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        points = _balanced_points(np.random.default_rng(key), len(self.start.mean))
        best, slopes, rate = self.start, _slopes(self.start, points), 1.0
        for step in range(1, most_steps + 1):
            yield Foothold(best, slopes.bound, step)
            trial = _stepped(best, slopes, rate)
            found = _slopes(trial, points)
            if abs(found.bound - slopes.bound) < rate * _SETTLED_GAIN or rate < _LEAST_RATE:
                return
            best, slopes, rate = (
                (trial, found, min(1.5 * rate, 1)) if found.bound > slopes.bound else (best, slopes, rate / 2)
            )

    def sampler(self, state: Normal, schedule: Schedule) -> Sampler:
        return NormalDraws(state, "Natural-gradient variational inference with a full-rank normal")


def _balanced_points(rng: np.random.Generator, size: int) -> Floats:
    """Return normal points whose mean is exactly 0, and whose covariance is exactly the identity."""
    if not size:
        return np.zeros((1, 0))
    num_pairs = max(_LEAST_POINT_PAIRS, size + 4)
    half = np.linalg.qr(rng.normal(size=(num_pairs, size)))[0] * np.sqrt(num_pairs)
    return np.concatenate([half, -half])


def _slopes(normal: Normal, points: Floats) -> _Slopes:
    heights, gradients, sites = zip(
        *(assess(normal.target, normal.mean + normal.root @ p) for p in points), strict=True
    )
    entropy = np.linalg.slogdet(np.sqrt(2 * np.pi * np.e) * normal.root)[1]
    whitened = np.array(gradients) @ normal.root
    stretch = np.eye(len(normal.mean)) + whitened.T @ points / len(points)
    better = np.mean(sites, 0) if normal.target.process.classifies else None
    return _Slopes(float(np.mean(heights) + entropy), whitened.mean(0), (stretch + stretch.T) / 2, better)


def _stepped(normal: Normal, slopes: _Slopes, rate: float) -> Normal:
    target, mean, root = normal
    if target.process.classifies:
        target = target._replace(sites=target.sites + rate * (slopes.sites - target.sites))
    # Far from the answer the gradients can be huge, so no step goes much beyond the normal's own width.
    rate /= max(1.0, float(np.linalg.norm(slopes.mean)) / 2, np.abs(slopes.root).max(initial=0) / 2)
    return Normal(target, mean + rate * root @ slopes.mean, root @ expm(rate * slopes.root / 2))
