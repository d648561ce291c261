"""Changing a file's mode, owner, times or attributes, which Landlock would allow anywhere.

A public method is named for its system call and takes that call's arguments.
"""

import errno
import os
import struct

from pipe_lang.jail.monitor import linux
from pipe_lang.jail.monitor.caller import Caller, signed, through
from pipe_lang.jail.monitor.file_calls import existing
from pipe_lang.jail.monitor.file_guard import FileGuard
from pipe_lang.jail.monitor.linux import AT_FDCWD, failure

_NOFOLLOW, _EMPTY_PATH = 0x100, 0x1000
_MAX_ATTRIBUTE_BYTES = 65536


class MetadataCalls:
    def __init__(self, guard: FileGuard) -> None:
        self._guard = guard

    def _file(self, caller: Caller, at: int, path: int | None, flags: int = 0) -> bytes:
        """A path to the file meant, if it may be written. With no `path`, `at` is the file."""
        name = "" if path is None else caller.text(path)
        if path is None or (not name and flags & _EMPTY_PATH):
            place = caller.open_file(at)
        else:
            place = existing(caller.locate(at, name, follow=not flags & _NOFOLLOW))
        self._guard.check(place, write=True)
        return os.fsencode(through(place.handle))

    def chmod(self, caller: Caller, path: int, mode: int) -> None:
        self.fchmodat(caller, AT_FDCWD, path, mode)

    def fchmod(self, caller: Caller, file: int, mode: int) -> None:
        self.fchmodat(caller, file, None, mode)

    def fchmodat(self, caller: Caller, at: int, path: int | None, mode: int) -> None:
        os.chmod(self._file(caller, at, path), mode & 0o7777)
        caller.succeed()

    def chown(self, caller: Caller, path: int, user: int, group: int) -> None:
        self.fchownat(caller, AT_FDCWD, path, user, group, 0)

    def lchown(self, caller: Caller, path: int, user: int, group: int) -> None:
        self.fchownat(caller, AT_FDCWD, path, user, group, _NOFOLLOW)

    def fchown(self, caller: Caller, file: int, user: int, group: int) -> None:
        self.fchownat(caller, file, None, user, group, 0)

    def fchownat(
        self, caller: Caller, at: int, path: int | None, user: int, group: int, flags: int
    ) -> None:
        file = self._file(caller, at, path, flags)
        linux.call("fchownat", AT_FDCWD, file, signed(user), signed(group), 0)
        caller.succeed()

    def utime(self, caller: Caller, path: int, times: int) -> None:
        exact = (
            struct.pack("q8xq8x", *struct.unpack("2q", caller.memory(times, 16))) if times else None
        )
        _set_times(caller, self._file(caller, AT_FDCWD, path), exact)

    def utimes(self, caller: Caller, path: int, times: int) -> None:
        self.futimesat(caller, AT_FDCWD, path, times)

    def futimesat(self, caller: Caller, at: int, path: int, times: int) -> None:
        exact = None
        if times:
            read, read_micro, written, written_micro = struct.unpack("4q", caller.memory(times, 32))
            exact = struct.pack("4q", read, read_micro * 1000, written, written_micro * 1000)
        _set_times(caller, self._file(caller, at, path or None), exact)

    def utimensat(self, caller: Caller, at: int, path: int, times: int, flags: int) -> None:
        exact = caller.memory(times, 32) if times else None
        _set_times(caller, self._file(caller, at, path or None, flags), exact)

    def setxattr(self, caller: Caller, path: int, *attribute: int) -> None:
        _set_attribute(caller, self._file(caller, AT_FDCWD, path), *attribute)

    def lsetxattr(self, caller: Caller, path: int, *attribute: int) -> None:
        _set_attribute(caller, self._file(caller, AT_FDCWD, path, _NOFOLLOW), *attribute)

    def fsetxattr(self, caller: Caller, file: int, *attribute: int) -> None:
        _set_attribute(caller, self._file(caller, file, None), *attribute)

    def removexattr(self, caller: Caller, path: int, name: int) -> None:
        _remove_attribute(caller, self._file(caller, AT_FDCWD, path), name)

    def lremovexattr(self, caller: Caller, path: int, name: int) -> None:
        _remove_attribute(caller, self._file(caller, AT_FDCWD, path, _NOFOLLOW), name)

    def fremovexattr(self, caller: Caller, file: int, name: int) -> None:
        _remove_attribute(caller, self._file(caller, file, None), name)


def _set_times(caller: Caller, file: bytes, times: bytes | None) -> None:
    linux.call("utimensat", AT_FDCWD, file, times, 0)
    caller.succeed()


def _set_attribute(caller: Caller, file: bytes, *attribute: int) -> None:
    name, value, size, flags = attribute[:4]
    if size > _MAX_ATTRIBUTE_BYTES:
        raise failure(errno.E2BIG)
    key = os.fsencode(caller.text(name))
    linux.call("setxattr", file, key, caller.memory(value, size), size, signed(flags))
    caller.succeed()


def _remove_attribute(caller: Caller, file: bytes, name: int) -> None:
    linux.call("removexattr", file, os.fsencode(caller.text(name)))
    caller.succeed()
