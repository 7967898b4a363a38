"""Natural-gradient variational inference with a full-rank normal (Lin, Khan and Schmidt 2019).

The expectation uses the same few points throughout, so the ELBO has no noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from npbayes.arrays import Floats
from npbayes.inference.kernels import MarkovKernel
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel

ALGORITHM = "Natural-gradient variational inference with a full-rank normal"
_MIN_RATE = 1e-3
_NUM_RATIOS = 100


class Normal(NamedTuple):
    """The distribution of ``mean + root @ noise``."""

    mean: Floats
    root: Floats


class Quadrature(NamedTuple):
    """Points that stand for a standard normal. Each may have `local` variational parameters of its own."""

    points: Floats
    weights: Floats
    local: Floats | None = None


class Assessment(NamedTuple):
    """Each point's log density, its gradient, and the local parameters that would be better there."""

    log_densities: Floats
    gradients: Floats
    local: Floats | None = None


class State(NamedTuple):
    """The ELBO's gradients are in whitened coordinates. `local` has the points' better parameters."""

    normal: Normal
    quadrature: Quadrature
    mean_gradient: Floats
    root_gradient: Floats
    local: Floats | None
    rate: float
    converged: bool = False


@dataclass(frozen=True)
class FullRankNormal(VariationalKernel[State]):
    """`assess` takes the points' positions and their local parameters. A step that loses halves the rate."""

    start: Callable[[Search[State]], tuple[Normal, Quadrature]]
    assess: Callable[[Floats, Floats | None], Assessment]
    sampler: Callable[[Normal], MarkovKernel]
    min_gain: float
    max_steps: int = 200

    def init(self, search: Search[State], start: int) -> Iterate[State]:
        search.take(1)
        return self._at(*self.start(search), rate=1.0)

    def step(self, search: Search[State], current: Iterate[State]) -> Iterate[State]:
        state, quadrature, rate = current.state, current.state.quadrature, current.state.rate
        if quadrature.local is not None and state.local is not None:
            quadrature = quadrature._replace(local=quadrature.local + rate * (state.local - quadrature.local))
        trial = self._at(_stepped(state), quadrature, min(1.5 * rate, 1))
        if abs(trial.elbo - current.elbo) < rate * self.min_gain or rate < _MIN_RATE:
            return Iterate(state._replace(converged=True), current.elbo)
        return trial if trial.elbo > current.elbo else Iterate(state._replace(rate=rate / 2), current.elbo)

    def has_converged(self, before: Iterate[State], after: Iterate[State]) -> bool:
        return after.state.converged

    def draws(self, state: State, schedule: Schedule) -> MarkovKernel:
        return self.sampler(state.normal)

    def log_ratios(self, state: State, rng: np.random.Generator) -> Floats:
        """Each draw takes the local parameters of the nearest point, and improves them once."""
        (mean, root), (points, _, local) = state.normal, state.quadrature
        noise = rng.normal(size=(_NUM_RATIOS, len(mean)))
        nearest = np.square(noise[:, None] - points).sum(2).argmin(1)
        found, _, better = self.assess(positions := mean + noise @ root.T, None if local is None else local[nearest])
        if better is not None:
            found = np.maximum(found, self.assess(positions, better).log_densities)
        return np.asarray(found + np.square(noise).sum(1) / 2)

    def _at(self, normal: Normal, quadrature: Quadrature, rate: float) -> Iterate[State]:
        (mean, root), (points, weights, local) = normal, quadrature
        log_densities, gradients, better = self.assess(mean + points @ root.T, local)
        elbo = weights @ log_densities + np.linalg.slogdet(np.sqrt(2 * np.pi * np.e) * root)[1]
        whitened = gradients @ root
        stretch = np.eye(len(mean)) + (whitened.T * weights) @ points
        return Iterate(State(normal, quadrature, weights @ whitened, (stretch + stretch.T) / 2, better, rate), elbo)


def _stepped(state: State) -> Normal:
    (mean, root), towards, stretch = state.normal, state.mean_gradient, state.root_gradient
    # Far from the answer the gradients can be huge, so no step goes much beyond the normal's own width.
    rate = state.rate / max(1.0, float(np.linalg.norm(towards)) / 2, np.abs(stretch).max(initial=0) / 2)
    return Normal(mean + rate * root @ towards, root @ expm(rate * stretch / 2))
