"""Running a model again for every draw: to predict, or to work out what was too large to store."""

from collections.abc import Callable, Collection, Mapping
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike
from numpyro import handlers
from numpyro.primitives import Messenger

from npbayes.inference.discrete.terms import Message, Values
from npbayes.inference.generic.compiling import Program
from npbayes.inference.generic.target import Target
from npbayes.inference.kernels import Draws
from npbayes.inference.memory import check_request

ForDraw = Callable[[Array, Values], Mapping[str, Array]]


def for_each_draw(function: ForDraw, draws: Draws, shape: tuple[int, ...], seed: int, what: str) -> Draws:
    """Apply a function of a key and one draw to all draws, whose first axes have `shape`."""
    keys = np.random.SeedSequence(seed).generate_state(2 * prod(shape)).reshape(-1, 2)
    flat = {
        name: values.reshape(len(keys), *values.shape[len(shape) :]).astype(_working_type(values), copy=False)
        for name, values in draws.items()
    }

    def over_draws(keys: Array, flat: Values) -> Values:
        results = jax.lax.map(lambda each: dict(function(*each)), (keys, flat))
        check_request(what, sum(array.size * array.dtype.itemsize for array in results.values()), "keep fewer draws")
        return dict(results)

    results = Program(over_draws, keys, flat, seldom_run=True)(keys, flat)
    return {name: np.array(values).reshape(*shape, *values.shape[1:]) for name, values in results.items()}


def _working_type(values: np.ndarray) -> DTypeLike:
    return jnp.result_type(int if values.dtype.kind in "iub" else float)


def simulate(key: Array, target: Target, kept: Values, names: Collection[str]) -> dict[str, Array]:
    """Run the model forwards, drawing the observed sites and any latent site that is not `kept`."""
    model = handlers.seed(handlers.substitute(_Unobserved(target.full.model), dict(kept)), key)
    try:
        with handlers.block():
            trace = handlers.trace(model).get_trace()
    except NotImplementedError as error:
        raise ValueError("the model cannot be simulated, because one of its distributions has no sampler") from error
    return {name: jnp.broadcast_to(trace[name]["value"], target.layout.shapes[name].shape) for name in names}


class _Unobserved(Messenger):
    """Draw the observed sites anew, each in the shape of its data."""

    def process_message(self, msg: Message) -> None:
        if msg["type"] != "sample" or not msg["is_observed"] or msg["fn"].event_shape == (0,):  # the last is a factor
            return
        shape = jnp.broadcast_shapes(jnp.shape(msg["value"]), msg["fn"].shape())
        msg["fn"] = msg["fn"].expand(shape[: len(shape) - msg["fn"].event_dim])
        msg.update(value=None, is_observed=False, kwargs={"rng_key": None, "sample_shape": ()})
