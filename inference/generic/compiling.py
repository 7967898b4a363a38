"""Compiled programs that are reused only when that cannot change a result.

A user's function may read globals that have changed since the last fit, so its identity proves nothing. Every fit
traces it afresh, and looks up the compiled code by the text of the program. The data are arguments of that program.
"""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp

_MOST_KEPT = 32
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
_executables: OrderedDict[str, Any] = OrderedDict()

# jaxlib shares a batch of LAPACK calls among its threads and waits for them. If all wait at once, it hangs for good.
_BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')
_one_at_a_time = threading.Lock()


class Program:
    """A function compiled for arguments shaped like the examples. Calls trace nothing, so any thread may make them.

    One that is `seldom_run` is compiled several times faster, into slower code.

    Attributes
    ----------
    shapes
        The shapes and types of the result.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any, seldom_run: bool = False) -> None:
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
        self._runs_alone = bool(_BATCHED_LAPACK.search(text))
        self._digest = hashlib.sha256(text.encode()).hexdigest()
        key = f"{self._digest} {seldom_run} {jax.default_device.value}"
        self._executable = _executables.pop(key, None) or _compile(lowered, seldom_run)
        if _is_whole(text, len(inputs)):
            _executables[key] = self._executable
        if len(_executables) > _MOST_KEPT:
            _executables.popitem(last=False)

    def __call__(self, *arguments: Any) -> Any:
        inputs = *self._constants, *jax.tree.leaves(arguments)
        if not self._runs_alone:
            return jax.tree.unflatten(self._result, self._executable(*inputs))
        with _one_at_a_time:
            return jax.tree.unflatten(self._result, jax.block_until_ready(self._executable(*inputs)))

    def identity(self) -> Any:
        """Return a pytree that differs whenever the program or the data in it do."""
        return self._digest, self._constants


def _is_whole(text: str, num_inputs: int) -> bool:
    """Say whether the text shows all that the program does: it calls no Python, and JAX supplies no hidden inputs."""
    signature = re.search(r"@main\(.*", text)
    return signature is not None and signature.group().count("%arg") == num_inputs and "callback" not in text


def _compile(lowered: Any, seldom_run: bool) -> Any:
    for options in (_UNOPTIMISED | {"xla_cpu_use_fusion_emitters": False}, _UNOPTIMISED) if seldom_run else ():
        with suppress(jax.errors.JaxRuntimeError):  # XLA's options come and go
            return lowered.compile(options)
    return lowered.compile()
