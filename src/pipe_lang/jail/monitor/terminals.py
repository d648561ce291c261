"""Pseudo-terminals: a child may make and use its own, and may open no one else's.

They all lie in /dev/pts, under numbers that are reused. So Landlock grants a child none of them,
and the supervisor makes each for it and keeps a handle. Once a terminal is closed its handle opens
nothing, whoever has the number next.
"""

import errno
import fcntl
import os
import re
import sys
from collections.abc import Callable

from pipe_lang.core.policy import protected
from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.core.policy.paths import within, within_any
from pipe_lang.jail.monitor import process_tree
from pipe_lang.jail.monitor.caller import Caller, Place, signed, through
from pipe_lang.jail.monitor.linux import failure

CONTROLLING, FOLDER = "/dev/tty", "/dev/pts"
MAKERS = ("/dev/ptmx", "/dev/pts/ptmx")
TERMINAL_NAME = re.compile(protected.TERMINAL_NAME)
_TIOCGPTN = 0x80045430


class Terminals:
    def __init__(self, plan: Plan, refused: Callable[[str], object]) -> None:
        self._plan, self._refused = plan, refused
        self._own = {name: os.open(name, os.O_PATH) for name in plan.terminal}

    def open(self, caller: Caller, place: Place, flags: int) -> bool:
        """Serve an open, or return False if it is to be judged like that of any file."""
        if place.real in MAKERS:
            caller.hand_over(self._make(place, flags), flags)
        elif place.real == CONTROLLING:
            # If we opened it, we would get our own.
            device = process_tree.terminal_of(caller.thread)
            handles = (each for each in self._own.values() if os.fstat(each).st_rdev == device)
            if (handle := next(handles, None)) is None:
                raise failure(errno.ENXIO)
            caller.hand_over(_open(handle, flags), flags)
        elif place.real in self._own and os.fstat(self._own[place.real]).st_nlink:
            caller.hand_over(_open(self._own[place.real], flags), flags)
        elif TERMINAL_NAME.fullmatch(place.real) and not (place.is_folder or self._is_given(place)):
            self._refused(place.real)
            raise failure(errno.EACCES)
        else:
            return False
        return True

    def ioctl(self, caller: Caller, master: int, _request: int, flags: int) -> None:
        """TIOCGPTPEER, which opens the other side of a terminal."""
        with open(f"/proc/{caller.thread}/fdinfo/{signed(master)}") as about:
            number = about.read().partition("tty-index:")[2].strip()
        if (handle := self._own.get(f"{FOLDER}/{number}")) is None:
            return caller.let_through()
        return caller.hand_over(_open(handle, signed(flags)), signed(flags))

    def _make(self, maker: Place, flags: int) -> int:
        for name, handle in list(self._own.items()):
            if not os.fstat(handle).st_nlink:
                os.close(self._own.pop(name))
        master = _open(maker.handle, flags)
        try:
            number = int.from_bytes(fcntl.ioctl(master, _TIOCGPTN, bytes(4)), sys.byteorder)
            self._own[f"{FOLDER}/{number}"] = os.open(f"{FOLDER}/{number}", os.O_PATH)
        except OSError:
            os.close(master)
            raise
        return master

    def _is_given(self, place: Place) -> bool:
        """A right to read everything does not include what the user types."""
        named = [path for path in self._plan.read if within(path, "/dev")]
        return within_any(place.real, (*self._plan.write, *named))


def _open(handle: int, flags: int) -> int:
    return os.open(through(handle), flags & ~(os.O_NOFOLLOW | os.O_CREAT) | os.O_NOCTTY)
