"""What standard error says when a run fails."""

from pipe_lang.errors import ParseError, PipeError, Position
from pipe_lang.values.text import harmless, printable
from pipe_lang.values.width import width_of

# How many characters of a long source line are shown on each side of the fault.
_CONTEXT = 60
_TAB = "    "


def describe(error: PipeError) -> str:
    """The whole report, ending in a line break. No control character in it can move a cursor."""
    if isinstance(error, ParseError):
        lines = ["Parse errors:", *(f"  {printable(str(problem))}" for problem in error.problems)]
        for problem in error.problems:
            lines += _details(problem.position, problem.hint)
    else:
        lines = [f"Runtime error: {harmless(error.text)}", *_details(error.position, error.hint)]
    return "\n".join(lines) + "\n"


def _details(position: Position | None, hint: str) -> list[str]:
    lines = []
    if position is not None:
        lines.append(f"{printable(position.file)}:{position.line}:{position.column}")
        if position.source_line.strip():
            lines += excerpt(position)
    if hint:
        lines.append(f"hint: {harmless(hint)}")
    return lines


def excerpt(position: Position) -> list[str]:
    """The source line, and under it a mark at the column."""
    source, fault = position.source_line.rstrip("\r\n"), max(position.column - 1, 0)
    start = max(0, min(fault - _CONTEXT, len(source) - 2 * _CONTEXT))
    end = start + 2 * _CONTEXT
    before = ("..." if start else "") + _on_one_line(source[start:fault])
    after = _on_one_line(source[fault:end]) + ("..." if end < len(source) else "")
    number = str(position.line)
    return [
        f"  {number} | {before}{after}",
        f"  {' ' * len(number)} | {' ' * width_of(before)}^",
    ]


def _on_one_line(text: str) -> str:
    return printable(text.replace("\t", _TAB))
