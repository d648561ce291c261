"""What the checker knows of a value, and the scopes that hold such values.

A known number, string, boolean or nil is itself, and a builtin is its `Declaration`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType
from typing import Any, TypeAlias

from pipe_lang.compiler.survey import Facts, Survey
from pipe_lang.errors import PipeError, Position
from pipe_lang.runtime import arithmetic
from pipe_lang.syntax import tree

Known: TypeAlias = Any

UNKNOWN: Known = object()
# Longer texts are of no use as paths or commands, and `s: s ++ s` must not fill the memory.
_MAX_TEXT = 4096


class Unit:
    """One source file."""

    def __init__(self, program: tree.Program, real_path: str) -> None:
        self.program = program
        self.real_path = real_path
        self.survey = Survey(program)

    @cached_property
    def _lines(self) -> list[str]:
        return self.program.source.split("\n")

    def position(self, node: Any) -> Position:
        return Position(self.program.filename, node.line, node.column, self._lines[node.line - 1])


@dataclass(eq=False)
class Frame:
    """The variables of a module, of one call, or of a match arm (which has no `facts`)."""

    unit: Unit
    parent: "Frame | None"
    facts: Facts | None
    # Counts frames, to tell those made inside a branch from those that it changes.
    number: int
    values: dict[str, Known] = field(default_factory=dict)
    # Bound more than once, so code that runs at some other time may see any of the values.
    rebound: set[str] = field(default_factory=set)
    # An import that could not be followed may have bound any name.
    opaque: bool = False

    def outward(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def may_bind(self, name: str) -> bool:
        return bool(self.facts and (name in self.facts.assigned or name in self.facts.declared))

    @cached_property
    def assigned_by_closures(self) -> set[str]:
        names: set[str] = set()
        pending = list(self.facts.nested) if self.facts and self.parent else []
        while pending:
            facts = pending.pop()
            names |= facts.assigned
            pending += facts.nested
        return names


@dataclass(frozen=True, eq=False)
class Closure:
    node: tree.Lambda | tree.Function
    frame: Frame


@dataclass(frozen=True)
class TextStart:
    """A string of which only the start is known."""

    start: str


@dataclass(frozen=True, eq=False)
class Container:
    """A list or map as it was made. It holds only until `era` ends, when anything may change it."""

    content: list[Known] | dict[str, Known]
    era: int
    # How many values it holds, at any depth.
    size: int


@dataclass(eq=False)
class Module:
    """What `import ... as` binds."""

    path: str
    public: dict[str, Known]
    # Whether it has no other names.
    complete: bool


def is_constant(value: Known) -> bool:
    return type(value) in (NoneType, bool, int, float, str)


def truth_of(value: Known) -> bool | None:
    return None if value is UNKNOWN else value is not None and value is not False


def text_of(value: Known) -> tuple[str, bool]:
    """As much of a string's start as is known, and whether that is all of it."""
    if type(value) is str:
        return value, True
    return value.start if type(value) is TextStart else "", False


def plain(value: Known, era: int) -> Known:
    """The Pipe value, if every part of it is known."""
    if is_constant(value):
        return value
    if type(value) is not Container or value.era != era:
        return UNKNOWN
    content = value.content
    parts = [plain(part, era) for part in parts_of(content)]
    if any(part is UNKNOWN for part in parts):
        return UNKNOWN
    return dict(zip(content, parts, strict=True)) if isinstance(content, dict) else parts


def parts_of(content: list[Known] | dict[str, Known]) -> Iterable[Known]:
    return content.values() if isinstance(content, dict) else content


def operated(operator: str, left: Known, right: Known) -> Known:
    if is_constant(left) and is_constant(right):
        try:
            result = _OPERATIONS[operator](left, right)
        except PipeError:
            return UNKNOWN
        return UNKNOWN if type(result) is str and len(result) > _MAX_TEXT else result
    start, _ = text_of(left)
    if operator in ("+", "++") and start:
        rest = text_of(right)[0] if type(left) is str else ""
        return TextStart((start + rest)[:_MAX_TEXT])
    return UNKNOWN


_OPERATIONS = {
    "+": arithmetic.add,
    "-": arithmetic.subtract,
    "*": arithmetic.multiply,
    "/": arithmetic.divide,
    "%": arithmetic.modulo,
    "**": arithmetic.power,
    "++": arithmetic.concat,
    "==": arithmetic.equal,
    "!=": arithmetic.unequal,
    "<": arithmetic.less,
    "<=": arithmetic.at_most,
    ">=": arithmetic.at_least,
    ">": arithmetic.greater_or_call,
}
