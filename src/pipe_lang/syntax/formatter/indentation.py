"""How far each line is indented. Outside brackets, that decides what the program means."""

from bisect import bisect_right

from pipe_lang.syntax.formatter.brackets import Brackets
from pipe_lang.syntax.formatter.lines import Line
from pipe_lang.syntax.formatter.outline import Outline
from pipe_lang.syntax.tokens import CLOSERS


def indent_lines(lines: list[Line], outline: Outline, step: int) -> None:
    blocks = _Blocks(lines, outline, step)
    brackets = Brackets(outline, step)
    comments: list[Line] = []
    for line in lines:
        if not line.tokens:
            comments.append(line)
            continue
        if brackets.are_open:
            line.indent = brackets.indent_for(line)
            closes = line.tokens[0].kind in CLOSERS.values()
            for comment in comments:
                comment.indent = line.indent + step * closes
        else:
            blocks.place(comments, line)
        comments.clear()
        brackets.follow(line)
    blocks.place(comments, Line(after_blank=False, old_indent=0))


class _Blocks:
    """The parser only compares indentations, so each open one becomes a step more than the last.

    The exception is a statement indented for no reason, which moves out to join its block.
    """

    def __init__(self, lines: list[Line], outline: Outline, step: int) -> None:
        self._step = step
        self._leaders = _leaders(lines, outline)
        # The indentations that are open, as they were and as they will be.
        self._old = [0]
        self._new = [0]
        self._last = 0

    def place(self, comments: list[Line], line: Line) -> None:
        """Indent `line` and the comments above it. Those that were deeper end the block before."""
        for comment in comments:
            if comment.old_indent > line.old_indent:
                was_in = bisect_right(self._old, comment.old_indent) - 1
                comment.indent = min(self._new[was_in], self._last)
        while line.old_indent < self._old[-1]:
            self._old.pop()
            self._new.pop()
        if line.old_indent > self._old[-1]:
            self._old.append(line.old_indent)
            self._new.append(self._new[-1] + self._step)
        if leader := self._leaders.get(id(line)):
            self._new[-1] = leader.indent
        line.indent = self._last = self._new[-1]
        for comment in comments:
            comment.indent = max(comment.indent, line.indent)


def _leaders(lines: list[Line], outline: Outline) -> dict[int, Line]:
    """By the id of a line that starts a statement, the line that starts its block."""
    starts, depth = [], 0
    for line in lines:
        if line.tokens and not depth:
            starts.append(line)
        for token in line.tokens:
            depth += (token.kind in CLOSERS) - (token.kind in CLOSERS.values())
    numbers = [line.tokens[0].line for line in starts]
    # The file's first line leads itself, and so it stays at the margin.
    leaders = {id(line): line for line in starts[:1]}
    for block in outline.blocks:
        members = [starts[bisect_right(numbers, number) - 1] for number in block]
        leaders.update((id(line), members[0]) for line in members[1:])
    return leaders
