"""Our way into Numba's compiler."""

import hashlib
import inspect
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import overload, register_jitable

from npbayes.arrays import Key

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835  # 2¹²⁸ over the golden ratio, which sends nearby keys far apart
_modules_with_loops: set[str] = set()
_local = threading.local()


def njit(**options: Any) -> Callable[[F], F]:
    """Act as `numba.njit`, for code that runs on threads, and that is kept on disk wherever there is room for it."""

    def compiled(function: F) -> F:
        _modules_with_loops.add(function.__module__)
        dispatcher: Any = numba.njit(nogil=True, **_OPTIONS | options)(function)
        with suppress(RuntimeError):  # neither the package's folder nor a home is writable
            dispatcher._cache = _Cache(function)  # type: ignore[no-untyped-call]
        return cast(F, dispatcher)

    return compiled


def jitable(**options: Any) -> Callable[[F], F]:
    """Leave a function as it is for Python, and compile it where compiled code calls it."""

    def register(function: F) -> F:
        _modules_with_loops.add(function.__module__)
        return register_jitable(**_OPTIONS | options)(function)

    return register


def method(original: F) -> F:
    """Return a function that calls its first argument's method of this name. In Numba, that is a named tuple.

    So one sweep can run compiled, or in Python on objects that Numba does not take.
    """

    def call(own: object, *args: object) -> object:
        return getattr(own, original.__name__)(*args)

    _modules_with_loops.add(original.__module__)
    call.__module__ = original.__module__
    register: Any = overload
    register(call, jit_options=_OPTIONS, strict=False)(
        lambda own, *args: getattr(own.instance_class, original.__name__)
    )
    return cast(F, call)


def generator(key: Key) -> np.random.Generator:
    """Return this thread's generator, set by the key. It serves until the thread's next call.

    A new one takes longer to make, and to hand to Numba, than a sweep over a few hundred rows.
    """
    if not hasattr(_local, "rng"):
        _local.rng = np.random.Generator(np.random.PCG64())
    high, low = np.asarray(key).tolist()
    state = {"state": (high << 32 | low) * _MULTIPLIER % 2**128, "inc": 1}
    _local.rng.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
    return cast(np.random.Generator, _local.rng)


class _Cache(FunctionCache):
    """Numba watches only the file of the function that is called, and would run old code from the others."""

    def load_overload(self, sig: object, target_context: object) -> object:
        found = super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        if found is None:
            _say_compiling()
        return found

    def _index_key(self, sig: tuple[object, ...], codegen: object) -> tuple[object, ...]:
        """A named tuple brings its own methods, from a module that the function's need not import."""
        brought = {getattr(kind, "instance_class", object).__module__ for kind in sig} & _modules_with_loops
        digests = map(_digest, [self._py_func.__module__, *sorted(brought)])
        return *super()._index_key(sig, codegen), *digests  # type: ignore[no-untyped-call]


@cache
def _say_compiling() -> None:
    logging.getLogger("npbayes").warning("npbayes is compiling this model's loops. That happens once after installing.")


@cache
def _digest(module: str) -> str:
    """Hash the source of a module, and of those with loops that it uses."""
    found, waiting = set(), [module]
    while waiting:
        found.add(name := waiting.pop())
        values = vars(sys.modules[name]).values()
        used = {value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "") for value in values}
        waiting += used & _modules_with_loops - found
    sources = (Path(inspect.getfile(sys.modules[name])).read_bytes() for name in sorted(found))
    return hashlib.sha256(b"".join(sources)).hexdigest()
