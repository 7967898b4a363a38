"""The conditions under which the library computes: JAX's settings in each thread, and a process that stays usable."""

import contextvars
import gc
import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import jax
from jax._src.xla_bridge import backends_are_initialized  # every public way to ask would start JAX
from jax.extend.backend import get_backend

P = ParamSpec("P")
T = TypeVar("T")

MAX_MEMORY_MAPS = 12_000
"""What compiled code may add before it is dropped. Linux allows a process 65,530, and LLVM then aborts it."""

_MAX_EXECUTABLES = 1000  # the same bound, roughly, where maps cannot be counted
_MAPS = Path("/proc/self/maps")
_SETTINGS = [setting for setting in vars(jax).values() if isinstance(setting, type(jax.enable_x64))]
_is_computing = contextvars.ContextVar("is_computing", default=False)


class Pool(ThreadPoolExecutor):
    """Threads that work under the JAX and NumPy settings of whoever submits to them."""

    def __init__(self, num_threads: int) -> None:
        super().__init__(num_threads, thread_name_prefix="npbayes")

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        contexts = [setting(setting.value) for setting in _SETTINGS]
        contexts.append(jax.disable_jit(jax.config.values["jax_disable_jit"]))

        def work() -> T:
            with ExitStack() as stack:
                for context in contexts:
                    stack.enter_context(context)
                return function(*args, **kwargs)

        return super().submit(contextvars.copy_context().run, work)


def entry_point(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that users call, and that may compute with JAX."""

    @wraps(function)
    def enter(*args: P.args, **kwargs: P.kwargs) -> T:
        if _is_computing.get():
            return function(*args, **kwargs)
        with _computing():
            return function(*args, **kwargs)

    return enter


def mark_entry_points(cls: type) -> None:
    """Make an `entry_point` of each public method and property that the class defines, and of its printed forms."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in ("__repr__", "_repr_html_"):
            continue
        if inspect.isfunction(member):
            setattr(cls, name, entry_point(member))
        elif isinstance(member, cached_property):
            member.func = entry_point(member.func)
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(entry_point(member.fget)))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the user's own line, however deep in the library this is called."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "npbayes":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def _computing() -> Iterator[None]:
    if _process.is_forked:
        raise RuntimeError(
            "this process was forked from one in which JAX had started, so it would hang. Start workers by 'spawn', as "
            "in multiprocessing.get_context('spawn').Pool(), or use joblib"
        )
    bound_compiled_code()
    token = _is_computing.set(True)
    try:
        # GPUs otherwise round the operands of a float32 product to 10 bits, which is enough to double a rank.
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            yield
    finally:
        _is_computing.reset(token)


class _Process:
    is_forked = False
    num_executables = 0
    fewest_maps: float = float("inf")


_process = _Process()


def bound_compiled_code() -> None:
    """Drop all compiled code once there is too much. JAX keeps it for every shape, and compiles again what it needs."""
    if not backends_are_initialized():
        return
    num_executables = len(get_backend().live_executables())
    if num_executables == _process.num_executables:
        return
    _process.num_executables = num_executables
    if _MAPS.exists():
        num_maps = _MAPS.read_bytes().count(b"\n")
        _process.fewest_maps = min(_process.fewest_maps, num_maps)
        is_full = num_maps > _process.fewest_maps + MAX_MEMORY_MAPS
    else:
        is_full = num_executables > _MAX_EXECUTABLES
    if is_full:
        jax.clear_caches()
        gc.collect()
        _process.fewest_maps = float("inf")  # what is left is the user's, and no reason to clear again


def _note_fork() -> None:
    _process.is_forked = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
