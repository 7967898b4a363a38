"""Structured mean field (Johnson and Willsky 2014): whole paths in one factor, and the parameters in another.

The path's expected statistics and counts are the whole state. The objective is their marginal likelihood plus the
path's entropy. β is integrated out at the expected number of tables, so it is close to an ELBO and not strictly one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import digamma, gammaln, xlogy

from npbayes.arrays import Floats, Ints, Key
from npbayes.inference import univariate
from npbayes.inference.kernels import MarkovKernel, Record
from npbayes.inference.options import Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel
from npbayes.models.hmm import sweep, transitions
from npbayes.models.hmm.finite import Markov
from npbayes.models.hmm.gibbs import PathGibbs
from npbayes.models.hmm.target import ALPHA, GAMMA, KAPPA, State
from npbayes.models.mixture.gibbs.restaurant import MIN_WEIGHT
from npbayes.models.mixture.loops.densities import exponentiate
from npbayes.priors.compiling import jit
from npbayes.priors.components.family import Family, Statistics, map_statistics
from npbayes.priors.components.units import Encoded
from npbayes.priors.logspace import new_key

_NEGLIGIBLE_COUNT = 0.05
_MIN_GAIN_FOR_A_STEP = 1e-5


class Factors(NamedTuple):
    """They have only the states in use, though `statistics` has spare slots."""

    statistics: Statistics
    counts: Floats
    top: Floats
    values: Floats

    def among(self, states: Ints) -> "Factors":
        """The statistics are padded to one of a few sizes, so that little is compiled."""

        def padded(values: Array) -> Floats:
            return np.pad(np.asarray(values)[states], [(0, -len(states) % 8)] + [(0, 0)] * (values.ndim - 1))

        counts = np.ascontiguousarray(self.counts[[*states, -1]][:, states])
        return Factors(map_statistics(padded, self.statistics), counts, self.top[states], self.values)


@dataclass(frozen=True)
class StructuredMeanField(VariationalKernel[Factors]):
    """It starts from a short run of `gibbs`, and proposes to delete each state."""

    steps: Encoded
    gibbs: PathGibbs
    tracked: Callable[[Schedule], Ints]
    max_steps = 20_000
    trial_steps = 8

    def init(self, search: Search[Factors], start: int) -> Iterate[Factors]:
        path, top, values, x = self.gibbs.pilot(search.key)
        statistics = _summarise_path(self.steps.family, self.gibbs.rows.encoded(self.steps.x, x), path, len(top))
        counts = transitions.count(path, self.gibbs.target.starts, len(top))
        return Iterate(Factors(statistics, counts, top, values).among(np.flatnonzero(counts.any(0))))

    def step(self, search: Search[Factors], current: Iterate[Factors]) -> Iterate[Factors]:
        """Update the path's factor, and then the parameters'."""
        factors, starts, (family, x, _) = current.state, self.gibbs.target.starts, self.steps
        markov, likelihood = self._path_factor(factors)
        filtered, before, after, entropy = markov.smooth(likelihood, starts)
        arriving = likelihood * after
        arriving /= np.einsum("tk,tk->t", arriving, before)[:, None]
        weights = before * arriving
        arriving[starts] = 0
        counts = np.vstack([markov.rows[:-1] * (filtered[:-1].T @ arriving[1:]), weights[starts].sum(0)])
        spare = [(0, 0), (0, len(factors.statistics.count) - len(factors.top))]
        statistics, emitted = _summarise(
            family, factors.statistics, x, np.pad(weights, spare), np.pad(likelihood, spare)
        )
        entropy += float(emitted) - xlogy(counts, np.maximum(markov.rows, MIN_WEIGHT)).sum()
        sizes = counts.sum(0)
        kept = np.argsort(-sizes)[: max(np.count_nonzero(sizes > _NEGLIGIBLE_COUNT), 1)]
        return self._fitted_to(factors._replace(statistics=statistics, counts=counts).among(kept), entropy)

    def tolerance(self, current: Iterate[Factors]) -> float:
        return max(_MIN_GAIN_FOR_A_STEP * len(self.steps.x), 1e-3)

    def proposals(self, search: Search[Factors]) -> Iterator[Factors]:
        for rank in reversed(range(len(search.best.state.top))):
            if (size := len(search.best.state.top)) > max(rank, 1):
                yield search.best.state.among(np.delete(np.arange(size), rank))

    def draws(self, state: Factors, schedule: Schedule) -> MarkovKernel:
        (markov, likelihood), gibbs = self._path_factor(state), replace(self.gibbs, tracked=self.tracked(schedule))
        return _PathDraws(self.steps, gibbs, state, markov, markov.filter(likelihood, gibbs.target.starts)[0])

    def _path_factor(self, factors: Factors) -> tuple[Markov, Floats]:
        statistics, counts, top, values = factors
        parameters = transitions.row_priors(top, values) + counts[:-1]
        totals = values[ALPHA] + values[KAPPA] + counts[:-1].sum(1, keepdims=True)
        likelihood = np.asarray(_expected(self.steps.family, statistics, self.steps.x))[:, : len(top)].copy()
        exponentiate(likelihood)
        return Markov(np.vstack([np.exp(digamma(parameters) - digamma(totals)), top])), likelihood

    def _fitted_to(self, factors: Factors, entropy: float) -> Iterate[Factors]:
        """Put β at its mean and the hyperparameters at their modes."""
        (statistics, counts, top, _), values, priors = factors, factors.values.copy(), self.gibbs.target.priors
        for _ in range(5):
            tables = transitions.expected_tables(counts, top, values)
            top = tables / (tables.sum() + values[GAMMA])
        for which in (ALPHA, KAPPA) * 2:
            given_path = transitions.GivenPath(counts, top, values, which)
            values[which] = univariate.mode_near(priors[which], given_path, values[which])
        given_tables = transitions.GivenTables(tables := transitions.expected_tables(counts, top, values), False)
        values[GAMMA] = univariate.mode_near(priors[GAMMA], given_tables, values[GAMMA])
        elbo = transitions.log_path_probability(counts, top, values[ALPHA], values[KAPPA]) - xlogy(tables, top).sum()
        elbo += given_tables.log_likelihood(values[GAMMA]) + gammaln(np.maximum(tables, 1)).sum()
        elbo += float(_log_evidence(self.steps.family, statistics)) + self.steps.log_jacobian.sum()
        elbo += sum(map(univariate.log_density, priors, values))
        return Iterate(Factors(statistics, counts, top, values), float(elbo + entropy))


@dataclass(frozen=True)
class _PathDraws(MarkovKernel[State]):
    """Each draw takes a path from its factor, and then the parameters given that path."""

    steps: Encoded
    gibbs: PathGibbs
    factors: Factors
    markov: Markov
    filtered: Floats
    algorithm = "Variational inference over whole paths, with moves that delete states"

    def init(self, key: Key) -> State:
        target, top = self.gibbs.target, self.factors.top
        path = self.markov.draw_path(np.random.default_rng(key), self.filtered, target.starts)
        top = np.pad(top, (0, target.truncation - len(top)), constant_values=MIN_WEIGHT)
        return State(path, top, self.factors.values, self.gibbs.rows.x)

    def step(self, key: Key, state: State) -> State:
        rng, (family, x, _), target = np.random.default_rng(key), self.steps, self.gibbs.target
        state = state._replace(path=self.markov.draw_path(rng, self.filtered, target.starts))
        if family.has_missing:
            filled = np.asarray(_filled(new_key(rng), family, self.factors.statistics, state.path, x))
            state = state._replace(x=self.gibbs.rows.with_cells_of(filled))
        return sweep.update_hyperparameters(rng, target, state, False)

    def record(self, key: Key, state: State) -> Record:
        top, _, _, draw = sweep.draw_parameters(np.random.default_rng(key), self.gibbs.target, state)
        return self.gibbs.described(state._replace(top=top), draw)


@partial(jit, static_argnames="size")
def _summarise_path(family: Family, x: Array, path: Array, size: int) -> Statistics:
    return family.summarise(x, path, size)


@jit
def _filled(key: Key, family: Family, statistics: Statistics, path: Array, x: Array) -> Array:
    atom_key, cell_key = jax.random.split(key)
    return family.augment(cell_key, family.draw(atom_key, statistics), path, x)


@jit
def _expected(family: Family, statistics: Statistics, x: Array) -> Array:
    return family.expected_log_likelihood(statistics, x).T


@jit
def _summarise(
    family: Family, old: Statistics, x: Array, weights: Array, likelihood: Array
) -> tuple[Statistics, Array]:
    """Return the expected statistics, and the emissions' part of the entropy."""
    statistics, missing = family.expect(old, x, weights.T)
    return statistics, missing - jnp.sum(weights * jnp.log(likelihood), where=likelihood > 0)


@jit
def _log_evidence(family: Family, statistics: Statistics) -> Array:
    return family.log_marginal_terms(statistics).sum()
