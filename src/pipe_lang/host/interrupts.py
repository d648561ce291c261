"""Making another thread raise Stop, where that does no harm."""

import sys
import threading
from collections.abc import Sequence
from types import FrameType

from pipe_lang.errors import Stop

# Held to start a thread. Until that runs it bears its starter's number, and would take a Stop meant
# for the starter, which then waits for it for ever. Python's stack size is process-wide too.
STARTING = threading.Lock()
# From a wait in `Thread.start` down to the top of the stack.
_FRAMES_IN_START = 3


def interrupt(threads: Sequence[threading.Thread]) -> bool:
    """Each raises at its next call or round of a loop, or when its present C call returns.

    False if one is at a bad moment for that, so that this must soon be tried again.
    """
    import ctypes

    reached_all = True
    with STARTING:
        frames, handled = sys._current_frames(), sys._current_exceptions()
        for thread in threads:
            ident = thread.ident or 0
            if ident not in frames or not thread.is_alive() or _is_unwinding(handled.get(ident)):
                continue
            if _is_delicate(frames[ident]):
                reached_all = False
            else:
                send = ctypes.pythonapi.PyThreadState_SetAsyncExc
                send(ctypes.c_ulong(ident), ctypes.py_object(Stop))
    return reached_all


def _is_unwinding(handled: object) -> bool:
    """Whether it is cleaning up after a Stop, which a second one would cut short."""
    # Python 3.11 gives the triple of `sys.exc_info`.
    error = handled[1] if isinstance(handled, tuple) else handled
    while isinstance(error, BaseException) and not isinstance(error, Stop):
        error = error.__context__
    return isinstance(error, Stop)


def _is_delicate(top: FrameType) -> bool:
    """At either end of a `with` block, a Stop would leave a lock held or a scope entered."""
    if top.f_code.co_name in ("__enter__", "__exit__"):
        return True
    frame: FrameType | None = top
    for _ in range(_FRAMES_IN_START):
        if frame and frame.f_code is threading.Thread.start.__code__:
            return True
        frame = frame and frame.f_back
    return False
