"""Ctrl-C stops the sampling, and then waits while the draws are made into a result."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

MAX_HELD_SECONDS = 60.0


class _Handler:
    was_pressed = False
    held_until = -float("inf")

    def __call__(self, *_: object) -> None:
        self.was_pressed = True
        if time.monotonic() < self.held_until:
            print(f"Keeping the draws. Ctrl-C works again within {MAX_HELD_SECONDS:.0f} s.", file=sys.stderr)
            return
        hold()
        raise KeyboardInterrupt


def _handler() -> _Handler:
    """Return the handler at work, or an idle one. Only the main thread gets signals."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    return handler if is_main and isinstance(handler, _Handler) else _Handler()


@contextmanager
def handled() -> Iterator[None]:
    """Raise `KeyboardInterrupt` for the first Ctrl-C, and hold back the next. A program's own handler stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _Handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def hold() -> None:
    _handler().held_until = time.monotonic() + MAX_HELD_SECONDS


def release() -> None:
    """End a `hold`, unless Ctrl-C has been pressed."""
    if not was_pressed():
        _handler().held_until = -float("inf")


def was_pressed() -> bool:
    return _handler().was_pressed
