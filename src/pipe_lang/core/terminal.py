"""Asking the person at the terminal. Never through standard input, which a program can feed."""

import os
import termios
import threading

from pipe_lang.core.deadlines import holding
from pipe_lang.core.state import Core
from pipe_lang.core.streams import wait_until_ready, write_whole
from pipe_lang.values.text import visible


class Terminal:
    def __init__(self, core: Core) -> None:
        self._one_question_at_a_time = threading.Lock()

    def confirm(self, question: str) -> bool:
        """Whether someone answered yes. With nobody to ask, the answer is no at once."""
        with holding(self._one_question_at_a_time):
            try:
                terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            except OSError:
                return False
            try:
                return _ask(terminal, question).strip().lower() in (b"y", b"yes")
            except (OSError, termios.error):
                return False
            finally:
                os.close(terminal)


def _ask(terminal: int, question: str) -> bytes:
    # A background job would be suspended by reading.
    if os.tcgetpgrp(terminal) != os.getpgrp():
        return b""
    # What was typed before the question was shown is no answer to it.
    termios.tcflush(terminal, termios.TCIFLUSH)
    # The reset undoes any colour or concealment that the program has switched on.
    write_whole(terminal, f"\x1b[0m\r\n{visible(question)} [y/N] ".encode(), None)
    answer = b""
    while not answer.endswith((b"\n", b"\r")):
        wait_until_ready(terminal, None)
        if not (typed := os.read(terminal, 1024)):
            return b""
        answer += typed
    return answer
