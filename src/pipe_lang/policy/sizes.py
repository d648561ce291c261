"""Amounts of memory as people write them, and the words for a limit that has run out."""

import re

from pipe_lang.errors import Refusal
from pipe_lang.policy.profile import Profile

_UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


def parse_size(value: object) -> int:
    written = str(value) if type(value) in (int, str) else ""
    found = re.fullmatch(r" *([0-9]{1,15}(?:\.[0-9]+)?) *(?:([KMGT])I?)?B? *", written.upper())
    if not found:
        raise ValueError('must be a number of bytes, or a size such as "512M" or "2G"')
    return int(float(found[1]) * _UNITS[found[2] or ""])


def size_text(size: int) -> str:
    return next(f"{size // each}{unit}" for unit, each in _UNITS.items() if size % each == 0)


def exceeded(key: str, profile: Profile) -> Refusal:
    """`key` is `max_seconds` or `max_memory`."""
    limit = (
        size_text(profile.max_memory or 0) if key == "max_memory" else f"{profile.max_seconds:g}"
    )
    return Refusal(
        f"{key} ({limit}) exceeded in profile '{profile.name}'", f"raise {key} to allow more"
    )
