"""Cancellation is polled: a thread stops only where its own code asks whether it should.

Compiled code asks on entering a function and on each round of a loop. A builtin asks when it is
called, and calls `checkpoint` in any loop that a program can make long. Every wait is a `Wakeup`,
or goes in slices with a checkpoint before each. Code between two checkpoints always runs whole.
"""

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from pipe_lang.errors import Stop

T = TypeVar("T")

# The longest that a wait which nothing can wake goes without a checkpoint.
WAIT_SLICE_SECONDS = 0.2
# That of the longest path. Compiling a glob cannot be cut short, and may take its length squared.
MAX_GLOB_LENGTH = 4096


class Wakeup:
    """What one thread waits for. Cancelling the thread wakes it, so thousands need not poll."""

    __slots__ = ("_lock", "due")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()
        # When the last wait should have ended.
        self.due = 0.0

    def set(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self.due = time.monotonic()
        with suppress(RuntimeError):
            self._lock.release()

    def wait(self, seconds: float | None = None) -> None:
        """It may come back early, so look again at what was waited for."""
        CURRENT.wait(self, seconds)
        checkpoint()

    def block(self, seconds: float | None) -> None:
        """The bare wait, with no checkpoint."""
        began = time.monotonic()
        is_set = self._lock.acquire(timeout=-1 if seconds is None else seconds)
        self.due = max(began, self.due) if is_set else began + (seconds or 0)


class _Current(threading.local):
    """The calling thread's side of cancellation. `host.threads` fills it in on Pipe's threads."""

    # While this is empty, the thread need not call `poll`, which raises if it is to stop.
    flag: Collection[object] = ()
    poll: Callable[[], None]
    wait: Callable[[Wakeup, float | None], None]
    wakeup: Wakeup | None = None

    def __init__(self) -> None:
        self.wait = _wait_one_slice


def _wait_one_slice(wakeup: Wakeup, seconds: float | None) -> None:
    CURRENT.wakeup = wakeup
    checkpoint()
    wakeup.block(WAIT_SLICE_SECONDS if seconds is None else min(seconds, WAIT_SLICE_SECONDS))


CURRENT = _Current()
# The hosts that are open. While there is one, a signal's handler must not raise.
OPEN_RUNTIMES: set[int] = set()


def checkpoint() -> bool:
    """Raise if this thread is to stop, unless it is cleaning up after a Stop. Else give True."""
    if CURRENT.flag and not isinstance(sys.exception(), Stop):
        CURRENT.poll()
    return True


def checked(items: Iterable[T]) -> Iterator[T]:
    """The items, with a checkpoint before each."""
    flag = CURRENT.flag
    for item in items:
        if flag:
            checkpoint()
        yield item


def raise_at_checkpoint(error: BaseException) -> None:
    """For a signal's handler: have the thread that it interrupted raise `error` once, later."""

    def poll() -> None:
        CURRENT.flag = ()
        raise error

    CURRENT.poll, CURRENT.flag = poll, (error,)
    if CURRENT.wakeup:
        CURRENT.wakeup.set()
