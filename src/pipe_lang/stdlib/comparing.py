"""Finding, grouping and ordering values of any type."""

from collections.abc import Hashable
from functools import cmp_to_key
from typing import Any

from pipe_lang.values import Future, Result, Struct, Value, display, same, settled
from pipe_lang.values.numbers import parse_number


def position_of(items: list[Value], wanted: Value) -> int:
    compound = type(wanted) in (list, dict, Result, Struct)
    for index, item in enumerate(items):
        if (compound or item == wanted or type(item) is Future) and same(item, wanted):
            return index
    return -1


def fingerprint(value: Value, depth: int = 4) -> Hashable:
    """Equal for values that are the same, and seldom for others. The depth limit ends cycles."""
    value = settled(value)
    if not isinstance(value, (list, dict, Result, Struct)):
        return value
    if depth == 0:
        return None
    if isinstance(value, list):
        return hash(tuple([fingerprint(item, depth - 1) for item in value]))
    if isinstance(value, dict):
        entries = value.copy().items()
        return hash(frozenset([(key, fingerprint(item, depth - 1)) for key, item in entries]))
    return fingerprint(value.value if isinstance(value, Result) else value.values, depth - 1)


def sort_keys(keys: list[Value]) -> list[Any]:
    numbers: list[Any] = [
        parse_number(key) if type(key) is str else key if type(key) in (int, float) else None
        for key in keys
    ]
    if None not in numbers:
        return numbers
    texts = [display(key) for key in keys]
    if numbers.count(None) >= len(keys) - 1:
        return texts

    def compare(a: int, b: int) -> int:
        by: list[Any] = texts if numbers[a] is None or numbers[b] is None else numbers
        return -1 if by[a] < by[b] else 0

    return list(map(cmp_to_key(compare), range(len(keys))))
