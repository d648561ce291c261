"""Reading inputs at a terminal, with prompt-toolkit."""

import os
from collections.abc import Callable

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_selection, is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from pipe_lang.analysis.editing.definitions import Kind
from pipe_lang.analysis.editing.guide import Guide
from pipe_lang.analysis.editing.pending import Pending
from pipe_lang.cli.interactive.commands import is_command
from pipe_lang.cli.interactive.completion import SessionCompleter
from pipe_lang.cli.interactive.highlighting import Highlighter
from pipe_lang.cli.interactive.history import History
from pipe_lang.cli.interactive.prompts import CONTINUATION, PROMPT
from pipe_lang.cli.output import write
from pipe_lang.syntax.tokens import TAB_WIDTH


class LineEditor:
    def __init__(self, history: History, guide: Callable[[], Guide]) -> None:
        self._history = history
        self._completer = SessionCompleter(guide)
        builtins = {name for name, entry in guide().known.items() if entry.kind == Kind.BUILTIN}
        self._highlighter = Highlighter(builtins)
        self._keys = _key_bindings()
        # The lines that were typed before a command.
        self._held = ""

    def read(self) -> str | None:
        _start_on_a_fresh_line()
        session: PromptSession[str] = PromptSession(
            PROMPT,
            multiline=True,
            prompt_continuation=CONTINUATION,
            lexer=self._highlighter,
            completer=self._completer,
            complete_while_typing=False,
            key_bindings=self._keys,
            history=InMemoryHistory(self._history.entries),
            enable_suspend=True,
        )
        held, self._held = self._held, ""
        try:
            text = session.prompt(default=held)
        except EOFError:
            return None
        before, last = _split(text)
        if is_command(last, before):
            self._held = "" if before.is_empty else text.removesuffix(last.lstrip())
            return last
        before.add(last)
        return before.source

    def clear(self) -> None:
        self._held = ""


def _start_on_a_fresh_line() -> None:
    """A row of spaces wraps only if `print_raw` has left text, which the prompt would erase."""
    write(" " * os.get_terminal_size(1).columns + "\r")


def _split(text: str) -> tuple[Pending, str]:
    before, newline, last = text.rpartition("\n")
    return Pending(before if newline else None), last


def _key_bindings() -> KeyBindings:
    keys, editing = KeyBindings(), ~is_searching & ~has_selection

    @Condition
    def in_margin() -> bool:
        document = get_app().current_buffer.document
        return document.cursor_position > 0 and not document.current_line_before_cursor.strip(" ")

    @Condition
    def at_blank_end() -> bool:
        document = get_app().current_buffer.document
        return document.on_last_line and not document.current_line.strip()

    keys.add("enter", filter=editing)(_enter)
    keys.add("escape", "enter", filter=editing)(lambda event: _new_line(event.current_buffer))
    keys.add("tab", filter=editing & in_margin)(_indent)
    keys.add("backspace", filter=editing & in_margin)(_dedent)
    keys.add("c-d", filter=editing & at_blank_end)(lambda event: event.app.exit(exception=EOFError))
    return keys


def _enter(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    # A terminal that does not mark a paste sends it as keys, which are then already waiting.
    ahead = "".join(key.data for key in event.key_processor.input_queue).replace("\r", "\n")
    if buffer.complete_state and buffer.complete_state.current_completion:
        buffer.complete_state = None
        return
    if not buffer.document.on_last_line:
        _new_line(buffer)
        return
    pending, last = _split(buffer.text)
    if is_command(last, pending):
        buffer.validate_and_handle()
        return
    aligned = pending.aligned(last) if last.startswith(" ") and not ahead else last
    buffer.document = Document(buffer.text.removesuffix(last) + aligned)
    pending.add(aligned)
    if pending.is_complete(ahead):
        buffer.validate_and_handle()
    else:
        buffer.insert_text("\n" if ahead else "\n" + " " * pending.next_indent)


def _new_line(buffer: Buffer) -> None:
    buffer.insert_text("\n" + " " * Pending(buffer.document.text_before_cursor).next_indent)


def _indent(event: KeyPressEvent) -> None:
    # In a paste, a tab is the text's own.
    event.current_buffer.insert_text("\t" if event.key_processor.input_queue else " " * TAB_WIDTH)


def _dedent(event: KeyPressEvent) -> None:
    column = event.current_buffer.document.cursor_position_col
    event.current_buffer.delete_before_cursor((column - 1) % TAB_WIDTH + 1 if column else 1)
