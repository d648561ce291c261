"""A /dev/shm of the jail's own, without which Python's `multiprocessing` cannot make a lock.

The real one holds other programs' memory, and no variable moves it. So a name in it that is
neither granted nor taken stands for a file in the private folder.
"""

import os

from pipe_lang.core.policy.launch_plan import SHARED_MEMORY, Plan
from pipe_lang.jail.monitor.caller import Caller
from pipe_lang.jail.monitor.file_calls import FileCalls
from pipe_lang.jail.monitor.linux import AT_FDCWD


def redirected(plan: Plan, path: str) -> str:
    folder, _, name = path.rpartition("/")
    if folder != SHARED_MEMORY or plan.grants(path, write=True) or os.path.lexists(path):
        return path
    return f"{plan.private[0]}/shm-{name}"


class SharedMemoryCalls:
    """Passes calls on /dev/shm and pseudo-terminals to `FileCalls`, and the rest to Landlock."""

    def __init__(self, files: FileCalls) -> None:
        self._files = files

    def open(self, caller: Caller, path: int, flags: int, mode: int) -> None:
        self.openat(caller, AT_FDCWD, path, flags, mode)

    def openat(self, caller: Caller, at: int, path: int, flags: int, mode: int) -> None:
        if caller.begins_with(path, b"/dev/pt") or _intercept(caller, path):
            self._files.openat(caller, at, path, flags, mode)

    def link(self, caller: Caller, old: int, new: int) -> None:
        self.linkat(caller, AT_FDCWD, old, AT_FDCWD, new, 0)

    def linkat(self, caller: Caller, old_at: int, old: int, at: int, new: int, flags: int) -> None:
        if _intercept(caller, new):
            self._files.linkat(caller, old_at, old, at, new, flags)

    def unlink(self, caller: Caller, path: int) -> None:
        self.unlinkat(caller, AT_FDCWD, path, 0)

    def unlinkat(self, caller: Caller, at: int, path: int, flags: int) -> None:
        if _intercept(caller, path):
            self._files.unlinkat(caller, at, path, flags)


def _intercept(caller: Caller, path: int) -> bool:
    """True if the path is in /dev/shm. Otherwise the call is let through to the kernel."""
    if caller.begins_with(path, f"{SHARED_MEMORY}/".encode()):
        return True
    caller.let_through()
    return False
