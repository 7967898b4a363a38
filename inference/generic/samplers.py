"""The Markov kernels of any NumPyro function: NUTS, enumerated Gibbs, or one that a zoo model brings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro import handlers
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
from npbayes.inference.generic.target import Target
from npbayes.inference.kernels import Draws, MarkovKernel, Record, State
from npbayes.inference.nuts import Transition, statistics, work_of_a_step, work_on_data
from npbayes.inference.options import NUTS
from npbayes.priors.logspace import new_key


class Compiled(MarkovKernel[State]):
    """A chain's functions, compiled at once, because NumPyro's handlers cannot be traced in two threads.

    `begin` returns the first state, with its potential energy and the gradients of that.
    """

    def __init__(
        self,
        algorithm: str,
        target: Target,
        begin: Callable[[Array, Start], tuple[State, Array, Values]],
        step: Callable[[Array, State], State],
        record: Callable[[Array, State], Record],
        sweeps_per_step: int = 1,
    ) -> None:
        self.algorithm = algorithm + (", and exchanges of neighbouring sticks" if ordered_pieces(target.layout) else "")
        self._starts, self._work_of_a_gradient = Starts(target), sweeps_per_step * _work_on(target)
        self._begin = Program(begin, EXAMPLE_KEY, self._starts.shapes, seldom_run=True)
        self._step = Program(step, EXAMPLE_KEY, self._begin.shapes[0])
        self._record = Program(record, EXAMPLE_KEY, self._begin.shapes[0])

    def init(self, key: Key) -> State:
        start_key, key = new_key(np.random.default_rng(key), 2)
        start, _ = self._starts.clustered(start_key)
        state, energy, gradients = self._begin(key, start)
        if not all(np.isfinite(leaf).all() for leaf in (energy, *gradients.values())):
            raise no_start(start.hopeless, gradients)
        return state

    def step(self, key: Key, state: State) -> State:
        return self._step(key, state)

    def record(self, key: Key, state: State) -> Record:
        return self._record(key, state)

    def work(self, draws: Draws) -> float:
        return work_of_a_step(draws, self._work_of_a_gradient)


class SiteKernel(MarkovKernel[State]):
    """A zoo model's own kernel, whose records are the latent sites. The rest of a draw follows from those."""

    def __init__(self, kernel: MarkovKernel[State], recorder: Recorder, sweeps_per_step: int) -> None:
        self.algorithm = getattr(kernel, "algorithm", "The model's own kernel")
        self._kernel, self._sweeps_per_step, self._inputs = kernel, sweeps_per_step, recorder.target.abstract_inputs()
        self._work = sweeps_per_step * _work_on(recorder.target)
        self._record = Program(lambda key, values: recorder(key, values, {}), EXAMPLE_KEY, self._inputs)

    def init(self, key: Key) -> State:
        return self._kernel.init(key)

    def step(self, key: Key, state: State) -> State:
        for sweep_key in new_key(np.random.default_rng(key), self._sweeps_per_step):
            state = self._kernel.step(sweep_key, state)
        return state

    def record(self, key: Key, state: State) -> Record:
        own_key, key = new_key(np.random.default_rng(key), 2)
        sites = self._kernel.record(own_key, state)
        for name, like in self._inputs.items():
            if name not in sites or np.shape(sites[name]) != like.shape:
                raise ValueError(f"the kernel's record must hold the latent site {name!r}, with the shape {like.shape}")
        return self._record(key, {name: np.asarray(sites[name], like.dtype) for name, like in self._inputs.items()})

    def work(self, draws: Draws) -> float:
        return work_of_a_step(draws, self._work)


def _work_on(target: Target) -> float:
    return work_on_data(target.layout.shapes)


def summed_nuts(recorder: Recorder, options: NUTS, num_warmup: int) -> Compiled[HMCState]:
    """NUTS on the continuous sites. The discrete ones are summed out, and drawn for each record."""
    target, pieces = recorder.target, ordered_pieces(recorder.target.layout)
    nuts = Transition(Partial(target.full.summed), options, num_warmup)

    def begin(key: Array, start: Start) -> tuple[HMCState, Array, Values]:
        state = nuts.init(key, start.unconstrained)
        return state, state.potential_energy, state.z_grad

    def step(key: Array, state: HMCState) -> HMCState:
        relabel_key, key = jax.random.split(key)
        if pieces:
            state = nuts.moved(state, relabel(relabel_key, pieces, nuts.potential, state.z))
        return nuts.step(key, state)

    def record(key: Array, state: HMCState) -> Record:
        return recorder(key, nuts.sites(state), statistics(state))

    algorithm = f"NUTS with {', '.join(target.discrete)} summed out" if target.discrete else "NUTS"
    return Compiled(algorithm, target, begin, step, record)


class _GibbsState(NamedTuple):
    """NumPyro's state, the metric's coefficients, the sweeps made, and whether any in the last step diverged."""

    inner: Any
    coefficients: dict[str, Array]
    num_sweeps: Array
    diverging: Array


class GenericGibbs(Compiled[_GibbsState]):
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
        self._recorder, self._target, self._pieces = recorder, target, ordered_pieces(target.layout)
        super().__init__(" and ".join(blocks), target, self._first, self._advance, self._describe, sweeps_per_step)

    def _first(self, key: Key, start: Start) -> tuple[_GibbsState, Array, Values]:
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

    def _split(self, point: Values) -> tuple[object, Values]:
        """Return the model given a point's discrete sites, and the point's continuous ones."""
        model = handlers.condition(self._target.full.model, {name: point[name] for name in self._target.discrete})
        return model, {name: point[name] for name in self._target.continuous}
