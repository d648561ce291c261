"""Replacing the content of a person's file, and nothing else about it."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress

from pipe_lang.errors import Fault
from pipe_lang.host.failures import os_error, os_text, reported


def rewrite(path: str, data: bytes) -> None:
    """All of `data` is on disk, in a draft, before the file is touched."""
    real = os.path.realpath(path)
    with reported("write", path):
        if not os.path.isfile(real):
            raise Fault(f"{path} is not a regular file; to format a stream, use `pipe fmt -`")
        # A rename would get past a read-only mode.
        if not os.access(real, os.W_OK):
            raise os_error(errno.EACCES)
        descriptor, draft = tempfile.mkstemp(prefix=".pipe-fmt-", dir=os.path.dirname(real))
        try:
            _fill(descriptor, data)
            if _can_stand_in(draft, real):
                os.replace(draft, real)
                return
            descriptor = os.open(real, os.O_WRONLY)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        # If this is cut short, the draft stays as the whole copy.
        try:
            _fill(descriptor, data)
        except OSError as error:
            raise Fault(f"write {path}: {os_text(error)}; its whole text is in {draft}") from None
        os.unlink(draft)


def _fill(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb") as file:
        file.write(data)
        file.truncate()
        os.fsync(descriptor)


def _can_stand_in(draft: str, real: str) -> bool:
    """Give the draft the file's owner and mode. It cannot be given the file's other names."""
    status = os.stat(real)
    if status.st_nlink > 1:
        return False
    try:
        os.chown(draft, status.st_uid, status.st_gid)
    except OSError:
        return False
    shutil.copystat(real, draft)
    os.utime(draft)
    return True
