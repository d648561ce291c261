"""Read, run, show, and again."""

import os
import re
from typing import Protocol

from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.interactive.commands import HELP, SHORT_FORMS
from pipe_lang.cli.interactive.evaluator import Evaluator
from pipe_lang.cli.interactive.history import KEPT_ENTRIES, History
from pipe_lang.cli.output import write
from pipe_lang.cli.report import describe
from pipe_lang.cli.session import write_error
from pipe_lang.cli.signals import idle
from pipe_lang.errors import PipeError
from pipe_lang.values.text import harmless, printable

_BANNER = "Pipe REPL. Type :help for help, and :quit or Ctrl-D to leave.\n"
# These are free for a program to define, so they get a hint only when they fail.
_MEANT_AS_COMMANDS = {"help": ":help", "exit": ":quit", "quit": ":quit"}


class Reader(Protocol):
    def read(self) -> str | None:
        """A whole input or a command, or None at the end. Raises KeyboardInterrupt."""

    def clear(self) -> None:
        """Drop the lines that were typed before a command."""


class Loop:
    def __init__(
        self, reader: Reader, evaluator: Evaluator, history: History, *, is_attended: bool
    ) -> None:
        self._reader = reader
        self._evaluator = evaluator
        self._history = history
        self._is_attended = is_attended
        self._has_quit = False

    def run(self) -> int:
        write(_BANNER)
        self._keep_history_from_the_confined()
        while not self._has_quit:
            try:
                with idle():
                    text = self._reader.read()
            except KeyboardInterrupt:
                self._reader.clear()
                continue
            if text is None:
                break
            self._answer(text)
        return 0

    def _answer(self, text: str) -> None:
        try:
            self._obey(text)
        except KeyboardInterrupt:
            write_error("\nInterrupted")
        except UsageError as error:
            write_error(printable(error.text))
        except PipeError as error:
            if command := _MEANT_AS_COMMANDS.get(text.strip().removesuffix("()")):
                error.hint = f"did you mean {command}?"
            write_error(describe(error))
            evaluator = self._evaluator
            if evaluator.meant_to_confine and not (self._is_attended or evaluator.is_confined):
                raise PipeError(
                    "set_sandbox did not take effect, so the rest of the input is not run"
                ) from None

    def _obey(self, text: str) -> None:
        if not text.lstrip().startswith(":"):
            self._run(text)
            return
        word, *rest = text.strip().split(maxsplit=1)
        match [SHORT_FORMS.get(word, word), *rest]:
            case [":quit"]:
                self._has_quit = True
            case [":help"]:
                write(HELP)
            case [":clear"]:
                self._reader.clear()
            case [":vm"]:
                write("This Pipe has one engine, so there is nothing to switch.\n")
            case [":history"]:
                self._list_history()
            case [":load", path]:
                self._load(text.strip(), path)
            case [":load"]:
                raise UsageError(":load needs a file")
            case _ if word.startswith(":!"):
                self._repeat(text.strip().removeprefix(":!").strip())
            case _:
                raise UsageError(f"unknown command {text.strip()[:40]}; :help lists them")

    def _run(self, source: str) -> None:
        if not source.strip():
            return
        try:
            shown = self._evaluator.run(source)
        finally:
            self._remember(source)
        if shown is not None:
            write(harmless(shown) + "\n")

    def _load(self, command: str, path: str) -> None:
        if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'`":
            path = path[1:-1]
        if path.startswith("~/"):
            path = os.path.join(self._evaluator.operator.environment.home, path[2:])
        try:
            self._evaluator.load(path)
        finally:
            self._remember(command)

    def _list_history(self) -> None:
        for number, entry in list(enumerate(self._history.entries, 1))[-KEPT_ENTRIES:]:
            write(f"{number:>4}  " + self._shown(entry).replace("\n", "\n      ") + "\n")

    def _repeat(self, number: str) -> None:
        entries = self._history.entries
        is_listed = re.fullmatch("[0-9]{1,9}", number) and 0 < int(number) <= len(entries)
        if not is_listed or (entry := entries[int(number) - 1]).lstrip().startswith(":!"):
            raise UsageError(f"there is no input '{number[:40]}' to repeat; :history lists them")
        write(self._shown(entry) + "\n")
        self._obey(entry)

    def _shown(self, entry: str) -> str:
        return harmless(self._evaluator.operator.masker.masked(entry))

    def _remember(self, entry: str) -> None:
        """After it has run, when the masker knows of any key that it gave."""
        self._keep_history_from_the_confined()
        self._history.add(entry)

    def _keep_history_from_the_confined(self) -> None:
        """What feeds a pipe may be a model, and the file would be its way round the gate."""
        if self._evaluator.is_confined and not self._is_attended:
            self._history.leave_the_file()
