"""The names of a tool: the one that clients accept, and the others that a rule may call it by."""

import re
from collections.abc import Iterable

from pipe_lang.values import encode

MAX_NAME_LENGTH = 64
_NOT_IN_NAME = re.compile("[^A-Za-z0-9_-]")


def is_safe_name(name: str) -> bool:
    """Whether every client accepts this as a tool's name."""
    return 0 < len(name) <= MAX_NAME_LENGTH and not _NOT_IN_NAME.search(name)


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """For each name, a distinct one that is safe. Those that already are stay as they are."""
    from hashlib import sha256

    chosen = {name: name for name in names}
    taken = set(filter(is_safe_name, chosen))
    for name in sorted(chosen.keys() - taken):
        safe = _NOT_IN_NAME.sub("_", name)
        while safe in taken or not is_safe_name(safe):
            safe = f"{safe[: MAX_NAME_LENGTH - 9]}_{sha256(encode(name + safe)).hexdigest()[:8]}"
        taken.add(safe)
        chosen[name] = safe
    return chosen


def safe_name(name: str) -> str:
    """The name that it is served under, unless another tool has that."""
    return name if is_safe_name(name) else safe_names([name])[name]


def spellings(own: str, prefix: str = "", server: str = "") -> tuple[str, ...]:
    """A tool's own name, alone and after its server's, with and without its odd characters."""
    starts = ("", prefix, server and f"{server}_")
    whole = [start + end for start in starts for end in (own, _NOT_IN_NAME.sub("_", own))]
    return tuple(dict.fromkeys([*whole, safe_name(prefix + own)]))
