"""Calling a Pipe value."""

import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import NoReturn

from pipe_lang.records import NamedTuple
from pipe_lang.runtime.script_error import ScriptError
from pipe_lang.values import (
    Builtin,
    Future,
    Struct,
    StructType,
    Value,
    is_callable,
    settled,
    type_name,
)

# The attribute under which a hot function keeps its twin that takes exactly its parameters.
EXACT = "exact"


def python_callable(value: Value) -> Callable[..., Value]:
    """What to call from Python to call `value` as the program would.

    This neither waits nor fails: what it gives does, once the arguments have been evaluated.
    """
    if type(value) is FunctionType:
        return value
    if type(value) is Builtin:
        return value.call
    if type(value) is StructType:
        return _constructor(value)
    if type(value) is Future:
        return lambda *given: python_callable(settled(value))(*given)
    return lambda *given: not_callable(value)


def quickest(callee: Callable[..., Value], count: int) -> Callable[..., Value]:
    """What to call in place of `callee`, with always `count` arguments."""
    exact: FunctionType | None = getattr(callee, EXACT, None)
    return exact if exact and exact.__code__.co_argcount == count else callee


def not_callable(value: Value) -> NoReturn:
    raise ScriptError(f"E004: not a function: {type_name(value)}")


def stage_callee(value: Value) -> Callable[..., Value]:
    value = settled(value)
    if not is_callable(value):
        raise ScriptError(
            f"pipeline: right side of '>' is {type_name(value)}, not a function"
            " — pipeline requires a function call on the right"
        )
    return python_callable(value)


def _constructor(definition: StructType) -> Callable[..., Value]:
    fields, count = definition.fields, len(definition.fields)

    def construct(*given: Value) -> Value:
        if len(given) != count:
            return _construct(definition, given)
        values, position = {}, 0
        for value in given:
            values[fields[position]] = settled(value) if type(value) is Future else value
            position += 1  # noqa: SIM113 - `enumerate` or `zip` would add a third to the time.
        return Struct(definition, values)

    if definition.defaults:
        return lambda *given: _construct(definition, given)
    return construct


def _construct(definition: StructType, given: Sequence[Value]) -> Struct:
    values = [settled(value) for value in given]
    if len(values) > (most := len(definition.fields)):
        raise ScriptError(
            f"struct {definition.name} accepts at most {most} arguments, got {len(values)}"
        )
    named = dict(zip(definition.fields, values, strict=False))
    return Struct(definition, definition.defaults | named)


def settle_all(values: Sequence[Value]) -> None:
    for value in values:
        settled(value)


def read_bare(value: Value) -> Value:
    """What reading a name such as `now` gives, unless the module has bound it."""
    return value.call() if type(value) is Builtin and value.bare else value


class _Again(NamedTuple):
    arguments: tuple[Value, ...]


def again(function: Callable[..., Value], arguments: tuple[Value, ...]) -> Value:
    """A tail call of the running function, where that cannot just jump to its own start.

    The first such call stays on the stack and makes all the later ones from this loop.
    """
    if sys._getframe(2).f_code is again.__code__:
        return _Again(arguments)
    result = function(*arguments)
    while type(result) is _Again:
        result = function(*result.arguments)
    return result
