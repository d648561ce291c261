"""The commonest cases of builtins and structs, where optimised code needs help."""

from typing import Any

from pipe_lang.values import Future, Struct, Value

_MOST_JOINED = 100_000
_new = object.__new__


def instance(definition: Any, layout: str, values: dict[str, Value]) -> Struct:
    """It misses unless `definition` is a struct's, with these fields."""
    if definition.struct_layout != layout:
        raise LookupError
    made = _new(Struct)  # Quicker than a call of the class.
    made.definition = definition
    made.values = values
    return made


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
