"""Which entries to show."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from pipe_lang.audit.entries import Entry


class Filter(NamedTuple):
    """An entry must pass every part that is given, and one glob of each list."""

    denied: bool = False
    events: Sequence[str] = ()
    profiles: Sequence[str] = ()
    text: str = ""
    # In the trail's own spelling, in which text order is time order.
    since: str = ""
    callers: Sequence[str] = ()

    def passes(self, entry: Entry) -> bool:
        return (
            (entry.refused or not self.denied)
            and _matches(entry.event, self.events)
            and _matches(entry.profile, self.profiles)
            and _matches(entry.text("caller"), self.callers)
            and (not self.text or self.text.casefold() in entry.detail.casefold())
            and entry.time >= self.since
        )


def _matches(name: str, globs: Sequence[str]) -> bool:
    return not globs or any(name == glob or fnmatchcase(name, glob) for glob in globs)
