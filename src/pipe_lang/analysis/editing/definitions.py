"""Where names are bound, and the scopes that hold them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from textwrap import dedent
from typing import NamedTuple

_SHOWN_CHARACTERS = 200


class Kind(StrEnum):
    FUNCTION = "function"
    VARIABLE = "variable"
    PARAMETER = "parameter"
    STRUCT = "struct"
    CONSTANT = "constant"
    MODULE = "module"
    FIELD = "field"
    BUILTIN = "builtin"
    KEYWORD = "keyword"
    PROFILE = "profile"
    PROFILE_KEY = "profile key"
    CHOICE = "choice"


class File(NamedTuple):
    path: str
    text: str


class Definition(NamedTuple):
    name: str
    kind: Kind
    file: File
    start: int
    end: int
    exported: bool = False
    # The path that `import "path" as name` gives.
    imports: str = ""

    @property
    def header(self) -> str:
        """The line that it stands on, or the part of a long one that is near it."""
        text, first = self.file.text, max(0, self.start - _SHOWN_CHARACTERS)
        before = text[first : self.start].rpartition("\n")[2]
        after = text[self.start : self.start + _SHOWN_CHARACTERS].partition("\n")[0]
        return (before + after).strip("\ufeff \t\r")

    @property
    def comment(self) -> str:
        """The `--!` lines above it, as `pipe doc` finds them in text that parses."""
        text = self.file.text
        lines: list[str] = []
        end = text.rfind("\n", 0, self.start)
        while end >= 0 and self.kind != Kind.PARAMETER:
            start = text.rfind("\n", 0, end)
            line = text[start + 1 : end].strip("\ufeff \t\r")
            if not line.startswith("--"):
                break
            if line.startswith("--!"):
                lines.append(line.removeprefix("--!"))
            end = start
        return dedent("\n".join(reversed(lines))).strip("\n")


@dataclass(eq=False)
class Scope:
    """A module, a function or a `match` arm, with the first definition of each of its names."""

    parent: "Scope | None" = None
    is_arm: bool = False
    # The indentation of its first line, and how many brackets were open where it began.
    indent: int = -1
    depth: int = 0
    definitions: dict[str, Definition] = field(default_factory=dict)
    # The paths of the modules whose names were copied into it.
    imports: list[str] = field(default_factory=list)

    def outward(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    @property
    def owner(self) -> "Scope":
        """The function or module to which a declaration here belongs."""
        return next(scope for scope in self.outward() if not scope.is_arm)
