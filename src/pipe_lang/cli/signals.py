"""Ending the command early: on a signal, at `--timeout`, or long after `max_seconds`.

While a host is open, a handler raises nothing. The main thread raises at its next checkpoint.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING

from pipe_lang.cancellation import OPEN_RUNTIMES, checkpoint, raise_at_checkpoint
from pipe_lang.core.deadlines import deadline_in, seconds_until
from pipe_lang.errors import Stop
from pipe_lang.handles import Operator

if TYPE_CHECKING:
    from pipe_lang.api.engine import Engine

TIMEOUT_STATUS = 124
# After a signal, children get this long to end before we leave regardless.
_CLOSING_SECONDS = 8
# Not empty while the main thread is within `idle`.
_idle: list[None] = []
# Not empty once a signal has begun to end the run.
_ending: list[None] = []
# Within the 30 s that Kubernetes waits by default.
DRAIN_SECONDS = 25


class Ended(BaseException):
    def __init__(self, status: int, message: str = "") -> None:
        self.status = status
        self.message = message


def end_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            _end_on(number, Ended(128 + number))


@contextmanager
def draining_on_sigterm(engine: "Engine", seconds: float | None) -> Iterator[None]:
    """While MCP is served over HTTP, the first SIGTERM takes effect once its calls have ended."""
    end = signal.getsignal(signal.SIGTERM)
    seconds = DRAIN_SECONDS if seconds is None else seconds
    if not callable(end) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def drain_and_end() -> None:
        try:
            from pipe_lang.mcp.draining import drain

            with engine.operator.threads.under(engine.operator.sandbox.root):
                drain(engine.context, seconds)
        except Stop:
            pass
        finally:
            if not _ending:
                os.kill(os.getpid(), signal.SIGTERM)

    def begin(number: int, frame: FrameType | None) -> None:
        signal.signal(number, end)
        if seconds and any(engine.context.serving):
            engine.context.is_draining = True
            with suppress(RuntimeError):
                return threading.Thread(target=drain_and_end, daemon=True).start()
        end(number, frame)
        return None

    signal.signal(signal.SIGTERM, begin)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is begin:
            signal.signal(signal.SIGTERM, end)


@contextmanager
def idle() -> Iterator[None]:
    """Around a wait of the main thread's that has no checkpoint and leaves nothing half done."""
    _idle.append(None)
    try:
        checkpoint()
        yield
    finally:
        _idle.pop()


def start_timeout(seconds: float | None) -> None:
    if seconds:
        message = f"TIMEOUT: execution exceeded {seconds:g}s"
        _end_on(signal.SIGALRM, Ended(TIMEOUT_STATUS, message))
        signal.setitimer(signal.ITIMER_REAL, seconds)
        _leave_well_after(seconds)


@contextmanager
def bounded_by_max_seconds(operator: Operator) -> Iterator[None]:
    """A `max_seconds` on the whole run gets the last resort that `--timeout` has."""
    soonest = timeout = deadline_in(signal.getitimer(signal.ITIMER_REAL)[0] or None)
    if timeout:
        operator.threads.throttles_waking = True

    def bring_forward() -> None:
        nonlocal soonest
        limits = operator.sandbox.limits
        deadline = limits.deadline(operator.sandbox.root.chain) if limits else None
        if deadline and (soonest is None or deadline < soonest):
            soonest = deadline
            _leave_well_after(seconds_until(deadline))

    bring_forward()
    operator.sandbox.on_narrowed.append(bring_forward)
    try:
        yield
    finally:
        operator.sandbox.on_narrowed.remove(bring_forward)
        if soonest != timeout:
            _leave_well_after(seconds_until(timeout))


def _leave_well_after(seconds: float | None) -> None:
    """None is never. This timer needs no interpreter, but exits with 1 and says nothing.

    No handler or watchdog gets to run during one long C call, or among a thousand busy tasks.
    """
    import faulthandler

    if seconds is None:
        faulthandler.cancel_dump_traceback_later()
    else:
        silence = os.open(os.devnull, os.O_WRONLY)
        faulthandler.dump_traceback_later(seconds + _CLOSING_SECONDS + 1, exit=True, file=silence)


def _end_on(number: signal.Signals, ended: Ended) -> None:
    def end(_number: int, _frame: FrameType | None) -> None:
        _ending.append(None)
        # A second signal is someone's impatience with the closing itself.
        signal.signal(number, lambda *_: os._exit(ended.status))
        leave = threading.Timer(_CLOSING_SECONDS, os._exit, [ended.status])
        leave.daemon = True
        # Tasks may have taken every thread that the system allows.
        with suppress(RuntimeError):
            leave.start()
        if OPEN_RUNTIMES and not _idle:
            raise_at_checkpoint(ended)
        else:
            raise ended

    signal.signal(number, end)
