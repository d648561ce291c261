"""The kinds of token. The kind of a keyword or a symbol is its own text."""

from typing import Any

NAME = "<name>"
NUMBER = "<number>"
STRING = "<string>"
COMMENT = "<comment>"
# Ends a line outside brackets. Its value is the next line's indentation, or -1 after the last line.
NEWLINE = "<newline>"
# A line break that was kept inside brackets, where indentation means nothing.
SOFT_BREAK = "<soft break>"
END = "<end>"

KEYWORDS = frozenset(
    {
        *("fn", "if", "elif", "else", "match", "while", "for", "break", "continue", "return"),
        *("defer", "try", "try_ai", "catch", "import", "export", "enum", "struct", "test"),
        *("not", "true", "false", "nil"),
    }
)

PIPELINE_LEVEL = 3
ARGUMENT_LEVEL = 6  # An argument takes in only the operators above this level.
PREFIX_LEVEL = 10
BINARY_LEVELS = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys((">", ">>"), PIPELINE_LEVEL),
    **dict.fromkeys(("==", "!="), 4),
    **dict.fromkeys(("<", "<=", ">="), 5),
    **dict.fromkeys(("+", "-"), ARGUMENT_LEVEL),
    **dict.fromkeys(("*", "/", "%"), 7),
    "**": 8,
    "++": 9,
}

CLOSERS = {"(": ")", "[": "]", "{": "}"}
STAGE_MARKS = frozenset({">", ">>"})
LINE_ENDS = frozenset({NEWLINE, SOFT_BREAK})
UPDATES = frozenset({"+=", "-=", "*=", "/=", "%="})
ARGUMENT_STARTS = frozenset(
    {NAME, NUMBER, STRING, "true", "false", "nil", "(", "[", "{", "fn", "!", "not"}
)

TAB_WIDTH = 4


def margin_width(margin: str) -> int:
    """How far the white space at the start of a line indents it."""
    return margin.count(" ") + TAB_WIDTH * margin.count("\t")


class Token:
    """`text` is the source from `offset` on; `value` is the number or string that it stands for.

    `spaced` says whether white space comes before it. `indent` is the indentation of its line, or,
    inside brackets and after a string of several lines, of the line on which those began.
    """

    __slots__ = ("column", "indent", "kind", "line", "offset", "spaced", "text", "value")

    def __init__(
        self,
        kind: str,
        text: str,
        value: Any,
        line: int,
        column: int,
        offset: int,
        spaced: bool,
        indent: int,
    ) -> None:
        self.kind = kind
        self.text = text
        self.value = value
        self.line = line
        self.column = column
        self.offset = offset
        self.spaced = spaced
        self.indent = indent

    @property
    def end(self) -> int:
        return self.offset + len(self.text)

    def is_word(self, word: str) -> bool:
        """Whether this is a name that is special only in some places, such as `in` or `as`."""
        return self.kind == NAME and self.text == word

    def __repr__(self) -> str:
        return f"Token({self.kind} {self.text!r} at {self.line}:{self.column})"
