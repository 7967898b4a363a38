"""Numba's cache on disk, made to notice a change in any file of a loop, and to announce compiling."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from numba.core.caching import FunctionCache


class LoopCache(FunctionCache):
    """Numba watches only the file of the function that is called, and would run old code from the others."""

    def __init__(self, function: Callable[..., object], modules_with_loops: set[str]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._modules = modules_with_loops

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            found = super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except (AttributeError, ImportError):  # the index is from before an upgrade, and names a class that has moved
            found = self.flush()  # type: ignore[no-untyped-call]
        if found is None:
            _say_compiling()
        return found

    def _index_key(self, sig: tuple[object, ...], codegen: object) -> tuple[object, ...]:
        """A named tuple brings its own methods, from a module that the function's need not import."""
        brought = {getattr(kind, "instance_class", object).__module__ for kind in sig} & self._modules
        digests = (_digest(name, self._modules) for name in [self._py_func.__module__, *sorted(brought)])
        return *super()._index_key(sig, codegen), *digests  # type: ignore[no-untyped-call]


@cache
def _say_compiling() -> None:
    logging.getLogger("npbayes").warning("npbayes is compiling this model's loops. That happens once after installing.")


def _digest(module: str, modules_with_loops: set[str]) -> str:
    """Hash the source of a module, and of those with loops that it uses."""
    found, waiting = set(), [module]
    while waiting:
        found.add(name := waiting.pop())
        values = vars(sys.modules[name]).values()
        used = {value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "") for value in values}
        waiting += used & modules_with_loops - found
    return hashlib.sha256(b"".join(map(_source, sorted(found)))).hexdigest()


@cache
def _source(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()
