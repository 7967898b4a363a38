"""One thread for each BLAS call while chains run.

The matrices are small and the chains already fill the cores. BLAS's own threads spin while they wait for one, which
makes a step up to ten times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # JAX and Numba use its BLAS, which must be loaded before it can be found
from threadpoolctl import LibController, ThreadpoolController  # type: ignore[import-untyped]

_lock = threading.Lock()


@cache
def _libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The count is the process's in some builds and a thread's in others, so each thread undoes its own changes."""
    with _lock:
        before = [(library, count) for library in _libraries() if (count := library.get_num_threads() or 1) > 1]
        for library, _ in before:
            library.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            for library, count in before:
                library.set_num_threads(count)
