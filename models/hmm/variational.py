"""Structured mean field (Johnson and Willsky 2014): whole paths in one factor, and the parameters in another.

The path's expected statistics and counts are the whole state. The objective is their marginal likelihood plus the
path's entropy. β is integrated out at the expected number of tables, so it is close to an ELBO and not strictly one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import digamma, xlogy

from npbayes.arrays import Floats, Ints, Key, Tensor
from npbayes.inference.hyperparameters import Hyperparameters, Values
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel
from npbayes.models.hmm import transitions
from npbayes.models.hmm.finite import Emitted, Markov, among
from npbayes.models.hmm.gibbs import described, draw_parameters, update_hyperparameters
from npbayes.models.hmm.target import State, Target, on_host
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics
from npbayes.priors.logspace import new_key

_NEGLIGIBLE_COUNT = 0.05
_MIN_GAIN_FOR_A_STEP = 1e-5


class Factors(NamedTuple):
    """They have only the states in use, though `statistics` has spare slots."""

    statistics: Statistics
    counts: Floats
    top: Floats
    position: Tensor
    values: Values

    def among(self, states: Ints, num_steps: int) -> "Factors":
        statistics, _ = among(self.statistics, states, True, num_steps)
        return self._replace(statistics=statistics, counts=self.counts[[*states, -1]][:, states], top=self.top[states])

    def path_factor(self, target: Target) -> tuple[Markov, Emitted]:
        parameters = transitions.row_priors(self.top, self.values) + self.counts[:-1]
        totals = self.values["concentration"] + self.values["stickiness"] + self.counts[:-1].sum(1, keepdims=True)
        markov = Markov(np.vstack([np.exp(digamma(parameters) - digamma(totals)), self.top]))
        return markov, on_host(_expected(target.steps.family, self.statistics, target.steps.x))


def step(target: Target, factors: Factors) -> tuple[Factors, float]:
    """Update the path's factor, and then the parameters'."""
    (x, family, starts), size = target.steps, len(factors.top)
    markov, (likelihood, _) = factors.path_factor(target)
    filtered, before, after, log_total = markov.smooth(likelihood, starts)
    arriving = likelihood * after
    arriving /= np.einsum("tk,tk->t", arriving, before)[:, None]
    weights = before * arriving
    arriving[starts] = 0
    counts = np.vstack(
        [markov.rows[:-1] * (filtered[:-1].T @ arriving[1:])[:size, :size], weights[starts, :size].sum(0)]
    )
    statistics, entropy = on_host(_summarise(family, factors.statistics, x, weights, likelihood))
    entropy = entropy + log_total - xlogy(counts, np.maximum(markov.rows, transitions.MIN_WEIGHT)).sum()
    sizes = counts.sum(0)
    kept = np.argsort(-sizes)[: max(np.count_nonzero(sizes > _NEGLIGIBLE_COUNT), 1)]
    return _fitted_to(target, factors._replace(statistics=statistics, counts=counts).among(kept, len(x)), entropy)


def _fitted_to(target: Target, factors: Factors, entropy: float) -> tuple[Factors, float]:
    statistics, counts, top, position, values = factors
    for _ in range(5):
        tables = transitions.expected_tables(counts, top, values)
        top = tables / (tables.sum() + values["top_concentration"])
    cells = transitions.Cells.of(counts * (counts > 1e-9), top).padded()
    position, values = on_host(transitions.update_concentrations(None, target.hyperparameters, position, cells))
    tables = transitions.expected_tables(counts, top, values)
    padded = np.pad(tables, (0, len(statistics.count) - len(tables)))
    position, values, others = on_host(
        _top_level(target.hyperparameters, position, padded, target.steps.family, statistics)
    )
    elbo = transitions.log_path_probability(counts, top, values) - xlogy(tables, top).sum() + others + entropy
    return Factors(statistics, counts, top, position, values), float(elbo)


@dataclass(frozen=True)
class StructuredMeanField(VariationalKernel[Factors]):
    """It starts from a `pilot` run, and proposes to delete each state."""

    make_target: Callable[[Schedule | None], Target]
    pilot: Callable[[Key], State]
    log_jacobian: float
    max_steps = 20_000
    trial_steps = 8

    def init(self, search: Search[Factors], start: int) -> Iterate[Factors]:
        path, counts, statistics, top, position, values, _ = self.pilot(search.key)
        return Iterate(
            Factors(statistics, counts, top, position, values).among(np.flatnonzero(counts.any(0)), len(path))
        )

    def step(self, search: Search[Factors], current: Iterate[Factors]) -> Iterate[Factors]:
        factors, elbo = step(self._target, current.state)
        return Iterate(factors, elbo + self.log_jacobian)

    def tolerance(self, current: Iterate[Factors]) -> float:
        return max(_MIN_GAIN_FOR_A_STEP * len(self._target.steps.starts), 1e-3)

    def proposals(self, search: Search[Factors]) -> Iterator[Factors]:
        for rank in reversed(range(len(search.best.state.top))):
            if (size := len(search.best.state.top)) > max(rank, 1):
                yield search.best.state.among(np.delete(np.arange(size), rank), len(self._target.steps.starts))

    @cached_property
    def _target(self) -> Target:
        return self.make_target(None)

    def draws(self, state: Factors, schedule: Schedule) -> MarkovKernel:
        target = self.make_target(schedule)
        markov, (likelihood, _) = state.path_factor(target)
        return _PathDraws(target, state, markov, markov.filter(likelihood, target.steps.starts)[0])


@dataclass(frozen=True)
class _PathDraws(MarkovKernel[State]):
    """Each draw takes a path from its factor, and then the parameters given that path."""

    target: Target
    factors: Factors
    markov: Markov
    filtered: Floats
    algorithm = "Variational inference over whole paths, with moves that delete states"

    def init(self, key: Key) -> State:
        rng, spare = np.random.default_rng(key), (self.target.truncation or 0) - len(self.factors.top)
        path = self.markov.draw_path(rng, self.filtered, self.target.steps.starts)
        top = np.pad(self.factors.top, (0, spare), constant_values=transitions.MIN_WEIGHT)
        return self.target.state_at(path, top, self.factors.position)

    def step(self, key: Key, state: State) -> State:
        rng, (_, family, starts), filled = np.random.default_rng(key), self.target.steps, None
        path = self.markov.draw_path(rng, self.filtered, starts)
        if family.has_missing:
            filled = self.target.filled(rng, _draw(new_key(rng), family, self.factors.statistics), path)
        return update_hyperparameters(rng, self.target, self.target.moved(state, path, filled), swapping=False)

    def record(self, key: Key, state: State) -> Record:
        return described(self.target, *draw_parameters(np.random.default_rng(key), self.target, state))


@jit
def _draw(key: Key, family: Family, statistics: Statistics) -> dict[str, Array]:
    return family.draw(key, statistics)


@jit
def _expected(family: Family, statistics: Statistics, x: Array) -> Emitted:
    return Emitted.of(family.expected_log_likelihood(statistics, x), statistics.count > 0)


@jit
def _summarise(
    family: Family, old: Statistics, x: Array, weights: Array, likelihood: Array
) -> tuple[Statistics, Array]:
    """Return the expected statistics, and the emissions' part of the entropy."""
    statistics, missing = family.expect(old, x, weights.T)
    return statistics, missing - jnp.sum(weights * jnp.log(likelihood), where=likelihood > 0)


@jit
def _top_level(
    hyperparameters: Hyperparameters, position: Array, tables: Array, family: Family, statistics: Statistics
) -> tuple[Array, dict[str, Array], Array]:
    """Put γ at its mode. Returns the objective's terms from the top level, the emissions and the hyperpriors."""

    def log_partition(concentration: Array) -> Array:
        sizes = jnp.where(tables > 0, jnp.log(concentration) + jax.lax.lgamma(jnp.maximum(tables, 1)), 0)
        return sizes.sum() + jax.lax.lgamma(concentration) - jax.lax.lgamma(concentration + tables.sum())

    position = hyperparameters.move_one(None, position, "top_concentration", log_partition)
    values = hyperparameters.values(position)
    terms = log_partition(values["top_concentration"]) + family.log_marginal_terms(statistics).sum()
    return position, values, terms + hyperparameters.log_prior(position)
