"""SVI on a Gaussian process: a full-rank normal for the hyperparameters, and Gaussian sites for a classifier."""

from contextlib import AbstractContextManager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from npbayes.arrays import Floats, Key
from npbayes.inference.blas import one_blas_thread
from npbayes.inference.kernels import IndependentDraws, MarkovKernel, Record
from npbayes.inference.normal import ALGORITHM, Assessment, FullRankNormal, Normal, Quadrature
from npbayes.models.gp.modes import assess, unpack
from npbayes.models.gp.target import Target
from npbayes.models.gp.whitening import Whitening, whitened_model
from npbayes.priors.compiling import jit

_MIN_POINT_PAIRS = 8
_MIN_GAIN = 0.01
_REFINEMENTS = 3

Noise = dict[str, Floats]
_Attempt = tuple[Array, Array, Array]


def full_rank_normal(start: Whitening) -> FullRankNormal:
    """Return the kernel. For a classifier, each point of the quadrature has sites of its own."""
    target = start.target
    return FullRankNormal(
        start=lambda search: (Normal(start.mean, start.root), _balanced_points(search.rng, start)),
        assess=partial(_assess, target),
        sampler=lambda normal: normal_draws(Whitening(target, *normal), ALGORITHM),
        min_gain=_MIN_GAIN,
    )


def normal_draws(whitening: Whitening, algorithm: str) -> MarkovKernel[Noise]:
    """Return draws whose whitened coordinates are standard normal. A regression's need no pass over the data."""
    return _Draws(algorithm, lambda key: whitening.noise(np.random.default_rng(key)), partial(_describe, whitening))


class _Draws(IndependentDraws[Noise]):
    def running(self) -> AbstractContextManager[object]:
        return one_blas_thread()


def _balanced_points(rng: np.random.Generator, start: Whitening) -> Quadrature:
    """Return normal points whose mean is exactly 0, and whose covariance is exactly the identity."""
    points, sites = np.zeros((1, 0)), start.target.sites
    if size := len(start.mean):
        num_pairs = max(_MIN_POINT_PAIRS, size + 4)
        half = np.linalg.qr(rng.normal(size=(num_pairs, size)))[0] * np.sqrt(num_pairs)
        points = np.concatenate([half, -half])
    local = None if sites is None else np.broadcast_to(sites, (len(points), *sites.shape))
    return Quadrature(points, np.full(len(points), 1 / len(points)), local)


def _assess(target: Target, positions: Floats, sites: Floats | None) -> Assessment:
    found = (assess(target._replace(sites=None if sites is None else sites[i]), at) for i, at in enumerate(positions))
    values, gradients, better = zip(*found, strict=True)
    return Assessment(np.array(values), np.array(gradients), None if sites is None else np.array(better))


def _describe(whitening: Whitening, key: Key, noise: Noise) -> Record:
    target, mean, root = whitening
    if not target.process.classifies:
        values = unpack(target.process, mean + root @ noise["whitened"])[0]
        return values or {name: np.asarray(value) for name, value in target.process.parameters.items()}
    with one_blas_thread():
        draw: Record = jax.block_until_ready(_describe_refined(whitening, noise))
    return draw


@jit
def _describe_refined(whitening: Whitening, noise: dict[str, Array]) -> dict[str, Array]:
    """Fit the sites to this draw's own hyperparameters first. The target's are those of the mode."""
    target = whitening.target
    here = target.at(target.process.unpack(whitening.mean + whitening.root @ noise["whitened"])[0])

    def attempt(carry: _Attempt, _: None) -> tuple[_Attempt, None]:
        best, sites, trial = carry
        elbo, further = here._replace(sites=trial).elbo()
        return jax.lax.cond(
            elbo > best, lambda: (elbo, trial, further), lambda: (best, sites, (sites + trial) / 2)
        ), None

    first = jnp.asarray(target.sites)
    sites = jax.lax.scan(attempt, (jnp.array(-np.inf), first, first), length=_REFINEMENTS)[0][1]
    with handlers.substitute(data=noise):
        return whitened_model(whitening._replace(target=target._replace(sites=sites)))
