"""Stochastic variational inference on a user's model: several starts, then the best of them to convergence."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers, infer, optim
from numpyro.infer.svi import SVIState
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from npbayes.arrays import Floats, Key, Tensor
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.guides import Family
from npbayes.inference.generic.records import Recorder
from npbayes.inference.generic.relabel import ordered_pieces, relabel
from npbayes.inference.generic.starts import EXAMPLE_KEY, Start, Starts, no_start
from npbayes.inference.kernels import IndependentDraws, MarkovKernel
from npbayes.inference.options import Init, Schedule
from npbayes.inference.variational import Iterate, Search, VariationalKernel
from npbayes.priors.logspace import new_key

_NUM_GUIDED_STARTS = 3
_DEVIATIONS_IN_A_UNIT = 10
_STAGE_STEPS = 500
_FIRST_RATE = 0.05
_RATE_FACTOR = 3.0
_NUM_PARTICLES = 100
_ROUNDS_OF_RATIOS = 10
_MIN_GAIN = 0.02
_NUM_STALLS = 3
_MAX_SKIPPED = 0.02


@dataclass(frozen=True)
class _Stage:
    """An optimiser's state, one at its `params` averaged over the last stage, and estimates of their ELBO."""

    state: SVIState
    averaged: SVIState
    params: Values
    estimates: Floats

    @property
    def elbo(self) -> float:
        return float(self.estimates.mean()) if np.isfinite(self.estimates).all() else -np.inf

    def or_better(self, other: "_Stage") -> "_Stage":
        return other if other.elbo > self.elbo else self

    def is_above(self, other: "_Stage") -> bool:
        """Both sets of estimates use the same random numbers, so most of their noise cancels in the difference."""
        if not np.isfinite([self.elbo, other.elbo]).all():
            return self.elbo > other.elbo
        gains = self.estimates - other.estimates
        return bool(gains.mean() > _MIN_GAIN + 2 * gains.std() / np.sqrt(len(gains)))


class _State(NamedTuple):
    """Every stage estimates the ELBO with the same `key`."""

    best: _Stage
    latest: _Stage
    key: Key
    rate: float = _FIRST_RATE
    stalls: int = 0


class Adam(VariationalKernel[_State]):
    """Adam on NumPyro's `Trace_ELBO`, in stages.

    A stage that gains nothing beyond noise cuts the learning rate, and the ELBO has converged after three in a row.
    """

    max_steps = 50_000
    num_starts = 8

    def __init__(self, family: Family, init: Init = None) -> None:
        self._family, self._target = family, family.target
        self._model = self._target.written.summed
        self._starts = Starts(self._target, init, is_rescaled=family.is_automatic)
        self._example = {name: self._starts.shapes.values[name] for name in self._target.continuous}
        self._of_components, layout, like = self._starts.plain_units(), self._target.layout, self._starts.shapes
        rescaled = [name for name in layout.real if self._starts.is_rescaled and name not in layout.weight_sites()]
        self._units: dict[str, Tensor] = {
            name: np.ones(like.values[name].shape, like.values[name].dtype) for name in rescaled
        }
        self._units |= self._of_components
        self._init = Program(
            lambda key, start, units: self._svi(key, start, units, _FIRST_RATE)[1],
            EXAMPLE_KEY,
            self._example,
            self._units,
            seldom_run=True,
        )
        self._stage = Program(self._run_stage, EXAMPLE_KEY, self._init.shapes, 0, 0.0)

    def identity(self) -> object:
        return self._init.identity(), self._stage.identity()

    def init(self, search: Search[_State], start: int) -> Iterate[_State]:
        keys = new_key(np.random.default_rng(search.key), 1 + self.num_starts, 2)
        (start_key, key), length = (
            keys[1 + start],
            int(np.clip(search.max_steps // (4 * self.num_starts), 1, _STAGE_STEPS)),
        )
        is_clustered = start < _NUM_GUIDED_STARTS and bool(self._of_components)
        point, units = (
            self._guided(start_key) if start < _NUM_GUIDED_STARTS else (self._starts.random(start_key), self._units)
        )
        first = self._init(key, {name: point.values[name] for name in self._example}, units)
        trial = self._advance(search, keys[0, 0], first, length, _FIRST_RATE)
        if self._reorders and not is_clustered and np.isfinite(trial.elbo):
            reordered = self._init(key, self._reordered(key, trial.params), units)
            trial = trial.or_better(self._advance(search, keys[0, 0], reordered, length, _FIRST_RATE))
        if start == self.num_starts - 1 and not np.isfinite(max(trial.elbo, search.best.elbo)):
            error = no_start(point.hopeless, {})
            error.add_note("Under SVI, the guide must also stay within the support of each site.")
            raise error
        return Iterate(_State(trial, trial, keys[0, 0]), trial.elbo)

    def _guided(self, key: Key) -> tuple[Start, dict[str, Tensor]]:
        """Return a start on the clusters or near a mode, with units that suit the posterior there."""
        start, units, scales = self._starts.scaled(key)
        return start, {name: _DEVIATIONS_IN_A_UNIT * scales[name] for name in self._units} | units

    def step(self, search: Search[_State], current: Iterate[_State]) -> Iterate[_State]:
        best, latest, key, rate, stalls = current.state
        latest = self._advance(search, key, latest.state, _STAGE_STEPS, rate)
        if latest.is_above(best):
            stalls = 0
        elif np.isfinite(latest.elbo):
            stalls, rate = stalls + 1, rate / _RATE_FACTOR
        else:
            latest, rate = best, rate / _RATE_FACTOR
        best = best.or_better(latest)
        return Iterate(_State(best, latest, key, rate, stalls), best.elbo)

    def has_converged(self, before: Iterate[_State], after: Iterate[_State]) -> bool:
        return after.state.stalls >= _NUM_STALLS

    def draws(self, state: _State, schedule: Schedule) -> MarkovKernel:
        recorder = Recorder.within_budget(self._target, schedule)

        def record(key: Array, params: Values) -> dict[str, Array]:
            draw_key, key = jax.random.split(key)
            return recorder(key, self._draw(draw_key, params), {})

        summed = f" and {', '.join(self._target.discrete)} summed out" if self._target.discrete else ""
        algorithm = f"SVI with {self._family.name}{summed}, from the best of {self.num_starts} starts"
        program = Program(record, EXAMPLE_KEY, state.best.params)
        return IndependentDraws(algorithm, lambda key: (), lambda key, _: program(key, state.best.params))

    def log_ratios(self, state: _State, rng: np.random.Generator) -> Floats | None:
        """A subsample's ratios are mostly noise, and a guide that is fitted as a point has only one."""
        if any(site.subsampled for site in self._target.written.structure.sites.values()):
            return None
        rounds = [self._stage(key, state.best.averaged, 0, 0.0)[-1] for key in new_key(rng, _ROUNDS_OF_RATIOS)]
        ratios = np.concatenate(rounds, dtype=float)
        return None if self._target.continuous and not np.ptp(ratios) else ratios

    def _advance(self, search: Search[_State], key: Key, state: SVIState, length: int, rate: float) -> _Stage:
        state, averaged, params, estimates = self._stage(key, state, search.take(length), rate)
        return _Stage(state, averaged, params, np.asarray(estimates, float))

    def _svi(
        self, key: Array, start: Values, units: Mapping[str, Tensor], rate: Array | float
    ) -> tuple[infer.SVI, SVIState]:
        # A short memory lets Adam forget the huge gradients of a poor start.
        svi = infer.SVI(self._model, self._family.build(start, units), optim.Adam(rate, b2=0.99), infer.Trace_ELBO())
        return svi, svi.init(key)

    def _ready(self, key: Array, rate: Array | float = _FIRST_RATE) -> infer.SVI:
        """NumPyro's SVI works only after its `init` has run. What that computes here is unused, and never compiled."""
        return self._svi(key, {}, self._units, rate)[0]

    def _run_stage(
        self, key: Array, state: SVIState, length: Array, rate: Array
    ) -> tuple[SVIState, SVIState, Values, Array]:
        svi = self._ready(key, rate)

        def step(number: Array, carry: tuple[SVIState, Values, Array]) -> tuple[SVIState, Values, Array]:
            state, loss = svi.stable_update(carry[0])  # which skips a step that is not finite, and gives NaN
            share = 1 / jnp.maximum(number + 1 - length // 2, 1)  # for running means over the second half
            present = (svi.optim.get_params(state.optim_state), jnp.isnan(loss))
            return state, *jax.tree.map(lambda mean, new: mean + share * (new - mean), carry[1:], present)

        first = (state, svi.optim.get_params(state.optim_state), jnp.zeros(()))
        state, mean, skipped = jax.lax.fori_loop(0, length, step, first)
        assert svi.constrain_fn
        params, keys = svi.constrain_fn(mean), jax.random.split(key, _NUM_PARTICLES)
        estimates = jax.lax.map(lambda key: -svi.loss.loss(key, params, svi.model, svi.guide), keys)
        averaged = state._replace(optim_state=svi.optim.init(mean))
        # An optimiser that cannot move would look converged.
        return state, averaged, params, jnp.where(skipped > _MAX_SKIPPED, jnp.nan, estimates)

    def _draw(self, key: Array, params: Values) -> dict[str, Array]:
        drawn = self._family.draw(key, self._ready(key).guide, params)
        return drawn | {name: params[name] for name in self._target.layout.params}

    @property
    def _reorders(self) -> bool:
        return self._family.is_automatic and bool(ordered_pieces(self._target.layout))

    @cached_property
    def _reordered(self) -> Program[Values]:
        """From parameters to a start with the large clusters first, since gradients cannot reorder sticks."""
        pieces = ordered_pieces(self._target.layout)

        def reordered(key: Array, params: Values) -> Values:
            values = self._draw(key, params)
            model = handlers.substitute(
                self._target.full.summed, {k: values.pop(k) for k in self._target.layout.params}
            )

            def sweep(point: Values, key: Key) -> tuple[Values, None]:
                return relabel(key, pieces, lambda each: potential_energy(model, (), {}, each), point), None

            keys = jax.random.split(key, max(piece.size for piece in pieces))
            point = jax.lax.scan(sweep, unconstrain_fn(model, (), {}, values), keys)[0]
            return dict(constrain_fn(model, (), {}, point))

        return Program(reordered, EXAMPLE_KEY, self._stage.shapes[2], seldom_run=True)
