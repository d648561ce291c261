"""Text to tokens, in one pass of one regular expression.

There are no indent and dedent tokens: a NEWLINE carries the indentation of the line after it, and
the parser compares widths. Unbalanced brackets and dedents that line up with nothing end here.

Tokens come in batches, so that the parser can refuse deep nesting without the rest being read.
"""

import re
from collections.abc import Iterator

from pipe_lang.errors import ParseError
from pipe_lang.records import NamedTuple
from pipe_lang.syntax.limits import MAX_NESTING, TOO_DEEP, TOO_DEEP_HINT
from pipe_lang.syntax.source import Source
from pipe_lang.syntax.tokens import (
    BINARY_LEVELS,
    CLOSERS,
    COMMENT,
    END,
    KEYWORDS,
    NAME,
    NEWLINE,
    NUMBER,
    SOFT_BREAK,
    STRING,
    TAB_WIDTH,
    Token,
    margin_width,
)
from pipe_lang.values import INT_MAX

_TOKEN = re.compile(
    r"""[ \t\r]*(?:
        ([A-Za-z_][A-Za-z0-9_]*)
      | (\n|\Z)
      | ([()\[\]{}])
      | (--[^\n]*)
      | (\*\*|\+\+|>>|&&|\|\||->|\.\.|[=!<>+\-*/%]=|/(?![/*])|=(?!>)|[-+*%<>!|:.,;])
      | ("[^"\\]*(?:\\.[^"\\]*)*"|`[^`]*`)
      | (0[xX][0-9A-Fa-f]+|[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)
      | (.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_WORD, _LINE_END, _BRACKET, _COMMENT, _SYMBOL, _STRING, _NUMBER = range(1, 8)

_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\0": "\0", "\\\\": "\\", '\\"': '"'}
_BATCH = 10_000

# Inside brackets, a line break next to one of these is dropped.
_JOINS_NEXT_LINE = frozenset({*CLOSERS, ",", ":", *BINARY_LEVELS})
_JOINS_LAST_LINE = frozenset(
    {*CLOSERS.values(), ",", "else", "elif", "catch", *BINARY_LEVELS.keys() - {"-"}}
)


class Lexed(NamedTuple):
    """`tokens` ends with a NEWLINE and an END. `names` holds the text of every NAME."""

    tokens: list[Token]
    comments: list[Token]
    names: frozenset[str]


def tokenize(source: Source) -> Lexed:
    return Lexer(source).read_all()


class Lexer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens: list[Token] = []
        self.open_brackets: list[Token] = []
        self.indents = [0]
        self._comments: list[Token] = []
        self._batches = self._read()

    def read_more(self) -> bool:
        """Add to `tokens`. False if there was nothing left."""
        return next(self._batches, False)

    def read_all(self) -> Lexed:
        while self.read_more():
            pass
        names = frozenset(token.text for token in self.tokens if token.kind == NAME)
        return Lexed(self.tokens, self._comments, names)

    def _read(self) -> Iterator[bool]:
        tokens, comments = self.tokens, self._comments
        batch_end = _BATCH
        line, line_start, indent = 1, 0, 0
        kind = NEWLINE
        starts_line = True
        for found in _TOKEN.finditer(self.source.text):
            group = found.lastindex or 0
            text, offset = found[group], found.start(group)
            column = offset - line_start + 1
            value: object = None
            if group == _WORD:
                kind = text if text in KEYWORDS and kind != "." else NAME
            elif group == _LINE_END:
                line, line_start, starts_line = line + 1, offset + 1, True
                continue
            elif group in (_SYMBOL, _BRACKET):
                kind = text
            elif group == _STRING:
                kind, value = STRING, _string_value(text)
            elif group == _NUMBER:
                kind, value = NUMBER, self._number_value(text, offset)
            elif group == _COMMENT:
                comments.append(Token(COMMENT, text, None, line, column, offset, True, indent))
                continue
            else:
                raise self._bad_character(offset)

            spaced = starts_line or offset != found.start()
            if starts_line:
                starts_line = False
                if not self.open_brackets:
                    indent = self._start_line(line_start, offset)
                elif kind not in _JOINS_LAST_LINE and tokens[-1].kind not in _JOINS_NEXT_LINE:
                    self._end_line(SOFT_BREAK, -1)
            token = Token(kind, text, value, line, column, offset, spaced, indent)
            tokens.append(token)
            if group == _BRACKET:
                self._balance(token)
            elif group == _STRING and "\n" in text:
                line += text.count("\n")
                line_start = offset + text.rindex("\n") + 1
            if len(tokens) >= batch_end:
                batch_end += _BATCH
                yield True
        self._finish()
        yield True

    def _start_line(self, line_start: int, offset: int) -> int:
        width = margin_width(self.source.text[line_start:offset])
        indents = self.indents
        if width > indents[-1]:
            indents.append(width)
        while width < indents[-1]:
            deeper = indents.pop()
            if width > indents[-1]:
                raise self.source.error(
                    offset,
                    "this line's indentation matches no open block",
                    f"it is indented by {width}; use {indents[-1]} or {deeper}"
                    f" (a tab counts as {TAB_WIDTH})",
                )
        if self.tokens:
            self._end_line(NEWLINE, width)
        return width

    def _end_line(self, kind: str, next_indent: int) -> None:
        """Add a token with no text, right behind the last one."""
        last = self.tokens[-1] if self.tokens else Token(END, "", None, 1, 1, 0, False, 0)
        line, column = last.line, last.column + len(last.text)
        if "\n" in last.text:
            line, column = line + last.text.count("\n"), len(last.text) - last.text.rindex("\n")
        self.tokens.append(Token(kind, "", next_indent, line, column, last.end, True, last.indent))

    def _finish(self) -> None:
        if self.open_brackets:
            opener = self.open_brackets[-1]
            hint = f"add the missing '{CLOSERS[opener.kind]}'"
            raise self._error(opener.offset, f"this '{opener.kind}' is never closed", hint)
        self._end_line(NEWLINE, -1)
        self._end_line(END, -1)

    def _balance(self, bracket: Token) -> None:
        if bracket.kind in CLOSERS:
            self.open_brackets.append(bracket)
            if len(self.open_brackets) > MAX_NESTING:
                raise self.source.error(bracket.offset, TOO_DEEP, TOO_DEEP_HINT)
            return
        if not self.open_brackets:
            raise self._error(bracket.offset, f"this '{bracket.kind}' closes nothing")
        opener = self.open_brackets.pop()
        if CLOSERS[opener.kind] != bracket.kind:
            raise self._error(
                bracket.offset,
                f"expected '{CLOSERS[opener.kind]}', found '{bracket.kind}'",
                f"the '{opener.kind}' at line {opener.line} col {opener.column} is still open",
            )

    def _number_value(self, text: str, offset: int) -> int | float:
        if text.isdigit():
            # Twenty digits are already too many, and Python refuses to read thousands.
            value = int(text.lstrip("0")[:20] or "0")
        elif text[1] in "xX":
            value = int(text, 16)
        else:
            return float(text)
        if value > INT_MAX:
            raise self.source.error(
                offset,
                "this integer is too large",
                f"the largest is {INT_MAX}; for more, write a float such as 1e19",
            )
        return value

    def _bad_character(self, offset: int) -> ParseError:
        from pipe_lang.syntax import hints

        return self._error(offset, *hints.bad_character(self.source.text[offset : offset + 2]))

    def _error(self, offset: int, message: str, hint: str = "") -> ParseError:
        from pipe_lang.syntax import hints

        return self.source.error(offset, message, hints.runaway_string(self.tokens) or hint)


def _string_value(text: str) -> str:
    body = text[1:-1]
    if text[0] == "`" or "\\" not in body:
        return body
    return re.sub(r"\\.", lambda pair: _ESCAPES.get(pair[0], pair[0]), body)
