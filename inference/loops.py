"""Our way into Numba's compiler."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def njit(**options: Any) -> Callable[[F], F]:
    """Act as `numba.njit`, for code that runs on threads, and that is kept on disk wherever there is room for it."""

    def compiled(function: F) -> F:
        dispatcher = numba.njit(**_OPTIONS | options)(function)
        with suppress(RuntimeError):  # neither the package's folder nor a home is writable
            dispatcher.enable_caching()
        return cast(F, dispatcher)

    return compiled
