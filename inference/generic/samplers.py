"""NumPyro's Gibbs and NUTS kernels on a user's model, as samplers for the runner."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers, infer
from numpyro.infer.gibbs import with_conditioning
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import constrain_fn, potential_energy

from npbayes.arrays import Key
from npbayes.inference.discrete import gibbs_kernel
from npbayes.inference.discrete.sweep import sweep
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.metric import ACCEPT_PROB, Metric, with_tuned_step
from npbayes.inference.generic.records import Recorder
from npbayes.inference.generic.relabel import ordered_pieces, relabel
from npbayes.inference.generic.starts import EXAMPLE_KEY, Start, Starts, no_start
from npbayes.inference.nuts import statistics
from npbayes.inference.options import NUTS
from npbayes.inference.protocol import MarkovKernel
from npbayes.priors.logspace import new_key


class _Chain(MarkovKernel, ABC):
    """Compiles a chain's functions at once, because NumPyro's handlers cannot be traced in two threads."""

    def __init__(self, recorder: Recorder, algorithm: str) -> None:
        self._recorder, self._target = recorder, recorder.target
        self._pieces = ordered_pieces(self._target.layout)
        self.algorithm = algorithm + (", and exchanges of neighbouring sticks" if self._pieces else "")
        self._starts = Starts(self._target)
        self._init = Program(self._begin, EXAMPLE_KEY, self._starts.shapes, seldom_run=True)
        self._step = Program(self._advance, EXAMPLE_KEY, self._init.shapes[0])
        self._record = Program(self._describe, EXAMPLE_KEY, self._init.shapes[0])

    def init(self, key: Key) -> Any:
        start_key, key = new_key(np.random.default_rng(key), 2)
        start, _ = self._starts.clustered(start_key)
        state, energy, gradients = self._init(key, start)
        if not all(np.isfinite(leaf).all() for leaf in (energy, *gradients.values())):
            raise no_start(start.hopeless, gradients)
        return state

    def step(self, key: Key, state: Any) -> Any:
        return self._step(key, state)

    def record(self, key: Key, state: Any) -> Any:
        return self._record(key, state)

    @abstractmethod
    def _begin(self, key: Key, start: Start) -> tuple[Any, Array, Values]:
        """Return the first state, with its potential energy and the gradients of that."""

    @abstractmethod
    def _advance(self, key: Key, state: Any) -> Any: ...

    @abstractmethod
    def _describe(self, key: Key, state: Any) -> dict[str, Array]: ...


class SummedNUTS(_Chain):
    """NUTS on the continuous sites. The discrete ones are summed out, and drawn for each record."""

    def __init__(self, recorder: Recorder, options: NUTS, num_warmup: int) -> None:
        self._model, self._num_warmup = recorder.target.full.summed, num_warmup
        self._kernel = infer.NUTS(self._model, **vars(options))
        summed = ", ".join(recorder.target.discrete)
        super().__init__(recorder, f"NUTS with {summed} summed out" if summed else "NUTS")

    def _begin(self, key: Key, start: Start) -> tuple[HMCState, Array, Values]:
        state = self._kernel.init(key, self._num_warmup, start.unconstrained, (), {})
        return state, state.potential_energy, state.z_grad

    def _advance(self, key: Key, state: HMCState) -> Any:
        relabel_key, key = jax.random.split(key)
        if self._pieces:
            point = relabel(relabel_key, self._pieces, self._kernel.get_potential_fn(), state.z)
            state = self._kernel.refresh(state._replace(z=point), (), {})
        return self._kernel.sample(state._replace(rng_key=key), (), {})

    def _describe(self, key: Key, state: HMCState) -> dict[str, Array]:
        return self._recorder(key, constrain_fn(self._model, (), {}, state.z), statistics(state))


class _GibbsState(NamedTuple):
    """NumPyro's state, the metric's coefficients, the sweeps made, and whether any in the last step diverged."""

    inner: Any
    coefficients: dict[str, Array]
    num_sweeps: Array
    diverging: Array


class GenericGibbs(_Chain):
    """NUTS for the continuous sites, in the first block, and `EnumeratedGibbs` for the discrete ones, in the last."""

    def __init__(self, recorder: Recorder, sweeps_per_step: int, num_warmup: int, accept_prob: float | None) -> None:
        target, self._accept_prob = recorder.target, accept_prob or ACCEPT_PROB
        self._sweeps_per_step, self._warmup_sweeps = sweeps_per_step, num_warmup * sweeps_per_step
        self._metric = Metric.of(target.layout, target.continuous)
        self._kernel = gibbs_kernel(
            target.full.model,
            target.full.structure,
            warn=False,
            nuts_first=True,
            target_accept_prob=self._accept_prob,
            adapt_step_size=not self._metric.sites,
            step_size=0.1,
        )
        blocks = [f"Gibbs for {', '.join(target.discrete)}"] if target.discrete else []
        blocks += ["NUTS for the continuous sites"] if target.continuous else []
        super().__init__(recorder, " and ".join(blocks))

    def _begin(self, key: Key, start: Start) -> tuple[_GibbsState, Array, Values]:
        target, (sweep_key, key) = self._target, jax.random.split(key)
        discrete, _ = sweep(sweep_key, target.full.model, target.full.structure.sites, target.discrete, start.values)
        inner = self._kernel.init(key, self._warmup_sweeps, discrete | start.unconstrained, (), {})
        state = _GibbsState(inner, self._metric.start(inner.z), jnp.int32(0), jnp.array(False))
        return state, self._potential(inner.z), inner.block_states[0].z_grad if target.continuous else {}

    def _advance(self, key: Key, state: _GibbsState) -> _GibbsState:
        relabel_key, *keys = jax.random.split(key, 1 + len(state.inner.block_states))
        point = relabel(relabel_key, self._pieces, self._potential, state.inner.z)
        blocks = [
            block._replace(z={name: point[name] for name in block.z}, rng_key=block_key)
            for block, block_key in zip(state.inner.block_states, keys, strict=True)
        ]
        if self._target.discrete:  # the wild states of warm-up may overflow, which says nothing of the draws
            faults = jnp.where(state.num_sweeps > self._warmup_sweeps, blocks[-1].num_faults, 0)
            blocks[-1] = blocks[-1]._replace(num_faults=faults)
        if self._pieces:  # NUTS caches its energy and gradient, and `Gibbs.refresh` does not renew them
            given = with_conditioning({}, {name: point[name] for name in self._target.discrete})
            blocks[0] = self._kernel.blocks[0][0].refresh(blocks[0], (), given)
        inner = state.inner._replace(z=point, block_states=tuple(blocks))
        state = state._replace(inner=inner, diverging=jnp.array(False))
        return jax.lax.scan(lambda state, _: (self._sweep(state), None), state, length=self._sweeps_per_step)[0]

    def _sweep(self, state: _GibbsState) -> _GibbsState:
        inner, coefficients, num_sweeps, diverging = state
        if self._metric.sites:
            nuts, *others = inner.block_states
            rate = jnp.where(num_sweeps < self._warmup_sweeps, jax.lax.rsqrt(num_sweeps + 10.0), 0.0)
            coefficients = self._metric.learn(coefficients, inner.z, nuts.z_grad, rate)
            nuts = with_tuned_step(self._metric.applied(coefficients, inner.z, nuts), rate, self._accept_prob)
            inner = inner._replace(block_states=(nuts, *others))
        inner = self._kernel.sample(inner, (), {})
        diverging |= inner.block_states[0].diverging if self._target.continuous else False
        return _GibbsState(inner, coefficients, num_sweeps + 1, diverging)

    def _describe(self, key: Key, state: _GibbsState) -> dict[str, Array]:
        model, position = self._split(state.inner.z)
        blocks, found = state.inner.block_states, dict[str, Array]()
        if self._target.continuous:
            found |= statistics(blocks[0]) | {"diverging": state.diverging}
        if self._target.discrete:
            found["faults"] = blocks[-1].num_faults
        return self._recorder(key, state.inner.z | constrain_fn(model, (), {}, position), found)

    def _potential(self, point: Values) -> Array:
        model, position = self._split(point)
        return jnp.asarray(potential_energy(model, (), {}, position))

    def _split(self, point: Values) -> tuple[Any, Values]:
        """Return the model given a point's discrete sites, and the point's continuous ones."""
        model = handlers.condition(self._target.full.model, {name: point[name] for name in self._target.discrete})
        return model, {name: point[name] for name in self._target.continuous}
