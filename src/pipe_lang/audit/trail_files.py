"""Finding and reading past trails, and saving a page. The operator asks for these, no program."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from pipe_lang.core.environment import Environment
from pipe_lang.core.failures import reported
from pipe_lang.core.masking import Masker
from pipe_lang.core.trail import overflow_folder, parts_folder, trail_folder
from pipe_lang.core.trail_format import LINE_START, MAX_LINE_BYTES
from pipe_lang.core.trail_parts import Part, part_opening_with, parts_in
from pipe_lang.drivers.files.drafts import replace_file
from pipe_lang.errors import Fault

SUFFIX = ".jsonl"
_POLL_SECONDS = 0.1


def usual_folder() -> str:
    return trail_folder(Environment(None, None, Masker()).state_folder)


def past_trails(folder: str, suffixes: tuple[str, ...] = (SUFFIX,)) -> list[str]:
    """The newest first: a trail's name starts with the time at which its run began."""
    with reported("open", folder):
        names = os.listdir(folder) if os.path.lexists(folder) else []
    return [os.path.join(folder, n) for n in sorted(names, reverse=True) if n.endswith(suffixes)]


def overflow_note(path: str) -> str:
    """What a reader of this file must know to see every run that was told to write it."""
    folder = overflow_folder(path)
    if not (os.path.isdir(folder) and past_trails(folder)):
        return ""
    return f"runs that found {path} in use have trails of their own; see pipe audit list {folder}"


def find_trail(name: str | None) -> str:
    """A file, a run as `pipe audit list` names it, or by default the latest run."""
    if name is not None:
        listed = os.path.join(usual_folder(), name + SUFFIX)
        return listed if not os.path.lexists(name) and os.path.isfile(listed) else name
    if trails := past_trails(folder := usual_folder()):
        return trails[0]
    raise Fault(
        f"there is no trail in {folder}; give a profile audit_log: true, "
        "or name the file that --audit-file wrote"
    )


def read_lines(path: str, on_idle: Callable[[], None] | None = None) -> Iterator[bytes]:
    """Of every part that is left, oldest first.

    With `on_idle`, which is called before each wait, this follows the trail and never ends.
    """
    done = 0
    while True:
        with reported("open", path):
            file = open(path, "rb")  # noqa: SIM115
        with file:
            newest = _part_of(path, file)
            for part in _earlier_parts(path, file, newest, after=done):
                # Pruning takes the oldest first, and a gap would show in the chain.
                with reported("read", part), suppress(FileNotFoundError), open(part, "rb") as old:
                    yield from _lines(part, old)
            yield from _lines(path, file, whole_only=on_idle is not None)
            if not (on_idle and file.seekable()):
                return
            while not _has_rolled_over(path, file):
                on_idle()
                time.sleep(_POLL_SECONDS)
                yield from _lines(path, file, whole_only=True)
            yield from _lines(path, file)
            done = (_part_of(path, file) or Part("", 0)).number


def _lines(path: str, file: BinaryIO, *, whole_only: bool = False) -> Iterator[bytes]:
    while True:
        with reported("read", path):
            line = file.readline(MAX_LINE_BYTES + len(b"\r\n"))
        if len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
            raise Fault(f"{path} is no audit trail: a line passes {MAX_LINE_BYTES >> 20} MiB")
        if whole_only and not line.endswith(b"\n") and file.seekable():
            # The rest of the line may be on its way, or the writer may take it back.
            file.seek(-len(line), os.SEEK_CUR)
            return
        if not line:
            return
        yield line


def _part_of(path: str, file: BinaryIO) -> Part | None:
    """Which part of its trail an open file is, if that trail can have others."""
    if not (file.seekable() and os.path.isdir(parts_folder(path))):
        return None
    with reported("read", path):
        place = file.tell()
        file.seek(0)
        part = part_opening_with(file.readline(MAX_LINE_BYTES + 1))
        file.seek(place)
    return part


def _earlier_parts(path: str, file: BinaryIO, newest: Part | None, *, after: int) -> Iterator[str]:
    """Also any that claim to be later, so that a newest part that was put back is found out."""
    folder = parts_folder(path)
    with reported("open", folder):
        parts = parts_in(folder) if newest else []
    for part in parts:
        if newest and part.trail == newest.trail and part.number > after:
            if _is_same(whole := os.path.join(folder, part.name), file):
                # It has rolled over since it was opened.
                return
            yield whole


def _has_rolled_over(path: str, file: BinaryIO) -> bool:
    with reported("follow", path):
        status = os.stat(path)
    if os.path.samestat(status, os.fstat(file.fileno())):
        if status.st_size >= file.tell():
            return False
    elif (part := _part_of(path, file)) and _is_same(f"{parts_folder(path)}/{part.name}", file):
        return True
    raise Fault(f"{path} was replaced or shortened while it was being followed")


def _is_same(path: str, file: BinaryIO) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    return False


def save_page(path: str, pieces: Iterable[str], trail: str) -> None:
    """Write all of it or nothing, for its owner alone, as the trail is."""
    with reported("write", path):
        if os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "wb") as stream:
                stream.writelines(map(str.encode, pieces))
            return
        if _is_a_trail(path, trail):
            raise Fault(f"{path} is an audit trail; give --html another file to write")
        replace_file(os.path.realpath(path), map(str.encode, pieces))


def _is_a_trail(path: str, trail: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(LINE_START)) == LINE_START or os.path.samefile(path, trail)
    return False
