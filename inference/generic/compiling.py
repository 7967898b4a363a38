"""Compiled programs that are reused only when that cannot change a result.

A user's function may read globals that have changed since the last fit, so its identity proves nothing. Every fit
traces it afresh, and looks up the compiled code by the text of the program. The data are arguments of that program.
"""

import hashlib
import re
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.stages import Compiled, Lowered

from npbayes.inference.runtime import Pool
from npbayes.priors.compiling import compiler_options

T = TypeVar("T")
U = TypeVar("U")

_MAX_KEPT = 32
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
_executables: OrderedDict[str, Future[Compiled]] = OrderedDict()
_changing_executables = threading.Lock()

# jaxlib shares a batch of LAPACK calls among its threads and waits for them. If all wait at once, it hangs for good.
_BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')
_one_at_a_time = threading.Lock()


class Program(Generic[T]):
    """A function compiled for arguments shaped like the examples. Calls trace nothing, so any thread may make them.

    It compiles on a thread of its own while the next is traced.
    One that is `seldom_run` is compiled several times faster, into slower code. A program does not own its code, so
    fits that are kept hold none of it, and one that was dropped is compiled again.

    Attributes
    ----------
    shapes
        The shapes and types of the result.
    """

    def __init__(self, function: Callable[..., T], *examples: object, seldom_run: bool = False) -> None:
        abstract = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)), examples)
        closed, self.shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*abstract)
        jaxpr, self._constants = closed.jaxpr, jax.device_put(list(closed.consts))
        self._result = jax.tree.structure(self.shapes)
        count = len(self._constants)

        def flat(*inputs: Array) -> object:
            return jax.core.eval_jaxpr(jaxpr, inputs[:count], *inputs[count:])

        inputs = [*self._constants, *jax.tree.leaves(abstract)]
        self._lower: Callable[[], Lowered] = lambda: jax.jit(flat, keep_unused=True).lower(*inputs)
        self._options: Any = compiler_options(_UNOPTIMISED if seldom_run else {})
        lowered = self._lower()
        text = lowered.as_text()
        self._runs_alone = bool(_BATCHED_LAPACK.search(text))
        self._digest = _digest(text.replace("[HIGHEST, HIGHEST]", "[DEFAULT, DEFAULT]"))  # the model is the same
        name = _digest(text) if _is_whole(text, len(inputs)) else uuid.uuid4()
        self._key = f"{name} {seldom_run} {jax.default_device.value}"
        self._executable(lambda: lowered)

    def __call__(self, *arguments: object) -> T:
        inputs, executable = (*self._constants, *jax.tree.leaves(arguments)), self._executable(self._lower).result()
        if self._runs_alone:
            with _one_at_a_time:
                leaves = jax.block_until_ready(executable(*inputs))
        else:
            leaves = executable(*inputs)
        result: T = jax.tree.unflatten(self._result, leaves)
        return result

    def _executable(self, lower: Callable[[], Lowered]) -> Future[Compiled]:
        executable = _executables.get(self._key)
        if executable is None or (executable.done() and executable.exception()):
            executable = (pool := Pool(1)).submit(lower().compile, self._options)
            pool.shutdown(wait=False)
        with _changing_executables:
            _executables[self._key] = executable
            _executables.move_to_end(self._key)
            if len(_executables) > _MAX_KEPT:
                _executables.popitem(last=False)
        return executable

    def identity(self) -> object:
        """Return a pytree that differs whenever the program or the data in it do."""
        return self._digest, self._constants


class Traced(Generic[T]):
    """A function that was traced once, to be called in many places. A call runs only what its result needs."""

    def __init__(self, closed: ClosedJaxpr, places: T) -> None:
        self._closed, self._places = closed, places

    def part(self, pick: Callable[[T], U]) -> "Traced[U]":
        return Traced(self._closed, pick(self._places))

    def __call__(self, *arguments: object) -> T:
        jaxpr, (places, structure) = self._closed.jaxpr, jax.tree.flatten(self._places)
        outputs, equations = [jaxpr.outvars[place] for place in places], []
        needed = set(map(id, outputs))
        for equation in reversed(jaxpr.eqns):
            if not needed.isdisjoint(map(id, equation.outvars)):
                equations.append(equation)
                needed.update(map(id, equation.invars))
        pruned = jaxpr.replace(outvars=outputs, eqns=equations[::-1])
        values = jax.core.eval_jaxpr(pruned, self._closed.consts, *jax.tree.leaves(arguments))
        result: T = jax.tree.unflatten(structure, map(jnp.asarray, values))
        return result


def traced_once(function: Callable[..., T], *examples: object) -> Traced[T]:
    closed, shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*examples)
    leaves, structure = jax.tree.flatten(shapes)
    return Traced(closed, jax.tree.unflatten(structure, range(len(leaves))))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _is_whole(text: str, num_inputs: int) -> bool:
    """Say whether the text shows all that the program does: it calls no Python, and JAX supplies no hidden inputs."""
    signature = re.search(r"@main\(.*", text)
    return signature is not None and signature.group().count("%arg") == num_inputs and "callback" not in text
