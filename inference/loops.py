"""Our way into Numba's compiler, which is imported only when a loop first runs."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

from npbayes.arrays import Key

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835  # 2¹²⁸ over the golden ratio, which sends nearby keys far apart
_modules_with_loops: set[str] = set()
_waiting: list[Callable[[Any], object]] = []
_lock, _local = threading.Lock(), threading.local()


def njit(**options: Any) -> Callable[[F], F]:
    """Act as `numba.njit`, for code that runs on threads, and that is kept on disk wherever there is room for it."""

    def compiled(function: F) -> F:
        _modules_with_loops.add(function.__module__)
        return cast(F, update_wrapper(_Loop(function, _OPTIONS | options), function))

    return compiled


def jitable(**options: Any) -> Callable[[F], F]:
    """Leave a function as it is for Python, and compile it where compiled code calls it."""

    def register(function: F) -> F:
        _modules_with_loops.add(function.__module__)
        _when_imported(lambda extending: extending.register_jitable(**_inner(options))(function))
        return function

    return register


def method(original: F) -> F:
    """Return a function that calls its first argument's method of this name. In Numba, that is a named tuple.

    So one sweep can run compiled, or in Python on objects that Numba does not take.
    """

    def call(own: object, *args: object) -> object:
        return getattr(own, original.__name__)(*args)

    def implementation(own: Any, *args: object) -> object:
        return getattr(own.instance_class, original.__name__)

    _modules_with_loops.add(original.__module__)
    call.__module__ = original.__module__
    _when_imported(lambda extending: extending.overload(call, jit_options=_inner({}), strict=False)(implementation))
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


class _Loop:
    """It stands for Numba's dispatcher, to Python and to other loops."""

    def __init__(self, function: Callable[..., object], options: dict[str, Any]) -> None:
        self.py_func, self.targetoptions = function, options

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._dispatcher(*args, **kwargs)

    @property
    def _numba_type_(self) -> object:
        return self._for_other_loops._numba_type_

    @cached_property
    def _for_other_loops(self) -> Any:
        import numba

        return numba.njit(**_inner(self.targetoptions))(self.py_func)

    @cached_property
    def _dispatcher(self) -> Any:
        import numba.extending

        from npbayes.inference.loop_cache import LoopCache

        _when_imported(lambda extending: None)
        dispatcher: Any = numba.njit(nogil=True, **self.targetoptions)(self.py_func)
        with suppress(RuntimeError):  # neither the package's folder nor a home is writable
            dispatcher._cache = LoopCache(self.py_func, _modules_with_loops)
        return dispatcher


def _inner(options: dict[str, Any]) -> dict[str, Any]:
    from npbayes.inference.loop_linking import LinkOnly

    return _OPTIONS | options | {"no_cpython_wrapper": True, "pipeline_class": LinkOnly}


def _when_imported(register: Callable[[Any], object]) -> None:
    """Call it, and any that are waiting, with `numba.extending` if a loop has loaded that."""
    with _lock:
        _waiting.append(register)
        while _waiting and "npbayes.inference.loop_cache" in sys.modules:
            import numba.extending

            _waiting.pop()(numba.extending)
