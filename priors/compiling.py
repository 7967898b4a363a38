"""Our two ways into JAX's compiler: for functions, and for dataclasses."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache, wraps
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_FEWER_PASSES = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}


def quick_jit(function: Callable[..., Any], static_argnames: Any = ()) -> Callable[..., Any]:
    """Act as `jax.jit`, with fewer of LLVM's passes on a CPU. JAX refuses such a function inside another traced one.

    A program that draws random numbers then compiles in two thirds of the time or less, and runs as fast.
    """

    @cache  # at the first call, since asking for the back end starts it, and that must follow `jax.distributed`
    def compiled() -> Any:
        options = _FEWER_PASSES if jax.default_backend() == "cpu" else None
        return jax.jit(function, static_argnames=static_argnames, compiler_options=options)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiled()(*args, **kwargs)

    return call


def pytree(cls: type[T]) -> type[T]:
    """Let a dataclass pass through JAX. Its fields are traced, except those whose metadata has a true ``static``.

    `jax.tree_util.register_dataclass` takes classes with like fields for equal. Whenever their hashes collide, a jitted
    function then silently runs the code that it compiled for the other class.
    """
    is_static = {field.name: field.metadata.get("static", False) for field in fields(cls)}  # type: ignore[arg-type]
    traced, static = ([name for name in is_static if is_static[name] == wanted] for wanted in (False, True))

    def flatten(instance: Any) -> tuple[Any, Any]:
        return [getattr(instance, name) for name in traced], tuple(getattr(instance, name) for name in static)

    def flatten_with_keys(instance: Any) -> tuple[Any, Any]:
        children, constants = flatten(instance)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), constants

    def unflatten(constants: Any, children: Any) -> T:
        return cls(**dict(zip(traced + static, (*children, *constants), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
