"""Our ways into JAX's compiler: for functions, and for dataclasses."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import fields
from functools import cache, wraps
from typing import Any, TypeVar

import jax
from jax.extend.core import find_top_trace

T = TypeVar("T")
Options = Mapping[str, bool | int | str]

# JAX 0.10's newer emitters take longer, and with AVX-512 can make code on which LLVM aborts the process.
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
# Most of our programs then compile in about two thirds of the time, and run as fast.
_FEWER_PASSES = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
THOROUGH: dict[str, bool | int | str] = {
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
}
"""The options for a pass over many rows, which does gain from them."""

with jax.core.eval_context():
    _NO_TRACE = find_top_trace(())


def compiler_options(wanted: Options) -> dict[str, bool | int | str] | None:
    """Return the options with which to compile. XLA's come and go, so those that this release lacks are left out."""
    if jax.default_backend() != "cpu":
        return None
    # XLA cuts a program in 32 parts to compile at once. Those beyond the cores only cost time and memory maps.
    num_parts = min(32, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 32)
    options = {**_OLDER_EMITTERS, **_FEWER_PASSES, "xla_cpu_parallel_codegen_split_count": num_parts, **wanted}
    return {name: value for name, value in options.items() if _is_known(name, value)} or None


@cache
def _is_known(option: str, value: bool | int | str) -> bool:
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def jit(function: Callable[..., T], options: Options | None = None, **keywords: Any) -> Callable[..., T]:
    """Act as `jax.jit`, with our `compiler_options`. Inside another traced function, that function's options hold.

    The parameters' types are dropped, since a caller may pass numbers and host arrays where the function sees arrays.
    """
    nested = jax.jit(function, **keywords)

    @cache  # at the first call, since asking for the back end starts it, and that must follow `jax.distributed`
    def outermost() -> Callable[..., T]:
        return jax.jit(function, compiler_options=compiler_options(options or {}), **keywords)

    @wraps(function)
    def call(*args: object, **kwargs: object) -> T:
        compiled: Callable[..., T] = outermost() if find_top_trace(()) is _NO_TRACE else nested
        return compiled(*args, **kwargs)

    return call


def pytree(cls: type[T]) -> type[T]:
    """Let a dataclass pass through JAX. Its fields are traced, except those whose metadata has a true ``static``.

    `jax.tree_util.register_dataclass` takes classes with like fields for equal. Whenever their hashes collide, a jitted
    function then silently runs the code that it compiled for the other class.
    """
    is_static = {field.name: field.metadata.get("static", False) for field in fields(cls)}  # type: ignore[arg-type]
    traced, static = ([name for name in is_static if is_static[name] == wanted] for wanted in (False, True))

    def flatten(instance: T) -> tuple[list[object], tuple[Hashable, ...]]:
        return [getattr(instance, name) for name in traced], tuple(getattr(instance, name) for name in static)

    def flatten_with_keys(instance: T) -> tuple[list[tuple[object, object]], tuple[Hashable, ...]]:
        children, constants = flatten(instance)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), constants

    def unflatten(constants: tuple[Hashable, ...], children: Iterable[object]) -> T:
        return cls(**dict(zip(traced + static, (*children, *constants), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def padded_size(size: int) -> int:
    """Return one of few sizes above this one, so that similar data share compiled code. It adds up to an eighth."""
    step = max(16, 1 << max(size.bit_length() - 4, 0))
    return (size // step + 1) * step
