"""Pausing Python's garbage collector, which has one switch for all threads."""

import gc
import threading


class _Pause:
    """When the last block that holds it ends, the collector is as the first one found it."""

    def __init__(self) -> None:
        # A signal handler may stop threads, and so pause, while its own thread is in here.
        self._lock = threading.RLock()
        self._holders = 0
        self._must_resume = False

    def __enter__(self) -> None:
        with self._lock:
            self._holders += 1
            if gc.isenabled():
                self._must_resume = True
                gc.disable()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._must_resume and not self._holders:
                self._must_resume = False
                gc.enable()


COLLECTOR_PAUSED = _Pause()
