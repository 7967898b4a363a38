"""NumPyro's NUTS as a sampler for the runner, compiled once for a model and a shape of data."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jax.tree_util import Partial
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from npbayes.arrays import Key
from npbayes.inference.nuts import Sites, statistics
from npbayes.inference.options import NUTS
from npbayes.priors.compiling import jit, pytree


@pytree
@dataclass(frozen=True)
class NUTSKernel:
    """NUTS on `model`, which takes no arguments and has only continuous latent sites.

    `describe` turns a key and the sites' values into the arrays of a draw. Both are `Partial`s, so that the data they
    hold are traced and not compiled in.
    """

    model: Partial
    describe: Partial
    options: NUTS = field(metadata={"static": True})
    num_warmup: int = field(metadata={"static": True})

    @jit
    def init(self, key: Key, sites: Sites) -> HMCState:
        return self._build(unconstrain_fn(self.model, (), {}, sites), key)[0]

    @jit
    def step(self, key: Key, state: HMCState) -> HMCState:
        # NumPyro's step exists only after its `init` has run. What that computes here is unused, and never compiled.
        return self._build(state.z, key)[1](state._replace(rng_key=key))

    @jit
    def record(self, key: Key, state: HMCState) -> Sites:
        sites = constrain_fn(self.model, (), {}, state.z, return_deterministic=True)
        return dict(self.describe(key, sites)) | statistics(state)

    def _build(self, position: Sites, key: Key) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
        init, step = hmc(lambda point: potential_energy(self.model, (), {}, point))
        state = init(
            position,
            self.num_warmup,
            dense_mass=self.options.dense_mass,
            target_accept_prob=self.options.target_accept_prob,
            max_tree_depth=self.options.max_tree_depth,
            trajectory_length=None,
            rng_key=key,
        )
        return state, step
