"""Reading inputs with no terminal codes: from a pipe, a file or a dumb terminal."""

from collections.abc import Callable

from pipe_lang.analysis.editing.pending import Pending
from pipe_lang.cli.interactive.commands import is_command
from pipe_lang.cli.interactive.prompts import CONTINUATION, PROMPT
from pipe_lang.cli.interactive.standard_input import StandardInput
from pipe_lang.cli.output import write
from pipe_lang.errors import PipeError
from pipe_lang.syntax.limits import MAX_SOURCE_BYTES
from pipe_lang.values import decode


class PlainReader:
    def __init__(self, stdin: StandardInput, take_ctrl_c: Callable[[], bool]) -> None:
        self._stdin = stdin
        self._take_ctrl_c = take_ctrl_c
        self._pending = Pending()

    def read(self) -> str | None:
        room = MAX_SOURCE_BYTES
        while line := self._line(room + 1):
            if (room := room - len(line)) < 0:
                raise PipeError(
                    f"an input is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB"
                )
            text = decode(line).removesuffix("\n").removesuffix("\r")
            if is_command(text, self._pending):
                return text
            self._pending.add(text)
            if self._pending.is_complete() and self._pending.is_complete(self._ahead()):
                return self._take()
        write("\n")
        return self._take() or None

    def clear(self) -> None:
        self._pending = Pending()

    def _line(self, limit: int) -> bytes:
        write(PROMPT if self._pending.is_empty else CONTINUATION)
        while not self._stdin.is_ready():
            if self._take_ctrl_c():
                write("\n")
                raise KeyboardInterrupt
        return self._stdin.readline(limit)

    def _ahead(self) -> str:
        return decode(self._stdin.ahead())

    def _take(self) -> str:
        source = self._pending.source
        self.clear()
        return source
