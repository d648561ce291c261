"""The text that `print` and `to_str` show for a value."""

import math
from types import FunctionType

from pipe_lang.cancellation import checkpoint
from pipe_lang.values.kinds import (
    Builtin,
    Handle,
    Result,
    Struct,
    StructType,
    Value,
    parameter_names,
    settled,
)
from pipe_lang.values.room import make_room


def display(value: Value) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    return _display(value, set())


def format_float(number: float) -> str:
    """The shortest digits that read back exactly, in exponent form from a million up."""
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "+Inf" if number > 0 else "-Inf"
    text = repr(number)
    if abs(number) < 1e6 or "e" in text:
        return text.removesuffix(".0")
    whole, _, fraction = text.lstrip("-").partition(".")
    digits = (whole + fraction).rstrip("0")
    mantissa = f"{digits[0]}.{digits[1:]}".rstrip(".")
    return f"{'-' if number < 0 else ''}{mantissa}e+{len(whole) - 1:02}"


def _display(value: Value, enclosing: set[int]) -> str:
    checkpoint()
    value = settled(value)
    if value is None:
        return "nil"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, float):
        return format_float(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, list | dict):
        return _container(value, enclosing)
    if isinstance(value, Result):
        return f"{'Ok' if value.ok else 'Err'}({_display(value.value, enclosing)})"
    if isinstance(value, Struct):
        fields = [
            f"{name}: {_display(value.values.get(name), enclosing)}"
            for name in value.definition.fields
        ]
        return f"{value.definition.name}{{{', '.join(fields)}}}"
    if isinstance(value, StructType):
        defaults = value.defaults
        fields = [
            f"{name}: {_display(defaults[name], enclosing)}" if name in defaults else name
            for name in value.fields
        ]
        return f"struct {value.name} {{{', '.join(fields)}}}"
    if isinstance(value, FunctionType):
        return f"fn({', '.join(parameter_names(value))})"
    if isinstance(value, Builtin):
        return "builtin function"
    assert isinstance(value, Handle)
    return value.display()


def _container(value: list[Value] | dict[str, Value], enclosing: set[int]) -> str:
    if id(value) in enclosing:
        return "[...]" if isinstance(value, list) else "{...}"
    enclosing.add(id(value))
    if isinstance(value, list):
        brackets, parts = "[]", [_display(item, enclosing) for item in value]
    else:
        # A copy, because another task may change the map meanwhile.
        entries = value.copy().items()
        brackets, parts = "{}", [f"{key}: {_display(item, enclosing)}" for key, item in entries]
    enclosing.remove(id(value))
    # A small list can hold one long string many times over.
    make_room(sum(map(len, parts)))
    return f"{brackets[0]}{', '.join(parts)}{brackets[1]}"
