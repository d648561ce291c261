"""Telling the user when a result that programs rely on has lost some of their data."""

import threading
from collections.abc import Callable


class _Reporter(threading.local):
    # Set by the host on each thread that runs Pipe code. It shows each warning once in a run.
    warn: Callable[[str, str], None] | None = None


LOSSES = _Reporter()


def warn_of_loss(cause: str, example: str = "") -> None:
    """`cause` is fixed text, so that a loop over many records warns only of the first."""
    if LOSSES.warn:
        LOSSES.warn(cause, example)
