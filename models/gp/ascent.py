"""SVI on a Gaussian process: a full-rank normal for the hyperparameters, and Gaussian sites for a classifier."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import expm

from npbayes.arrays import Floats, Key
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold, MarkovKernel
from npbayes.models.gp.engines import Normal, NormalDraws
from npbayes.models.gp.peaks import assess

_MIN_POINT_PAIRS = 8
_SETTLED_GAIN = 0.01
_MIN_RATE = 1e-3


class _Slopes(NamedTuple):
    """The bound, its gradients in whitened coordinates, and each point's present and better sites."""

    bound: float
    mean: Floats
    root: Floats
    sites: list[tuple[Any, Any]]


@dataclass(frozen=True)
class ProcessAscent:
    """Natural-gradient steps from the peak.

    The expectation over the hyperparameters uses the same few points throughout, so the bound has no noise. For a
    classifier, each point has sites of its own.
    """

    start: Normal
    most_steps = 200

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        points = _balanced_points(np.random.default_rng(key), len(self.start.mean))
        best, slopes, rate = self.start, _slopes(self.start, points, [self.start.target.sites] * len(points)), 1.0
        for step in range(1, most_steps + 1):
            yield Foothold(best, slopes.bound, step)
            trial = _stepped(best, slopes, rate)
            sites = [now if now is None else now + rate * (to - now) for now, to in slopes.sites]
            found = _slopes(trial, points, sites)
            if abs(found.bound - slopes.bound) < rate * _SETTLED_GAIN or rate < _MIN_RATE:
                return
            if found.bound > slopes.bound:
                best, slopes, rate = trial, found, min(1.5 * rate, 1)
            else:
                rate /= 2

    def sampler(self, state: Normal, schedule: Schedule) -> MarkovKernel:
        return NormalDraws(state, "Natural-gradient variational inference with a full-rank normal")


def _balanced_points(rng: np.random.Generator, size: int) -> Floats:
    """Return normal points whose mean is exactly 0, and whose covariance is exactly the identity."""
    if not size:
        return np.zeros((1, 0))
    num_pairs = max(_MIN_POINT_PAIRS, size + 4)
    half = np.linalg.qr(rng.normal(size=(num_pairs, size)))[0] * np.sqrt(num_pairs)
    return np.concatenate([half, -half])


def _slopes(normal: Normal, points: Floats, sites: list[Any]) -> _Slopes:
    target, mean, root = normal
    found = (assess(target._replace(sites=own), mean + root @ point) for point, own in zip(points, sites, strict=True))
    heights, gradients, better = zip(*found, strict=True)
    bound = float(np.mean(heights) + np.linalg.slogdet(np.sqrt(2 * np.pi * np.e) * root)[1])
    whitened = np.array(gradients) @ root
    stretch = np.eye(len(mean)) + whitened.T @ points / len(points)
    return _Slopes(bound, whitened.mean(0), (stretch + stretch.T) / 2, list(zip(sites, better, strict=True)))


def _stepped(normal: Normal, slopes: _Slopes, rate: float) -> Normal:
    target, mean, root = normal
    # Far from the answer the gradients can be huge, so no step goes much beyond the normal's own width.
    rate /= max(1.0, float(np.linalg.norm(slopes.mean)) / 2, np.abs(slopes.root).max(initial=0) / 2)
    return Normal(target, mean + rate * root @ slopes.mean, root @ expm(rate * slopes.root / 2))
