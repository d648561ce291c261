"""Any text as tokens and logical lines. Where the lexer would stop at an error, this goes on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pipe_lang.syntax.tokens import (
    CLOSERS,
    COMMENT,
    KEYWORDS,
    NAME,
    NEWLINE,
    NUMBER,
    STRING,
    margin_width,
)

OPEN_STRING = "<open string>"

_PIECE = r"""
    ([A-Za-z_][A-Za-z0-9_]*)
  | (\n)
  | ((?:--|\A\#!|(?<=\A\ufeff)\#!)[^\r\n]*)
  | ("(?:[^"\\{stop}]|\\[\s\S])*+"|`[^`{stop}]*+`)
  | (["`]{rest})
  | (0[xX][0-9A-Fa-f]+|[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)
  | (\*\*|\+\+|>>|&&|\|\||->|\.\.|[=!<>+\-*/%]=|[^ \t\r\ufeff])
"""
_KINDS = (NAME, NEWLINE, COMMENT, STRING, OPEN_STRING, NUMBER, "")
_AS_WRITTEN = re.compile(_PIECE.format(stop="", rest=r"[\s\S]*"), re.VERBOSE)
_STRINGS_END_WITH_THE_LINE = re.compile(_PIECE.format(stop=r"\n", rest=r"[^\r\n]*"), re.VERBOSE)


class Piece(NamedTuple):
    """The kind of a keyword or a symbol is its own text."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_word(self) -> bool:
        return self.kind == NAME or self.kind in KEYWORDS

    @property
    def is_string(self) -> bool:
        return self.kind in (STRING, OPEN_STRING)

    @property
    def unquoted(self) -> str:
        if not self.is_string:
            return self.text
        return self.text[1:-1] if self.kind == STRING else self.text[1:]


class Line(NamedTuple):
    """A line with those that its brackets join to it. It has no comments, and is never empty."""

    indent: int
    pieces: list[Piece]


def scan(text: str, pattern: re.Pattern[str] = _AS_WRITTEN) -> Iterator[Piece]:
    kind = NEWLINE
    for found in pattern.finditer(text):
        is_keyword = found[0] in KEYWORDS and kind != "."
        kind = found[0] if is_keyword else _KINDS[(found.lastindex or 0) - 1] or found[0]
        yield Piece(kind, found[0], found.start())


def logical_lines(text: str) -> list[Line]:
    """A string that is never closed ends with its line, and such a bracket with its indentation."""
    pieces = list(scan(text))
    if pieces and pieces[-1].kind == OPEN_STRING:
        pieces = list(scan(text, _STRINGS_END_WITH_THE_LINE))
    closings = _closings(pieces)
    lines: list[Line] = []
    line_start: int | None = 0
    joined_until, is_dangling = -1, False
    for piece in pieces:
        if piece.kind == NEWLINE:
            line_start = piece.end
        elif piece.kind != COMMENT:
            if line_start is not None and piece.start > joined_until:
                indent = indent_of(text[line_start : piece.start])
                if not (is_dangling and indent > lines[-1].indent):
                    lines.append(Line(indent, []))
                    is_dangling = False
            line_start = None
            lines[-1].pieces.append(piece)
            if piece.kind in CLOSERS:
                joined_until = max(joined_until, closings.get(piece.start, -1))
                is_dangling |= piece.start not in closings
    return lines


def indent_of(line: str) -> int:
    return margin_width(line[: len(line) - len(line.lstrip(" \t"))])


def _closings(pieces: list[Piece]) -> dict[int, int]:
    """From where a bracket opens to where it closes."""
    closings = {}
    waiting: dict[str, list[int]] = {closer: [] for closer in CLOSERS.values()}
    for piece in pieces:
        if piece.kind in CLOSERS:
            waiting[CLOSERS[piece.kind]].append(piece.start)
        elif waiting.get(piece.kind):
            closings[waiting[piece.kind].pop()] = piece.start
    return closings
