"""A thread of the jail that waits in a trapped call, and the files that its arguments name."""

import errno
import os
import re
import socket
import stat
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from pipe_lang.jail.monitor import linux, process_tree
from pipe_lang.jail.monitor.linux import AT_FDCWD, failure
from pipe_lang.jail.monitor.seccomp import Listener, Notification

_PATH_MAX, _MAX_LINKS = 4096, 40
_HANDLE = 0o10000000 | os.O_CLOEXEC
_PROCESS_FOLDER = re.compile(r"/proc/([0-9]+)")
_OPEN_FILE_LINK = re.compile(r"/proc/[0-9]+(?:/task/[0-9]+)?/(?:fd/[0-9]+|exe)")


def through(descriptor: int) -> str:
    """The /proc path of one of our descriptors, which leads to the same file whatever its name."""
    return f"/proc/self/fd/{descriptor}"


class Place(NamedTuple):
    """Where a path leads."""

    # Not absolute for a pipe or another thing that has no name.
    real: str
    # The other names by which it was reached.
    aliases: tuple[str, ...]
    # What is there, held so that it cannot be swapped. -1 and None if nothing is.
    handle: int
    status: os.stat_result | None
    # Without a status: whether the name is, or is about to be, that of a folder.
    for_folder: bool = False
    # The folder whose move takes it along, which is the name that the child will complain of.
    moved_with: tuple[str, ...] = ()

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode) if self.status else self.for_folder

    @property
    def is_link(self) -> bool:
        return self.status is not None and stat.S_ISLNK(self.status.st_mode)


class Caller:
    """One trapped call: reads its arguments, holds descriptors for it, and answers it."""

    def __init__(
        self, listener: Listener, notice: Notification, redirect: Callable[[str], str]
    ) -> None:
        self._redirect = redirect
        self._listener = listener
        self._notice = notice
        self._held = ExitStack()
        self.thread = notice.thread

    def serve(self, work: Callable[[], None]) -> None:
        """Run `work`, which answers the call; if it raises, the call fails."""
        try:
            work()
        except OSError as error:
            self._listener.answer(self._notice, error.errno or errno.EACCES)
        except Exception:
            self._listener.answer(self._notice, errno.EINVAL)
        finally:
            with suppress(OSError):
                self._held.close()

    def serve_on_thread(self, work: Callable[["Caller"], None]) -> None:
        """Finish on another thread, because `work` may block. What is held goes with it."""
        other = Caller(self._listener, self._notice, self._redirect)
        other._held = self._held
        threading.Thread(target=other.serve, args=(lambda: work(other),), daemon=True).start()
        self._held = ExitStack()

    def succeed(self) -> None:
        self._listener.answer(self._notice)

    def let_through(self) -> None:
        """Only where the call is harmless whatever its memory and descriptors have become."""
        self._listener.let_through(self._notice)

    def hand_over(self, descriptor: int, flags: int) -> None:
        self._listener.answer_with(self._notice, descriptor, flags)

    def hold(self, descriptor: int) -> int:
        """Close `descriptor` when the call has been served."""
        self._held.callback(os.close, descriptor)
        return descriptor

    def memory(self, address: int, size: int) -> bytes:
        data = linux.read_memory(self.thread, address, size) if size else b""
        self._listener.confirm(self._notice)
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def text(self, address: int) -> str:
        text, ended, _ = linux.read_memory(self.thread, address, _PATH_MAX).partition(b"\0")
        self._listener.confirm(self._notice)
        if not ended:
            raise failure(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def begins_with(self, address: int, start: bytes) -> bool:
        """A hint only: it is no if the memory cannot be read, and the memory may change."""
        try:
            return linux.read_memory(self.thread, address, len(start)) == start
        except OSError:
            return False

    def hold_socket(self, copy: int) -> socket.socket:
        """Takes our copy of one of its descriptors. Raises ENOTSOCK unless it is a socket."""
        self.hold(copy)
        self._listener.confirm(self._notice)
        copied = socket.socket(fileno=copy)
        self._held.callback(copied.detach)
        return copied

    @property
    def process(self) -> int:
        return int(self._status_field(b"Tgid"))

    def masked(self, mode: int) -> int:
        return mode & 0xFFFF & ~int(self._status_field(b"Umask"), 8)

    def open_file(self, descriptor: int) -> Place:
        name = "cwd" if signed(descriptor) == AT_FDCWD else f"fd/{signed(descriptor)}"
        try:
            place = self._open_link_target(f"/proc/{self.thread}/{name}", ())
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        self._listener.confirm(self._notice)
        return place

    def locate(self, folder: int, path: str, *, follow: bool) -> Place:
        """Resolve a path as the kernel would for the caller."""
        if not path:
            raise failure(errno.ENOENT)
        path = self._redirect(path)
        if not path.startswith("/"):
            base = self.open_file(folder)
            if not base.is_folder:
                raise failure(errno.ENOTDIR)
            path = f"{base.real.rstrip('/')}/{path}"
        if not path.startswith("/proc"):
            with suppress(OSError):
                place = self._open_real(path, ())
                if not (follow and place.status and stat.S_ISLNK(place.status.st_mode)):
                    return place
        return self._walk(path, follow)

    def folder_of(self, place: Place) -> tuple[int, str]:
        """A handle on the folder that holds `place`, and its name there."""
        folder, name = os.path.split(place.real)
        return self._open_real(folder, ()).handle, name

    def _open_real(self, real: str, aliases: tuple[str, ...]) -> Place:
        handle = self.hold(os.open(real, _HANDLE | os.O_NOFOLLOW))
        if os.readlink(through(handle)) != real:
            raise failure(errno.ELOOP)
        return Place(real, aliases, handle, os.fstat(handle))

    def _open_link_target(self, link: str, aliases: tuple[str, ...]) -> Place:
        handle = self.hold(os.open(link, _HANDLE))
        real, status = os.readlink(through(handle)), os.fstat(handle)
        if status.st_nlink == 0:
            real = "memory" if real.startswith("/memfd:") else real.removesuffix(" (deleted)")
        elif real.endswith(" (deleted)"):
            aliases += (real.removesuffix(" (deleted)"),)
        _check_process_folder(real)
        return Place(real, aliases, handle, status)

    def _walk(self, path: str, follow: bool) -> Place:
        real, pending = "", path.split("/")[::-1]
        aliases: tuple[str, ...] = ()
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                if not stat.S_ISDIR(os.lstat(real or "/").st_mode):
                    raise failure(errno.ENOTDIR)
                real = real.rpartition("/")[0] if name == ".." else real
                continue
            step = f"{real}/{name}"
            _check_process_folder(step)
            try:
                is_link = stat.S_ISLNK(os.lstat(step).st_mode)
            except FileNotFoundError:
                if pending:
                    raise
                return Place(step, aliases, -1, None)
            if not is_link or not (pending or follow):
                real = step
                continue
            aliases += (os.path.normpath("/".join([step, *pending[::-1]])),)
            if len(aliases) > _MAX_LINKS:
                raise failure(errno.ELOOP)
            if not pending and _OPEN_FILE_LINK.fullmatch(step):
                return self._open_link_target(step, aliases)
            target = self._target(step)
            real = "" if target.startswith("/") else real
            pending += target.split("/")[::-1]
        return self._open_real(real or "/", aliases)

    def _target(self, link: str) -> str:
        if link == "/proc/self":
            return str(self.process)
        if link == "/proc/thread-self":
            return f"{self.process}/task/{self.thread}"
        return os.readlink(link)

    def _status_field(self, field: bytes) -> bytes:
        state = os.read(self.hold(os.open(f"/proc/{self.thread}/status", os.O_RDONLY)), 1024)
        return state.partition(b"\n" + field + b":")[2].split()[0]


def signed(word: int) -> int:
    """An `int` argument: the kernel looks only at the low half of its register."""
    return (word & 0x7FFFFFFF) - (word & 0x80000000)


def _check_process_folder(path: str) -> None:
    """The supervisor may open its own memory and descriptors, but never for a child."""
    if (found := _PROCESS_FOLDER.match(path)) and not process_tree.descends_from(
        int(found[1]), os.getpid()
    ):
        raise failure(errno.EACCES if os.path.lexists(found[0]) else errno.ENOENT)
