"""The formatter. It changes only white space, and keeps each token on the line that it is on.

White space has meaning in Pipe, so the result is parsed and compared before it is handed back.
"""

from collections.abc import Iterator

from pipe_lang.errors import ParseError, PipeError
from pipe_lang.syntax import tree
from pipe_lang.syntax.formatter.indentation import indent_lines
from pipe_lang.syntax.formatter.lines import Line, lines_of
from pipe_lang.syntax.formatter.outline import Outline, same_meaning
from pipe_lang.syntax.formatter.spacing import QUOTES, spell_lines
from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.limits import MAX_SOURCE_BYTES
from pipe_lang.syntax.parser import parse
from pipe_lang.syntax.source import SHEBANG, Source
from pipe_lang.values.byte_order_mark import BYTE_ORDER_MARK

INDENT_SIZES = range(1, 9)


class FormatError(PipeError):
    """The program is valid, but there is no formatted text to give for it."""


def format_source(text: str, filename: str, *, indent: int = 4, quotes: str | None = None) -> str:
    """Raises `ParseError` or `FormatError`. A byte-order mark stays, and so does CRLF.

    `quotes` is "double", "backtick" or "single", which also means backticks; None keeps each.
    """
    if indent not in INDENT_SIZES or not (quotes is None or quotes in QUOTES):
        raise ValueError(f"indent is from 1 to 8, and quotes is None or one of {', '.join(QUOTES)}")
    program = parse(text, filename)
    source = Source(text, filename)
    lines = lines_of(source)
    outline = Outline(program)
    spell_lines(lines, outline, QUOTES[quotes] if quotes else None)
    indent_lines(lines, outline, indent)
    _check_size(sum(line.indent for line in lines))
    result = _saved_like(text, "".join(_laid_out(lines)))
    _check_size(len(result.encode(errors="replace")))
    if result != text and not _is_faithful(result, program, lines):
        raise FormatError("formatting would change this program, which is a bug in the formatter")
    return result


def _laid_out(lines: list[Line]) -> Iterator[str]:
    for group in _with_comments_lined_up(lines):
        column = max(line.code_end for line in group) + 1
        for line in group:
            gap = column - line.code_end if line.code and line.comment else 0
            blank = "\n" * line.after_blank
            yield f"{blank}{' ' * line.indent}{line.code}{' ' * gap}{line.comment}\n"


def _with_comments_lined_up(lines: list[Line]) -> list[list[Line]]:
    """Runs of lines whose trailing comments began in one column. Any other line is alone."""
    groups: list[list[Line]] = []
    above = None
    for line in lines:
        column = line.comment_column if line.code and line.comment else None
        if column is None or column != above or line.after_blank:
            groups.append([])
        groups[-1].append(line)
        above = column
    return groups


def _saved_like(original: str, result: str) -> str:
    mark = BYTE_ORDER_MARK if original.startswith(BYTE_ORDER_MARK) else ""
    if original.startswith(SHEBANG, len(mark)):
        result = SHEBANG + result[len(SHEBANG) :]
    # Reading drops one carriage return before each line feed, so a string's own takes two.
    returns = original.count("\r\n")
    if returns - original.count("\r\r\n") > original.count("\n") - returns:
        return mark + result.replace("\n", "\r\n")
    return mark + result.replace("\r\n", "\r\r\n")


def _check_size(size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise FormatError(
            f"once formatted, it would pass the limit of {MAX_SOURCE_BYTES >> 20} MiB; "
            "split it into modules"
        )


def _is_faithful(result: str, program: tree.Program, lines: list[Line]) -> bool:
    try:
        again = parse(result, program.filename)
    except ParseError:
        return False
    comments = [each.text for each in tokenize(Source(result, program.filename)).comments]
    expected = [line.comment for line in lines if line.comment]
    return comments == expected and same_meaning(program, again)
