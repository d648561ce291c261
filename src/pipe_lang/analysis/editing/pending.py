"""An input of the REPL, line by line: whether it is complete, and how its next line is indented."""

import re
from typing import NamedTuple

from pipe_lang.analysis.editing.pieces import OPEN_STRING, Piece, indent_of, scan
from pipe_lang.errors import ParseError
from pipe_lang.syntax.parser import parse
from pipe_lang.syntax.tokens import BINARY_LEVELS, CLOSERS, COMMENT, TAB_WIDTH, UPDATES

# A line that starts with one of these collects lines even if it is whole, as in Go Pipe.
_COLLECTING = frozenset(
    {"fn", "if", "match", "while", "for", "try", "try_ai", "defer", "export", "enum"}
)
_MAY_NEED_A_BODY = _COLLECTING | {"elif", "else", "catch", "struct", "test", "select", ":"}
_NEED_AN_OPERAND = frozenset({*BINARY_LEVELS, *UPDATES, "->"})
_OPENERS_OF = {"else": {"if", "elif"}, "elif": {"if", "elif"}, "catch": {"try", "try_ai"}}

_LINE_OF_CODE = re.compile(r"^[ \t]*(?!--)\S.*", re.MULTILINE)
_CLAUSE = re.compile(r"(?:else|elif|catch)\b|\|")


class _Statement(NamedTuple):
    indent: int
    words: set[str]


class Pending:
    def __init__(self, text: str | None = None) -> None:
        self._parts: list[str] = []
        self._statements: list[_Statement] = []
        self._quote = ""
        # For each open bracket: its closer, and the indentation of its line.
        self._brackets: list[tuple[str, int]] = []
        self._needs_operand = self._is_block = self._ends_blank = False
        for line in () if text is None else text.split("\n"):
            self.add(line)

    @property
    def is_empty(self) -> bool:
        return not self._statements

    @property
    def in_string(self) -> bool:
        return bool(self._quote)

    @property
    def source(self) -> str:
        return "".join(self._parts).rstrip()

    def add(self, line: str) -> None:
        line = line.lstrip() if self._needs_operand else line
        pieces = [piece for piece in scan(self._quote + line) if piece.kind != COMMENT]
        self._ends_blank = not self._quote and not line.strip()
        if not pieces:
            self._parts += [] if self._needs_operand else [line + "\n"]
            return
        if not self._is_open:
            self._statements.append(_Statement(indent_of(line), set()))
            self._is_block |= pieces[0].kind in _COLLECTING
        last, words = pieces[-1], self._statements[-1].words
        end = last.end - len(self._quote)
        words.update(piece.text for piece in pieces if piece.is_word)
        self._follow_brackets(pieces, indent_of(line))
        self._quote = last.text[0] if last.kind == OPEN_STRING else ""
        self._needs_operand = not self._brackets and last.kind in _NEED_AN_OPERAND
        # Outside brackets the language has no way to continue a line, so the two become one.
        self._parts.append(line[:end] + " " if self._needs_operand else line + "\n")
        may_need_body = not (self._is_open or _MAY_NEED_A_BODY.isdisjoint({*words, last.kind}))
        self._is_block = self._is_block or (may_need_body and self._lacks_a_body())

    def is_complete(self, ahead: str = "") -> bool:
        """`ahead` is what has already arrived behind it, from a paste or a pipe."""
        if self.is_empty:
            return True
        if self._quote or self._brackets:
            return False
        if (self._is_block or self._needs_operand) and not self._ends_blank:
            return False
        if not (following := _LINE_OF_CODE.search(ahead)):
            return True
        start = following[0].lstrip()
        is_deeper = indent_of(following[0]) > self._statements[0].indent
        if self._is_block:
            return not (is_deeper or _CLAUSE.match(start))
        return not (is_deeper and start.startswith((">", '"', "`", "{")))

    @property
    def next_indent(self) -> int:
        if self._quote or self.is_empty:
            return 0
        if self._brackets:
            return self._brackets[-1][1] + TAB_WIDTH
        goes_deeper = self._needs_operand or self._lacks_a_body()
        return self._statements[-1].indent + TAB_WIDTH * goes_deeper

    def aligned(self, line: str) -> str:
        """The next line, moved back to what it belongs to if it is a clause or closes a bracket."""
        first = "" if self._quote else next((piece.kind for piece in scan(line)), "")
        indent = None
        if self._brackets:
            indent = self._brackets[-1][1] if first == self._brackets[-1][0] else None
        elif first in _OPENERS_OF:
            indent = self._indent_of_opener(_OPENERS_OF[first], indent_of(line))
        return line if indent is None else " " * indent + line.lstrip()

    @property
    def _is_open(self) -> bool:
        return bool(self._quote or self._brackets or self._needs_operand)

    def _follow_brackets(self, pieces: list[Piece], indent: int) -> None:
        for piece in pieces:
            if piece.kind in CLOSERS:
                self._brackets.append((CLOSERS[piece.kind], indent))
            elif self._brackets and piece.kind == self._brackets[-1][0]:
                self._brackets.pop()
            elif piece.kind in CLOSERS.values():
                # Nothing can mend this, so it is not worth waiting for the others to be closed.
                self._brackets.clear()

    def _indent_of_opener(self, keywords: set[str], limit: int) -> int | None:
        for indent, words in reversed(self._statements):
            if indent <= limit:
                if words & keywords:
                    return indent
                limit = indent - 1
        return None

    def _lacks_a_body(self) -> bool:
        """Whether the parser gets to the very end of the text, and wants more there."""
        source = self.source
        # Only the arms below it tell `select` from a name.
        if source.rsplit(maxsplit=1)[-1:] == ["select"]:
            return True
        try:
            parse(source, "")
        except ParseError as error:
            place = error.problems[0].position
            rest = source.split("\n", place.line - 1)[-1][place.column - 1 :]
            return not _LINE_OF_CODE.search(rest)
        return False
