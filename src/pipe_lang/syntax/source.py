"""The text of one file, made uniform, and errors that point into it."""

import re

from pipe_lang.errors import ParseError, Position, SyntaxProblem
from pipe_lang.syntax.limits import MAX_SOURCE_BYTES
from pipe_lang.values.byte_order_mark import BYTE_ORDER_MARK, UTF16_MARKS

SHEBANG = "#!"

# Surrogates from U+DC80 to U+DCFF stand for bytes that are not UTF-8. The others stand for nothing.
_STRAY_SURROGATE = "[\ud800-\udc7f\udd00-\udfff]"


class Source:
    """`text` has no byte-order mark and no CRLF, and is within the size limit.

    A first line that starts with `#!` has become a comment of the same length.
    """

    __slots__ = ("filename", "text")

    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename
        if len(text) > MAX_SOURCE_BYTES or len(text.encode(errors="replace")) > MAX_SOURCE_BYTES:
            raise self._refusal(
                f"the source is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB",
                "split it into modules, or read the data from a file",
            )
        if text.startswith(UTF16_MARKS) or (len(text) > 1 and "\0" in text[:2]):
            raise self._refusal("the file is UTF-16 or binary, not UTF-8", "save it as UTF-8")
        self.text = text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n")
        if self.text.startswith(SHEBANG):
            self.text = "--" + self.text[len(SHEBANG) :]
        if not self.text.isascii() and (stray := re.search(_STRAY_SURROGATE, self.text)):
            raise self.error(stray.start(), f"U+{ord(stray[0]):04X} is not a valid character")

    def position(self, offset: int) -> Position:
        text = self.text
        start = text.rfind("\n", 0, offset) + 1
        end = text.find("\n", offset)
        source_line = text[start:] if end < 0 else text[start:end]
        line = text.count("\n", 0, start) + 1
        return Position(self.filename, line, offset - start + 1, source_line)

    def error(self, offset: int, message: str, hint: str = "") -> ParseError:
        return ParseError([SyntaxProblem(message, self.position(offset), hint)])

    def _refusal(self, message: str, hint: str) -> ParseError:
        return ParseError([SyntaxProblem(message, Position(self.filename, 1, 1), hint)])
