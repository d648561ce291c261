"""A thread of the jail that waits in a trapped call, and the files that its arguments name.

Most paths take the quick way: one `openat2` resolves a path that has no link in it, and its real
name is compared with the one asked for. A path through a link or /proc is walked one name at a
time. `tests/children/test_quick_way.py` holds the two ways to the same result.
"""

import errno
import functools
import io
import os
import re
import socket
import stat
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from pipe_lang.jail.monitor import linux, process_tree
from pipe_lang.jail.monitor.linux import AT_FDCWD, HANDLE, failure
from pipe_lang.jail.monitor.seccomp import Listener, Notification

_PATH_MAX, _USUAL_PATH, _MAX_LINKS = 4096, 256, 40
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_PROCESS_FOLDER = re.compile(r"/proc/([0-9]+)")
_OPEN_FILE_LINK = re.compile(r"/proc/[0-9]+(?:/task/[0-9]+)?/(?:fd/[0-9]+|exe)")


def through(descriptor: int) -> str:
    """The /proc path of one of our descriptors, which leads to the same file whatever its name."""
    return f"/proc/self/fd/{descriptor}"


@functools.cache
def _our_descriptors() -> int:
    """Starting from here saves a lookup three steps. Only a monitor asks, after its last fork."""
    return os.open("/proc/self/fd", HANDLE)


def reopened(descriptor: int, flags: int, mode: int) -> int:
    return os.open(str(descriptor), flags, mode, dir_fd=_our_descriptors())


def _name_of(descriptor: int) -> str:
    return os.readlink(str(descriptor), dir_fd=_our_descriptors())


@functools.lru_cache(maxsize=8)
def _status_file(thread: int) -> io.FileIO:
    """Opening it costs as much as reading it. Each read gives the thread's present state."""
    return io.FileIO(f"/proc/{thread}/status")


def _status_of(thread: int) -> bytes:
    try:
        file = _status_file(thread)
        return os.pread(file.fileno(), 1024, 0)
    except ProcessLookupError:
        # The file is that of an earlier thread with this number.
        _status_file.cache_clear()
        file = _status_file(thread)
        return os.pread(file.fileno(), 1024, 0)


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
        self._held: list[int] = []
        self._sockets: list[socket.socket] = []
        # Handles on the folders of missing names, by real path.
        self._folders: dict[str, int] = {}
        self.thread = notice.thread

    def serve(self, work: Callable[..., None], arguments: tuple[int, ...] = ()) -> None:
        """Run `work`, which answers the call; if it raises, the call fails."""
        try:
            work(self, *arguments)
        except OSError as error:
            self._listener.answer(self._notice, error.errno or errno.EACCES)
        except Exception:
            self._listener.answer(self._notice, errno.EINVAL)
        finally:
            for copied in self._sockets:
                copied.detach()
            for descriptor in self._held:
                # Unlike `close`, it raises nothing.
                os.closerange(descriptor, descriptor + 1)

    def serve_on_thread(self, work: Callable[["Caller"], None]) -> None:
        """Finish on another thread, because `work` may block. What is held goes with it."""
        other = Caller(self._listener, self._notice, self._redirect)
        other._held, other._sockets = self._held, self._sockets
        threading.Thread(target=other.serve, args=(work,), daemon=True).start()
        self._held, self._sockets, self._folders = [], [], {}

    def succeed(self) -> None:
        self._listener.answer(self._notice)

    def let_through(self) -> None:
        """Only where the call is harmless whatever its memory and descriptors have become."""
        self._listener.let_through(self._notice)

    def hand_over(self, descriptor: int, flags: int) -> None:
        self._listener.answer_with(self._notice, descriptor, flags)

    def hold(self, descriptor: int) -> int:
        """Close `descriptor` when the call has been served."""
        self._held.append(descriptor)
        return descriptor

    def memory(self, address: int, size: int) -> bytes:
        data = linux.read_memory(self.thread, address, size) if size else b""
        self._listener.confirm(self._notice)
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def text(self, address: int) -> str:
        text, ended, _ = linux.read_memory(self.thread, address, _USUAL_PATH).partition(b"\0")
        if not ended:
            text, ended, _ = linux.read_memory(self.thread, address, _PATH_MAX).partition(b"\0")
        self._listener.confirm(self._notice)
        if not ended:
            raise failure(errno.ENAMETOOLONG)
        return text.decode(*_ENCODING)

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
        self._sockets.append(copied)
        return copied

    @property
    def process(self) -> int:
        return int(self._status_field(b"Tgid"))

    def masked(self, mode: int) -> int:
        return mode & 0xFFFF & ~int(self._status_field(b"Umask"), 8)

    def open_file(self, descriptor: int) -> Place:
        try:
            place = self._open_link_target(self._link_to(descriptor), ())
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        self._listener.confirm(self._notice)
        return place

    def locate(self, folder: int, path: str, *, follow: bool) -> Place:
        """Resolve a path as the kernel would for the caller."""
        if not path:
            raise failure(errno.ENOENT)
        path = self._redirect(path)
        return self._locate_quickly(folder, path, follow) or self._locate(folder, path, follow)

    def _link_to(self, descriptor: int) -> str:
        if (descriptor := signed(descriptor)) == AT_FDCWD:
            return f"/proc/{self.thread}/cwd"
        return f"/proc/{self.thread}/fd/{descriptor}"

    def _locate_quickly(self, folder: int, path: str, follow: bool) -> Place | None:
        """What `_locate` would give, where the name asked for is the real one. Otherwise None."""
        if path[0] != "/":
            try:
                base = os.readlink(self._link_to(folder))
            except OSError:
                return None
            self._listener.confirm(self._notice)
            if base[0] != "/" or base.endswith(" (deleted)"):
                return None
            path = f"{base}/{path}"
        if "/proc/" in path:
            return None
        handle = linux.handle_without_links(path.encode(*_ENCODING))
        if handle == -errno.ENOENT:
            return self._locate_missing(path)
        if handle < 0 or not (real := self._real_name(handle, path)):
            return None
        status = os.fstat(handle)
        return None if follow and stat.S_ISLNK(status.st_mode) else Place(real, (), handle, status)

    def _locate_missing(self, path: str) -> Place | None:
        folder, _, name = path.rpartition("/")
        if not folder or name in ("", ".", ".."):
            return None
        handle = linux.handle_without_links(f"{folder}/".encode(*_ENCODING))
        if handle == -errno.ENOENT:
            raise failure(errno.ENOENT)
        if handle < 0 or not (real := self._real_name(handle, folder)):
            return None
        self._folders[real] = handle
        return Place(f"{real.rstrip('/')}/{name}", (), -1, None)

    def _real_name(self, handle: int, asked: str) -> str | None:
        """Holds `handle`, and gives its name if that is the one asked for."""
        self._held.append(handle)
        real = _name_of(handle)
        return real if real == asked or real == os.path.normpath(asked) else None

    def _locate(self, folder: int, path: str, follow: bool) -> Place:
        if not path.startswith("/"):
            base = self.open_file(folder)
            if not base.is_folder:
                raise failure(errno.ENOTDIR)
            path = f"{base.real.rstrip('/')}/{path}"
        return self._walk(path, follow)

    def folder_of(self, place: Place) -> tuple[int, str]:
        """A handle on the folder that holds `place`, and its name there."""
        folder, _, name = place.real.rpartition("/")
        return self._handle_at(folder or "/"), name

    def _handle_at(self, real: str) -> int:
        handle = self._folders.get(real) or self.hold(os.open(real, HANDLE | os.O_NOFOLLOW))
        if _name_of(handle) != real:
            raise failure(errno.ELOOP)
        return handle

    def _open_real(self, real: str, aliases: tuple[str, ...]) -> Place:
        handle = self._handle_at(real)
        return Place(real, aliases, handle, os.fstat(handle))

    def _open_link_target(self, link: str, aliases: tuple[str, ...]) -> Place:
        handle = self.hold(os.open(link, HANDLE))
        real, status = _name_of(handle), os.fstat(handle)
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
            if step.startswith("/proc/"):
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
        return _status_of(self.thread).partition(b"\n" + field + b":")[2].split(None, 1)[0]


def signed(word: int) -> int:
    """An `int` argument: the kernel looks only at the low half of its register."""
    return (word & 0x7FFFFFFF) - (word & 0x80000000)


def _check_process_folder(path: str) -> None:
    """The supervisor may open its own memory and descriptors, but never for a child."""
    if (found := _PROCESS_FOLDER.match(path)) and not process_tree.descends_from(
        int(found[1]), os.getpid()
    ):
        raise failure(errno.EACCES if os.path.lexists(found[0]) else errno.ENOENT)
