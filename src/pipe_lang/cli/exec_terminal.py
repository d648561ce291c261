"""The pseudo-terminal that stands in for ours under `pipe exec`.

A command that held our terminal could go on reading it, or leave it broken. It gets its own, and
we copy between the two, in one of two ways:

- Alone at the terminal, we make ours raw, and the command's does the editing, echo and signals.
- In a pipeline, a pager or a password prompt may be using ours too. It then keeps doing those
  things itself, and takes on the command's settings only while the command has changed them.
"""

import fcntl
import marshal
import os
import re
import select
import signal
import stat
import sys
import termios
from contextlib import suppress
from typing import Any, NoReturn

CHUNK = 1 << 16
Settings = list[Any]
_INPUT, _OUTPUT, _LOCAL, _KEYS = 0, 1, 3, 6
# With this flag a terminal leaves editing and echo to the other side.
_EXTPROC = 0o200000 if sys.platform == "linux" else 0x800
# No signal says that we are in the foreground again, or that the command changed its settings.
POLL_SECONDS = 0.05
# More than a terminal holds.
_READS_TO_DRAIN = 256


class TerminalRelay:
    def __init__(self, ours: int) -> None:
        self._keyboard = ours
        self._screen = next(number for number in (1, 2, 0) if self.stands_for(number))
        modes = (os.fstat(number).st_mode for number in range(3))
        self._is_alone = ours == 0 and not any(stat.S_ISFIFO(m) or stat.S_ISSOCK(m) for m in modes)
        # Our terminal's settings as we found them, and as we have made them, while they differ.
        self._found: Settings | None = None
        self._made: Settings | None = None
        self._modes = _ScreenModes()
        self._restorer, self._to_restorer = _start_restorer(self._screen)
        self._master, self.slave = os.openpty()
        os.set_blocking(self._master, False)
        self._typed = b""
        self._owes_end = self._has_hung_up = False
        # In the background they are the settings of the shell's own line editor.
        settings = termios.tcgetattr(ours if self._in_foreground() else self.slave)
        if not self._is_alone:
            if not settings[_LOCAL] & termios.ICANON:
                settings = termios.tcgetattr(self.slave)
            settings[_LOCAL] |= _EXTPROC
            settings[_OUTPUT] &= ~termios.OPOST
        termios.tcsetattr(self.slave, termios.TCSANOW, settings)
        self._at_start = termios.tcgetattr(self.slave)
        self.resize()

    def stands_for(self, stream: int) -> bool:
        return os.isatty(stream) and os.path.sameopenfile(stream, self._keyboard)

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.slave, termios.TIOCSWINSZ, size)

    def copy(self, wakeup: int, seconds: float) -> None:
        """Copy what is ready. Waits for that, or for `wakeup`, or `seconds` at most."""
        if self._has_hung_up:
            select.select([wakeup], [], [], seconds)
            return
        try:
            self._copy(wakeup, seconds)
        except (OSError, termios.error):
            # Our terminal has gone, and so the command's goes.
            self._has_hung_up = True
            os.close(self._master)

    def suspend(self) -> None:
        """Give the terminal back. The next `copy` takes it again."""
        with suppress(OSError, termios.error):
            for _ in range(0 if self._has_hung_up else _READS_TO_DRAIN):
                if not self._show():
                    break
            self._apply(None)

    @property
    def takes_keys(self) -> bool:
        """Whether Ctrl-Z reaches only the command's terminal, and not the rest of our job."""
        return self._is_alone and self._made is not None

    def close(self) -> None:
        self.suspend()
        with suppress(OSError):
            write_all(self._screen, self._modes.undoing)
        self._modes = _ScreenModes()
        self._tell_restorer()
        os.close(self._to_restorer)
        os.waitpid(self._restorer, 0)

    def _copy(self, wakeup: int, seconds: float) -> None:
        listens = self._adjust()
        if not (self._is_alone and listens):
            seconds = min(seconds, POLL_SECONDS)
        if self._owes_end and not (self._typed or select.select([self.slave], [], [], 0)[0]):
            # It counts as the end of input only if it is read alone.
            self._typed, self._owes_end = self._at_start[_KEYS][termios.VEOF], False
        keyboard = [self._keyboard] if listens and not (self._typed or self._owes_end) else []
        writers = [self._master] if self._typed else []
        ready = select.select([wakeup, self._master, *keyboard], writers, [], seconds)[0]
        if self._master in ready:
            # A prompt must not show before the echo that it turned off is off.
            self._adjust()
            self._show()
        with suppress(BlockingIOError):
            if self._keyboard in ready and self._adjust() and _is_readable(self._keyboard):
                self._typed = os.read(self._keyboard, CHUNK)
                self._owes_end = not self._typed
            if self._typed:
                self._typed = self._typed[os.write(self._master, self._typed) :]

    def _adjust(self) -> bool:
        """Give our terminal the settings that are called for, and say whether to read from it."""
        current = termios.tcgetattr(self._keyboard)
        if not self._in_foreground():
            return False
        if self._is_alone:
            if current != self._made:
                self._apply(_raw(self._found or current))
                self.resize()
            return True
        theirs = termios.tcgetattr(self.slave)
        if not theirs[_LOCAL] & _EXTPROC:
            theirs[_LOCAL] |= _EXTPROC
            termios.tcsetattr(self.slave, termios.TCSANOW, theirs)
        if theirs[_LOCAL] == self._at_start[_LOCAL]:
            self._apply(None)
            # A pager has turned line editing off, and the keys are its own.
            return self._keyboard == 0 and bool(current[_LOCAL] & termios.ICANON)
        theirs[_LOCAL] &= ~_EXTPROC
        theirs[_OUTPUT] = current[_OUTPUT]
        if theirs != current:
            self._apply(theirs)
        return True

    def _apply(self, settings: Settings | None) -> None:
        """None brings back those that we found."""
        if settings:
            self._found = self._found or termios.tcgetattr(self._keyboard)
            self._made = settings
            self._tell_restorer()
            termios.tcsetattr(self._keyboard, termios.TCSANOW, settings)
            self._made = termios.tcgetattr(self._keyboard)
        elif self._found:
            if self._in_foreground():
                _restore(self._keyboard, self._found, self._made)
            self._found = self._made = None
        else:
            return
        self._tell_restorer()

    def _show(self) -> bool:
        try:
            data = os.read(self._master, CHUNK)
        except BlockingIOError:
            return False
        if self._modes.follow(data):
            self._tell_restorer()
        write_all(self._screen, data)
        return bool(data)

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._keyboard) == os.getpgrp()
        except OSError:
            # It is not our controlling terminal, so it has no background for us.
            return True

    def _tell_restorer(self) -> None:
        with suppress(OSError):
            state = (self._found, self._made, self._modes.undoing)
            write_all(self._to_restorer, marshal.dumps(state))


def relay_for_our_terminal() -> TerminalRelay | None:
    ours = next(filter(os.isatty, range(3)), None)
    return None if ours is None else TerminalRelay(ours)


class _ScreenModes:
    """What the command has turned on with escape sequences, and has not turned off again."""

    _SEQUENCE = re.compile(rb"\x1b(?:\[([?<>]?)([0-9;:]{0,64})([hlmru])|([=>]))")
    _UNFINISHED = re.compile(rb"\x1b(?:\[[?<>]?[0-9;:]{0,64})?\Z")
    # Cursor keys, the other screen, mouse and focus reports, marked pastes, and held drawing.
    _USUALLY_OFF = frozenset(b"1 47 1047 1049 1000 1002 1003 1004 1006 1015 2004 2026".split())
    # Wrapping, and the cursor.
    _USUALLY_ON = frozenset((b"7", b"25"))

    def __init__(self) -> None:
        self._undo: dict[bytes, None] = {}
        self._rest = b""

    @property
    def undoing(self) -> bytes:
        return b"".join(reversed(self._undo))

    def follow(self, data: bytes) -> bool:
        """Say whether `undoing` has changed."""
        before, data = self.undoing, self._rest + data
        for prefix, numbers, letter, keypad in self._SEQUENCE.findall(data):
            if keypad:
                self._note(b"\x1b>", keypad == b"=")
            elif prefix == b"?" and letter in b"hl":
                for mode in numbers.split(b";"):
                    if mode in self._USUALLY_OFF or mode in self._USUALLY_ON:
                        usual = b"h" if mode in self._USUALLY_ON else b"l"
                        self._note(b"\x1b[?" + mode + usual, letter != usual)
            elif letter == b"m" and not prefix:
                self._note(b"\x1b[m", bool(numbers.strip(b"0")))
            elif letter == b"r" and not prefix:
                # Ending a scrolling region moves the cursor, so that is saved around it.
                self._note(b"\x1b7\x1b[r\x1b8", bool(numbers))
            elif letter == b"m" and prefix == b">":
                self._note(b"\x1b[>4;m", numbers in (b"4;1", b"4;2"))
            elif letter == b"u" and prefix in (b"<", b">"):
                self._note(b"\x1b[<u", prefix == b">")
        unfinished = self._UNFINISHED.search(data[-80:])
        self._rest = unfinished[0] if unfinished else b""
        return self.undoing != before

    def _note(self, undo: bytes, is_owed: bool) -> None:
        if is_owed:
            self._undo[undo] = None
        else:
            self._undo.pop(undo, None)


def _start_restorer(terminal: int) -> tuple[int, int]:
    """A process that makes the terminal whole if we are killed, and a pipe to keep it informed."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        _restore_after_us(terminal, reading)
    os.close(reading)
    return pid, writing


def _restore_after_us(terminal: int, reading: int) -> NoReturn:
    found, made, undoing = None, None, b""
    try:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        os.dup2(terminal, 1)
        os.dup2(reading, 0)
        os.closerange(2, os.sysconf("SC_OPEN_MAX"))
        with open(0, "rb") as states, suppress(EOFError):
            while True:
                found, made, undoing = marshal.load(states)
        if found:
            _restore(1, found, made)
        write_all(1, undoing)
    finally:
        os._exit(0)


def _restore(terminal: int, found: Settings, made: Settings | None) -> None:
    """Unless someone else, such as the shell, has set it since."""
    if termios.tcgetattr(terminal) == made:
        termios.tcsetattr(terminal, termios.TCSANOW, found)


def _raw(settings: Settings) -> Settings:
    raw: Settings = [*settings[:_KEYS], list(settings[_KEYS])]
    raw[_INPUT] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON | termios.ISTRIP)
    raw[_OUTPUT] &= ~termios.OPOST
    raw[_LOCAL] &= ~(termios.ECHO | termios.ECHONL | termios.ICANON | termios.ISIG | termios.IEXTEN)
    raw[_KEYS][termios.VMIN], raw[_KEYS][termios.VTIME] = 1, 0
    return raw


def write_all(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])
