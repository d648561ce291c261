"""Looking into a value: indexes, slices, fields, the rounds of `for`, and patterns."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress, repeat
from operator import length_hint
from types import NoneType
from typing import Any

from pipe_lang.compiler.names import LARGEST_COUNTED
from pipe_lang.errors import PipeError
from pipe_lang.runtime.script_error import ScriptError
from pipe_lang.values import INT_MAX, INT_MIN, Struct, Value, settled, type_name

_SEQUENCES = (list, str, bytes)
# The longest list that `range` gives.
MAX_RANGE = 50_000_000


def _position(value: Value) -> int | None:
    """`value` as an index or a bound, or None if it cannot be one."""
    value = settled(value)
    if type(value) is int:
        return value
    if type(value) is float:
        return int(value) if math.isfinite(value) else INT_MAX if value > 0 else INT_MIN
    if type(value) is str and re.fullmatch(r"[+-]?[0-9]{1,30}", value):
        return int(value)
    return None


def index(target: Any, key: Any) -> Value:
    kind = type(target)
    if kind is dict and type(key) is str:
        return target.get(key)
    if kind in _SEQUENCES and type(key) is int:
        return target[key] if 0 <= key < len(target) else None
    target, key = settled(target), settled(key)
    if type(target) is dict:
        if type(key) is not str:
            raise PipeError("map key must be a string")
        return target.get(key)
    if type(target) not in _SEQUENCES:
        raise PipeError(
            f"E006: cannot index into a {type_name(target)}"
            " — only lists, maps, and strings support [ ]"
        )
    if (position := _position(key)) is None:
        raise PipeError(f"{type_name(target).lower()} index must be a number")
    return index(target, position)


def part(target: Any, start: Value, end: Value) -> Value:
    target = settled(target)
    if type(target) not in _SEQUENCES:
        raise ScriptError(f"slice only on lists, strings or bytes, not {type_name(target)}")
    if (first := _position(start)) is None:
        raise ScriptError("slice start must be a number")
    if (last := _position(end)) is None:
        raise ScriptError("slice end must be a number")
    return target[max(first, 0) : max(last, 0)]


def field(target: Value, name: str) -> Value:
    target = settled(target)
    if type(target) is Struct:
        if name in target.values:
            return target.values[name]
        raise _no_field(f"struct {target.definition.name} has no field '{name}'", target.values)
    if type(target) is dict:
        if name in target:
            return target[name]
        hint = f'for nil where the key is missing, write ["{name}"] in place of .{name}'
        raise _no_field(f"field '{name}' not found", target, hint)
    if type(target) is str and name == "message":
        return target
    raise ScriptError(
        f"cannot use .{name} on a {type_name(target)} — dot access requires a struct or map"
    )


def _no_field(text: str, fields: Iterable[str], hint: str = "") -> ScriptError:
    error = ScriptError(text, hint=hint)
    error.fields = fields
    return error


def rounds(items: Any) -> Iterator[Value]:
    """One element for each that the list has now: the current one, or else the original."""
    if type(items) is not list and type(items := settled(items)) is not list:
        hint = "loop over `keys m`" if type(items) is dict else ""
        raise ScriptError(f"for-in expects a list, not {type_name(items)}", hint=hint)
    # Until the list is first too short, this runs without any Python code.
    rounds_left = repeat(True, len(items))
    return chain(compress(items, rounds_left), _late_rounds(items, items[:], rounds_left))


def counting(start: Any, end: Any, step: Any) -> Iterator[int] | None:
    """The items of `range`, one by one. None for all that is unusual or that it may refuse."""
    if not (type(start) is type(end) is type(step) is int and step):
        return None
    if 0 <= start <= end <= MAX_RANGE:
        return iter(range(start, end, step))
    if max(abs(start), abs(end)) > LARGEST_COUNTED:
        return None
    numbers = range(start, end, step)
    return iter(numbers) if len(numbers) <= MAX_RANGE else None


def _late_rounds(
    items: list[Value], original: list[Value], left: Iterator[bool]
) -> Iterator[Value]:
    for _ in left:
        position = len(original) - length_hint(left) - 1
        yield items[position] if position < len(items) else original[position]


def matches(subject: Value, pattern: Value) -> bool:
    pattern = settled(pattern)
    kind = type(pattern)
    return (
        kind is type(subject) and kind in (int, float, str, bool, NoneType) and subject == pattern
    )
