"""How a builtin is declared: once, as an annotated Python function.

    @builtin(Effect.FS_READ)
    def read_lines(host: Task, path: str) -> list[str]:
        '''The file's contents, split at each line feed.'''

Leading parameters typed `Host` or a `Service` are supplied by the runtime. The others are the
program's arguments, checked by their annotations (see `arguments`). The docstring is the reference.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

from pipe_lang.handles import Task
from pipe_lang.records import NamedTuple


class Effect(StrEnum):
    """What a builtin can touch. This informs people and tools; the gate does the enforcing."""

    PURE = "pure"
    CONSOLE = "console"
    CLOCK = "clock"
    RANDOM = "random"
    ENV = "env"
    FS_READ = "fs-read"
    FS_WRITE = "fs-write"
    NET = "net"
    LISTEN = "listen"
    EXEC = "exec"
    AI = "ai"
    TOOL = "tool"
    SANDBOX = "sandbox"


class Declaration(NamedTuple):
    name: str
    function: Callable[..., Any]
    effect: Effect
    bare: bool
    lenient: bool
    when_named: Callable[[Task], None] | None


def builtin(
    effect: Effect = Effect.PURE,
    *,
    name: str = "",
    bare: bool = False,
    lenient: bool = False,
    when_named: Callable[[Task], None] | None = None,
) -> Callable[[Callable[..., Any]], Declaration]:
    """Declare a builtin, by default under the function's name less a final underscore.

    `bare`: reading the name calls it. `lenient`: surplus arguments are dropped.
    `when_named`: runs before any source file that mentions the name.
    """

    def declare(function: Callable[..., Any]) -> Declaration:
        own_name = name or function.__name__.removesuffix("_")
        return Declaration(own_name, function, effect, bare, lenient, when_named)

    return declare
