"""Replacing a file so that a reader, a full disk or a kill finds it old or new, and whole.

The new content goes into a draft in the same folder, which is then renamed over the file. Where
Linux allows it, the draft has no name until it is complete, so a kill leaves nothing behind.
A named draft is `.pipe-draft-N` and is locked by its writer. The next writer that wants the name
removes one that is not locked. Everything here raises OSError.
"""

import errno
import fcntl
import itertools
import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Self, TypeAlias

from pipe_lang.core.locations import holding_folder
from pipe_lang.core.streams import BLOCK_BYTES, blocks, try_lock, write_whole

# Holds a file's folder, and gives its descriptor and the file's name in it.
Place: TypeAlias = Callable[[], AbstractContextManager[tuple[int, str]]]

_LOCK_RETRY_SECONDS = 0.001
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# The kernel ties these to the content, and drops or recomputes them on a write.
_CONTENT_ATTRIBUTES = ("security.capability", "security.ima", "security.evm")


class Draft:
    """A new file in `folder`, which disappears unless it is published."""

    def __init__(self, folder: int, mode: int, *, named: bool = False) -> None:
        self._folder = folder
        self._name: str | None = None
        self.descriptor = -1
        if not named and hasattr(os, "O_TMPFILE"):
            with suppress(OSError):
                self.descriptor = os.open(".", os.O_TMPFILE | os.O_RDWR, mode, dir_fd=folder)
                _mark_in_use(self.descriptor)
        if self.descriptor < 0:
            self._take_name(lambda name: self._create(name, mode))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._name and _is_named(self.descriptor, self._folder, self._name):
            with suppress(OSError):
                os.unlink(self._name, dir_fd=self._folder)
        os.close(self.descriptor)

    def write(self, pieces: Iterable[bytes], *, sync: bool = False) -> None:
        for piece in pieces:
            write_whole(self.descriptor, piece, None)
        if sync:
            os.fsync(self.descriptor)
        # A network file system reports a failed write only when a descriptor is closed.
        os.close(os.dup(self.descriptor))

    def imitate(self, file: int) -> None:
        """Take the owner, mode and extended attributes of `file`. Access lists are among those."""
        its, ours = os.fstat(file), os.fstat(self.descriptor)
        wanted, present = _attributes(file), _attributes(self.descriptor)
        if (its.st_uid, its.st_gid) != (ours.st_uid, ours.st_gid):
            os.fchown(self.descriptor, its.st_uid, its.st_gid)
        for name in present.keys() - wanted.keys():
            os.removexattr(self.descriptor, name)
        for name, value in wanted.items() - present.items():
            os.setxattr(self.descriptor, name, value)
        os.fchmod(self.descriptor, stat.S_IMODE(its.st_mode))

    def publish(self, folder: int, name: str) -> None:
        if not self._name:
            try:
                # A new file needs no rename, so its draft never has a name of its own.
                with suppress(FileExistsError):
                    self._link(folder, name)
                    return
                self._take_name(lambda name: self._link(self._folder, name))
            except OSError as error:
                if error.errno in _NO_ROOM:
                    raise
                # There is no /proc, or a jail forbids the link.
                with Draft(self._folder, 0o600, named=True) as copy:
                    copy.imitate(self.descriptor)
                    copy.write(_from_start(self.descriptor))
                    copy.publish(folder, name)
                return
        assert self._name
        os.replace(self._name, name, src_dir_fd=self._folder, dst_dir_fd=folder)
        self._name = None

    def _take_name(self, make: Callable[[str], None]) -> None:
        for number in itertools.count():
            name = f".pipe-draft-{number}"
            _remove_if_abandoned(self._folder, name)
            with suppress(FileExistsError):
                make(name)
                self._name = name
                return

    def _link(self, folder: int, name: str) -> None:
        os.link(f"/proc/self/fd/{self.descriptor}", name, dst_dir_fd=folder)

    def _create(self, name: str, mode: int) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        self.descriptor = os.open(name, flags, mode, dir_fd=self._folder)
        # Until it is locked, another writer can take it for abandoned.
        if not (_mark_in_use(self.descriptor) and _is_named(self.descriptor, self._folder, name)):
            os.close(self.descriptor)
            raise FileExistsError


def replace_content(
    file: int, place: Place, pieces: Iterable[bytes], *, sync: bool = False
) -> None:
    """Replace the regular `file`, which is open for writing. Nothing else about it changes."""
    with place() as (folder, _):
        held = os.dup(folder)
    try:
        if draft := _stand_in(file, held):
            with draft:
                draft.write(pieces, sync=sync)
                try:
                    with place() as destination:
                        draft.publish(*destination)
                except OSError as error:
                    if error.errno in _NO_ROOM:
                        raise
                    # Such as a file that is a mount point, as in a container.
                    write_in_place(file, _from_start(draft.descriptor))
        else:
            write_in_place(file, pieces)
    finally:
        os.close(held)


def replace_file(path: str, pieces: Iterable[bytes], mode: int | None = None) -> None:
    """For the operator's files. With no `mode` it is its owner's alone. A link is replaced."""
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    with holding_folder(real) as (folder, name), Draft(folder, 0o600) as draft:
        if mode is not None:
            os.fchmod(draft.descriptor, mode)
        draft.write(pieces, sync=True)
        draft.publish(folder, name)


def write_in_place(file: int, pieces: Iterable[bytes]) -> None:
    """A full disk or a failing source leaves `file` as it was. A kill or a reader may see a mix."""
    if isinstance(pieces, list):
        _overwrite(file, pieces, sum(map(len, pieces)))
        return
    import tempfile

    # The size is known only once the source has ended.
    with tempfile.SpooledTemporaryFile(64 * BLOCK_BYTES) as spool:
        for piece in pieces:
            spool.write(piece)
        size = spool.tell()
        spool.seek(0)
        _overwrite(file, iter(lambda: spool.read(BLOCK_BYTES), b""), size)


def _overwrite(file: int, pieces: Iterable[bytes], size: int) -> None:
    status = os.fstat(file)
    try:
        _reserve(file, status, size)
    except OSError:
        os.ftruncate(file, status.st_size)
        raise
    os.lseek(file, 0, os.SEEK_SET)
    for piece in pieces:
        write_whole(file, piece, None)
    os.ftruncate(file, size)


def _reserve(file: int, status: os.stat_result, size: int) -> None:
    # A file of /proc or /sys takes no space, and would take any write for a setting.
    if not size or not os.fstatvfs(file).f_blocks:
        return
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file, 0, size)
            return
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
    os.lseek(file, status.st_size, os.SEEK_SET)
    for start in range(status.st_size, size, BLOCK_BYTES):
        write_whole(file, bytes(min(BLOCK_BYTES, size - start)), None)


def _stand_in(file: int, folder: int) -> Draft | None:
    """A draft that can take the place of `file`, if there can be one."""
    # Its other names, and a lock that someone holds on it, would stay with the old file.
    if os.fstat(file).st_nlink > 1:
        return None
    if not _mark_in_use(file):
        # A writer that looks for abandoned drafts may hold it for a moment.
        time.sleep(_LOCK_RETRY_SECONDS)
        if not _mark_in_use(file):
            return None
    try:
        draft = Draft(folder, 0o600)
    except OSError:
        return None
    try:
        draft.imitate(file)
    except OSError:
        draft.__exit__()
        return None
    return draft


def _mark_in_use(file: int) -> bool:
    """Take a shared lock. False if someone holds the exclusive one."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _remove_if_abandoned(folder: int, name: str) -> None:
    with suppress(OSError):
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISREG(status.st_mode):
            access = os.O_WRONLY if status.st_mode & stat.S_IWUSR else os.O_RDONLY
            file = os.open(name, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                if try_lock(file) and _is_named(file, folder, name):
                    os.unlink(name, dir_fd=folder)
            finally:
                os.close(file)


def _is_named(file: int, folder: int, name: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file), os.lstat(name, dir_fd=folder))
    except OSError:
        return False


def _from_start(file: int) -> Iterable[bytes]:
    os.lseek(file, 0, os.SEEK_SET)
    return blocks(file, None)


def _attributes(file: int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(file, name) for name in names if name not in _CONTENT_ATTRIBUTES}
