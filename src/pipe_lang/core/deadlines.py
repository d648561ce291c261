"""Deadlines: moments on the monotonic clock, where None is never."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipe_lang.cancellation import WAIT_SLICE_SECONDS, checkpoint

# A socket takes no timeout much longer.
_LONGEST_SECONDS = 1e9


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + min(seconds, _LONGEST_SECONDS)


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def wait_slice(deadline: float | None = None) -> float:
    """A checkpoint, and how long to wait before the next. Raises TimeoutError at `deadline`."""
    checkpoint()
    if (left := seconds_until(deadline)) == 0:
        raise TimeoutError
    return min(left or WAIT_SLICE_SECONDS, WAIT_SLICE_SECONDS)


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """For a lock whose holder may wait without end. A bare `with` could not be cancelled."""
    is_ours = lock.acquire(blocking=False)
    while not is_ours:
        is_ours = lock.acquire(timeout=wait_slice())
    try:
        yield
    finally:
        lock.release()
