"""The closed parts of a trail that has rolled over, which the writer and the readers agree on.

The newest entries are always in the file that was named. The earlier ones are in
`FILE.d/ID-NUMBER.part`, where the id tells them from those of a trail that had the name before.
Each part but the first opens with an entry that has the id and its number, chained like any other.
"""

import json
import os
import re
from contextlib import suppress

from pipe_lang.core import trail_format
from pipe_lang.records import NamedTuple

LAYOUT_VERSION = 1
PART_NAME = re.compile(r"([0-9a-f]{16})-([0-9]{6,})\.part")


class Part(NamedTuple):
    trail: str
    number: int

    @property
    def name(self) -> str:
        return f"{self.trail}-{self.number:06}.part"

    @property
    def field(self) -> dict[str, object]:
        """The value of `rolled` in the entry that opens it."""
        return {"v": LAYOUT_VERSION, "trail": self.trail, "part": self.number}


def part_in(field: object) -> Part | None:
    match field:
        case {"v": 1, "trail": str(trail), "part": int(number)} if number > 1:
            return Part(trail, number) if PART_NAME.fullmatch(Part(trail, number).name) else None
    return None


def part_opening_with(first_line: bytes) -> Part:
    line = first_line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    with suppress(ValueError, RecursionError, AttributeError):
        if part := part_in(json.loads(line).get("rolled")):
            return part
    return Part(trail_format.digest(line)[:16], 1)


def parts_in(folder: str) -> list[Part]:
    """Each trail's, oldest first. Raises OSError."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    found = filter(None, map(PART_NAME.fullmatch, names))
    return sorted(Part(each[1], int(each[2])) for each in found)


def roll(path: str, old: int, closed: str, opening: bytes) -> int:
    """Keep the open file `old` as `closed`, and put a locked one that holds `opening` at `path`.

    Whenever it fails or is killed, `path` is a whole trail. Raises OSError.
    """
    import fcntl

    status, draft = os.fstat(old), f"{closed}.next"
    if not os.path.samestat(os.lstat(path), status):
        raise FileNotFoundError(path)
    os.makedirs(os.path.dirname(closed), 0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(draft)
    new = os.open(draft, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        fcntl.flock(new, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Whoever was let read the trail, such as a log shipper's group, can read on.
        with suppress(PermissionError):
            os.fchown(new, status.st_uid, status.st_gid)
            os.fchmod(new, status.st_mode & 0o777)
        if os.write(new, opening) < len(opening):
            raise OSError("the disk is full")
        os.fsync(old)
        os.fsync(new)
        try:
            os.link(path, closed)
        except FileExistsError:
            if not os.path.samestat(os.lstat(closed), status):
                raise
        os.rename(draft, path)
    except BaseException:
        os.close(new)
        with suppress(OSError):
            os.unlink(draft)
        raise
    return new
