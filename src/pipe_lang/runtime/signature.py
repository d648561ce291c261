"""A builtin's parameters, read from its annotations."""

import sys
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pipe_lang.errors import PipeError
from pipe_lang.handles import Task
from pipe_lang.records import NamedTuple
from pipe_lang.runtime.arguments import Kind, only
from pipe_lang.runtime.context import Service
from pipe_lang.runtime.declaration import Declaration
from pipe_lang.values import Handle

# The flag of a function with `*args`.
_TAKES_MORE = 0x04


class Parameter(NamedTuple):
    name: str
    kind: Kind
    optional: bool
    repeated: bool

    def __str__(self) -> str:
        return self.name + ("..." if self.repeated else "?" if self.optional else "")


class Signature(NamedTuple):
    name: str
    supplied: tuple[type, ...]
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        return " ".join([self.name, *map(str, self.parameters)])

    @property
    def least(self) -> int:
        return sum(not parameter.optional for parameter in self.parameters)

    @property
    def most(self) -> int:
        repeats = self.parameters and self.parameters[-1].repeated
        return sys.maxsize if repeats else len(self.parameters)

    def wrong_count(self, given: int) -> PipeError:
        least, most = self.least, self.most
        if most == sys.maxsize:
            wanted = f"at least {least}"
        else:
            wanted = str(least) if least == most else f"{least} to {most}"
        plural = "" if wanted in ("1", "at least 1") else "s"
        return PipeError(
            f"{self.name} expects {wanted} argument{plural}, got {given}",
            hint=f"it is called as: {self}",
        )


def signature_of(declaration: Declaration) -> Signature:
    supplied: list[type] = []
    parameters: list[Parameter] = []
    # `inspect` would say the same, but loading it takes half as long as starting Python.
    function = declaration.function
    code, annotations = function.__code__, get_type_hints(function, include_extras=True)
    required = code.co_argcount - len(function.__defaults__ or ())
    names = code.co_varnames[: code.co_argcount + bool(code.co_flags & _TAKES_MORE)]
    for index, name in enumerate(names):
        annotation = annotations[name]
        if isinstance(annotation, type) and issubclass(annotation, Task | Service):
            supplied.append(annotation)
            continue
        optional, repeated = index >= required, index == code.co_argcount
        parameters.append(Parameter(name.removesuffix("_"), _kind(annotation), optional, repeated))
    return Signature(declaration.name, tuple(supplied), tuple(parameters))


def _kind(annotation: Any) -> Kind:
    origin = get_origin(annotation) or annotation
    if origin is Annotated:
        kind: Kind = get_args(annotation)[1]
        return kind
    if origin in (Union, UnionType):
        (present,) = set(get_args(annotation)) - {NoneType}
        inner = _kind(present)
        return inner._replace(convert=lambda value: None if value is None else inner.convert(value))
    if origin is object:
        return Kind("a value", lambda value: value, (object,))
    if issubclass(origin, Handle):
        return only(f"a {origin.TYPE}", origin)
    descriptions = {
        str: "a string",
        bytes: "bytes",
        bool: "a boolean",
        list: "a list",
        dict: "a map",
    }
    return only(descriptions[origin], origin)
