"""The types that a Pipe value can have.

nil, booleans, integers, floats, strings, bytes, lists and maps are Python's own `None`, `bool`,
`int`, `float`, `str`, `bytes`, `list` and `dict`, never subclasses, so test them with `type(v) is`.
A Pipe function is a Python function that the compiler made. The rest are defined here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import FunctionType, MappingProxyType
from typing import ClassVar, TypeAlias

Value: TypeAlias = object

INT_MIN = -(2**63)
INT_MAX = 2**63 - 1


class Builtin:
    """A builtin bound to one runtime. `call` checks its own arguments."""

    __slots__ = ("bare", "call", "name")

    def __init__(self, name: str, call: Callable[..., Value], *, bare: bool = False) -> None:
        self.name = name
        self.call = call
        self.bare = bare


class StructType:
    __slots__ = ("defaults", "fields", "name", "struct_layout")

    def __init__(self, name: str, fields: tuple[str, ...], defaults: dict[str, Value]) -> None:
        self.name = name
        self.fields = fields
        self.defaults = defaults
        # Equal for two definitions that make their instances alike, and empty if it has defaults.
        self.struct_layout = "" if defaults else " ".join(fields)


class Struct:
    """An immutable instance. An unset field is absent from `values`."""

    __slots__ = ("definition", "values")

    def __init__(self, definition: StructType, values: dict[str, Value]) -> None:
        self.definition = definition
        self.values = values


# The same slot under a name that no other value has, for compiled code. A map has `values` too.
Struct.struct_values = Struct.values  # type: ignore[attr-defined, misc]


class Result:
    """`Ok value`, or `Err text` with the text in `value`."""

    __slots__ = ("ok", "value")

    def __init__(self, ok: bool, value: Value) -> None:
        self.ok = ok
        self.value = value


class Handle(ABC):
    """An opaque value such as a channel or a connection, equal only to itself."""

    TYPE: ClassVar[str]

    @abstractmethod
    def display(self) -> str: ...


class Future:
    """A task's value to come. Programs never see one: pass it through `settled` before looking."""

    __slots__ = ("wait",)

    def __init__(self, wait: Callable[[float | None], Value]) -> None:
        # Given seconds or None, gives the value, or raises the task's error or TimeoutError.
        self.wait = wait


_TYPE_NAMES: Mapping[type, str] = MappingProxyType(
    {
        type(None): "NIL",
        bool: "BOOLEAN",
        int: "INTEGER",
        float: "FLOAT",
        str: "STRING",
        bytes: "BYTES",
        list: "LIST",
        dict: "MAP",
        FunctionType: "FUNCTION",
        Builtin: "BUILTIN",
        StructType: "STRUCT",
        Struct: "STRUCT",
        Result: "RESULT",
    }
)


def settled(value: Value) -> Value:
    """The value itself or, for a future, what it comes to."""
    while type(value) is Future:
        value = value.wait(None)
    return value


def type_name(value: Value) -> str:
    value = settled(value)
    return value.TYPE if isinstance(value, Handle) else _TYPE_NAMES[type(value)]


def truthy(value: Value) -> bool:
    value = settled(value)
    return value is not None and value is not False


def is_callable(value: Value) -> bool:
    return type(value) in (FunctionType, Builtin, StructType)


def parameter_names(function: FunctionType) -> tuple[str, ...]:
    """The parameters as written, which the compiler keeps in the function's docstring."""
    return tuple((function.__doc__ or "").split())


def wrap_int(number: int) -> int:
    """`number` as a signed 64-bit integer."""
    return ((number - INT_MIN) & 0xFFFF_FFFF_FFFF_FFFF) + INT_MIN
