"""Ending the command early: on a signal, or at `--timeout`."""

import os
import signal
import threading
from types import FrameType

TIMEOUT_STATUS = 124
# After a signal, children get this long to end before we leave regardless.
_CLOSING_SECONDS = 8


class Ended(BaseException):
    def __init__(self, status: int, message: str = "") -> None:
        self.status = status
        self.message = message


def end_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            _end_on(number, Ended(128 + number))


def start_timeout(seconds: float | None) -> None:
    if seconds:
        import faulthandler

        message = f"TIMEOUT: execution exceeded {seconds:g}s"
        _end_on(signal.SIGALRM, Ended(TIMEOUT_STATUS, message))
        signal.setitimer(signal.ITIMER_REAL, seconds)
        # No Python handler runs during one long C call. This timer needs none, but exits with 1.
        silence = os.open(os.devnull, os.O_WRONLY)
        faulthandler.dump_traceback_later(seconds + _CLOSING_SECONDS + 1, exit=True, file=silence)


def _end_on(number: signal.Signals, ended: Ended) -> None:
    def end(_number: int, _frame: FrameType | None) -> None:
        # A second signal is someone's impatience with the closing itself.
        signal.signal(number, lambda *_: os._exit(ended.status))
        leave = threading.Timer(_CLOSING_SECONDS, os._exit, [ended.status])
        leave.daemon = True
        leave.start()
        raise ended

    signal.signal(number, end)
