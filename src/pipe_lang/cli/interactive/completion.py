"""What Tab offers."""

from collections.abc import Callable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from pipe_lang.analysis.editing.definitions import File
from pipe_lang.analysis.editing.guide import Guide
from pipe_lang.cli.interactive.commands import MEANINGS
from pipe_lang.values.text import printable


class SessionCompleter(Completer):
    def __init__(self, guide: Callable[[], Guide]) -> None:
        self._guide = guide

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        line = document.current_line_before_cursor.lstrip()
        if line.startswith(":load "):
            path = Document(line.removeprefix(":load").lstrip())
            yield from PathCompleter(expanduser=True).get_completions(path, event)
        elif line.startswith(":"):
            for usage, meaning in MEANINGS.items():
                if (command := usage.removesuffix("FILE").removesuffix("N")).startswith(line):
                    yield Completion(command, -len(line), usage, meaning)
        else:
            yield from self._code(document.text, document.cursor_position)

    def _code(self, text: str, cursor: int) -> Iterator[Completion]:
        start, entries = self._guide().complete(File("", text), cursor)
        typed = text[start:cursor]
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith(typed):
                note = entry.header or entry.help.replace("`", "") or entry.kind
                yield Completion(entry.name, -len(typed), display_meta=printable(note))
