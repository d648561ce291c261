"""Finding, grouping and ordering values of any type."""

from collections.abc import Hashable
from functools import cmp_to_key
from typing import Any

from pipe_lang.cancellation import checked, checkpoint
from pipe_lang.values import Future, Result, Struct, Value, display, same, settled
from pipe_lang.values.numbers import parse_number

# A list can hold one long string many times over, and no limit can stop Python while it compares
# them all in one call. Past these lengths, of one string and of all, we go a comparison at a time.
_LONG_TEXT = 1024
_MUCH_TEXT = 50_000_000


def is_among(items: list[Value], wanted: Value) -> bool:
    is_short_text = type(wanted) is str and len(wanted) <= _LONG_TEXT
    return (is_short_text and wanted in items) or position_of(items, wanted) >= 0


def position_of(items: list[Value], wanted: Value) -> int:
    compound = type(wanted) in (list, dict, Result, Struct)
    is_slow = isinstance(wanted, str | bytes) and len(wanted) > _LONG_TEXT
    for index, item in enumerate(checked(items) if is_slow else items):
        if (compound or item == wanted or type(item) is Future) and same(item, wanted):
            return index
    return -1


def fingerprint(value: Value, depth: int = 4) -> Hashable:
    """Equal for values that are the same, and seldom for others. The depth limit ends cycles."""
    checkpoint()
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


def in_usual_order(items: list[Any]) -> list[Value]:
    kinds = set(map(type, items))
    if kinds <= {int, float} or (kinds == {str} and not _are_slow_to_compare(items)):
        return sorted(items)
    return in_order_of(_text_keys(items), items)


def in_order_of(keys: list[Any], items: list[Value]) -> list[Value]:
    return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]


def sort_keys(keys: list[Value]) -> list[Any]:
    numbers: list[Any] = [
        parse_number(key) if type(key) is str else key if type(key) in (int, float) else None
        for key in checked(keys)
    ]
    if None not in numbers:
        return numbers
    texts = _text_keys(keys)
    if numbers.count(None) >= len(keys) - 1:
        return texts

    def compare(a: int, b: int) -> int:
        checkpoint()
        by: list[Any] = texts if numbers[a] is None or numbers[b] is None else numbers
        return -1 if by[a] < by[b] else 0

    return list(map(cmp_to_key(compare), range(len(keys))))


def _text_keys(values: list[Value]) -> list[Any]:
    texts = list(map(display, values))
    if _are_slow_to_compare(texts):
        return list(map(cmp_to_key(_compare_texts), texts))
    return texts


def _compare_texts(a: str, b: str) -> int:
    checkpoint()
    return -1 if a < b else 0


def _are_slow_to_compare(texts: list[str]) -> bool:
    return sum(map(len, texts)) > max(_MUCH_TEXT, _LONG_TEXT * len(texts))
