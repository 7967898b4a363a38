"""The peaks of the hyperparameters' posterior, from which the engines start and the basis is chosen."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro import handlers
from scipy.optimize import minimize

from npbayes.arrays import Floats
from npbayes.models.gp.process import Process
from npbayes.models.gp.target import Target
from npbayes.models.gp.threads import one_blas_thread
from npbayes.priors.compiling import jit

_NUM_RANDOM_STARTS = 3
_MAX_ROUNDS = 6
_MAX_SITE_STEPS = 30
_MIN_GAIN = 0.01
_DISTINCT_DISTANCE = 0.5
_RIVAL_GAP = 5.0
_MAX_PEAKS = 3
_DIFFERENCE_STEP = 1e-3
_MIN_CURVATURE = 0.25


class Peak(NamedTuple):
    height: float
    position: Floats
    sites: Any


def _height(position: Array, target: Target) -> tuple[Array, Any]:
    values, log_prior = target.process.unpack(position)
    bound, sites = target.at(values).bound()
    return log_prior + bound, sites


_height_and_slope = jit(jax.value_and_grad(_height, has_aux=True))
unpack = jit(Process.unpack)


@one_blas_thread()
def assess(target: Target, position: Floats) -> tuple[float, Floats, Any]:
    """Return the log posterior at a position, or for a classifier a bound on it, with its gradient and better sites."""
    (height, sites), slope = jax.device_get(_height_and_slope(position, target))
    if not (np.isfinite(height) and np.isfinite(slope).all()):
        return -np.inf, np.zeros_like(position), target.sites
    return float(height), slope, sites


@jit
def _prior_positions(process: Process) -> Any:
    return jax.lax.map(
        lambda key: process.pack(handlers.seed(process.sample, key)()), jax.random.split(jax.random.PRNGKey(0), 200)
    )


def starts_for(process: Process) -> list[Floats]:
    """Return the prior's middle, points with less noise and shorter length scales, and draws from the prior."""
    drawn = np.asarray(_prior_positions(process))
    low, middle, high = np.quantile(drawn, [0.16, 0.5, 0.84], 0)
    finer = (high - low) / 2 * [name.endswith(("length_scale", "noise_scale")) for name in process.coordinates]
    return [middle, middle - 1.5 * finer, middle - 3 * finer, *drawn[:_NUM_RANDOM_STARTS]]


def find_peaks(target: Target, starts: list[Floats]) -> list[Peak]:
    """Climb from each start, and return the distinct peaks that come close to the highest, which is first."""
    found = sorted((_climb(target, start) for start in starts), key=lambda peak: -peak.height)
    if not np.isfinite(found[0].height):
        raise FloatingPointError("the likelihood is nowhere finite; check that the priors suit the data's scale")
    peaks = found[:1]
    for peak in found[1:]:
        is_new = all(np.linalg.norm(peak.position - other.position) > _DISTINCT_DISTANCE for other in peaks)
        if is_new and peak.height > found[0].height - _RIVAL_GAP:
            peaks.append(peak)
    return peaks[:_MAX_PEAKS]


def _climb(target: Target, position: Floats) -> Peak:
    if not target.process.classifies:
        return _climb_hyperparameters(target, position)
    peak = Peak(-np.inf, position, np.stack([target.y - 0.5, np.full(len(target.y), 0.25)]))
    for _ in range(_MAX_ROUNDS):
        before = peak.height
        peak = _climb_hyperparameters(target._replace(sites=_fit_sites(target, peak)), peak.position)
        if not peak.height > before + _MIN_GAIN:
            break
    return peak


def _fit_sites(target: Target, peak: Peak) -> Any:
    sites, rate = peak.sites, 1.0
    height, _, better = assess(target._replace(sites=sites), peak.position)
    for _ in range(_MAX_SITE_STEPS):
        trial = sites + rate * (better - sites)
        reached, _, further = assess(target._replace(sites=trial), peak.position)
        if not np.isfinite(height) or abs(reached - height) < _MIN_GAIN * rate:
            break
        sites, height, better, rate = (
            (trial, reached, further, rate) if reached > height else (sites, height, better, rate / 2)
        )
    return sites


def _climb_hyperparameters(target: Target, position: Floats) -> Peak:
    first = assess(target, position)[0]
    if not (len(position) and np.isfinite(first)):
        return Peak(first, position, target.sites)

    def loss(point: Floats) -> tuple[float, Floats]:
        # Measured from the start, the stopping rule does not depend on units. A finite wall lets the search turn back.
        height, slope, _ = assess(target, point)
        return first - height if np.isfinite(height) else float(len(target.y)), -slope

    best = minimize(loss, position, jac=True, method="L-BFGS-B", options={"maxfun": 200, "gtol": 0.02, "ftol": 1e-9})
    return Peak(first - best.fun, best.x, target.sites)


def spread_at(target: Target, position: Floats) -> Floats:
    """Return a root of the covariance that the curvature implies, by differences of gradients."""
    steps = _DIFFERENCE_STEP * np.eye(len(position))
    changes = [assess(target, position - step)[1] - assess(target, position + step)[1] for step in steps]
    curvature = np.reshape(changes, steps.shape) / (2 * _DIFFERENCE_STEP)
    sizes, directions = np.linalg.eigh((curvature + curvature.T) / 2)
    return np.asarray(directions / np.sqrt(np.maximum(sizes, _MIN_CURVATURE)) @ directions.T)
