"""Files that a program keeps open. Every use is judged again, since the scope may have narrowed."""

import errno
import fcntl
import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import BinaryIO

from pipe_lang.core.deadlines import deadline_in, wait_slice
from pipe_lang.core.failures import os_error, reported
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.state import Core
from pipe_lang.core.streams import MAX_READ_BYTES, try_lock, write_whole
from pipe_lang.drivers.files.files import Files
from pipe_lang.errors import Fault
from pipe_lang.records import replace
from pipe_lang.values import Handle
from pipe_lang.values.room import make_room

_MODES: Mapping[str, int] = MappingProxyType(
    {
        "r": os.O_RDONLY,
        "w": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
        "a": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
        "rw": os.O_RDWR | os.O_CREAT,
        "rw+": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    }
)
_LOCK_RETRY_SECONDS = 0.01


class FileLock(Handle):
    TYPE = "FILE_LOCK"

    def __init__(self, path: str) -> None:
        self.path = path

    def display(self) -> str:
        return f"file-lock:{self.path}"


class OpenFiles:
    def __init__(self, core: Core) -> None:
        self._gate = core.gate
        self._files = files = core.part(Files)
        self._threads = core.threads
        self._numbers = itertools.count(1)
        self._open: dict[int, tuple[BinaryIO, FileAccess]] = {}
        self._locks: dict[FileLock, BinaryIO] = {}
        files.holders.append(self._holds)

    def open(self, path: str, mode: str) -> int:
        if mode not in _MODES:
            raise Fault(f"invalid mode '{mode}'; use {', '.join(_MODES)}")
        access = self._files.admit("file_open", path, write=mode != "r")
        file = self._files.open("file_open", access, _MODES[mode])
        handle = next(self._numbers)
        self._open[handle] = (file, access)
        return handle

    def read(self, handle: int, offset: int, count: int) -> bytes:
        file, access = self._known(handle)
        access = self._files.admit_again("file_read", replace(access, write=False))
        if self._files.hides(access):
            return b""
        self._files.receive(access)
        with reported("read", access.given):
            status = os.fstat(file.fileno())
            # Devices and /proc report no size.
            count = min(count, max(0, status.st_size - offset) if status.st_size else 2**24)
            make_room(count)
            if count > MAX_READ_BYTES:
                raise os_error(errno.EFBIG)
            return os.pread(file.fileno(), count, offset)

    def write(self, handle: int, offset: int, data: bytes) -> None:
        file, path = self._use("file_write", handle, write=True)
        with reported("write", path):
            if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND:
                write_whole(file.fileno(), data, self._gate.chain.limited(None))
                return
            written = os.pwrite(file.fileno(), data, offset)
            while written < len(data):
                written += os.pwrite(file.fileno(), data[written:], offset + written)

    def truncate(self, handle: int, size: int) -> None:
        file, path = self._use("file_truncate", handle, write=True)
        with reported("truncate", path):
            os.ftruncate(file.fileno(), size)

    def sync(self, handle: int) -> None:
        file, path = self._use("file_sync", handle, write=self._known(handle)[1].write)
        with reported("sync", path):
            os.fsync(file.fileno())

    def close_one(self, handle: int) -> None:
        self._known(handle)[0].close()
        self._open.pop(handle, None)

    def lock(self, path: str) -> FileLock:
        access = self._files.admit("file_lock", path, write=True)
        deadline = deadline_in(self._gate.chain.limited(None))
        with reported("lock", path):
            while True:
                file = self._files.open("file_lock", access, os.O_RDWR | os.O_CREAT)
                # A file that was replaced before we got its lock keeps nobody out.
                if try_lock(file) and os.path.samestat(
                    os.fstat(file.fileno()), os.stat(access.real)
                ):
                    break
                file.close()
                self._threads.sleep(min(wait_slice(deadline), _LOCK_RETRY_SECONDS))
        lock = FileLock(path)
        self._locks[lock] = file
        return lock

    def unlock(self, lock: FileLock) -> None:
        if (file := self._locks.pop(lock, None)) is None:
            raise Fault("the lock is already released")
        file.close()

    def close(self) -> None:
        for file in (*self._locks.values(), *(file for file, _ in self._open.values())):
            file.close()

    def _holds(self, _access: FileAccess, status: os.stat_result) -> bool:
        for file, _ in self._open.copy().values():
            # Another task may be closing it.
            with suppress(OSError, ValueError):
                if os.path.samestat(status, os.fstat(file.fileno())):
                    return True
        return False

    def _known(self, handle: int) -> tuple[BinaryIO, FileAccess]:
        if (known := self._open.get(handle)) is None:
            raise Fault(f"invalid handle {handle}")
        return known

    def _use(self, event: str, handle: int, *, write: bool) -> tuple[BinaryIO, str]:
        file, access = self._known(handle)
        self._files.admit_again(event, replace(access, write=write))
        return file, access.given
