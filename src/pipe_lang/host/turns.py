"""Keeping a crowd of waking tasks from starving whatever must stop them.

The interpreter's lock goes to any thread that wants it, so among a thousand that compute, the
watchdog or a signal handler hardly ever runs. Starting tasks slows down by itself as they get
busier. Waking does not, so once a task wakes late, those that wake queue here.
"""

import queue
import threading
import time
from contextlib import suppress

from pipe_lang.errors import Fault
from pipe_lang.host.interrupts import Bell
from pipe_lang.host.threads import bare_thread

# Each thread that computes adds about 5 ms to the wait for the interpreter.
_LATE_SECONDS = 0.05
_CROWDED_SECONDS = 0.02
_PAUSE_SECONDS = 0.001
_MOST_AT_ONCE = 64


class Turns:
    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Bell | None] = queue.SimpleQueue()
        self._caller: threading.Thread | None = None
        self._starting = threading.Lock()
        self._closed = False

    def after_waking(self, seconds_late: float) -> None:
        if self._closed or (seconds_late < _LATE_SECONDS and self._waiting.empty()):
            return
        self._waiting.put(turn := Bell())
        with self._starting, suppress(Fault):
            self._caller = self._caller or bare_thread(self._call_up)
        while self._caller and not turn.has_rung:
            turn.wait_quietly()

    def close(self) -> None:
        self._closed = True
        self._waiting.put(None)

    def _call_up(self) -> None:
        """One at a time while the interpreter is crowded, and ever more at once while it is not."""
        at_once = 1
        while True:
            for _ in range(at_once):
                if (turn := self._waiting.get()) is None:
                    return
                turn.ring()
            paused_at = time.monotonic()
            time.sleep(_PAUSE_SECONDS)
            is_crowded = time.monotonic() - paused_at > _CROWDED_SECONDS
            at_once = 1 if is_crowded or self._waiting.empty() else min(2 * at_once, _MOST_AT_ONCE)
