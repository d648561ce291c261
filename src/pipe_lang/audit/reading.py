"""From lines to entries, checking the chain on the way. Memory does not grow with the trail."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipe_lang.audit.entries import Entry, parse_entry
from pipe_lang.core import trail_format
from pipe_lang.core.trail_parts import part_in
from pipe_lang.errors import Fault

MAX_CUTS_LISTED = 20
# A file with no entry this far in is something else, and is not read to its end.
_LINES_TO_FIRST_ENTRY = 100


class Flaw(NamedTuple):
    line: int
    reason: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


class Reader:
    """Reads on past a flaw, so that a damaged trail can still be looked at."""

    def __init__(self) -> None:
        self.flaw: Flaw | None = None
        # The first lines that a kill or a full disk cut short. They are no flaw.
        self.cut_lines: list[int] = []
        self.count = 0
        # The part that the trail begins with, and the one being read. Earlier ones may be pruned.
        self.first_part = self._part = 1
        self.last: Entry | None = None
        self.last_hash = trail_format.FIRST_HASH
        # Since the last entry: the first line that is none, and the hash of the latest.
        self._fragments: tuple[int, str] | None = None

    def entries(self, lines: Iterable[bytes]) -> Iterator[Entry]:
        """Each line comes with its line feed, which only a cut one lacks."""
        ended = True
        for number, given in enumerate(lines, 1):
            line = given.removesuffix(b"\n").removesuffix(b"\r")
            if not (line := line.removeprefix(BOM_UTF8) if number == 1 else line):
                continue
            ended = given.endswith(b"\n")
            if entry := parse_entry(line, number, self.last.run if self.last else 0):
                self._take(entry, line)
                yield entry
            else:
                self._take_fragment(number, line)
                if number >= _LINES_TO_FIRST_ENTRY and not self.count:
                    break
        self._settle_fragments(were_cut=not ended)
        if self.flaw and not self.count:
            raise Fault(f"{self.flaw}, and neither is any other: this is no audit trail")

    def _take(self, entry: Entry, line: bytes) -> None:
        before = self.last_hash
        part = part_in(entry.fields.get("rolled")) if "rolled" in entry.fields else None
        is_pruned = part is not None and not (self.count or self._fragments)
        if self._fragments:
            before = self._fragments[1]
            self._settle_fragments(were_cut="resumes" in entry.fields)
        if not trail_format.is_unchanged(line):
            self._found(entry.line, "this entry was changed")
        elif part and is_pruned:
            self.first_part = part.number
        elif part and part.number != self._part + 1:
            why = f"part {part.number} comes after part {self._part}"
            self._found(entry.line, f"{why}: a part is missing or out of its place")
        elif entry.fields.get("prev") != before or (
            entry.fields.get("resumes", self.last_hash) != self.last_hash
        ):
            self._found(entry.line, self._why_unlinked(entry))
        self._part = part.number if part else self._part
        self.count += 1
        self.last, self.last_hash = entry, trail_format.digest(line)

    def _why_unlinked(self, entry: Entry) -> str:
        if self.last is None:
            return "this is not how the trail began: entries before it were removed or moved"
        if entry.seq not in (1, self.last.seq + 1):
            return (
                f"entry {entry.seq} comes after entry {self.last.seq}: "
                "entries were removed, added or reordered"
            )
        return (
            f"this entry was not written after line {self.last.line}: "
            "that line was replaced, or entries were removed or reordered"
        )

    def _take_fragment(self, number: int, line: bytes) -> None:
        if trail_format.is_whole(line) or not trail_format.starts_like_an_entry(line):
            self._settle_fragments(were_cut=False)
            self._found(number, "this is not an entry")
        else:
            first = self._fragments[0] if self._fragments else number
            self._fragments = (first, trail_format.digest(line))

    def _settle_fragments(self, *, were_cut: bool) -> None:
        if self._fragments and not were_cut:
            self._found(self._fragments[0], "this is not an entry")
        elif self._fragments and len(self.cut_lines) < MAX_CUTS_LISTED:
            self.cut_lines.append(self._fragments[0])
        self._fragments = None

    def _found(self, line: int, reason: str) -> None:
        self.flaw = self.flaw or Flaw(line, reason)
