"""The keys that limit time and memory, and the one that keeps the trail."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Widenings,
    key,
    least,
    raises_limit,
    read_amount,
    read_flag,
)
from pipe_lang.errors import Refusal
from pipe_lang.values import Value

_UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}
_LIMITS = ("timeout", "max_seconds", "max_memory")


def parse_size(value: object) -> int:
    written = str(value) if type(value) in (int, str) else ""
    found = re.fullmatch(r" *([0-9]{1,15}(?:\.[0-9]+)?) *(?:([KMGT])I?)?B? *", written.upper())
    if not found:
        raise ValueError('must be a number of bytes, or a size such as "512M" or "2G"')
    return int(float(found[1]) * _UNITS[found[2] or ""])


def size_text(size: int) -> str:
    return next(f"{size // each}{unit}" for unit, each in _UNITS.items() if size % each == 0)


class LimitKeys(KeyGroup):
    timeout: float | None = key(
        read_amount,
        "Seconds for one command, request, socket read, model call or tool call. "
        "`sleep` is cut to it.",
        child=ForChild("pipe", "A command that takes longer is ended, with all that it started."),
    )
    max_seconds: float | None = key(
        read_amount,
        "Seconds in all, from when the profile is entered. `catch` cannot hold it off.",
        child=ForChild("pipe", "It is ended when the time is up."),
    )
    max_memory: int | None = key(
        lambda value, _: parse_size(value),
        'How much memory may be used, such as `"512M"`. `catch` cannot hold it off.',
        child=ForChild("pipe", "It is ended when it and its descendants use more."),
        shown=size_text,
    )
    audit_log: bool | None = key(
        read_flag,
        "Whether to keep the audit trail.",
        child=ForChild("jail", "Its start and its connections are recorded."),
    )

    def limit_text(self, name: str) -> str:
        limit = getattr(self, name)
        return size_text(limit) if name == "max_memory" else f"{limit:g}"

    def exceeded(self, name: str) -> Refusal:
        """The error for `max_seconds` or `max_memory`, once it has run out."""
        return Refusal(
            f"{name} ({self.limit_text(name)}) exceeded in profile '{self.name}'",
            f"raise {name} to allow more",
        )

    @staticmethod
    def widenings(new: Entry[LimitKeys], old: Entry[LimitKeys]) -> Widenings:
        for name in _LIMITS:
            if raises_limit(getattr(new.profile, name), getattr(old.profile, name)):
                yield name, f"more than {old.profile.limit_text(name)}"
        if old.profile.audit_log and new.profile.audit_log is False:
            yield "audit_log", "running unlogged"

    @staticmethod
    def in_force(chain: Sequence[Entry[LimitKeys]]) -> dict[str, Value]:
        return {name: least(getattr(each.profile, name) for each in chain) for name in _LIMITS}


def least_seconds(chain: Sequence[Entry[LimitKeys]]) -> float | None:
    return min(filter(None, (entry.profile.max_seconds for entry in chain)), default=None)


def least_memory(chain: Sequence[Entry[LimitKeys]]) -> int | None:
    return min(filter(None, (entry.profile.max_memory for entry in chain)), default=None)
