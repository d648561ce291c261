"""The pages on builtins and profile keys, built from their declarations by `make docs`."""

import inspect
import re
from types import ModuleType

from pipe_lang import stdlib
from pipe_lang.core.policy.profile import Profile
from pipe_lang.runtime.declaration import Declaration
from pipe_lang.runtime.signature import signature_of

# Families that are not named here follow, by title.
_FIRST = (
    *("console", "strings", "collections", "numbers", "types", "assertions", "json", "csv"),
    *("regex", "time", "randomness", "binary", "encodings", "hashes", "ciphers", "paths", "files"),
    *("processes", "tasks", "channels"),
)

_OPENING = """\
# Builtins

<!-- Written by `make docs` from the docstrings in src/pipe_lang/stdlib. Edit those. -->

Builtins are values like any other, and a name that the program defines hides the builtin of that
name. In a call below, `x?` may be left out and `x...` stands for any number of arguments.

- A wrong number or type of arguments is an error that `catch` can receive.
- An index, count, handle or other integer argument may also be a float, which is cut toward zero,
  or a string of decimal digits.
- A name marked *bare* is called wherever it is mentioned, as in `format_time now`. Any other name
  alone is the function itself: call it as `input()`.
- The *display text* of a value is what `to_str` gives. Strings have no quotes in it, bytes are hex,
  and a float has the fewest digits that identify it: `2`, `0.0001`, `1e-05`, `1e+06`.
- The effect says what a builtin can touch. A pure one touches nothing outside the program, though a
  function that is passed to it may.
"""

_KEYS_OPENING = """\
# Profile keys

<!-- Written by `make docs` from the declarations of the keys. Edit those. -->

[The sandbox](../sandbox.md) explains how profiles combine. The last column says what a key means
for a [child process](../children.md), such as a command or a local MCP server.

| Key | Meaning | For a child |
|---|---|---|
"""


def profile_keys() -> str:
    rows = (f"| `{name}` | {k.help} | {k.child.meaning} |\n" for name, k in Profile.KEYS.items())
    return _KEYS_OPENING + "".join(rows)


def markdown() -> str:
    families = sorted(stdlib.families(), key=lambda family: _place(family[0]))
    titles = [_title(module) for module, _ in families]
    contents = " · ".join(f"[{title}](#{_anchor(title)})" for title in titles)
    sections = [_section(module, declared) for module, declared in families]
    return "\n".join([_OPENING, contents + "\n", *sections])


def _title(module: ModuleType) -> str:
    return (module.__doc__ or "").partition("\n")[0].removesuffix(".")


def _place(module: ModuleType) -> tuple[int, str]:
    name = module.__name__.rpartition(".")[2]
    return _FIRST.index(name) if name in _FIRST else len(_FIRST), _title(module)


def _anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def _section(module: ModuleType, declared: list[Declaration]) -> str:
    introduction = (module.__doc__ or "").partition("\n")[2].strip()
    table = "\n".join(["| Call | Meaning | Effect |", "|---|---|---|", *map(_row, declared)])
    return "\n\n".join(filter(None, [f"## {_title(module)}", introduction, table])) + "\n"


def _row(declaration: Declaration) -> str:
    call = f"`{signature_of(declaration)}`" + (" (bare)" if declaration.bare else "")
    lines = (inspect.getdoc(declaration.function) or "").splitlines()
    meaning = " ".join(filter(None, map(str.strip, lines))).replace("|", "\\|")
    return f"| {call} | {meaning} | {declaration.effect} |"
