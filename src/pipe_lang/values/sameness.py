"""Equality by type and content, as `contains`, `unique` and the assertions use it."""

from typing import Any

from pipe_lang.cancellation import checkpoint
from pipe_lang.values.kinds import Result, Struct, Value, settled


def same(first: Value, second: Value) -> bool:
    pending: list[tuple[Value, Value]] = [(first, second)]
    # A pair that is met again is taken to be the same, which ends cycles.
    compared: set[tuple[int, int]] = set()
    while pending:
        checkpoint()
        left, right = pending.pop()
        a: Any = settled(left)
        b: Any = settled(right)
        kind = type(a)
        if kind is not type(b):
            return False
        if kind is list or kind is dict:
            if len(a) != len(b) or (kind is dict and a.keys() != b.keys()):
                return False
            if (id(a), id(b)) not in compared:
                compared.add((id(a), id(b)))
                counterparts = b if kind is list else [b[key] for key in a]
                pending.extend(zip(a if kind is list else a.values(), counterparts, strict=False))
        elif kind is Result:
            pending += [(a.ok, b.ok), (a.value, b.value)]
        elif kind is Struct:
            pending += [(a.definition.name, b.definition.name), (a.values, b.values)]
        elif a != b:
            return False
    return True
