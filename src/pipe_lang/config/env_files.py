"""`.env` files, for `dotenv` and for the `envFile` of a server's entry."""

import io
import re

from pipe_lang.drivers.files.saved_text import read_saved_text
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple

CURE = "write NAME=value, and close any quote"
_COLON_FORM = re.compile(r"^([ \t]*(?:export[ \t]+)?[\w.-]+[ \t]*):")


class EnvFile(NamedTuple):
    settings: list[tuple[str, str]]
    # Line numbers. A name alone is valid, and sets nothing.
    unreadable: list[int]
    without_value: list[int]


def parse_env(text: str) -> EnvFile:
    """As python-dotenv reads it. `${NAME}` stays text, or a file could fetch hidden variables."""
    # `dotenv_values` is this parser plus interpolation, but it only logs the lines that it skips.
    from dotenv.parser import parse_stream

    found = EnvFile([], [], [])
    for name, value, (source, line), is_error in parse_stream(io.StringIO(text, newline=None)):
        line += source[: len(source) - len(source.lstrip())].count("\n")
        if is_error or (name and ("\0" in source or "=" in name)):
            found.unreadable.append(line)
        elif name and value is None:
            found.without_value.append(line)
        elif name and value is not None:
            found.settings.append((name, value))
    return found


def read_env_file(path: str) -> dict[str, str]:
    lines = re.split(r"\r\n?|\n", read_saved_text(path, shown_as=path))
    found = parse_env("\n".join(lines))
    # Editors also take `NAME: value` in an `envFile`.
    for line in found.unreadable + found.without_value:
        lines[line - 1] = _COLON_FORM.sub(r"\1=", lines[line - 1])
    found = parse_env("\n".join(lines))
    if found.unreadable:
        raise Fault(f"{path} line {found.unreadable[0]}: {CURE}")
    return dict(found.settings)
