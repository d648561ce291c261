"""The real command on a pseudo-terminal of its own."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

from support.command import PIPE

CODES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
# prompt-toolkit asks for marked pastes as each prompt starts, and stops that as it ends.
PROMPT_STARTS, PROMPT_ENDS = "\x1b[?2004h", "\x1b[?2004l"


class Terminal:
    def __init__(self, pipe, *words, term="xterm"):
        self._master, self._slave = pty.openpty()
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("4H", 40, 160, 0, 0))
        # The first terminal that a new session opens becomes its own.
        opening = f'exec "$@" <>{os.ttyname(self._slave)} >&0 2>&0'
        self.child = subprocess.Popen(
            ["sh", "-c", opening, "sh", PIPE, *words],
            cwd=pipe.folder,
            env=pipe.env | {"TERM": term, "PROMPT_TOOLKIT_NO_CPR": "1"},
            start_new_session=True,
        )
        self._unread = b""

    def type(self, keys):
        os.write(self._master, keys.encode())

    def until(self, text):
        """All that is written up to `text`, codes included."""
        while text.encode() not in self._unread:
            assert select.select([self._master], [], [], 60)[0], (text, self._unread)
            self._unread += os.read(self._master, 65536)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def press(self, keys, *, shows):
        self.type(keys)
        return self.until(shows)

    def enter(self, keys):
        """Type keys that end an input, and give the lines written before the next prompt."""
        self.press(keys, shows=PROMPT_ENDS)
        return self.output()

    def output(self):
        written = CODES.sub("", self.until(PROMPT_STARTS))
        assert "Traceback" not in written, written
        return [line.strip() for line in written.split("\n") if line.strip()]

    @property
    def is_restored(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    def close(self):
        self.child.kill()
        self.child.wait()
        os.close(self._master)
        os.close(self._slave)
