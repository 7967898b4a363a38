"""Moves of all occupied atoms at once, by Newtonian Monte Carlo (Arora and others 2020).

A site's proposal is the member of its prior's family that has the conditional's first two derivatives. If the prior
is conjugate, that is the conditional itself, and is always accepted. If not, Metropolis corrects it, so conjugacy
needs no proof.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import betaln, gammaln

from npbayes.inference.discrete.terms import Values, bare
from npbayes.inference.generic.gibbs.curvature import Expansion
from npbayes.inference.generic.gibbs.density import Point
from npbayes.inference.generic.gibbs.measures import Measure
from npbayes.priors.logspace import draw_log_gamma

_MIN_SHAPE = 0.01
_SHORTEST_STEP = 0.01


class Proposal(Protocol):
    """`noise` has a standard normal for each element of the atoms, and `uniform` one number for each component."""

    @property
    def columns(self) -> np.ndarray: ...

    def draw(self, key: Array, here: Expansion, noise: Array, uniform: Array) -> Array: ...

    def log_prob(self, here: Expansion, there: Array, uniform: Array) -> Array: ...


@dataclass(frozen=True)
class NormalProposal:
    """One that `is_damped` goes a random part of the way, which works however poor the approximation is."""

    columns: np.ndarray
    is_damped: bool = False

    def draw(self, key: Array, here: Expansion, noise: Array, uniform: Array) -> Array:
        normal = here.normal(self.columns)
        mean, spread = self._moments(normal.pull, uniform)
        return here.atoms[:, self.columns] + normal.step(mean + spread * noise[:, self.columns])

    def log_prob(self, here: Expansion, there: Array, uniform: Array) -> Array:
        normal = here.normal(self.columns)
        return normal.log_prob(there - here.atoms[:, self.columns], *self._moments(normal.pull, uniform))

    def _moments(self, pull: Array, uniform: Array) -> tuple[Array, Array | float]:
        if not self.is_damped:
            return pull, 1.0
        share = _SHORTEST_STEP ** uniform[:, None] ** 2 / jnp.maximum((pull**2).mean(1, keepdims=True) / 4, 1)
        return share * pull, jnp.sqrt(share * (2 - share))


@dataclass(frozen=True)
class GammaProposal:
    """For the logarithm of a site whose `power` has a gamma prior."""

    columns: np.ndarray
    power: float

    def draw(self, key: Array, here: Expansion, noise: Array, uniform: Array) -> Array:
        shape, log_present = self._fitted(here)
        return here.atoms[:, self.columns] + (draw_log_gamma(key, shape) - log_present) / self.power

    def log_prob(self, here: Expansion, there: Array, uniform: Array) -> Array:
        shape, log_present = self._fitted(here)
        log_gamma = log_present + self.power * (there - here.atoms[:, self.columns])
        return (shape * log_gamma - jnp.exp(log_gamma) - gammaln(shape)).sum(1)

    def _fitted(self, here: Expansion) -> tuple[Array, Array]:
        """Return the shape, and the logarithm of the standard gamma variate that stands for the present value."""
        present = jnp.abs(here.diagonal()[:, self.columns]) + 1e-30
        return jnp.maximum(present + here.gradient[:, self.columns] / self.power, _MIN_SHAPE), jnp.log(present)


@dataclass(frozen=True)
class BetaProposal:
    """For logits plus `offsets`. A Dirichlet site's unconstrained values are those of independent beta variates."""

    columns: np.ndarray
    offsets: np.ndarray

    def draw(self, key: Array, here: Expansion, noise: Array, uniform: Array) -> Array:
        first, second = draw_log_gamma(key, jnp.stack(self._fitted(here)))
        return jnp.asarray(first - second + self.offsets)

    def log_prob(self, here: Expansion, there: Array, uniform: Array) -> Array:
        (a, b), logits = self._fitted(here), there - self.offsets
        return (a * jax.nn.log_sigmoid(logits) + b * jax.nn.log_sigmoid(-logits) - betaln(a, b)).sum(1)

    def _fitted(self, here: Expansion) -> tuple[Array, Array]:
        logits, curvature = here.atoms[:, self.columns] - self.offsets, jnp.abs(here.diagonal()[:, self.columns])
        slope = here.gradient[:, self.columns]
        a, b = slope + curvature / jax.nn.sigmoid(-logits), curvature / jax.nn.sigmoid(logits) - slope
        return jnp.maximum(a, _MIN_SHAPE), jnp.maximum(b, _MIN_SHAPE)


def proposals_for(measure: Measure) -> list[Proposal]:
    """The sites on the whole line go together, since they are often the coefficients of one regression."""
    found: list[Proposal] = []
    everything, real = np.arange(measure.width), list[int]()

    def visit(point: Values) -> None:
        trace = measure.density.trace(point)
        for name, own in measure.columns.items():
            prior, columns = bare(trace[name]["fn"]), everything[own]
            if isinstance(prior, dist.Gamma | dist.Exponential | dist.InverseGamma):
                found.append(GammaProposal(columns, -1.0 if isinstance(prior, dist.InverseGamma) else 1.0))
            elif isinstance(prior, dist.Beta | dist.Dirichlet):
                size = point[name].shape[-1] if prior.event_shape else 1
                found.append(BetaProposal(columns, np.resize(np.log(size - np.arange(size)), len(columns))))
            elif name in measure.density.target.layout.real:
                real.extend(columns)
            else:
                found.append(NormalProposal(columns))

    jax.eval_shape(visit, measure.density.example)
    return [*([NormalProposal(np.array(real))] if real else []), *found, NormalProposal(everything, is_damped=True)]


def move_atoms(key: Array, measure: Measure, proposals: list[Proposal], point: Point) -> tuple[Point, Array]:
    """Offer each proposal in turn. Returns the point, and which were accepted, as (proposal, component)."""
    labels, atoms, weights = measure.labels(point), measure.atoms(point), jnp.asarray(measure.counted, float)
    is_occupied, num_turns = measure.counts(labels) > 0, len(proposals) + 1
    noise_key, uniform_key, *keys = jax.random.split(key, 2 + num_turns)

    def drawing(proposal: Proposal) -> Any:
        return lambda key, here, *noises: here.atoms.at[:, proposal.columns].set(proposal.draw(key, here, *noises))

    def weighing(proposal: Proposal) -> Any:
        def log_ratio(here: Expansion, there: Expansion, uniform: Array) -> Array:
            both = jax.tree.map(lambda *each: jnp.concatenate(each), there, here)
            ends = jnp.concatenate([here.atoms, there.atoms])[:, proposal.columns]
            back, forth = proposal.log_prob(both, ends, jnp.tile(uniform, 2)).reshape(2, -1)
            return jnp.subtract(back, forth)

        return log_ratio

    # The first turn only expands the present atoms, so that the derivatives are compiled once.
    def offer(here: Expansion, turn: tuple[Array, ...]) -> tuple[Expansion, Array]:
        number, key, noise, (uniform, threshold) = turn
        draws = [lambda key, here, *noises: here.atoms, *map(drawing, proposals)]
        proposed = jnp.where(is_occupied[:, None], jax.lax.switch(number, draws, key, here, noise, uniform), atoms)
        there = Expansion.at(measure, point, proposed, weights)
        ratios = [lambda here, there, uniform: jnp.zeros_like(uniform), *map(weighing, proposals)]
        log_ratio = there.gains(here, labels, weights) + jax.lax.switch(number, ratios, here, there, uniform)
        is_accepted = (number == 0) | (jnp.isfinite(log_ratio) & (jnp.log(threshold) < log_ratio))
        return there.where(is_accepted, here, labels), is_accepted

    noises = jax.random.normal(noise_key, (num_turns, *atoms.shape))
    turns = jnp.arange(num_turns), jnp.stack(keys), noises, jax.random.uniform(uniform_key, (num_turns, 2, len(atoms)))
    last, accepted = jax.lax.scan(offer, Expansion.blank(measure, atoms), turns)
    return measure.placed(point, last.atoms), accepted[1:]
