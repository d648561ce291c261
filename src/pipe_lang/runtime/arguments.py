"""The annotations that a builtin's parameters can carry, and how each checks its argument.

Besides the aliases here: `Value` (anything), `str`, `bytes`, `bool`, `list[Value]`,
`dict[str, Value]` and any `Handle` class. `X | None` also takes nil. A future is awaited first.
"""

import math
import re
from collections.abc import Callable
from types import FunctionType
from typing import Annotated, Any

from pipe_lang.records import NamedTuple
from pipe_lang.runtime.calls import python_callable
from pipe_lang.values import INT_MAX, INT_MIN, Future, Value, encode, is_callable, settled


class Mismatch(Exception):
    """The argument is not of this kind."""


class Kind(NamedTuple):
    description: str
    convert: Callable[[Any], Any]
    unchanged: tuple[type, ...] = ()  # Exactly these types need no conversion; `object` means any.
    awaits: bool = True


def only(description: str, *types: type) -> Kind:
    def check(value: Value) -> Value:
        if type(value) not in types:
            raise Mismatch
        return value

    return Kind(description, check, types)


def loose_int(value: Value) -> int:
    if type(value) is str and re.fullmatch(r"[+-]?[0-9]{1,30}", value):
        value = int(value)
    if type(value) is float and math.isfinite(value):
        value = int(value)
    if type(value) is not int or not INT_MIN <= value <= INT_MAX:
        raise Mismatch
    return value


def _loose_number(value: Value) -> int | float:
    if type(value) is str:
        from pipe_lang.values.numbers import parse_number

        value = parse_number(value)
    if type(value) is not int and type(value) is not float:
        raise Mismatch
    return value


def _data(value: Value) -> bytes:
    if type(value) is str:
        return encode(value)
    if type(value) is not bytes:
        raise Mismatch
    return value


def _items(value: Value) -> list[Value]:
    if type(value) is not list:
        raise Mismatch
    items = value.copy()
    return [settled(item) for item in items] if Future in map(type, items) else items


def _function(value: Value) -> Value:
    if not is_callable(value):
        raise Mismatch
    return value


Number = Annotated[int | float, only("a number", int, float)]
LooseInt = Annotated[int, Kind("an integer", loose_int, (int,))]
LooseNumber = Annotated[int | float, Kind("a number", _loose_number, (int, float))]
Data = Annotated[bytes, Kind("a string or bytes", _data, (bytes,))]
# A copy of a list, with its futures awaited.
Items = Annotated[list[Value], Kind("a list", _items)]
# A callable Pipe value, as it is.
Function = Annotated[Value, Kind("a function", _function)]
# A callable Pipe value, ready to call from Python. Its result may be a future.
Callback = Annotated[
    Callable[..., Value],
    Kind("a function", lambda value: python_callable(_function(value)), (FunctionType,)),
]
# Anything, and a future is not awaited.
Unawaited = Annotated[Value, Kind("a value", lambda value: value, (object,), awaits=False)]
