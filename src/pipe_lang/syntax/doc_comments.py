"""`--!` comments, which document the definition below them."""

from textwrap import dedent

from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.source import Source

_MARK = "--!"


def doc_comments(source: Source) -> dict[int, str]:
    """The text of each run of `--!` lines, by the number of the line that follows it.

    Ordinary comment lines within or below a run are passed over. Raises `ParseError`.
    """
    runs: dict[int, list[str]] = {}
    for comment in tokenize(source).comments:
        if source.text[comment.offset - comment.column + 1 : comment.offset].strip():
            continue
        lines = runs.pop(comment.line, [])
        if comment.text.startswith(_MARK):
            lines.append(comment.text.removeprefix(_MARK).rstrip())
        if lines:
            runs[comment.line + 1] = lines
    return {below: dedent("\n".join(lines)).strip("\n") for below, lines in runs.items()}
