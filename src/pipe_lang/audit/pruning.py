"""Removing old trails. A file goes only if both its name and its first line are a trail's."""

import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from pipe_lang.audit.entries import parse_entry
from pipe_lang.audit.refusals import EXCERPT
from pipe_lang.audit.trail_files import SUFFIX
from pipe_lang.core import trail_format
from pipe_lang.core.failures import os_text, reported
from pipe_lang.core.trail import overflow_folder, parts_folder
from pipe_lang.core.trail_parts import parts_in
from pipe_lang.errors import Fault

# What Pipe names by the time of a run. Only such a file is taken for ours when it is empty.
_RUN_NAME = re.compile(rf"[0-9]{{8}}T[0-9]{{6}}\.[0-9]{{3}}Z(-[0-9a-f]{{8}}\{SUFFIX}|\{EXCERPT})")


class Pruning:
    """Removes what was last written before `cutoff`, in seconds since the epoch."""

    def __init__(self, cutoff: float, *, dry_run: bool) -> None:
        self.removed: list[str] = []
        self.size = 0
        self.in_use: list[str] = []
        self.problems: list[str] = []
        self._cutoff = cutoff
        self._dry_run = dry_run

    def prune(self, path: str) -> None:
        """`path` is a folder of trails, or one trail."""
        with reported("prune", path):
            if os.path.isdir(path):
                self._folder(path)
                return
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                if not (os.path.isfile(path) and _is_ours(path, file.fileno())):
                    raise Fault(f"{path} is no audit trail, so nothing was removed")
            self._trail(path)

    def _folder(self, folder: str) -> None:
        names = sorted(os.listdir(folder))
        # A trail that was removed by hand may have left its parts.
        trails = {name.removesuffix(".d") for name in names}
        for name in sorted(each for each in trails if each.endswith((SUFFIX, EXCERPT))):
            if not os.path.islink(path := os.path.join(folder, name)):
                self._trail(path)

    def _trail(self, path: str) -> None:
        beside = overflow_folder(path)
        if all(list(self._parts(parts_folder(path)))):
            self._remove(os.path.realpath(path) if os.path.islink(path) else path)
        if os.path.isdir(beside) and not os.path.islink(beside):
            before = len(self.removed)
            self._folder(beside)
            if not self._dry_run and (len(self.removed) > before or not os.path.lexists(path)):
                with suppress(OSError):
                    os.rmdir(beside)

    def _parts(self, folder: str) -> Iterator[bool]:
        """Whether each trail's parts are all gone. It stops at one that stays, to leave no gap."""
        parts = [] if os.path.islink(folder) else parts_in(folder)
        for _, of_trail in groupby(parts, key=lambda part: part.trail):
            yield all(self._remove(os.path.join(folder, part.name)) for part in of_trail)

    def _remove(self, path: str) -> bool:
        try:
            status = os.lstat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_mtime >= self._cutoff:
                return False
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                if not _is_ours(path, file.fileno()):
                    return False
                # A run holds this lock for as long as it writes.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                now = os.lstat(path)
                is_held = os.path.samestat(now, os.fstat(file.fileno()))
                if not is_held or now.st_mtime >= self._cutoff:
                    return False
                if not self._dry_run:
                    os.unlink(path)
        except BlockingIOError:
            self.in_use.append(path)
        except FileNotFoundError:
            return True
        except OSError as error:
            self.problems.append(f"cannot remove {path}: {os_text(error)}")
        else:
            self.removed.append(path)
            self.size += status.st_size
            return True
        return False


def _is_ours(path: str, descriptor: int) -> bool:
    with open(descriptor, "rb", closefd=False) as file:
        line = file.readline(trail_format.MAX_LINE_BYTES + 1).rstrip(b"\r\n")
    if not os.fstat(descriptor).st_size:
        return _RUN_NAME.fullmatch(os.path.basename(path)) is not None
    with suppress(Fault):
        return trail_format.is_unchanged(line) and parse_entry(line, 1, 0) is not None
    return False
