"""Where `pidfd_getfd` is forbidden, the supervisor makes a child's sockets and keeps a copy.

Putting a connected socket in the place of the child's would lose its options and its duplicates,
and what `epoll` knows of it. But a copy keeps a socket open, so it is dropped as early as can be.

The child can tell: a second `connect` on a stream socket gives EISCONN, and a port that it bound
and closed without listening stays taken until the jail binds one again.
"""

import errno
import os
import threading
from contextlib import suppress

from pipe_lang.jail.monitor import linux, process_tree
from pipe_lang.jail.monitor.caller import Caller, signed
from pipe_lang.jail.monitor.linux import failure

_NEW_BETWEEN_SWEEPS = 64


class KeptSockets:
    def __init__(self) -> None:
        self._by_inode: dict[int, int] = {}
        self._sweep_at = _NEW_BETWEEN_SWEEPS
        self._changing = threading.Lock()

    def make(self, caller: Caller, family: int, kind: int, protocol: int) -> None:
        if len(self._by_inode) >= self._sweep_at:
            self.sweep()
        made = linux.call("socket", family, kind | os.O_CLOEXEC, protocol)
        with self._changing:
            self._by_inode[os.fstat(made).st_ino] = made
        caller.hand_over(os.dup(made), kind & os.O_CLOEXEC)

    def copy(self, caller: Caller, number: int, otherwise: int) -> int:
        """A new descriptor of the caller's socket. Fails with `otherwise` if it was dropped."""
        try:
            inode = os.stat(f"/proc/{caller.thread}/fd/{signed(number)}").st_ino
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        with self._changing:
            if inode not in self._by_inode:
                raise failure(otherwise)
            return os.dup(self._by_inode[inode])

    def drop(self, inode: int) -> None:
        with self._changing:
            if inode in self._by_inode:
                os.close(self._by_inode.pop(inode))

    def sweep(self) -> None:
        """Drop those that the jail has closed, and so free their ports."""
        held = set()
        for pid in process_tree.descendants(os.getpid()):
            with suppress(OSError):
                for name in os.listdir(f"/proc/{pid}/fd"):
                    with suppress(OSError):
                        held.add(os.readlink(f"/proc/{pid}/fd/{name}"))
        for inode in list(self._by_inode):
            if f"socket:[{inode}]" not in held:
                self.drop(inode)
        self._sweep_at = len(self._by_inode) + _NEW_BETWEEN_SWEEPS
