"""Asking the person at the terminal. Never through standard input, which a program can feed."""

import os
import termios
import threading
from typing import TYPE_CHECKING

from pipe_lang.core.deadlines import holding
from pipe_lang.core.state import Core
from pipe_lang.core.streams import wait_until_ready, write_whole
from pipe_lang.values.text import visible

if TYPE_CHECKING:
    from pipe_lang.core.policy.tool_access import Offer


class Terminal:
    def __init__(self, core: Core) -> None:
        self._one_question_at_a_time = threading.Lock()

    def confirm(self, question: str, offer: "Offer | None" = None) -> bool | None:
        with holding(self._one_question_at_a_time):
            return confirm(question, offer)


def confirm(question: str, offer: "Offer | None" = None) -> bool | None:
    """Whether someone answered yes. With nobody to ask, it is None at once."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        choices = f"{offer.text}: type a. [y/a/N]" if offer else "[y/N]"
        answer = _ask(terminal, f"{question} {choices}")
    except (OSError, termios.error):
        return None
    finally:
        os.close(terminal)
    if offer and answer.strip().lower() in (b"a", b"always"):
        offer.is_taken = True
        return True
    return answer.strip().lower() in (b"y", b"yes") if answer else None


def _ask(terminal: int, question: str) -> bytes:
    # A background job would be suspended by reading.
    if os.tcgetpgrp(terminal) != os.getpgrp():
        return b""
    # What was typed before the question was shown is no answer to it.
    termios.tcflush(terminal, termios.TCIFLUSH)
    # The reset undoes any colour or concealment that the program has switched on.
    write_whole(terminal, f"\x1b[0m\r\n{visible(question)} ".encode(), None)
    answer = b""
    while not answer.endswith((b"\n", b"\r")):
        wait_until_ready(terminal, None)
        if not (typed := os.read(terminal, 1024)):
            return b""
        answer += typed
    return answer
