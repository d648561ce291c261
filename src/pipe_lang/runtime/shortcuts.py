"""The commonest cases of builtins that optimised code cannot spell out by itself."""

from typing import Any

from pipe_lang.values import Future, Value

_MOST_JOINED = 100_000


def joined(items: list[Any], separator: str) -> str | None:
    """What `join` gives for strings, if that is too short to need a check. Otherwise None."""
    items, size = items.copy(), len(separator) * len(items)
    for item in items:
        if type(item) is not str:
            return None
        size += len(item)
    return separator.join(items) if size <= _MOST_JOINED else None


def lacks_futures(items: list[Value]) -> bool:
    for item in items:  # noqa: SIM110 - `all` takes twice as long.
        if type(item) is Future:
            return False
    return True
