"""Stochastic variational inference on a user's model: several starts, then the best of them until it settles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers, infer, optim
from numpyro.infer.svi import SVIState
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from npbayes.arrays import Key
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.guides import Family
from npbayes.inference.generic.records import Recorder
from npbayes.inference.generic.relabel import ordered_pieces, relabel
from npbayes.inference.generic.starts import EXAMPLE_KEY, Starts, no_start
from npbayes.inference.options import Schedule
from npbayes.inference.protocol import Foothold, MarkovKernel
from npbayes.priors.logspace import new_key

_NUM_STARTS = 8
_NUM_CLUSTERED_STARTS = 3
_STAGE_STEPS = 500
_FIRST_RATE = 0.05
_RATE_FACTOR = 3.0
_NUM_PARTICLES = 100
_MIN_GAIN = 0.02
_NUM_STALLS = 3
_MAX_SKIPPED = 0.02


@dataclass(frozen=True)
class _Climber:
    """An optimiser's state, its parameters averaged over the last stage, and estimates of their bound."""

    state: Any
    params: Any
    estimates: NDArray[Any]

    @property
    def bound(self) -> float:
        return float(self.estimates.mean()) if np.isfinite(self.estimates).all() else -np.inf

    def or_better(self, other: "_Climber") -> "_Climber":
        return other if other.bound > self.bound else self

    def is_above(self, other: "_Climber") -> bool:
        """Both sets of estimates use the same random numbers, so most of their noise cancels in the difference."""
        if not np.isfinite([self.bound, other.bound]).all():
            return self.bound > other.bound
        gains = self.estimates - other.estimates
        return bool(gains.mean() > _MIN_GAIN + 2 * gains.std() / np.sqrt(len(gains)))


class GenericAscent:
    """Adam on NumPyro's `Trace_ELBO`, in stages.

    A stage that gains nothing beyond noise cuts the learning rate, and the bound has settled after three in a row.
    """

    most_steps = 50_000

    def __init__(self, family: Family) -> None:
        self._family, self._target = family, family.target
        self._model = self._target.written.summed
        self._starts = Starts(self._target)
        self._example = {name: self._starts.shapes.values[name] for name in self._target.continuous}
        self._units = self._starts.plain_units()
        self._init = Program(
            lambda key, start, units: self._svi(key, start, units, _FIRST_RATE)[1],
            EXAMPLE_KEY,
            self._example,
            self._units,
            seldom_run=True,
        )
        self._stage = Program(self._run_stage, EXAMPLE_KEY, self._init.shapes, 0, 0.0)

    def identity(self) -> Any:
        return self._init.identity(), self._stage.identity()

    def climb(self, key: Key, most_steps: int) -> Iterator[Foothold]:
        keys = new_key(np.random.default_rng(key), 1 + _NUM_STARTS, 2)
        num_steps = 0

        def advance(state: Any, length: int, rate: float = _FIRST_RATE) -> _Climber:
            nonlocal num_steps
            length = min(length, most_steps - num_steps)
            num_steps += length
            state, params, estimates = self._stage(keys[0, 0], state, length, rate)
            return _Climber(state, params, np.asarray(estimates, float))

        trial_steps = int(np.clip(most_steps // (4 * _NUM_STARTS), 1, _STAGE_STEPS))
        best = _Climber(None, None, np.array([-np.inf]))
        for number, (start_key, key) in enumerate(keys[1:]):
            is_clustered = number < _NUM_CLUSTERED_STARTS and bool(self._units)
            start, units = (
                self._starts.clustered(start_key) if is_clustered else (self._starts.random(start_key), self._units)
            )
            trial = advance(self._init(key, {name: start.values[name] for name in self._example}, units), trial_steps)
            if self._reorders and not is_clustered and np.isfinite(trial.bound):
                reordered = self._init(key, self._reordered(key, trial.params), units)
                trial = trial.or_better(advance(reordered, trial_steps))
            best = best.or_better(trial)
            if np.isfinite(best.bound):
                yield Foothold(best.params, best.bound, num_steps)
        if not np.isfinite(best.bound):
            error = no_start(start.hopeless, {})
            error.add_note("Under SVI, the guide must also stay within the support of each site.")
            raise error

        rate, stalls, current = _FIRST_RATE, 0, best
        while stalls < _NUM_STALLS:
            current = advance(current.state, _STAGE_STEPS, rate)
            if current.is_above(best):
                stalls = 0
            elif np.isfinite(current.bound):
                stalls, rate = stalls + 1, rate / _RATE_FACTOR
            else:
                current, rate = best, rate / _RATE_FACTOR
            best = best.or_better(current)
            yield Foothold(best.params, best.bound, num_steps)

    def sampler(self, state: Any, schedule: Schedule) -> MarkovKernel:
        recorder = Recorder.within_budget(self._target, schedule)

        def record(key: Array, params: Any) -> dict[str, Array]:
            draw_key, key = jax.random.split(key)
            return recorder(key, self._draw(draw_key, params), {})

        summed = f" and {', '.join(self._target.discrete)} summed out" if self._target.discrete else ""
        algorithm = f"SVI with {self._family.name}{summed}, from the best of {_NUM_STARTS} starts"
        return _IndependentDraws(Program(record, EXAMPLE_KEY, state), state, algorithm)

    def _svi(self, key: Key, start: Any, units: Any, rate: Any) -> tuple[Any, SVIState]:
        # A short memory lets Adam forget the huge gradients of a poor start.
        svi = infer.SVI(self._model, self._family.build(start, units), optim.Adam(rate, b2=0.99), infer.Trace_ELBO())
        return svi, svi.init(key)

    def _ready(self, key: Key, rate: Any = _FIRST_RATE) -> Any:
        """NumPyro's SVI works only after its `init` has run. What that computes here is unused, and never compiled."""
        return self._svi(key, {}, self._units, rate)[0]

    def _run_stage(self, key: Key, state: SVIState, length: Array, rate: Array) -> tuple[SVIState, Any, Array]:
        svi = self._ready(key, rate)

        def step(number: Array, carry: tuple[SVIState, Any, Array]) -> tuple[SVIState, Any, Array]:
            state, loss = svi.stable_update(carry[0])  # which skips a step that is not finite, and gives NaN
            share = 1 / jnp.maximum(number + 1 - length // 2, 1)  # for running means over the second half
            present = (svi.optim.get_params(state.optim_state), jnp.isnan(loss))
            return state, *jax.tree.map(lambda mean, new: mean + share * (new - mean), carry[1:], present)

        first = (state, svi.optim.get_params(state.optim_state), jnp.zeros(()))
        state, mean, skipped = jax.lax.fori_loop(0, length, step, first)
        params, keys = svi.constrain_fn(mean), jax.random.split(key, _NUM_PARTICLES)
        estimates = jax.lax.map(lambda key: -svi.loss.loss(key, params, svi.model, svi.guide), keys)
        # An optimiser that cannot move would look settled.
        return state, params, jnp.where(skipped > _MAX_SKIPPED, jnp.nan, estimates)

    def _draw(self, key: Array, params: Any) -> dict[str, Array]:
        drawn = self._family.draw(key, self._ready(key).guide, params)
        return drawn | {name: params[name] for name in self._target.layout.params}

    @property
    def _reorders(self) -> bool:
        return self._family.is_automatic and bool(ordered_pieces(self._target.layout))

    @cached_property
    def _reordered(self) -> Program:
        """From parameters to a start with the large clusters first, since gradients cannot reorder sticks."""
        pieces = ordered_pieces(self._target.layout)

        def reordered(key: Array, params: Any) -> Any:
            values = self._draw(key, params)
            model = handlers.substitute(
                self._target.full.summed, {k: values.pop(k) for k in self._target.layout.params}
            )

            def sweep(point: Any, key: Key) -> tuple[Any, None]:
                return relabel(key, pieces, lambda each: potential_energy(model, (), {}, each), point), None

            keys = jax.random.split(key, max(piece.size for piece in pieces))
            return constrain_fn(model, (), {}, jax.lax.scan(sweep, unconstrain_fn(model, (), {}, values), keys)[0])

        return Program(reordered, EXAMPLE_KEY, self._stage.shapes[1], seldom_run=True)


@dataclass(frozen=True)
class _IndependentDraws(MarkovKernel):
    draw: Program
    params: Any
    algorithm: str

    def init(self, key: Key) -> Any:
        return ()

    def step(self, key: Key, state: Any) -> Any:
        return state

    def record(self, key: Key, state: Any) -> Any:
        return self.draw(key, self.params)
