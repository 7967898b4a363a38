"""One thread for each BLAS call while a Gaussian process computes.

The matrices are small and the chains already fill the cores. BLAS's own threads spin while they wait for one, which
makes a step up to ten times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  # JAX uses its BLAS, which must be loaded before it can be found
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

_lock = threading.Lock()
_limit = ExitStack()
_users: list[None] = []


@cache
def _libraries() -> Any:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the whole process's, so the first chain to enter changes it and the last to leave restores it."""
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()
