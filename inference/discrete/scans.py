"""NumPyro's `scan` with all its steps at once, wherever a step hands on nothing that it was handed.

With every site's value given, a Markov model carries only the last of them. Its density then needs no loop, which is
far quicker, and leaves plain indexing for the proofs of independence to read.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Literal
from numpyro.primitives import Messenger

from npbayes.inference.discrete.compact import evaluate
from npbayes.inference.discrete.constants import apply, opened
from npbayes.inference.discrete.dependence import COUPLED, FREE, num_whole, propagate
from npbayes.inference.discrete.terms import Message


class scans_at_once(Messenger):
    def process_message(self, msg: Message) -> None:
        if msg["type"] == "control_flow":
            msg["fn"] = partial(_rewritten, msg["fn"])


def _rewritten(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    closed, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(closed, (), _apply))


def _apply(equation: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
    if equation.primitive.name != "scan" or equation.params["reverse"] or equation.effects:
        return apply(equation, operands)
    closed, length = equation.params["jaxpr"], equation.params["length"]
    body = opened(closed)
    end, num_carried = num_whole(equation.invars, body.invars), num_whole(equation.outvars, body.outvars)
    first, carried = end - num_carried, range(num_carried)
    counters = {j for j in carried if _counts_steps(body, body.invars[first + j], body.outvars[j])}
    readers = {j: _readers(body, first + j) for j in carried if j not in counters}
    needed = [j for j, outputs in readers.items() if max(outputs, default=-1) >= num_carried]
    if length < 2 or any(j in outputs for j in needed for outputs in readers.values()):
        return apply(equation, operands)
    steps, inputs, axes = np.arange(length), list(operands), [None] * end + [0] * (len(operands) - end)

    def all_steps() -> list[Array]:
        return list(jax.vmap(lambda *each: evaluate(closed, each, apply), tuple(axes), axis_size=length)(*inputs))

    for j in counters:
        inputs[first + j], axes[first + j] = (operands[first + j] + steps).astype(body.outvars[j].aval.dtype), 0
    handed_on = all_steps() if needed else []
    for j in needed:
        is_first = (steps == 0).reshape(-1, *[1] * (handed_on[j].ndim - 1))
        inputs[first + j] = jnp.where(is_first, operands[first + j], handed_on[j][np.maximum(steps - 1, 0)])
        axes[first + j] = 0
    # The loop remains for its last carry alone, and is dropped in compiling if nothing reads that.
    return [*apply(equation, operands)[:num_carried], *all_steps()[num_carried:]]


def _readers(body: Any, place: int) -> list[int]:
    labels = propagate(body, [COUPLED if i == place else FREE for i in range(len(body.invars))])
    return [i for i, label in enumerate(labels) if label is not FREE]


def _counts_steps(body: Any, before: Any, after: Any) -> bool:
    made = next((each for each in body.eqns if each.primitive.name == "add" and each.outvars[0] is after), None)
    if made is None or after.aval.shape or not jnp.issubdtype(after.aval.dtype, jnp.integer):
        return False
    return made.invars[0] is before and isinstance(made.invars[1], Literal) and bool(made.invars[1].val == 1)
