"""The modes of the hyperparameters' posterior, from which the engines start and the basis is chosen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpyro import handlers

from npbayes.arrays import Floats
from npbayes.inference.blas import one_blas_thread
from npbayes.models.gp.process import Process
from npbayes.models.gp.target import Target
from npbayes.priors.compiling import jit
from npbayes.priors.kernel_algebra import Points

_NUM_RANDOM_STARTS = 3
_MAX_ROUNDS = 6
_MAX_SITE_STEPS = 30
_MIN_GAIN = 0.01
_DISTINCT_DISTANCE = 0.5
_MAX_DEFICIT = 5.0
_MAX_MODES = 3
_DIFFERENCE_STEP = 1e-3
_MIN_CURVATURE = 0.25


class Mode(NamedTuple):
    log_density: float
    position: Floats
    sites: Points | None


def _log_density(position: Array, target: Target) -> tuple[Array, Array | None]:
    values, log_jacobian = target.process.unpack(position)
    elbo, sites = target.at(values).elbo()
    return target.process.log_prior(values) + log_jacobian + elbo, sites


_value_and_gradient = jit(jax.value_and_grad(_log_density, has_aux=True))
unpack = jit(Process.unpack)


@one_blas_thread()
def assess(target: Target, position: Floats) -> tuple[float, Floats, Points | None]:
    """Return the log posterior at a position, or for a classifier its ELBO, with its gradient and better sites."""
    (value, sites), gradient = jax.device_get(_value_and_gradient(position, target))
    if not (np.isfinite(value) and np.isfinite(gradient).all()):
        return -np.inf, np.zeros_like(position), target.sites
    return float(value), gradient, sites


@jit
def _prior_positions(process: Process) -> Array:
    keys = jax.random.split(jax.random.PRNGKey(0), 200)
    return jnp.asarray(jax.lax.map(lambda key: process.pack(handlers.seed(process.sample, key)()), keys))


def starts_for(process: Process) -> list[Floats]:
    """Return the prior's middle, points with less noise and shorter length scales, and draws from the prior."""
    drawn = np.asarray(_prior_positions(process))
    low, middle, high = np.quantile(drawn, [0.16, 0.5, 0.84], 0)
    finer = (high - low) / 2 * [name.endswith(("length_scale", "noise_scale")) for name in process.coordinates]
    return [middle, middle - 1.5 * finer, middle - 3 * finer, *drawn[:_NUM_RANDOM_STARTS]]


def find_modes(target: Target, starts: list[Floats]) -> list[Mode]:
    """Optimize from each start, and return the distinct modes that come close to the highest, which is first."""
    found = sorted((_optimize(target, start) for start in starts), key=lambda mode: -mode.log_density)
    if not np.isfinite(found[0].log_density):
        raise FloatingPointError("the likelihood is nowhere finite; check that the priors suit the data's scale")
    modes = found[:1]
    for mode in found[1:]:
        is_new = all(np.linalg.norm(mode.position - other.position) > _DISTINCT_DISTANCE for other in modes)
        if is_new and mode.log_density > found[0].log_density - _MAX_DEFICIT:
            modes.append(mode)
    return modes[:_MAX_MODES]


def _optimize(target: Target, position: Floats) -> Mode:
    if not target.process.classifies:
        return _optimize_position(target, position)
    mode = Mode(-np.inf, position, np.stack([target.y - 0.5, np.full(len(target.y), 0.25)]))
    for _ in range(_MAX_ROUNDS):
        before = mode.log_density
        mode = _optimize_position(target._replace(sites=_fit_sites(target, mode)), mode.position)
        if not mode.log_density > before + _MIN_GAIN:
            break
    return mode


def _fit_sites(target: Target, mode: Mode) -> Floats:
    """Take natural-gradient steps, and halve their rate after one that loses."""
    sites, rate = np.asarray(mode.sites), 1.0
    value, _, better = assess(target._replace(sites=sites), mode.position)
    for _ in range(_MAX_SITE_STEPS):
        trial = sites + rate * (np.asarray(better) - sites)
        reached, _, further = assess(target._replace(sites=trial), mode.position)
        if not np.isfinite(value) or abs(reached - value) < _MIN_GAIN * rate:
            break
        if reached > value:
            sites, value, better = trial, reached, further
        else:
            rate /= 2
    return sites


def _optimize_position(target: Target, position: Floats) -> Mode:
    first = assess(target, position)[0]
    if not (len(position) and np.isfinite(first)):
        return Mode(first, position, target.sites)

    def loss(point: Floats) -> tuple[float, Floats]:
        # Measured from the start, the stopping rule does not depend on units. A finite wall lets the search turn back.
        value, gradient, _ = assess(target, point)
        return first - value if np.isfinite(value) else float(len(target.y)), -gradient

    best = scipy.optimize.minimize(
        loss, position, jac=True, method="L-BFGS-B", options={"maxfun": 200, "gtol": 0.02, "ftol": 1e-9}
    )
    return Mode(first - best.fun, best.x, target.sites)


def spread_at(target: Target, position: Floats) -> Floats:
    """Return a root of the covariance that the curvature implies, by differences of gradients."""
    steps = _DIFFERENCE_STEP * np.eye(len(position))
    changes = [assess(target, position - step)[1] - assess(target, position + step)[1] for step in steps]
    curvature = np.reshape(changes, steps.shape) / (2 * _DIFFERENCE_STEP)
    sizes, directions = np.linalg.eigh((curvature + curvature.T) / 2)
    return np.asarray(directions / np.sqrt(np.maximum(sizes, _MIN_CURVATURE)) @ directions.T)
