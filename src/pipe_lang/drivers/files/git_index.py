"""Git's index, as far as is needed to make git pass over a tracked file (gitformat-index(5))."""

import hashlib
import os
import struct
from collections.abc import Collection
from typing import NamedTuple

_EXTENDED, _STAGE, _SKIP_WORKTREE = 0x4000, 0x3000, 0x4000
# These extensions hold offsets, and git does without them.
_OFFSETS = (b"EOIE", b"IEOT")


class _Entry(NamedTuple):
    name: str
    # Its status and object name.
    start: bytes
    flags: int
    more_flags: int
    # Its name as stored, which in version 4 depends on the entry before.
    stored: bytes


class Index:
    """Raises ValueError for what is no index, or is split over two files."""

    def __init__(self, data: bytes, algorithm: str) -> None:
        self._algorithm = algorithm
        self._entries: list[_Entry] = []
        self._extensions = b""
        try:
            self._read(data, hashlib.new(algorithm, usedforsecurity=False).digest_size)
        except (struct.error, IndexError):
            raise ValueError("the index is cut short") from None

    @property
    def compared(self) -> list[str]:
        """The paths that git compares with the work tree."""
        return [
            entry.name
            for entry in self._entries
            if not (entry.flags & _STAGE or entry.more_flags & _SKIP_WORKTREE)
        ]

    def forget_times(self, names: Collection[str], *, since: int) -> None:
        """Git reads even a skipped file whose time matches, if that is as late as the index's."""
        for at, (name, start, *_) in enumerate(self._entries):
            if name in names and int.from_bytes(start[8:12]) >= since:
                self._entries[at] = self._entries[at]._replace(start=bytes(16) + start[16:])

    def with_skipping(self, names: Collection[str], *, skip: bool) -> bytes:
        """The file, with the skip-worktree bit of these paths set or cleared."""
        parts, version = [], 4 if self._version == 4 else 2
        for name, start, flags, more_flags, stored in self._entries:
            if name in names and not flags & _STAGE:
                more_flags = more_flags & ~_SKIP_WORKTREE | _SKIP_WORKTREE * skip
            if more_flags:
                version = max(version, 3)
                entry = start + struct.pack(">HH", flags | _EXTENDED, more_flags) + stored
            else:
                entry = start + struct.pack(">H", flags & ~_EXTENDED) + stored
            parts.append(entry + bytes(1 if version == 4 else 8 - len(entry) % 8))
        data = b"".join([b"DIRC", struct.pack(">II", version, len(parts)), *parts])
        data += self._extensions
        return data + hashlib.new(self._algorithm, data, usedforsecurity=False).digest()

    def _read(self, data: bytes, hash_size: int) -> None:
        signature, self._version, count = struct.unpack_from(">4sII", data)
        if signature != b"DIRC" or self._version not in (2, 3, 4):
            raise ValueError("it is no index")
        at, name = 12, b""
        for _ in range(count):
            flags_at = at + 40 + hash_size
            flags, more_flags = struct.unpack_from(">HH", data, flags_at)
            stored_at = text_at = flags_at + (4 if flags & _EXTENDED else 2)
            dropped = len(name)
            if self._version == 4:
                dropped, text_at = _number_at(data, stored_at)
            end = data.index(0, text_at)
            name = name[: len(name) - dropped] + data[text_at:end]
            more_flags *= bool(flags & _EXTENDED)
            stored = data[stored_at:end]
            self._entries.append(
                _Entry(os.fsdecode(name), data[at:flags_at], flags, more_flags, stored)
            )
            at = end + (1 if self._version == 4 else 8 - (end - at) % 8)
        while at < len(data) - hash_size:
            kind, size = struct.unpack_from(">4sI", data, at)
            if kind == b"link":
                raise ValueError("the index is split")
            self._extensions += b"" if kind in _OFFSETS else data[at : at + 8 + size]
            at += 8 + size


def _number_at(data: bytes, at: int) -> tuple[int, int]:
    """A number in git's variable-width form, and where it ends."""
    number = -1
    for end in range(at, at + 4):
        number = (number + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return number, end + 1
    raise ValueError("a name is too long")
