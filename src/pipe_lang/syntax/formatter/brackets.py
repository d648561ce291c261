"""Indentation within brackets, where it means nothing to the parser and much to a reader."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipe_lang.syntax.formatter.lines import Line, column_after
from pipe_lang.syntax.formatter.outline import Outline
from pipe_lang.syntax.tokens import BINARY_LEVELS, CLOSERS, Token

# The word that a clause or an arm belongs to, by how each is written.
_OWNERS: Mapping[str, str] = {"elif": "if", "else": "if", "catch": "try", "|": "match"}
_HEADS: Mapping[str, str] = {
    "if": "if",
    "try": "try",
    "try_ai": "try",
    "match": "match",
    "select": "match",
}


@dataclass(slots=True)
class _Bracket:
    # Where its closer goes, if that starts a line.
    base: int
    # Where the line began that the next body or operand is indented from.
    anchor: int
    # The column of a first item on the opener's own line, as it was and as it will be.
    first_item: tuple[int, int] | None = None
    # By each word that can still take a clause or an arm, the anchors at which it stands.
    heads: dict[str, list[int]] = field(default_factory=dict)
    in_pattern: bool = False


class Brackets:
    def __init__(self, outline: Outline, step: int) -> None:
        self._outline = outline
        self._step = step
        self._open: list[_Bracket] = []
        self._last: Token | None = None

    @property
    def are_open(self) -> bool:
        return bool(self._open)

    def indent_for(self, line: Line) -> int:
        bracket, first, last = self._open[-1], line.tokens[0], self._last
        assert last is not None
        if first.kind in CLOSERS.values():
            return bracket.base
        if bracket.first_item and bracket.first_item[0] == first.column:
            indent = bracket.first_item[1]
        elif last.kind in CLOSERS or "," in (first.kind, last.kind):
            indent = bracket.base + self._step
        elif heads := bracket.heads.get(_OWNERS.get(first.kind, "")):
            indent = heads[-1] + self._step * (first.kind == "|")
        else:
            indent = bracket.anchor + self._step
        if not (self._is_operator(first) or self._is_operator(last)):
            bracket.anchor = indent
        return indent

    def follow(self, line: Line) -> None:
        """Take note of a line that has been given its indentation."""
        column = base = line.indent
        for at, (token, piece) in enumerate(zip(line.tokens, line.pieces, strict=True)):
            column = column_after(column, piece)
            if token.kind in CLOSERS:
                self._open.append(_Bracket(base, base))
                if at + 1 < len(line.tokens):
                    self._open[-1].first_item = (line.tokens[at + 1].column, column)
            elif token.kind in CLOSERS.values():
                base = self._open.pop().base
            elif self._open:
                _note(self._open[-1], token, base)
        self._last = line.tokens[-1]

    def _is_operator(self, token: Token) -> bool:
        return token.kind in BINARY_LEVELS and not self._outline.is_prefix(token)


def _note(bracket: _Bracket, token: Token, indent: int) -> None:
    if token.kind == ",":
        bracket.heads.clear()
    elif token.kind in ("|", "->"):
        bracket.in_pattern = token.kind == "|"
    elif token.kind in ("else", "catch"):
        if heads := bracket.heads.get(_OWNERS[token.kind]):
            heads.pop()
    elif token.text in _HEADS and not bracket.in_pattern:
        bracket.heads.setdefault(_HEADS[token.text], []).append(indent)
