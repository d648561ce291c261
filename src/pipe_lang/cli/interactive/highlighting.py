"""Colours for what is being typed."""

from collections.abc import Callable, Collection

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.lexers import Lexer

from pipe_lang.analysis.editing.pieces import Piece, scan
from pipe_lang.syntax.tokens import COMMENT, KEYWORDS, NAME, NUMBER, STAGE_MARKS


class Highlighter(Lexer):
    """It uses the terminal's own palette, which suits a light background as well as a dark one."""

    def __init__(self, builtins: Collection[str]) -> None:
        self._builtins = builtins

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        text, end = document.text, 0
        fragments: StyleAndTextTuples = []
        for piece in scan(text):
            fragments += [("", text[end : piece.start]), (self._style(piece), piece.text)]
            end = piece.end
        lines = list(split_lines([*fragments, ("", text[end:])]))
        return lambda number: lines[number] if number < len(lines) else []

    def _style(self, piece: Piece) -> str:
        if piece.is_string:
            return "ansigreen"
        if piece.kind in (NUMBER, "true", "false", "nil"):
            return "ansiyellow"
        if piece.kind in KEYWORDS or piece.kind in STAGE_MARKS:
            return "ansimagenta bold"
        if piece.kind == COMMENT:
            return "ansibrightblack"
        return "ansicyan" if piece.kind == NAME and piece.text in self._builtins else ""
