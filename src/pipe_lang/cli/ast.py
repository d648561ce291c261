"""`pipe ast`: a program's syntax tree, indented."""

import json
from collections.abc import Iterator
from typing import Any

from pipe_lang.cli.options import OptionParser, asks_for_help
from pipe_lang.cli.output import write, write_text
from pipe_lang.cli.sources import for_each_source, read_source, with_deep_stack
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.syntax import tree
from pipe_lang.syntax.parser import parse
from pipe_lang.values.text import printable

HELP = """\
Usage: pipe ast PATH...
       pipe ast -c SOURCE

Prints the syntax tree of each program, with the line and column of every node, and runs nothing.
The path - is standard input. The layout is for people, and may change.
"""


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    parser = OptionParser("ast")
    parser.add_argument("-c", dest="source")
    options, paths = parser.with_paths(words)
    if bool(paths) == (options.source is not None):
        parser.error("name a file, or else give -c SOURCE")

    def show(path: str) -> None:
        text = saved_text(read_source(path)) if paths else options.source
        program = with_deep_stack(lambda: parse(text, path))
        write_text(f"{printable(line)}\n" for line in _lines(program))

    return 1 if for_each_source(paths or ["-c"], show) else 0


def _lines(program: tree.Program) -> Iterator[str]:
    """A node's plain values go on its line, and its children below, under their field's name."""
    yield f"Program {program.filename}"
    pending: list[tuple[int, str, Any]] = [(1, "", each) for each in reversed(program.statements)]
    while pending:
        depth, label, part = pending.pop()
        words: list[str] = [label] if label else []
        children: list[tuple[str, Any]] = []
        if isinstance(part, tree.MapPattern):
            words += ["MapPattern", f"@{part.line}:{part.column}"]
            children = [(f"{_shown(key)}:", name) for key, name in part.entries]
        elif type(part) is tuple:
            children = [("", each) for each in part]
        else:
            words.append(type(part).__name__)
            for field, value in zip(part._fields[2:], part[2:], strict=True):
                if isinstance(value, tuple):
                    children += [(f"{field}:", value)] if value else []
                elif value is not None or isinstance(part, tree.Literal):
                    words.append(f"{field}={_shown(value)}")
            words.append(f"@{part.line}:{part.column}")
        yield "  " * depth + " ".join(words)
        pending += [(depth + 1, field, child) for field, child in reversed(children)]


def _shown(value: object) -> str:
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)
