"""Between offsets in a text, the editor's positions and Pipe's."""

import re
from bisect import bisect_right
from functools import cached_property

from lsprotocol import types
from pygls.workspace import PositionCodec

from pipe_lang.errors import Position


class Text:
    """pygls' own documents also end a line at a form feed or U+2028, which editors do not."""

    def __init__(self, content: str, codec: PositionCodec) -> None:
        self._content = content
        self._codec = codec
        self._starts = [0, *(found.end() for found in re.finditer(r"\r\n|\r|\n", content))]

    def offset(self, position: types.Position) -> int:
        """A position past the end of its line, or of the text, stands for that end."""
        if position.line >= len(self._starts):
            return len(self._content)
        at, units = self._starts[position.line], 0
        while units < position.character and self._content[at : at + 1] not in ("", "\r", "\n"):
            units += self._codec.client_num_units(self._content[at])
            at += 1
        return at

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self._position(start), self._position(end))

    def offset_of_fault(self, position: Position) -> int:
        """Pipe counts characters, after any byte-order mark, in lines that end at a line feed."""
        start = self._pipe_starts[min(position.line, len(self._pipe_starts)) - 1]
        return min(start + position.column - 1, len(self._content))

    @cached_property
    def _pipe_starts(self) -> list[int]:
        first = int(self._content.startswith("\ufeff"))
        return [first, *(found.end() for found in re.finditer("\n", self._content))]

    def _position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, offset) - 1
        before = self._content[self._starts[line] : offset]
        units = len(before) if before.isascii() else self._codec.client_num_units(before)
        return types.Position(line, units)
