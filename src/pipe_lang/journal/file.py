"""A journal's file: JSON Lines, in which each entry has its number and a running checksum."""

import json
import os
import stat
import zlib
from typing import Any

from pipe_lang.core.failures import reported
from pipe_lang.core.streams import try_lock
from pipe_lang.errors import Fault
from pipe_lang.values.fields import json_object

FORMAT_VERSION = 1
Entry = dict[str, Any]

_HEADER = {"type": "pipe-journal", "v": FORMAT_VERSION}
_FLAGS = {
    "record": os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL,
    "resume": os.O_RDWR | os.O_APPEND | os.O_CREAT,
    "approve": os.O_RDWR | os.O_APPEND,
    "replay": os.O_RDONLY,
}


class JournalFile:
    """Opening an existing file changes nothing in it. Only the first `append` does."""

    def __init__(self, path: str, shown_as: str, mode: str) -> None:
        self.name = shown_as
        # Those that were there on opening, less the header.
        self.entries: list[Entry] = []
        self.count = self._sum = self._size = 0
        # A line feed, if the last whole entry lacks its own.
        self._owed = b""
        self._is_torn = False
        if mode == "record" and os.path.lexists(path):
            raise Fault(f"{shown_as} exists; remove it, or go on with it by --resume")
        with reported("open", shown_as):
            self._descriptor = os.open(path, _FLAGS[mode] | os.O_NONBLOCK, 0o600)
        try:
            self._load(mode)
        except BaseException:
            self.close()
            raise

    def append(self, fields: Entry) -> Entry:
        """The caller holds a lock. A kill leaves the entry whole, or torn and so ignored."""
        entry, total = self._sealed(fields)
        line = self._owed + _line(entry) + b"\n"
        with reported("write", self.name):
            if self._is_torn:
                os.ftruncate(self._descriptor, self._size)
            self._is_torn, rest = True, memoryview(line)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        self.count, self._sum, self._size = entry["n"], total, self._size + len(line)
        self._is_torn, self._owed = False, b""
        return entry

    def flaw(self, number: int, what: str) -> Fault:
        return Fault(f"{self.name}: entry {number} {what}")

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _sealed(self, fields: Entry) -> tuple[Entry, int]:
        entry = {"n": self.count + 1, **fields}
        total = zlib.crc32(json.dumps(entry, sort_keys=True).encode(), self._sum)
        return entry | {"sum": f"{total:08x}"}, total

    def _load(self, mode: str) -> None:
        if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            raise Fault(f"{self.name} is no regular file, so it can be no journal")
        if mode != "replay" and not try_lock(self._descriptor):
            raise Fault(f"{self.name} is in use by another run; wait for that to end")
        with reported("read", self.name), open(self._descriptor, "rb", closefd=False) as file:
            for line in file:
                if line.strip():
                    self._take(line)
                self._size += 0 if self._is_torn else len(line)
        if not self.count and mode in ("replay", "approve"):
            raise Fault(f"{self.name} is empty; write a journal with --record or --resume")
        if not self.count:
            with reported("open", self.name):
                os.fchmod(self._descriptor, 0o600)
            self.append(_HEADER)

    def _take(self, line: bytes) -> None:
        entry, is_ended, number = json_object(line), line.endswith(b"\n"), self.count + 1
        start = b'{"n":%d,' % number if self.count else _line(self._sealed(_HEADER)[0])
        # Only the start of one entry is dropped, never several whose line ends were changed.
        is_start = start.startswith(line[: len(start)] if self.count else line)
        if entry is None and not is_ended and is_start and b"\r" not in line:
            self._is_torn = True
            return
        if not self.count:
            if entry is None or entry.get("type") != _HEADER["type"]:
                raise self.flaw(1, "is not the start of a Pipe journal; name another file")
            if entry.get("v") != FORMAT_VERSION:
                raise self.flaw(1, f"is of another version than {FORMAT_VERSION}; upgrade Pipe")
        fields = {key: value for key, value in (entry or {}).items() if key not in ("n", "sum")}
        sealed, total = self._sealed(fields)
        if sealed != entry:
            raise self.flaw(
                number, "is damaged or missing; restore the file, or keep only the lines before it"
            )
        self.entries += [sealed] if self.count else []
        self.count, self._sum, self._owed = number, total, b"" if is_ended else b"\n"


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, separators=(",", ":")).encode()
