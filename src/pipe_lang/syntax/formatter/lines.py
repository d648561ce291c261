"""A program as the formatter sees it: lines of tokens, each perhaps with a comment."""

from dataclasses import dataclass, field
from heapq import merge
from operator import attrgetter

from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.source import Source
from pipe_lang.syntax.tokens import COMMENT, END, LINE_ENDS, Token, margin_width


@dataclass(slots=True)
class Line:
    """A string of several lines does not end one. A line without tokens is a comment."""

    after_blank: bool
    old_indent: int
    tokens: list[Token] = field(default_factory=list)
    comment: str = ""
    comment_column: int = 0
    # Each token as it will be written, with any space before it.
    pieces: list[str] = field(default_factory=list)
    indent: int = 0

    @property
    def code(self) -> str:
        return "".join(self.pieces)

    @property
    def code_end(self) -> int:
        return column_after(self.indent, self.code)


def column_after(column: int, text: str) -> int:
    last_break = text.rfind("\n")
    return column + len(text) if last_break < 0 else len(text) - last_break - 1


def lines_of(source: Source) -> list[Line]:
    lexed = tokenize(source)
    written = (token for token in lexed.tokens if token.kind not in LINE_ENDS and token.kind != END)
    lines: list[Line] = []
    last_line = 0
    for token in merge(written, lexed.comments, key=attrgetter("offset")):
        if token.line > last_line:
            margin = source.text[token.offset - token.column + 1 : token.offset]
            lines.append(Line(bool(lines) and token.line > last_line + 1, margin_width(margin)))
        if token.kind == COMMENT:
            lines[-1].comment = token.text.rstrip(" \t\r")
            lines[-1].comment_column = token.column
        else:
            lines[-1].tokens.append(token)
        last_line = token.line + token.text.count("\n")
    return lines
