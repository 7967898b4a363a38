"""The Markov kernels of any NumPyro function: how they are compiled, NUTS, and one that a zoo model brings."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.infer.hmc import HMCState

from npbayes.arrays import Key
from npbayes.inference.discrete.terms import Values
from npbayes.inference.generic.compiling import Program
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

    `begin` takes a start and its scales, and returns the first state, its potential energy and the gradients.
    A sweep takes `other_work` beside its NUTS step, counted in gradients.
    """

    def __init__(
        self,
        algorithm: str,
        starts: Starts,
        begin: Callable[[Array, Start, Values], tuple[State, Array, Values]],
        step: Callable[[Array, State], State],
        record: Callable[[Array, State], Record],
        sweeps_per_step: int = 1,
        other_work: float = 0.0,
    ) -> None:
        self.algorithm, self._starts, self._other_work = algorithm, starts, other_work
        self._work_of_a_gradient = sweeps_per_step * _work_on(starts.target)
        self._begin = Program(begin, EXAMPLE_KEY, starts.shapes, starts.shapes.unconstrained, seldom_run=True)
        self._step = Program(step, EXAMPLE_KEY, self._begin.shapes[0])
        self._record = Program(record, EXAMPLE_KEY, self._begin.shapes[0])

    def init(self, key: Key) -> State:
        start_key, key = new_key(np.random.default_rng(key), 2)
        start, _, scales = self._starts.scaled(start_key)
        state, energy, gradients = self._begin(key, start, scales)
        if not all(np.isfinite(leaf).all() for leaf in (energy, *gradients.values())):
            raise no_start(start.hopeless, gradients)
        return state

    def step(self, key: Key, state: State) -> State:
        return self._step(key, state)

    def record(self, key: Key, state: State) -> Record:
        return self._record(key, state)

    def work(self, draws: Draws) -> float:
        num_gradients = draws.get("sample_stats/n_steps", np.zeros(1)) + self._other_work
        return work_of_a_step(num_gradients, self._work_of_a_gradient)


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
        return work_of_a_step(1, self._work)


def _work_on(target: Target) -> float:
    return work_on_data(target.layout.shapes)


def summed_nuts(recorder: Recorder, options: NUTS, num_warmup: int) -> Compiled[HMCState]:
    """NUTS on the continuous sites. The discrete ones are summed out, and drawn for each record."""
    target, pieces = recorder.target, ordered_pieces(recorder.target.layout)
    starts = Starts(target, options.init)
    nuts = Transition(Partial(target.full.summed), options, num_warmup, starts.is_rescaled)

    def begin(key: Array, start: Start, scales: Values) -> tuple[HMCState, Array, Values]:
        state = nuts.init(key, start.unconstrained, scales)
        return state, state.potential_energy, state.z_grad

    def step(key: Array, state: HMCState) -> HMCState:
        relabel_key, key = jax.random.split(key)
        if pieces:
            state = nuts.moved(state, relabel(relabel_key, pieces, nuts.potential, state.z))
        return nuts.step(key, state)

    def record(key: Array, state: HMCState) -> Record:
        return recorder(key, nuts.sites(state), statistics(state))

    algorithm = f"NUTS with {', '.join(target.discrete)} summed out" if target.discrete else "NUTS"
    algorithm += ", and exchanges of neighbouring sticks" if pieces else ""
    return Compiled(algorithm, starts, begin, step, record)
