"""Compiled programs that are reused only when that cannot change a result.

A user's function may read globals that have changed since the last fit, so its identity proves nothing. Every fit
traces it afresh, and looks up the compiled code by the text of the program. The data are arguments of that program.
"""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_MOST_KEPT = 32
_executables: OrderedDict[str, Any] = OrderedDict()


class Program:
    """A function compiled for arguments shaped like the examples. Calls trace nothing, so any thread may make them.

    Attributes
    ----------
    shapes
        The shapes and types of the result.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        abstract = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)), examples)
        closed, self.shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*abstract)
        jaxpr, self._constants = closed.jaxpr, jax.device_put(list(closed.consts))
        self._result = jax.tree.structure(self.shapes)
        count = len(self._constants)

        def flat(*inputs: Any) -> Any:
            return jax.core.eval_jaxpr(jaxpr, inputs[:count], *inputs[count:])

        inputs = [*self._constants, *jax.tree.leaves(abstract)]
        lowered = jax.jit(flat, keep_unused=True).lower(*inputs)
        text = lowered.as_text()
        self._digest = hashlib.sha256(text.encode()).hexdigest()
        self._executable = _compile(lowered, self._digest) if _is_whole(text, len(inputs)) else lowered.compile()

    def __call__(self, *arguments: Any) -> Any:
        return self._result.unflatten(self._executable(*self._constants, *jax.tree.leaves(arguments)))

    def identity(self) -> Any:
        """Return a pytree that differs whenever the program or the data in it do."""
        return self._digest, self._constants


def _is_whole(text: str, num_inputs: int) -> bool:
    """Say whether the text shows all that the program does: it calls no Python, and JAX supplies no hidden inputs."""
    signature = re.search(r"@main\(.*", text)
    return signature is not None and signature.group().count("%arg") == num_inputs and "callback" not in text


def _compile(lowered: Any, digest: str) -> Any:
    key = f"{digest} {jax.default_device.value}"
    executable = _executables[key] = _executables.pop(key, None) or lowered.compile()
    if len(_executables) > _MOST_KEPT:
        _executables.popitem(last=False)
    return executable
