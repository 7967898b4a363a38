"""Compiling for programs that draw random numbers, whose first run would otherwise be spent mostly in LLVM."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")


def quick_jit(function: Callable[P, T], static_argnames: Any = ()) -> Callable[P, T]:
    """Act as `jax.jit`, with fewer of LLVM's passes on a CPU. JAX refuses such a function inside another traced one."""

    @cache  # at the first call, since asking for the back end starts it, and that must follow `jax.distributed`
    def compiled() -> Any:
        options = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else None
        return jax.jit(function, static_argnames=static_argnames, compiler_options=options)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return compiled()(*args, **kwargs)  # type: ignore[no-any-return]

    return call
