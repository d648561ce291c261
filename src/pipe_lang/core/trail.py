"""The audit trail: a JSON Lines file in which each line holds the hash of the line before."""

from __future__ import annotations

import os
import stat
import threading
import time
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from pipe_lang.core import trail_format
from pipe_lang.core.failures import os_text
from pipe_lang.core.locations import names_a_folder, names_of
from pipe_lang.core.masking import Masker
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Fault, Refusal

if TYPE_CHECKING:
    from pipe_lang.core.policy.profile import Profile

ENTRY_FIELDS = ("decision", "detail", "event", "profile", "time")
_BLOCK_BYTES = 64 * 1024
PART_SIZE_VARIABLE = "PIPE_AUDIT_PART_SIZE"
_PART_BYTES = 64 * 1024 * 1024
_LEAST_PART_BYTES = 1024


def trail_folder(state_folder: str) -> str:
    return os.path.join(state_folder, "audit")


def overflow_folder(chosen_path: str) -> str:
    """Where a run keeps its trail if another run is writing the file that was chosen."""
    return f"{chosen_path}.d"


def parts_folder(path: str) -> str:
    """Where the earlier parts of a trail are, by whichever name it is known."""
    return overflow_folder(os.path.realpath(path) if os.path.islink(path) else path)


def part_size(variables: Mapping[str, str]) -> int:
    """The size at which a trail rolls over."""
    if not (text := variables.get(PART_SIZE_VARIABLE)):
        return _PART_BYTES
    from pipe_lang.core.policy.keys.limits import parse_size

    with suppress(ValueError):
        if (size := parse_size(text)) >= _LEAST_PART_BYTES:
            return size
    raise Fault(f"{PART_SIZE_VARIABLE} must be a size of 1K or more, such as 64M, not '{text}'")


class TrailUnwritable(Refusal):
    """An effect is refused because its entry cannot be written."""


class Trail:
    """One run's entries. It alone writes its file, which it opens for the first of them."""

    def __init__(
        self,
        state_folder: str,
        chosen_path: str | None,
        masker: Masker,
        script: str | None,
        part_bytes: int = _PART_BYTES,
    ) -> None:
        self.folder = trail_folder(state_folder)
        self.script = script
        self.path = chosen_path
        self.always_on = chosen_path is not None
        self.lock = threading.RLock()
        self._chosen_path = chosen_path
        # Whether a folder was chosen, in which each run has a file of its own.
        self.is_in_chosen_folder = bool(
            chosen_path and (names_a_folder(chosen_path) or os.path.isdir(chosen_path))
        )
        self._masker = masker
        # Where trails are kept, those of other runs too, by every name on the way there.
        self.names = names_of(self.folder)
        if chosen_path:
            self.names |= names_of(chosen_path)
        if chosen_path and not self.is_in_chosen_folder:
            self.names |= names_of(overflow_folder(chosen_path)) | names_of(
                parts_folder(chosen_path)
            )
        self._descriptor: int | None = None
        self._identity: tuple[int, int] | None = None
        self._part_bytes = self._rolls_at = part_bytes
        # The closed parts that hold this run's entries, each with where those start and end.
        self._closed_parts: list[tuple[str, int, int]] = []
        self._closed_identities: dict[tuple[int, int], str] = {}
        # This run's part of the file.
        self._start = self._end = 0
        self.count = 0
        self._started = _timestamp()
        self._links = {"prev": trail_format.FIRST_HASH}
        # A line feed, if an earlier run left its last line without one.
        self._owed = b""
        self._last_profile_id = 0
        self._closed = False

    @cached_property
    def _profile_ids(self) -> MutableMapping[Profile, int]:
        """Used under the lock only."""
        from weakref import WeakKeyDictionary

        return WeakKeyDictionary()

    @property
    def last_hash(self) -> str:
        return self._links["prev"]

    def is_file(self, status: os.stat_result) -> bool:
        identity = (status.st_dev, status.st_ino)
        if part := self._closed_identities.get(identity):
            # Once it is pruned, another file may get its inode.
            return os.path.lexists(part)
        return identity == self._identity

    def open(self) -> int:
        """Make sure that entries can be written, or refuse."""
        with self.lock:
            if self._closed:
                raise Refusal("the run has ended")
            if self._descriptor is None:
                try:
                    self._descriptor = self._open()
                except OSError as error:
                    raise self._unwritable(os_text(error)) from None
            return self._descriptor

    def record(self, fields: Mapping[str, Any], chain: Chain) -> None:
        """Append an entry. `fields` are harmless already."""
        with self.lock:
            descriptor = self.open()
            if self._end >= self._rolls_at and not self._owed:
                self._roll_over(fields["profile"], chain)
                descriptor = self.open()
            line, new_ids = self._line(fields, chain)
            self._append(descriptor, self._owed + line + b"\n")
            self._start += len(self._owed)
            self._owed = b""
            self._note_written(line, new_ids)

    def entries(self) -> Iterator[dict[str, str]]:
        """This run's entries so far, read back, less the endings and the parts that were pruned."""
        with self.lock:
            stretches = list(self._closed_parts)
            newest = os.dup(self.open()) if self._end > self._start else None
            start, end = self._start, self._end
        try:
            for path, *stretch in stretches:
                with suppress(FileNotFoundError), open(path, "rb") as part:
                    yield from self._entries_in(part.fileno(), *stretch)
            if newest is not None:
                yield from self._entries_in(newest, start, end)
        finally:
            if newest is not None:
                os.close(newest)

    def _entries_in(self, descriptor: int, offset: int, end: int) -> Iterator[dict[str, str]]:
        import json

        rest = b""
        while offset < end:
            block = os.pread(descriptor, min(_BLOCK_BYTES, end - offset), offset)
            offset += len(block)
            *lines, rest = (rest + block).split(b"\n")
            try:
                if not block:
                    raise ValueError
                for entry in map(json.loads, lines):
                    if entry["event"] not in (*trail_format.ENDINGS, trail_format.ROLLED):
                        yield {name: entry[name] for name in ENTRY_FIELDS}
            except (ValueError, KeyError, TypeError):
                raise Refusal(f"something else has changed the audit trail '{self.path}'") from None

    def close(self) -> None:
        with self.lock:
            self._closed = True
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _line(self, fields: Mapping[str, Any], chain: Chain) -> tuple[bytes, dict[Profile, int]]:
        """The next entry, and the ids of the profiles that it is the first to state."""
        entry = {"v": trail_format.FORMAT_VERSION, "seq": self.count + 1, "time": _timestamp()}
        entry |= fields
        # A part may outlast those before it, so it says again whose run it is, and under what.
        opens_part = "rolled" in fields
        if opens_part or not self.count:
            script = trail_format.harmless(self.script, self._masker)
            entry |= {"script": script, "started": self._started}
        ids: list[int] = []
        new_ids: dict[Profile, int] = {}
        for link in chain:
            known = None if opens_part else self._profile_ids.get(link.profile)
            unused = self._last_profile_id + len(new_ids) + 1
            ids.append(known or new_ids.setdefault(link.profile, unused))
        if chain:
            entry["chain"] = ids
            entry |= self._about(chain, new_ids, fields)
        entry |= self._links
        line = trail_format.line_of(entry)
        if len(line) > trail_format.MAX_LINE_BYTES:
            raise Refusal("the profiles in force are too large to log", "state fewer rules")
        return line, new_ids

    def _note_written(self, line: bytes, new_ids: Mapping[Profile, int]) -> None:
        self.count += 1
        self._links = {"prev": trail_format.digest(line)}
        if new_ids:
            self._profile_ids.update(new_ids)
            self._last_profile_id += len(new_ids)

    def _roll_over(self, profile: str, chain: Chain) -> None:
        """Where that cannot be done, as in a folder that is not ours, the file just grows."""
        from pipe_lang.core.trail_parts import part_opening_with, roll

        old, path = self.open(), os.path.realpath(self.path or "")
        self._rolls_at = self._end + self._part_bytes
        try:
            self._check_untouched(old)
            with open(old, "rb", closefd=False) as file:
                file.seek(0)
                part = part_opening_with(file.readline(trail_format.MAX_LINE_BYTES + 1))
            closed = os.path.join(overflow_folder(path), part.name)
            new = part._replace(number=part.number + 1)
            fields = {"event": trail_format.ROLLED, "decision": "allow", "profile": profile}
            about = {"detail": f"part {new.number}", "rolled": new.field}
            line, new_ids = self._line(fields | about, chain)
            self._descriptor = roll(path, old, closed, line + b"\n")
        except (OSError, Refusal):
            return
        os.close(old)
        self._closed_parts.append((closed, self._start, self._end))
        self._closed_identities[self._identity or (0, 0)] = closed
        status = os.fstat(self._descriptor)
        self._identity = (status.st_dev, status.st_ino)
        self._closed_identities.pop(self._identity, None)
        self._start, self._end = 0, status.st_size
        self._rolls_at = self._end + self._part_bytes
        self._profile_ids.clear()
        self._note_written(line, new_ids)

    def _about(
        self, chain: Chain, new_ids: Mapping[Profile, int], fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        """What the new profiles state, and how far this entry uses up those in force."""
        about: dict[str, Any] = {}
        if new_ids:
            stated = [
                {"id": n, "name": p.name, "keys": p.stated_keys()} for p, n in new_ids.items()
            ]
            about["profiles"] = trail_format.harmless(stated, self._masker)
        if "cost" in fields:
            about["spent"] = [entry.spent for entry in chain]
        if "tool" in fields:
            about["calls"] = [entry.tool_calls for entry in chain]
        return about

    def _open(self) -> int:
        folder = self.folder
        if self._chosen_path is not None and self.is_in_chosen_folder:
            folder = self._chosen_path
        elif self._chosen_path is not None:
            try:
                return self._open_file(self._chosen_path, 0)
            except BlockingIOError:
                folder = overflow_folder(self._chosen_path)
        started = self._started.replace("-", "").replace(":", "")
        self.path = os.path.join(folder, f"{started}-{os.urandom(4).hex()}.jsonl")
        os.makedirs(folder, 0o700, exist_ok=True)
        return self._open_file(self.path, os.O_EXCL)

    def _open_file(self, path: str, flags: int) -> int:
        """Raises BlockingIOError if another run is writing it."""
        flags |= os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
        descriptor = os.open(path, flags, 0o600)
        try:
            self._take_over(descriptor, path)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _take_over(self, descriptor: int, path: str) -> None:
        """Claim the file, and go on from the last line of an earlier run if it holds one."""
        import fcntl

        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise self._unwritable("it is not a regular file")
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(descriptor)
        if not (os.path.exists(path) and os.path.samestat(status, os.stat(path))):
            # It has rolled over or been pruned since we opened it.
            raise BlockingIOError
        self._identity = (status.st_dev, status.st_ino)
        self._start = self._end = status.st_size
        if status.st_size:
            import mmap

            with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as earlier:
                if not (earlier[:1] == b"{" and trail_format.starts_like_an_entry(earlier[:8])):
                    raise self._unwritable("it holds something that is not an audit trail")
                self._links = trail_format.links_after(earlier)
                self._owed = b"" if earlier[-1:] == b"\n" else b"\n"

    def _append(self, descriptor: int, data: bytes) -> None:
        try:
            self._check_untouched(descriptor)
            if os.write(descriptor, data) < len(data):
                os.ftruncate(descriptor, self._end)
                raise self._unwritable("no space left on device")
        except OSError as error:
            raise self._unwritable(os_text(error)) from None
        self._end += len(data)

    def _check_untouched(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        if status.st_nlink == 0 or status.st_size != self._end:
            raise self._unwritable("something else has removed or changed it")

    def _unwritable(self, cause: str) -> Refusal:
        return TrailUnwritable(
            f"the audit trail '{self.path}' cannot be written: {cause}",
            "nothing may happen unlogged, so name a file that can be with --audit-file",
        )


def _timestamp() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_date_and_time(seconds)}.{milliseconds:03}Z"


@lru_cache(1)
def _date_and_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
