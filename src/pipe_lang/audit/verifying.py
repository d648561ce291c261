"""Whether a trail is as it was written."""

from collections.abc import Iterable
from typing import NamedTuple

from pipe_lang.audit.entries import Entry
from pipe_lang.audit.reading import Flaw, Reader
from pipe_lang.audit.wording import counted, no_such_run


class Verdict(NamedTuple):
    flaw: Flaw | None
    entries: int
    runs: int
    last_hash: str | None
    cut_lines: list[int]
    # Above 1 if the parts before it were pruned.
    first_part: int = 1


def verify(lines: Iterable[bytes], head: str | None, last_run: int | None) -> Verdict:
    """Check up to the end of `last_run`, or of the file, and that `head` is the hash there."""
    reader = Reader()
    count, last_hash = 0, None
    last: Entry | None = None
    at_head: Entry | None = None
    flaw = None
    for entry in reader.entries(lines):
        if (flaw := reader.flaw) or (last_run and entry.run > last_run):
            break
        count, last, last_hash = count + 1, entry, reader.last_hash
        if last_hash == head:
            at_head = entry
    else:
        flaw = reader.flaw
    runs = last.run if last else 0
    if not flaw and last_run and runs < last_run:
        raise no_such_run(last_run, runs)
    if not flaw and head and head != last_hash:
        flaw = _not_the_head(last, at_head)
    return Verdict(flaw, count, runs, last_hash, reader.cut_lines, reader.first_part)


def _not_the_head(last: Entry | None, at_head: Entry | None) -> Flaw:
    if last is None or at_head is None:
        return Flaw(
            last.line + 1 if last else 1,
            "the trail ends without reaching that hash: entries were removed from its end, "
            "it was rewritten, or the hash is another trail's",
        )
    reason = f"that hash is of line {at_head.line}, and does not cover what was added after it"
    if later := last.run - at_head.run:
        reason += f"; to leave out {counted(later, 'later run')}, add --run {at_head.run}"
    return Flaw(at_head.line + 1, reason)
