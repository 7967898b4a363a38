"""The one NUTS wrapper (Hoffman and Gelman 2014), over NumPyro's."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from numpyro import handlers
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from npbayes.arrays import Key, Tensor
from npbayes.inference.kernels import Draws, MarkovKernel, Record
from npbayes.inference.options import NUTS
from npbayes.priors.compiling import jit, pytree

Sites = dict[str, Array]

STATISTICS = ("diverging", "energy", "n_steps", "acceptance_rate", "step_size", "lp")
"""What a NUTS draw records about itself, under ArviZ's names."""


@pytree
@dataclass(frozen=True)
class Transition:
    """NUTS on `model`, as pure functions. The model takes no arguments, and has only continuous latent sites.

    One that `is_scale_free` does not shrink a diagonal metric towards a fixed scale.
    """

    model: Partial
    options: NUTS = field(metadata={"static": True})
    num_warmup: int = field(metadata={"static": True})
    is_scale_free: bool = field(default=False, metadata={"static": True})

    def potential(self, position: Mapping[str, Array]) -> Array:
        return jax.numpy.asarray(potential_energy(self.model, (), {}, dict(position)))

    def init(self, key: Key, position: Mapping[str, Array], scales: Mapping[str, Array] | None = None) -> HMCState:
        """Start at an unconstrained position, with a metric that suits steps of these sizes."""
        return self._build(key, position, None if scales is None else ravel_pytree(scales)[0] ** 2)[0]

    def step(self, key: Key, state: HMCState) -> HMCState:
        # NumPyro's step exists only after its `init` has run. What that computes here is unused, and never compiled.
        return self._build(key, state.z)[1](state._replace(rng_key=key))

    def moved(self, state: HMCState, position: Mapping[str, Array]) -> HMCState:
        """Return the state after another move has changed its position."""
        energy, gradient = jax.value_and_grad(self.potential)(position)
        return state._replace(z=position, potential_energy=energy, z_grad=gradient)

    def sites(self, state: HMCState) -> Sites:
        return dict(constrain_fn(self.model, (), {}, state.z))

    def _build(
        self, key: Key, position: Mapping[str, Array], variances: Array | None = None
    ) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
        init, step = hmc(self.potential)
        options = {name: value for name, value in vars(self.options).items() if name != "init"}
        options |= {"regularize_mass_matrix": self.options.dense_mass or not self.is_scale_free}
        options |= {"inverse_mass_matrix": variances}
        return init(position, self.num_warmup, trajectory_length=None, rng_key=key, **options), step


@dataclass(frozen=True)
class NUTSKernel(MarkovKernel[HMCState]):
    """NUTS on a zoo model's definition, compiled once for a model and a shape of data.

    `model` and `describe` are `Partial`s of functions that outlive the fit, so that the data which they hold are traced
    and not compiled in.

    Attributes
    ----------
    model
        The definition. It takes no further arguments.
    describe
        Takes a key and what `model` returns at a draw, and gives that draw's arrays. It is compiled.
    start
        Gives the latent sites' first values.
    finish
        Completes a draw on the host.
    guard
        A context to hold during every call.
    work_of_a_gradient
        As `MarkovKernel.work` counts it, if that does not follow the size of the data.
    """

    algorithm: str
    model: Partial
    describe: Partial
    start: Callable[[Key], Mapping[str, Tensor]]
    options: NUTS
    num_warmup: int
    finish: Callable[[Key, Sites], Record] | None = None
    guard: Callable[[], AbstractContextManager[object]] = nullcontext
    work_of_a_gradient: float | None = None

    def init(self, key: Key) -> HMCState:
        sites = self.start(key)
        with self.guard():
            return _ready(_init(self._transition, key, sites))

    def step(self, key: Key, state: HMCState) -> HMCState:
        with self.guard():
            return _ready(_step(self._transition, key, state))

    def record(self, key: Key, state: HMCState) -> Record:
        with self.guard():
            draw: Sites = jax.block_until_ready(_record(self._transition, self.describe, key, state))
        return self.finish(key, draw) if self.finish else draw

    def work(self, draws: Draws) -> float:
        return work_of_a_step(draws.get("n_steps", 1), self.work_of_a_gradient or work_on_data(self.model))

    def running(self) -> AbstractContextManager[object]:
        return self.guard()

    @property
    def _transition(self) -> Transition:
        return Transition(self.model, self.options, self.num_warmup)


def work_on_data(data: object) -> float:
    return 2e4 + 200.0 * sum(float(np.prod(np.shape(leaf))) for leaf in jax.tree.leaves(data))


def work_of_a_step(num_gradients: np.ndarray | float, work_of_a_gradient: float) -> float:
    """What a model does with its data is unknown, so there is a floor, which allows some 15 times the usual length."""
    return max(float(np.mean(num_gradients)) * work_of_a_gradient, 2e6)


def statistics(state: HMCState) -> Sites:
    values = (state.diverging, state.energy, state.num_steps, state.accept_prob, state.adapt_state.step_size)
    return dict(zip(STATISTICS, (*values, -state.potential_energy), strict=True))


def _ready(state: HMCState) -> HMCState:
    jax.block_until_ready(state)
    return state


@jit
def _init(transition: Transition, key: Key, sites: Mapping[str, Tensor]) -> HMCState:
    return transition.init(key, unconstrain_fn(transition.model, (), {}, dict(sites)))


_step = jit(Transition.step)


@jit
def _record(transition: Transition, describe: Partial, key: Key, state: HMCState) -> Sites:
    returned = handlers.substitute(transition.model, transition.sites(state))()
    return dict(describe(key, returned)) | statistics(state)
