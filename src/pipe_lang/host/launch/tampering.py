"""Noticing that a protected path has changed, for what a back end could not prevent."""

import os
import stat
from collections.abc import Iterator
from itertools import islice

from pipe_lang.host.fs.locations import status_of
from pipe_lang.policy.launch_plan import Plan
from pipe_lang.policy.paths import within

# Enough for a hooks folder. Going through a whole Python installation would cost every command.
_MAX_ENTRIES = 64

_Marks = dict[str, tuple[int, ...]]


class Snapshot:
    def __init__(self, plan: Plan | None) -> None:
        # We write trails ourselves, and the private folders are there to be written.
        ours = (*plan.trails, *plan.private) if plan else ()
        self._paths = [
            path
            for path in (plan.protected if plan else ())
            if plan and plan.protection(path) and not any(within(own, path) for own in ours)
        ]
        self._marks = self._take()

    def changes(self) -> list[str]:
        """The paths that differ since the last look."""
        before, self._marks = self._marks, self._take()
        return sorted({path for path, _ in before.items() ^ self._marks.items()})

    def _take(self) -> _Marks:
        return {path: mark for top in self._paths for path, mark in _marks(top)}


def _marks(top: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    for path in (top, *_entries(top)):
        if (status := status_of(path)) and not stat.S_ISDIR(status.st_mode):
            yield path, (status.st_ino, status.st_size, status.st_ctime_ns)


def _entries(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            found = [entry.path for entry in islice(entries, _MAX_ENTRIES + 1)]
    except OSError:
        return []
    return found if len(found) <= _MAX_ENTRIES else []
