"""The three streams of the command that `pipe exec` runs."""

import fcntl
import os
import select
import stat
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import suppress

from pipe_lang.cli.exec_terminal import CHUNK, TerminalRelay, write_all


class Streams:
    """Pipes, sockets and /dev/null pass straight through, and a terminal becomes `terminal`.

    A file is relayed through a pipe, since the command may have no right to it and so could not
    open /dev/stdout.
    """

    def __init__(self, terminal: TerminalRelay | None) -> None:
        # Why some of its output was lost, if any was.
        self.failure: OSError | None = None
        self._outputs: list[threading.Thread] = []
        self._made: list[int] = []
        self._give_back: Callable[[], None] = lambda: None
        self.given: list[int] = []
        for number in range(3):
            if terminal and terminal.stands_for(number):
                self.given.append(terminal.slave)
            else:
                self.given.append(self._stream_for(number))
        self.given += [terminal.slave] if terminal else []

    def release(self) -> None:
        """Close our copies of the command's ends, so that each output ends when it does."""
        while self._made:
            os.close(self._made.pop())

    def close(self) -> None:
        self.release()
        for thread in self._outputs:
            thread.join()
        with suppress(OSError):
            self._give_back()

    def _stream_for(self, number: int) -> int:
        status = os.fstat(number)
        is_null = os.path.samestat(status, os.stat(os.devnull))
        if is_null or stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
            return number
        if number == 2 and os.path.samestat(status, os.fstat(1)):
            # One pipe keeps the two in the order in which they were written.
            return self.given[1]
        reading, writing = os.pipe()
        if number == 0:
            self._feed(reading, writing)
            return reading
        self._outputs.append(_started(lambda: self._copy_out(reading, number)))
        self._made.append(writing)
        return writing

    def _copy_out(self, reading: int, target: int) -> None:
        try:
            while data := os.read(reading, CHUNK):
                write_all(target, data)
        except OSError as error:
            self.failure = error
        finally:
            os.close(reading)

    def _feed(self, reading: int, writing: int) -> None:
        """What the command leaves unread goes back, for the next command of a shell's loop."""
        copying = threading.Lock()
        os.set_blocking(writing, False)

        def copy() -> None:
            with suppress(OSError):
                while select.select([], [writing], []):
                    with copying:
                        # A pipe that has room takes this much whole.
                        if not os.write(writing, os.read(0, select.PIPE_BUF)):
                            break
            os.close(writing)

        def give_back() -> None:
            if copying.acquire(timeout=1):
                unread = fcntl.ioctl(reading, termios.FIONREAD, bytes(4))
                os.lseek(0, -int.from_bytes(unread, sys.byteorder), os.SEEK_CUR)

        self._give_back = give_back
        _started(copy)


def fill_closed_streams() -> None:
    """Or the next file that we open would be taken for one."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
