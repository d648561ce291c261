"""Regular expressions

Patterns are in the dialect of RE2, which finds a match in time proportional to the text. Write them
between backticks, where a backslash is just a backslash. A pattern that RE2 cannot compile is an
error.

| Subject | In RE2 |
|---|---|
| Classes | `\\d`, `\\w`, `\\s`, `\\b` and `[[:alpha:]]` know only ASCII. For Unicode there are \
`\\pL`, `\\p{Lu}`, `\\p{Greek}`, their opposites with `\\P`, and `\\x{e9}`. |
| Flags | `(?i)` ignores case, in all of Unicode. `(?m)` makes `^` and `$` match at each line, \
`(?s)` lets `.` match a newline and `(?U)` makes repeats lazy. A flag holds until its group ends. |
| End of text | `\\z`, or `$` without `(?m)`. Neither matches before a final newline. |
| Named groups | `(?<name>...)` or `(?P<name>...)` |
| Literal text | `\\Q...\\E`. `a{,2}` is literal too. |
| Not available | Lookahead, lookbehind, backreferences, atomic groups, possessive or stacked \
repeats, counts over 1000 |
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pipe_lang.cancellation import checked
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.declaration import builtin
from pipe_lang.stdlib.sizes import check_length
from pipe_lang.values.text import printable


class Patterns(Service):
    """The patterns that a runtime used last, compiled."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.compiled = lru_cache(maxsize=128)(_compile)


@builtin()
def regex_match(patterns: Patterns, pattern: str, text: str) -> bool:
    """Whether the pattern matches somewhere in the text."""
    return found_in(patterns.compiled(pattern), text)


@builtin()
def regex_captures(patterns: Patterns, pattern: str, text: str) -> list[str]:
    """The first match followed by its groups, or `[]`. A group that took no part is `""`."""
    found = next(_matches(patterns.compiled(pattern), _to_re2(text)), None)
    return [] if found is None else [_from_re2(part) for part in (found[0], *found.groups(b""))]


@builtin()
def regex_replace(patterns: Patterns, pattern: str, template: str, text: str) -> str:
    """The text with the template in place of each match, but not of an empty one touching the last.

    In the template `$0` is the match, `$1` or `$name` a group and `$$` a dollar sign. A name runs
    as far as it can, so write `${1}x`, not `$1x`. A group that is unknown or took no part is empty.
    Backslashes mean nothing special.
    """
    compiled = patterns.compiled(pattern)
    parts = _template_parts(template, compiled)
    data = _to_re2(text)
    result = bytearray()
    copied = 0
    for found in _matches(compiled, data):
        start, end = found.span()
        result += data[copied:start]
        for part in checked(parts):
            result += part if type(part) is bytes else found[part] or b""
            check_length(len(result))
        copied = end
    result += data[copied:]
    return _from_re2(result)


def found_in(compiled: Any, text: str) -> bool:
    return next(_matches(compiled, _to_re2(text)), None) is not None


# RE2 matches no invalid byte, not even with `.`, but does take an encoded surrogate as a character.
def _to_re2(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _from_re2(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "surrogatepass")


def _compile(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    # `\C` matches one byte, and so could cut a character in two.
    if "\\C" in re.findall(r"(?s)\\Q.*?(?:\\E|\Z)|\\.", pattern):
        raise Fault("invalid pattern: invalid escape sequence: \\C")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(_to_re2(pattern), options)
    except re2.error as error:
        reason = error.args[0].decode("utf-8", "replace")
        raise Fault(f"invalid pattern: {printable(reason)}") from None


def _matches(compiled: Any, data: bytes) -> Iterator[Any]:
    """Each match but the empty ones that touch the one before or lie inside a character."""
    last_end = -1
    for found in checked(compiled.finditer(data)):
        start, end = found.span()
        if start < end or (end != last_end and (end == len(data) or data[end] & 0xC0 != 0x80)):
            last_end = end
            yield found


def _template_parts(template: str, compiled: Any) -> list[bytes | int]:
    """Literal text and group numbers."""
    parts: list[bytes | int] = []
    for index, piece in enumerate(re.split(r"\$(\$|\w+|\{\w+\})", template)):
        name = piece.strip("{}")
        if index % 2 == 0 or piece == "$":
            parts.append(_to_re2(piece))
        elif re.fullmatch("0|[1-9][0-9]{0,8}", name):
            parts.append(int(name) if int(name) <= compiled.groups else b"")
        else:
            parts.append(compiled.groupindex.get(_to_re2(name), b""))
    return [part for part in parts if part != b""]
